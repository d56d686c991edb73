//! What a running thread shares with the threads that watch it.
//!
//! Counts flow out and requests flow in, all through atomics. The thread stores its counts after
//! each poll and never waits, so watching costs it a few plain stores.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use anyhow::Context;

use crate::os::Waker;
use crate::supervise::ThreadProgress;
use crate::verbs::{CallMarker, call_under_way};

const STOP: u8 = 1;
const REPORT: u8 = 2;
const RELEASE: u8 = 4;
const UNKNOWN: u64 = u64::MAX;

/// What a thread says of itself before it halts.
pub(super) struct HaltReport {
    pub(super) queues: String,
    /// What one more poll found, unless the thread had failed.
    pub(super) last_poll: Option<LastPoll>,
}

pub(super) struct LastPoll {
    pub(super) finding: String,
    pub(super) remedy: Option<String>,
}

/// One thread's counts for the current burst, on cache lines of its own.
#[repr(align(128))]
pub(crate) struct WorkerStatus {
    pub(super) posted: AtomicU64,
    pub(super) completed: AtomicU64,
    pub(super) arrived: AtomicU64,
    /// The bits of its peak in messages a second, once it has sent all; otherwise of 0.
    pub(super) peak: AtomicU64,
    /// Whether completions of its own sends are due.
    pub(super) sending: AtomicBool,
    /// Whether arrivals are due that no acknowledgement vouches for.
    pub(super) receiving: AtomicBool,
    running: AtomicBool,
    pub(super) call: CallMarker,
    requests: AtomicU8,
    expected: AtomicU64,
    pub(super) report: OnceLock<HaltReport>,
    pub(super) waker: Waker,
}

impl WorkerStatus {
    pub(crate) fn new() -> anyhow::Result<Self> {
        Ok(Self {
            posted: AtomicU64::new(0),
            completed: AtomicU64::new(0),
            arrived: AtomicU64::new(0),
            peak: AtomicU64::new(0),
            sending: AtomicBool::new(false),
            receiving: AtomicBool::new(false),
            running: AtomicBool::new(false),
            call: CallMarker::new(),
            requests: AtomicU8::new(0),
            expected: AtomicU64::new(UNKNOWN),
            report: OnceLock::new(),
            waker: Waker::new().context("making an eventfd")?,
        })
    }

    pub(super) fn reset(&self) {
        for count in [&self.posted, &self.completed, &self.arrived, &self.peak] {
            count.store(0, Relaxed);
        }
        self.expected.store(UNKNOWN, Relaxed);
        self.requests.fetch_and(REPORT, SeqCst);
    }

    pub(crate) fn completed(&self) -> u64 {
        self.completed.load(Relaxed)
    }

    pub(crate) fn arrived(&self) -> u64 {
        self.arrived.load(Relaxed)
    }

    pub(super) fn is_running(&self) -> bool {
        self.running.load(Acquire)
    }

    pub(super) fn set_running(&self, running: bool) {
        self.running.store(running, Release);
    }

    pub(super) fn progress(&self) -> ThreadProgress {
        let is_running = self.is_running();
        ThreadProgress {
            completed: self.completed(),
            arrived: self.arrived(),
            is_running,
            awaits_completions: self.sending.load(Relaxed),
            awaits_arrivals: is_running
                && self.receiving.load(Relaxed)
                && self.expected().is_none(),
        }
    }

    /// Tells the thread how many messages were sent to it in all.
    pub(crate) fn expect(&self, messages: u64) {
        self.expected.store(messages.min(UNKNOWN - 1), Release);
        self.waker.wake();
    }

    #[inline]
    pub(super) fn expected(&self) -> Option<u64> {
        Some(self.expected.load(Acquire)).filter(|&messages| messages != UNKNOWN)
    }

    /// Whether the peer has said that it sent no more than `messages`.
    #[inline]
    pub(super) fn expects_at_most(&self, messages: u64) -> bool {
        self.expected.load(Acquire) <= messages
    }

    /// Asks the thread to post no more, and to finish what it has posted.
    pub(super) fn ask_to_stop(&self) {
        self.ask(STOP);
    }

    /// Asks the thread to stop, and to wait for nothing more from a peer that has.
    pub(crate) fn release(&self) {
        self.ask(STOP | RELEASE);
    }

    #[inline]
    pub(super) fn is_released(&self) -> bool {
        self.requests.load(Relaxed) & RELEASE != 0
    }

    /// Asks the thread to describe its queues and halt for good.
    pub(super) fn ask_to_report(&self) {
        self.ask(REPORT);
    }

    fn ask(&self, request: u8) {
        self.requests.fetch_or(request, SeqCst);
        self.waker.wake();
    }

    #[inline]
    pub(super) fn has_request(&self) -> bool {
        self.requests.load(Relaxed) != 0
    }

    pub(super) fn is_asked_to_report(&self) -> bool {
        self.requests.load(Relaxed) & REPORT != 0
    }

    pub(super) fn owes_a_report(&self) -> bool {
        self.is_running() && self.report.get().is_none()
    }

    /// What to do about a stall, if this thread shows its cause.
    pub(super) fn remedy(&self) -> Option<String> {
        match (self.report.get(), self.call.current()) {
            (Some(HaltReport { last_poll: Some(poll), .. }), _) => poll.remedy.clone(),
            (None, Some(call)) if self.is_running() => Some(format!(
                "the driver or the device is hung in {call}: see the kernel's log (dmesg)"
            )),
            _ => None,
        }
    }

    /// The counts and the queues' state, and for a stall what one more poll found.
    pub(super) fn describe(&self, stalled: bool) -> Vec<String> {
        let (posted, completed, arrived) =
            (self.posted.load(Relaxed), self.completed(), self.arrived());
        let counts = format!("{posted} posted, {completed} completed, {arrived} received");
        // A loop does not put its copies to and from a GPU on its own marker.
        match (self.report.get(), call_under_way().or_else(|| self.call.current())) {
            (Some(HaltReport { queues, last_poll: Some(found) }), _) if stalled => {
                vec![format!("{counts}; {queues}"), found.finding.clone()]
            }
            (Some(HaltReport { queues, .. }), _) => vec![format!("{counts}; {queues}")],
            (None, Some(call)) if self.is_running() => {
                vec![format!("{counts}; it is stuck in {call}")]
            }
            (None, _) => vec![counts],
        }
    }
}
