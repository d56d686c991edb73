//! Telling a hung call from a host that is only busy or was suspended.
//!
//! A probe's verdict must not depend on the host's load. So time is counted only while the
//! observer itself was able to run.

use std::time::{Duration, Instant};

use crate::verbs::CallMarker;

/// The most that one look counts for: any more was time in which this process did not run.
pub(crate) const LONGEST_STEP: Duration = Duration::from_millis(50);

/// Allowed on top of the timeout outside any verbs call, as when a process is starting.
const EXTRA_OUTSIDE_CALLS: Duration = Duration::from_secs(10);
/// Allowed for a call whatever the timeout, since its thread may be waiting for a processor.
const LEAST_FOR_A_CALL: Duration = Duration::from_secs(1);

/// Time spent waiting while able to run.
pub(crate) struct RunningTime {
    spent: Duration,
    last: Instant,
}

impl RunningTime {
    pub(crate) fn new() -> Self {
        Self { spent: Duration::ZERO, last: Instant::now() }
    }

    pub(crate) fn spent(&mut self) -> Duration {
        let before = std::mem::replace(&mut self.last, Instant::now());
        self.spent += (self.last - before).min(LONGEST_STEP);
        self.spent
    }
}

/// Tells when a marker's writer has stopped. Ask it at least every [`LONGEST_STEP`].
pub(crate) struct HangDetector {
    heartbeats: u64,
    quiet: RunningTime,
}

impl HangDetector {
    pub(crate) fn new() -> Self {
        Self { heartbeats: 0, quiet: RunningTime::new() }
    }

    pub(crate) fn has_stopped(&mut self, marker: &CallMarker, timeout: Duration) -> bool {
        let limit = match marker.current() {
            Some(_) => timeout.max(LEAST_FOR_A_CALL),
            None => timeout + EXTRA_OUTSIDE_CALLS,
        };
        let heartbeats = marker.heartbeats();
        if heartbeats != self.heartbeats {
            *self = Self { heartbeats, quiet: RunningTime::new() };
        }
        self.quiet.spent() >= limit
    }
}
