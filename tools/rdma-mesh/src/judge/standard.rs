//! What makes a flow slow: missing `--min` or `--max` or, without those, falling short of the
//! median. A run and `--suspects` both take it from the options here, so they judge alike.

use common::blame::Comparison;
use common::measure::Description;
use common::record::Bounds;
use common::{Failure, Result};

use crate::options::Options;

#[derive(Clone)]
pub(crate) struct Standard {
    pub(crate) bounds: Bounds,
    /// The column that is compared with the median.
    pub(crate) figure: &'static str,
    pub(super) comparison: Comparison,
}

impl Standard {
    pub(crate) fn new(options: &Options, tool: &Description) -> Result<Self> {
        let bounds = Bounds::new(&options.min, &options.max, &tool.columns)?;
        let default = Comparison::new(tool.higher_is_better);
        let comparison = match (bounds.columns().next(), options.tolerance) {
            (Some(_), Some(_)) => {
                return Err(Failure::usage(
                    "--tolerance is of the median, which --min and --max replace",
                ));
            }
            (_, Some(100.0..)) if tool.higher_is_better => {
                return Err(Failure::usage("--tolerance of a rate is below 100"));
            }
            (Some(_), None) => default.with_tolerance(None),
            (None, Some(percent)) => default.with_tolerance(Some(percent / 100.0)),
            (None, None) => default,
        };
        Ok(Self { bounds, figure: tool.figure, comparison })
    }

    /// Whether the median judges, and not bounds.
    pub(super) fn uses_median(&self) -> bool {
        self.bounds.columns().next().is_none()
    }

    /// The columns without which a record cannot be judged.
    pub(crate) fn columns(&self) -> impl Iterator<Item = &'static str> {
        self.bounds.columns().chain(self.uses_median().then_some(self.figure))
    }
}
