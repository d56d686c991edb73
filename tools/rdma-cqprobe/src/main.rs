//! rdma-cqprobe: do this device's queues, completions and events keep the verbs contract?

mod event_cq;
mod ledger;
mod link;
mod options;
mod probes;
mod selection;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use common::probe::{self, ProbeContext, Probed};
use common::record::{Column, Printer, Verdict, write_stdout};
use common::{Result, Status};
use options::Options;
use probes::Probe;

const PROBE: Column = Column::text("probe", 0, "the probe's name");

/// How often a soak brings up to date what an interrupt would print.
const SOAK_REPORT: Duration = Duration::from_millis(100);

fn main() -> ExitCode {
    common::cli::main("rdma-cqprobe", |options: Options| {
        let mut printer = options.shared().printer(&[PROBE])?;
        Ok(run(&options, &mut printer).inspect_err(|failure| printer.print_failure(failure))?)
    })
}

fn run(options: &Options, printer: &mut Printer) -> Result<Status> {
    let selected = selection::selection(options)?;
    if options.list {
        write_stdout(&selected.iter().flat_map(|probe| [probe.name, "\n"]).collect::<String>())?;
        return Ok(Status::Yes);
    }
    let cases: Vec<_> = selected.iter().map(|it| vec![(PROBE.name, it.name.to_owned())]).collect();
    let one = |context: &ProbeContext, case: usize| match options.duration {
        Some(duration) => soak(context, selected[case], options, duration),
        None => (selected[case].run)(context, options),
    };
    probe::run(&options.shared(), Some(printer), &cases, one)?.status()
}

/// Repeats a probe until it fails or the time is up. A NOTE outlives later passes.
fn soak(context: &ProbeContext, probe: &Probe, options: &Options, duration: Duration) -> Probed {
    let (start, mut report_due) = (Instant::now(), Duration::ZERO);
    let (mut runs, mut noted) = (0u64, None);
    loop {
        runs += 1;
        let finding =
            (probe.run)(context, options).map_err(|end| end.and(format!("in run {runs}")))?;
        if finding.verdict == Verdict::Note {
            noted = Some(finding.clone());
        }
        let finding = noted.clone().unwrap_or(finding).and(format!("no FAIL in {runs} runs"));
        if start.elapsed() >= duration {
            return Ok(finding);
        }
        if start.elapsed() >= report_due {
            context.so_far(&finding);
            report_due = start.elapsed() + SOAK_REPORT;
        }
    }
}
