//! Where this end's records go, and the bounds that they are held to.

use std::time::SystemTime;

use crate::measure::report::{self, Measurement};
use crate::record::{Bounds, Printer, Record};
use crate::supervise::Activity;
use crate::{Result, Status, text};

/// One way of printing a run.
pub(crate) trait Output {
    /// Comes before each measurement, whose samples are still empty.
    fn begin(&mut self, _coming: &Measurement<'_>) -> Result<()> {
        Ok(())
    }

    fn print(&mut self, measurement: &Measurement<'_>, records: &[Record]) -> Result<()>;

    /// Ends the output, and says in words which of its own limits the run has missed.
    fn finish(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

impl Output for Printer {
    fn print(&mut self, _: &Measurement<'_>, records: &[Record]) -> Result<()> {
        for record in records {
            self.make_room(record);
        }
        records.iter().try_for_each(|record| Printer::print(self, record))
    }
}

pub(crate) struct Results {
    /// `None` on an end that leaves printing and judging to its peer.
    output: Option<Box<dyn Output>>,
    bounds: Bounds,
    status: Status,
}

impl Results {
    pub(crate) fn new(output: Option<Box<dyn Output>>, bounds: Bounds) -> Self {
        Self { output, bounds, status: Status::Yes }
    }

    pub(super) fn begin(&mut self, activity: &Activity, coming: &Measurement<'_>) -> Result<()> {
        let Some(output) = &mut self.output else { return Ok(()) };
        activity.excused(|| output.begin(coming))
    }

    pub(super) fn add(&mut self, activity: &Activity, measurement: &Measurement<'_>) -> Result<()> {
        let Some(output) = &mut self.output else { return Ok(()) };
        let records = report::records(measurement, SystemTime::now());
        activity.excused(|| output.print(measurement, &records))?;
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
    pub(super) fn finish(mut self) -> Result<Status> {
        let Some(output) = &mut self.output else { return Ok(self.status) };
        for miss in output.finish()? {
            text::say(miss);
            self.status = Status::No;
        }
        Ok(self.status)
    }
}
