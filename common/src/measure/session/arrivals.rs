//! Telling a path that has died from one that loses some messages, in a bandwidth test.
//!
//! On UC and UD a sender notices nothing, and the markers are small and reliable, so they may still
//! cross. The watchdog ends a silence as long as the timeout. This is for a burst that ends sooner.

use std::time::Duration;

use crate::measure::engine::{BurstStatus, Job};
use crate::verbs::Transport;
use crate::{Failure, Result};

/// Chance does not lose this many in a row on a path that was working.
const LEAST_LOST: u64 = 32;

pub(super) struct ArrivalWatch {
    /// A silence that stragglers and a busy host do not explain.
    long_silence: Duration,
    /// The count, and the time since the burst began at which it was first seen.
    arrived: u64,
    since: Duration,
    /// The time of the last look.
    looked: Duration,
    /// The link's reliable transport.
    reliable: Transport,
}

impl ArrivalWatch {
    pub(super) const LOOK_EVERY: Duration = Duration::from_millis(50);

    pub(super) fn new(job: &Job<'_>) -> Option<Self> {
        let spec = &job.plan.spec;
        (spec.may_lose_messages() && !spec.is_latency && job.plan.receives()).then(|| Self {
            long_silence: 2 * (job.loss_wait + job.crossing_time),
            arrived: 0,
            since: Duration::ZERO,
            looked: Duration::ZERO,
            reliable: job.plan.reliable_transport(),
        })
    }

    pub(super) fn look(&mut self, status: &BurstStatus) {
        self.looked = status.time_since_beginning();
        if status.arrived() != self.arrived {
            (self.arrived, self.since) = (status.arrived(), self.looked);
        }
    }

    /// Of a burst that is over. The peer sent `due` messages.
    pub(super) fn judge(&self, status: &BurstStatus, due: u64) -> Result<()> {
        let (arrived, silence) = (status.arrived(), self.looked - self.since);
        // A sender that was held up leaves a silence too, but nothing is missing for it.
        let missed = arrived as f64 * silence.as_secs_f64() / self.since.as_secs_f64();
        let lost = due.saturating_sub(arrived);
        let has_died = arrived > 0
            && arrived == self.arrived
            && silence >= self.long_silence
            && lost >= LEAST_LOST.max((missed / 2.0) as u64);
        if !has_died {
            return Ok(());
        }
        let cause = format!("the path died: no message arrived in the last {silence:.1?}");
        Err(Failure::broke(cause)
            .evidence(format!("{arrived} of {due} had arrived before"))
            .remedy(format_args!(
                "check the path with -c {}, which says why; \
                 for --mcg, check the switch's multicast settings",
                self.reliable
            )))
    }
}
