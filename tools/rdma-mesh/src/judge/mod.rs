//! From records to suspects: `ledger` keeps what matters of each record, `weigh` decides which
//! flows are bad, `blame` finds the fewest ports that explain them, and `report` says so.

mod blame;
mod finding;
mod ledger;
mod report;
#[cfg(test)]
mod tests;
mod weigh;

use common::measure::Description;
use common::record::Bounds;
use common::{Failure, Result};

pub(crate) use ledger::Ledger;
pub(crate) use report::{COLUMNS, DEFAULTS, Judgement};

use crate::options::Options;

/// Begins the detail of a flow whose data did not verify. No later try excuses that.
pub(crate) const BAD_DATA: &str = "bad data: ";

/// What kept flows from running at all. A record's detail begins by naming it, which is how the
/// other end of the flow escapes blame.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Obstacle {
    Host,
    Port,
}

impl Obstacle {
    pub(crate) fn prefix(self, host: &str, device: &str) -> String {
        match self {
            Self::Host => format!("{host} is unreachable: "),
            Self::Port if device.is_empty() => format!("{host} is unusable: "),
            Self::Port => format!("{host} {device} is unusable: "),
        }
    }
}

/// What makes a flow slow.
#[derive(Clone)]
pub(crate) struct Standard {
    pub(crate) bounds: Bounds,
    pub(crate) figure: &'static str,
    higher_is_better: bool,
    /// The share of the median by which a figure may be worse; `None` when bounds judge instead.
    tolerance: Option<f32>,
}

impl Standard {
    pub(crate) fn new(options: &Options, tool: &Description) -> Result<Self> {
        let bounds = Bounds::new(&options.min, &options.max, &tool.columns)?;
        let higher_is_better = tool.higher_is_better;
        let tolerance = match (bounds.columns().next(), options.tolerance) {
            (Some(_), Some(_)) => {
                return Err(Failure::usage(
                    "--tolerance is of the median, which --min and --max replace",
                ));
            }
            (_, Some(100.0..)) if higher_is_better => {
                return Err(Failure::usage("--tolerance of a rate is below 100"));
            }
            (Some(_), None) => None,
            (None, given) => {
                Some(given.unwrap_or(if higher_is_better { 15.0 } else { 50.0 }) / 100.0)
            }
        };
        Ok(Self { bounds, figure: tool.figure, higher_is_better, tolerance })
    }

    /// The columns without which a record cannot be judged.
    pub(crate) fn columns(&self) -> impl Iterator<Item = &'static str> {
        self.bounds.columns().chain(self.tolerance.map(|_| self.figure))
    }

    fn is_slow(&self, value: f32, median: f32) -> bool {
        self.tolerance.is_some_and(|share| match self.higher_is_better {
            true => value < median * (1.0 - share),
            false => value > median * (1.0 + share),
        })
    }

    /// Orders figures from worst to best.
    fn rank(&self, a: f32, b: f32) -> std::cmp::Ordering {
        if self.higher_is_better { a.total_cmp(&b) } else { b.total_cmp(&a) }
    }
}
