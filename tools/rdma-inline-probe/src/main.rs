//! rdma-inline-probe: what is the largest inline message that really arrives?

mod calls;
mod examine;
mod faults;
mod grant;
mod lane;
mod options;
mod trial;

use std::process::ExitCode;

use common::probe::{self, ProbeContext, Report};
use common::record::{Column, Printer, write_stdout};
use common::{Failure, Result, Status, text};
use options::Options;

const COLUMNS: [Column; 4] = [
    Column::text("transport", 0, "RC, UC, UD or SRD"),
    Column::text("op", 0, "send or write, each with and without an immediate"),
    Column::number("granted", 0, "the inline bytes that ibv_create_qp granted"),
    Column::number("verified", 0, "the largest size up to which every message arrived intact"),
];

const EXTENDED_COLUMNS: [Column; 2] = [
    Column::number("extended_granted", 0, "the inline bytes that ibv_create_qp_ex granted"),
    Column::number("extended_verified", 0, "the largest size verified through the ibv_wr_* calls"),
];

fn main() -> ExitCode {
    common::cli::main("rdma-inline-probe", |options: Options| {
        let mut printer = options.shared().printer_with(&COLUMNS, &EXTENDED_COLUMNS)?;
        let status = run(&options, &mut printer);
        Ok(status.inspect_err(|failure| options.shared().print_failure(&printer, failure))?)
    })
}

fn run(options: &Options, printer: &mut Printer) -> Result<Status> {
    let cases = options.cases()?;
    let labels = |case: &options::Case| probe::Case {
        labels: vec![("transport", case.transport.to_string()), ("op", case.op.to_string())],
        arguments: options.arguments_for(*case),
        is_only_for_srd: options.is_only_for_srd(*case),
    };
    let labels: Vec<_> = cases.iter().map(labels).collect();
    let one = |context: &ProbeContext, case: usize| examine::examine(context, cases[case], options);
    let report =
        probe::run_cases(&options.shared(), (!options.safe).then_some(printer), &labels, one)?;
    if options.safe { print_safe_size(report) } else { report.status() }
}

fn print_safe_size(mut report: Report) -> Result<Status> {
    report.complete()?;
    let mut safe = f64::from(options::MOST_BYTES);
    for record in &report.judged {
        let [device, transport, op, detail] =
            ["device", "transport", "op", "detail"].map(|column| record.get(column));
        let case = format!("{device} {transport} {op}");
        let unknown = || Failure::could_not_start("no size is known to be safe").during(&case);
        let extended = record.get("extended_granted").number().map(|_| "extended_verified");
        for column in ["verified"].into_iter().chain(extended) {
            safe = safe.min(record.get(column).number().ok_or_else(|| unknown().evidence(detail))?);
        }
        if record.get("verdict").to_string() == "FAIL" {
            text::warn(format_args!("{case}: {detail}"));
        }
    }
    write_stdout(&format!("{safe}\n")).map(|()| Status::Yes)
}
