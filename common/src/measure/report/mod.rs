//! From the two ends' counts to records, warnings and a verdict.

mod columns;
mod records;
mod sample;

pub(super) use columns::{all_columns, default_columns};
pub(super) use records::{Measurement, Setting};
pub(super) use sample::{Sample, SampleReader};

use super::args::{Invocation, Start};
use super::plan::Plan;
use super::watch::Watch;
use crate::record::{Bounds, Printer};
use crate::{Result, Status, text};

pub(super) struct Report {
    pub(super) printer: Printer,
    bounds: Bounds,
    /// The far end of `--via` leaves printing and judging to the near end.
    silent: bool,
    pub(super) status: Status,
}

impl Report {
    /// This end's output and judging options, for the test that `plan` describes.
    pub(super) fn new(invocation: &Invocation, plan: &Plan) -> Result<Self> {
        let (options, all) = (&invocation.options, all_columns(plan.latency));
        let (format, chosen) = (options.format.unwrap_or_default(), options.columns.as_deref());
        Ok(Self {
            printer: Printer::new(
                format,
                &all,
                &default_columns(plan),
                chosen,
                !options.no_header,
            )?,
            bounds: Bounds::new(&options.min, &options.max, &all)?,
            silent: invocation.start == Start::Stdio,
            status: Status::Yes,
        })
    }

    pub(super) fn print(&mut self, watch: &Watch, measurement: &Measurement<'_>) -> Result<()> {
        if self.silent {
            return Ok(());
        }
        let records = measurement.records();
        records.iter().for_each(|record| self.printer.make_room(record));
        let mut missed = Vec::new();
        for record in &records {
            watch.excused(|| self.printer.print(record))?;
            missed.extend(self.bounds.missed(record));
        }
        missed.dedup();
        for miss in missed {
            text::say(format_args!("at {} bytes, {miss}", measurement.size));
            self.status = Status::No;
        }
        Ok(())
    }
}
