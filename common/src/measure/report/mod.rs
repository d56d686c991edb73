//! From the two ends' counts to records, warnings and a verdict.

mod columns;
mod records;
mod sample;

pub(super) use columns::{all_columns, default_columns};
pub(super) use records::{Measurement, Setting};
pub(super) use sample::{Sample, SampleReader};

use super::args::{Invocation, Start, Style};
use super::perftest::Table;
use super::plan::Plan;
use super::watch::Watch;
use crate::record::{Bounds, Format, Printer};
use crate::{Result, Status, text};

pub(super) struct Report {
    pub(super) printer: Printer,
    /// Under `--format perftest` it prints in the printer's place.
    table: Option<Table>,
    bounds: Bounds,
    /// The far end of `--via` leaves printing and judging to the near end.
    silent: bool,
    status: Status,
}

impl Report {
    /// This end's output and judging options, for the test that `plan` describes.
    pub(super) fn new(invocation: &Invocation, plan: &Plan) -> Result<Self> {
        let (options, all) = (&invocation.options, all_columns(plan.latency));
        let format =
            if let Some(Style::Records(format)) = options.format { format } else { Format::Table };
        let chosen = options.columns.as_deref();
        Ok(Self {
            printer: Printer::new(
                format,
                &all,
                &default_columns(plan),
                chosen,
                !options.no_header,
            )?,
            table: Table::new(invocation)?,
            bounds: Bounds::new(&options.min, &options.max, &all)?,
            silent: invocation.start == Start::Stdio,
            status: Status::Yes,
        })
    }

    /// Comes before each measurement, whose samples are still empty.
    pub(super) fn begin(&mut self, watch: &Watch, measurement: &Measurement<'_>) -> Result<()> {
        let Some(table) = self.table.as_mut().filter(|_| !self.silent) else { return Ok(()) };
        watch.excused(|| table.begin(measurement.setting, &measurement.outline()))
    }

    pub(super) fn print(&mut self, watch: &Watch, measurement: &Measurement<'_>) -> Result<()> {
        if self.silent {
            return Ok(());
        }
        let records = measurement.records();
        records.iter().for_each(|record| self.printer.make_room(record));
        watch.excused(|| match &mut self.table {
            Some(table) => table.print(measurement.setting, &records),
            None => records.iter().try_for_each(|record| self.printer.print(record)),
        })?;
        let mut missed =
            Vec::from_iter(records.iter().flat_map(|record| self.bounds.missed(record)));
        missed.dedup();
        for miss in missed {
            text::say(format_args!("at {} bytes, {miss}", measurement.size));
            self.status = Status::No;
        }
        Ok(())
    }

    /// Ends the output, and gives the verdict.
    pub(super) fn finish(self) -> Result<Status> {
        let missed = self.table.as_ref().map_or(Ok(Vec::new()), Table::finish)?;
        missed.iter().for_each(text::say);
        Ok(if missed.is_empty() { self.status } else { Status::No })
    }
}
