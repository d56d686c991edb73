//! Telling a stall from a run that is only slow.

use std::time::{Duration, Instant};

use super::{Watch, calls};
use crate::Failure;

/// How much longer an end that only waits holds out, so that the one with the evidence speaks.
const DEFERENCE: Duration = Duration::from_millis(700);

/// A count, and when it last changed.
struct Mark(u64, Instant);

impl Default for Mark {
    fn default() -> Self {
        Self(0, Instant::now())
    }
}

impl Mark {
    /// For how long `count` has stood still while it was `due` to move.
    fn still_for(&mut self, count: u64, due: bool) -> Duration {
        if count != self.0 || !due {
            *self = Self(count, Instant::now());
        }
        self.1.elapsed()
    }
}

#[derive(Default)]
pub(super) struct Deadlines {
    /// This end's progress in all, which the far end hears of.
    pub(super) own: u64,
    /// The far end's, and the times that a relay has asked for patience.
    pub(super) far: u64,
    pub(super) holds: u64,
    excuses: u64,
    holds_seen: u64,
    anything: Mark,
    /// For each thread, its completions and its arrivals.
    threads: Vec<(Mark, Mark)>,
}

impl Deadlines {
    pub(super) fn check(&mut self, watch: &Watch) -> Option<Failure> {
        let (timeout, allowance, excused) = {
            let state = watch.state();
            (state.timeout, state.allowance, state.excused)
        };
        let (limit, gauges) = (timeout + allowance, watch.gauges());
        let held = std::mem::replace(&mut self.holds_seen, self.holds) != self.holds;
        self.excuses += u64::from(excused);
        self.own = calls::count() + self.excuses;
        self.threads.resize_with(gauges.len(), Default::default);
        let stall = |what: &str| {
            Failure::broke(format!("stalled: {what} for {timeout:?}")).remedy(
                "check the cable and the far end; rdma-cqprobe tests the driver; raise --timeout if the link is that slow",
            )
        };
        for (gauge, (completions, arrivals)) in gauges.iter().zip(&mut self.threads) {
            self.own = self.own.wrapping_add(gauge.completed()).wrapping_add(gauge.arrived());
            if completions.still_for(gauge.completed(), gauge.is_sending()) > limit {
                return Some(stall("no message completed"));
            }
            if arrivals.still_for(gauge.arrived(), gauge.is_receiving() && !held)
                > limit + DEFERENCE
            {
                return Some(stall("no message arrived"));
            }
        }
        let still = self.anything.still_for(self.own.wrapping_add(self.far.rotate_left(32)), !held);
        let has_evidence = gauges.iter().any(|gauge| gauge.is_running());
        match calls::stuck(timeout) {
            Some(stuck) if still > limit => Some(stuck),
            _ if still > limit + DEFERENCE || (still > limit && has_evidence) => {
                Some(stall("neither end made progress"))
            }
            _ => None,
        }
    }
}
