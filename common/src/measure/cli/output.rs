//! From the options for printing and judging to a session's output.

use super::command::Command;
use super::options::Opt;
use super::values::Style;
use crate::measure::perftest::{Figure, Table, TableOptions};
use crate::measure::report::{all_columns, default_columns};
use crate::measure::session::{Output, Results};
use crate::measure::spec::{Plan, TestSpec};
use crate::record::{Bounds, Format, Printer};
use crate::{Failure, Result};

/// For `--columns help` it lists the columns and ends the process.
pub(super) fn printer(
    Command { options, .. }: &Command,
    spec: &TestSpec,
    has_intervals: bool,
) -> Result<Printer> {
    let format =
        if let Some(Style::Records(format)) = options.format { format } else { Format::Table };
    let (all, defaults) = (all_columns(spec.is_latency), default_columns(spec, has_intervals));
    Printer::new(format, &all, &defaults, options.columns.as_deref(), !options.no_header)
}

/// perftest's table, if that is the format.
pub(super) fn table(Command { tool, options, .. }: &Command) -> Result<Option<Table>> {
    if let Some(figure) =
        options.output.filter(|&figure| (figure == Figure::Latency) != tool.is_latency())
    {
        return Err(Failure::usage(format!(
            "{}={figure}: this tool does not measure that",
            Opt::Output
        )));
    }
    let table = TableOptions {
        only: options.output,
        json_file: options.out_json_file.clone(),
        report_gbits: options.report_gbits,
        hides_peak: options.nopeak,
        shows_cpu_use: options.cpu_util,
        shows_each_direction: options.report_both,
        counters: options.report_counters.clone().unwrap_or_default(),
        least_bandwidth: options.limit_bw,
        least_message_rate: options.limit_msgrate,
    };
    Ok((options.format == Some(Style::Perftest)).then(|| Table::new(table)))
}

pub(super) fn bounds(Command { tool, options, .. }: &Command) -> Result<Bounds> {
    Bounds::new(&options.min, &options.max, &all_columns(tool.is_latency()))
}

/// This end's output for `plan`, which on a server is the client's test and not its own.
pub(super) fn results(command: &Command, plan: &Plan) -> Result<Results> {
    let output: Option<Box<dyn Output>> = match table(command)? {
        _ if command.settings().is_the_clients_own => None,
        Some(table) => Some(Box::new(table)),
        None => Some(Box::new(printer(command, &plan.spec, plan.interval().is_some())?)),
    };
    Ok(Results::new(output, bounds(command)?))
}
