//! What a path's round trip and a rate limit mean for the length of a burst.
//!
//! A burst runs from idle queues to idle queues, so that its counts are exact and its rate can never
//! be above the link's. The price is a round trip or two in which the path fills and nothing
//! completes. Here a burst is made long enough for that time not to show.

use std::time::Duration;

use super::plan::{Amount, Burst, Plan};
use crate::connect::LONG_PATH;

/// A measurement lasts at least this many times as long as the path takes to fill.
const FILLS_IN_A_WINDOW: u32 = 50;
/// The round trips in which a sender finds out how much to have in flight.
const WARMUP_TRIPS: u32 = 12;
/// What that costs a measurement that has to do it for want of a warm-up.
const SLOW_START_TRIPS: u32 = 4;

/// A path's round trip, where it is known and long enough to matter to a bandwidth test.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LongPath {
    pub(crate) round_trip: Duration,
}

impl LongPath {
    pub(crate) fn new(plan: &Plan, round_trip: Option<Duration>) -> Option<Self> {
        let round_trip = round_trip?;
        (round_trip >= LONG_PATH && !plan.spec.is_latency).then_some(Self { round_trip })
    }

    /// The part of a window in which the path is not full.
    pub(crate) fn filling_time(self, plan: &Plan) -> Duration {
        let is_warm = plan.spec.warmup.is_none_or(|time| time >= self.round_trip * WARMUP_TRIPS);
        let slow_start = if is_warm { 0 } else { SLOW_START_TRIPS };
        self.round_trip * (1 + u32::from(plan.spec.is_bidirectional()) + slow_start)
    }

    pub(crate) fn shortest_window(self, plan: &Plan) -> Duration {
        self.filling_time(plan) * FILLS_IN_A_WINDOW
    }
}

/// Under a rate limit, the shortest time in which every thread sends a whole number of messages.
pub(crate) fn rate_period(plan: &Plan, size: u32) -> Option<Duration> {
    let spec = &plan.spec;
    let messages = if spec.qps % spec.threads == 0 { spec.threads } else { spec.qps };
    let ns = 8.0 * f64::from(size) * f64::from(messages) / spec.rate_limit?;
    Some(Duration::from_nanos(ns.ceil() as u64))
}

/// `burst`, made as long as a true figure needs. A count, and a warm-up that was asked for, stay.
pub(crate) fn lengthened(plan: &Plan, path: Option<LongPath>, burst: Burst) -> Burst {
    let amount = match (burst.amount, path) {
        _ if !plan.peer.keeps_in_step => burst.amount,
        (amount, Some(path)) if burst.is_warmup && plan.spec.warmup.is_none() => {
            let asked = if let Amount::Time(time) = amount { time } else { Duration::ZERO };
            Amount::Time(asked.max(path.round_trip * WARMUP_TRIPS))
        }
        (Amount::Time(time), _) if !burst.is_warmup => {
            let time = path.map_or(time, |path| time.max(path.shortest_window(plan)));
            Amount::Time(in_whole_periods(time, rate_period(plan, burst.size)))
        }
        (amount, _) => amount,
    };
    Burst { amount, ..burst }
}

fn in_whole_periods(time: Duration, period: Option<Duration>) -> Duration {
    let Some(period) = period else { return time };
    let periods = time.as_nanos().div_ceil(period.as_nanos().max(1));
    Duration::from_nanos(u64::try_from(periods * period.as_nanos()).unwrap_or(u64::MAX)).max(time)
}
