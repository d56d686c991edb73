//! What makes a flow bad, from the options. A run and `--suspects` both take it from here, so they
//! judge alike.

use common::blame::{Criteria, Topology};
use common::measure::Description;
use common::record::Bounds;
use common::{Failure, Result};

use crate::options::Options;

/// A bound on one of these says how fast is fast enough, and so replaces the comparison.
const SPEEDS: [&str; 9] =
    ["gbps", "mpps", "link_pct", "min_us", "p50_us", "mean_us", "p99_us", "p999_us", "max_us"];

pub(crate) fn criteria(options: &Options, tool: &Description) -> Result<Criteria> {
    let mut criteria = Criteria::new(tool.figure, tool.higher_is_better);
    criteria.bounds = Bounds::new(&options.min, &options.max, &tool.columns)?;
    if let Some(speed) = criteria.bounds.columns().find(|column| SPEEDS.contains(column)) {
        let given = options.tolerance.map(|_| "--tolerance");
        if let Some(option) = given.or(options.oversubscription.map(|_| "--oversubscription")) {
            let cause =
                format!("{option} is for the comparison, which a bound on {speed} replaces");
            return Err(Failure::usage(cause));
        }
        criteria.comparison = criteria.comparison.with_tolerance(None);
    }
    if let Some(percent) = options.tolerance {
        if percent >= 100.0 && tool.higher_is_better {
            return Err(Failure::usage("--tolerance of a rate is below 100"));
        }
        criteria.comparison = criteria.comparison.with_tolerance(Some(percent / 100.0));
    }
    if let Some(ratio) = options.oversubscription {
        if !tool.higher_is_better {
            return Err(Failure::usage("--oversubscription is about bandwidth, not latency"));
        }
        criteria.oversubscription = ratio;
    }
    if let Some(path) = &options.topology {
        criteria.topology = Topology::read(path)?;
    }
    Ok(criteria)
}
