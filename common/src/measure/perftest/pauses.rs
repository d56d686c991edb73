//! How long perftest may rightly be silent, on top of the timeout. The rates allow for an emulator.

use std::time::Duration;

use crate::measure::spec::{Amount, Plan, TestSpec};

/// It sleeps after it connects, and calibrates a clock for each row.
pub(super) const SLEEPS: Duration = Duration::from_secs(2);
/// It fills its buffers with random bytes, one at a time.
const FILL_NS: f64 = 1000.0;
/// It finds no peak in a longer run, and otherwise looks at each pair of messages.
const PEAK_UP_TO: u64 = 20_000;
const PEAK_NS: f64 = 25.0;
const LONGEST_NS: f64 = 3600e9;

fn working(ns: f64) -> Duration {
    SLEEPS + Duration::from_nanos(ns.min(LONGEST_NS) as u64)
}

/// Before its first key. It has two buffers for each queue pair.
pub(super) fn preparing(spec: &TestSpec) -> Duration {
    working(2.0 * f64::from(spec.qps) * f64::from(spec.sizes.largest()) * FILL_NS)
}

/// After its traffic, while it works its figures out.
pub(super) fn reckoning(plan: &Plan) -> Duration {
    let messages = match plan.amount() {
        Amount::Count(count @ ..=PEAK_UP_TO) if !plan.spec.is_latency && plan.peer_sends() => {
            count * u64::from(plan.spec.qps)
        }
        _ => 0,
    };
    working((messages as f64).powi(2) * PEAK_NS)
}
