//! What a running thread shares with the threads that watch it.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize};

use crate::os::{self, Waker};

/// The provider's call that a thread is in, or was in last.
#[derive(Clone, Copy)]
pub(super) enum Call {
    PostSend,
    PostReceive,
    Poll,
    Arm,
    GetEvent,
}

const CALL_NAMES: [&str; 5] =
    ["ibv_post_send", "ibv_post_recv", "ibv_poll_cq", "ibv_req_notify_cq", "ibv_get_cq_event"];

const STOP: u8 = 1;
const REPORT: u8 = 2;
const LET_GO: u8 = 4;
const UNKNOWN: u64 = u64::MAX;

/// What a thread says of itself before it halts.
pub(crate) struct Report {
    pub(crate) queues: String,
    /// What one more poll found, unless the thread had failed.
    pub(crate) last_poll: Option<String>,
}

/// One thread's counts for the current burst, on cache lines of its own.
#[repr(align(128))]
pub(crate) struct Gauge {
    pub(super) posted: AtomicU64,
    pub(super) completed: AtomicU64,
    pub(super) arrived: AtomicU64,
    /// Whether completions of its own sends are due.
    pub(super) sending: AtomicBool,
    /// Whether arrivals are due that no acknowledgement vouches for.
    pub(super) receiving: AtomicBool,
    pub(super) running: AtomicBool,
    call: AtomicU8,
    requests: AtomicU8,
    expected: AtomicU64,
    pub(super) report: OnceLock<Report>,
    pub(super) waker: Waker,
}

impl Gauge {
    pub(crate) fn new() -> io::Result<Self> {
        let (posted, completed, arrived, sending, receiving, running, call, requests, report) =
            Default::default();
        let (expected, waker) = (UNKNOWN.into(), Waker::new()?);
        Ok(Self {
            posted,
            completed,
            arrived,
            sending,
            receiving,
            running,
            call,
            requests,
            expected,
            report,
            waker,
        })
    }

    pub(crate) fn reset(&self) {
        [&self.posted, &self.completed, &self.arrived]
            .iter()
            .for_each(|count| count.store(0, Relaxed));
        self.expected.store(UNKNOWN, Relaxed);
        self.requests.fetch_and(REPORT, SeqCst);
    }

    pub(crate) fn completed(&self) -> u64 {
        self.completed.load(Relaxed)
    }

    pub(crate) fn arrived(&self) -> u64 {
        self.arrived.load(Relaxed)
    }

    pub(crate) fn is_sending(&self) -> bool {
        self.sending.load(Relaxed)
    }

    pub(crate) fn is_receiving(&self) -> bool {
        self.is_running() && self.receiving.load(Relaxed) && self.expected().is_none()
    }

    pub(crate) fn is_running(&self) -> bool {
        self.running.load(Acquire)
    }

    #[inline(always)]
    pub(super) fn enter(&self, call: Call) {
        self.call.store(call as u8, Relaxed);
    }

    pub(crate) fn call(&self) -> &'static str {
        CALL_NAMES[usize::from(self.call.load(Relaxed))]
    }

    /// Tells the thread how many messages were sent to it in all.
    pub(crate) fn expect(&self, messages: u64) {
        self.expected.store(messages.min(UNKNOWN - 1), Release);
        self.waker.wake();
    }

    #[inline(always)]
    pub(super) fn expected(&self) -> Option<u64> {
        Some(self.expected.load(Acquire)).filter(|&messages| messages != UNKNOWN)
    }

    /// Whether the far end has said that it sent no more than `messages`.
    #[inline(always)]
    pub(super) fn expects_at_most(&self, messages: u64) -> bool {
        self.expected.load(Acquire) <= messages
    }

    /// Asks the thread to post no more, and to finish what it has posted.
    pub(crate) fn ask_to_stop(&self) {
        self.ask(STOP);
    }

    /// Asks the thread to stop, and to wait for nothing more from a far end that has.
    pub(crate) fn let_go(&self) {
        self.ask(STOP | LET_GO);
    }

    #[inline(always)]
    pub(super) fn is_let_go(&self) -> bool {
        self.requests.load(Relaxed) & LET_GO != 0
    }

    /// Asks the thread to describe its queues and halt for good.
    pub(crate) fn ask_to_report(&self) {
        self.ask(REPORT);
    }

    fn ask(&self, request: u8) {
        self.requests.fetch_or(request, SeqCst);
        self.waker.wake();
    }

    #[inline(always)]
    pub(super) fn is_wanted(&self) -> bool {
        self.requests.load(Relaxed) != 0
    }

    pub(super) fn is_asked_to_report(&self) -> bool {
        self.requests.load(Relaxed) & REPORT != 0
    }

    pub(crate) fn report(&self) -> Option<&Report> {
        self.report.get()
    }

    pub(crate) fn counts(&self) -> String {
        let (posted, completed, arrived) =
            (self.posted.load(Relaxed), self.completed(), self.arrived());
        format!("{posted} posted, {completed} completed, {arrived} received")
    }
}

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

    pub(crate) fn start(&self) -> Option<u64> {
        Some(self.start.load(Acquire)).filter(|&start| start != 0)
    }

    pub(crate) fn length_ns(&self) -> u64 {
        self.end.load(Acquire).saturating_sub(self.start.load(Acquire))
    }

    pub(crate) fn threads_started(&self) -> usize {
        self.started.load(Acquire)
    }
}
