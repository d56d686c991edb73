//! The measured window.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use crate::os;

/// The one start and the one end that all threads of a burst share.
#[derive(Default)]
pub(crate) struct Window {
    start: AtomicU64,
    end: AtomicU64,
    /// The threads that have started, and those whose sends have all completed.
    pub(super) started: AtomicUsize,
    pub(super) drained: AtomicUsize,
}

impl Window {
    pub(super) fn open(&self) {
        self.start.store(os::now_ns(), Release);
    }

    /// Moves the end to now, unless another thread has seen a later one.
    pub(super) fn extend(&self) {
        self.end.fetch_max(os::now_ns(), Release);
    }

    /// Moves the start back, so that the first `early` of `all` messages, which came before it,
    /// take as long as the others did.
    pub(super) fn backdate(&self, early: u64, all: u64) {
        let each = u128::from(self.length_ns()) * u128::from(early);
        let Some(before) = each.checked_div((all - early).into()) else {
            return self.end.store(0, Release);
        };
        self.start.store(self.start.load(Acquire).saturating_sub(before as u64).max(1), Release);
    }

    pub(super) fn start(&self) -> Option<u64> {
        Some(self.start.load(Acquire)).filter(|&start| start != 0)
    }

    /// The time since it opened; none before that.
    pub(crate) fn elapsed(&self) -> Duration {
        self.start().map_or(Duration::ZERO, |start| Duration::from_nanos(os::now_ns() - start))
    }

    pub(super) fn length_ns(&self) -> u64 {
        self.end.load(Acquire).saturating_sub(self.start.load(Acquire))
    }

    pub(crate) fn threads_started(&self) -> usize {
        self.started.load(Acquire)
    }
}
