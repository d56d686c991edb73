//! What the session is doing, and for how long it may show no progress.

use std::fmt::Display;
use std::sync::Mutex;
use std::time::Duration;

use crate::os::lock;
use crate::verbs::CallMarker;
use crate::{Failure, Status};

/// The calls of set-up and teardown. Its heartbeats are all the progress outside a workload.
pub(super) static CALLS: CallMarker = CallMarker::new();

/// The failure to report if a call is under way, and has been for `waited`.
pub(super) fn stuck_call(waited: Duration) -> Option<Failure> {
    let failure = Failure::broke(format!("{} has not returned after {waited:?}", CALLS.current()?));
    Some(failure.remedy("the driver or the device is hung: see the kernel's log (dmesg)"))
}

#[derive(Clone, Copy, Default)]
pub(super) struct TimeLimits {
    pub(super) timeout: Duration,
    /// Time on top of the timeout that the current step may rightly take.
    pub(super) allowance: Duration,
    /// Whether the session waits for something that has no deadline: a slow reader of its output.
    pub(super) excused: bool,
}

pub(crate) struct Activity {
    step: Mutex<String>,
    notes: Mutex<Vec<String>>,
    limits: Mutex<TimeLimits>,
}

impl Activity {
    pub(super) fn new(timeout: Duration) -> Self {
        let limits = Mutex::new(TimeLimits { timeout, ..TimeLimits::default() });
        Self { step: Mutex::default(), notes: Mutex::default(), limits }
    }

    /// Names what the session does next, for any failure to come.
    pub(crate) fn step(&self, step: impl Display) {
        *lock(&self.step) = step.to_string();
        self.progress();
    }

    /// Takes something that only the session sees for progress.
    pub(crate) fn progress(&self) {
        CALLS.beat();
    }

    /// Keeps a fact that may explain any failure.
    pub(crate) fn add_note(&self, fact: impl Display) {
        lock(&self.notes).push(fact.to_string());
    }

    pub(super) fn notes(&self) -> Vec<String> {
        lock(&self.notes).clone()
    }

    /// Runs `work`, which may rightly show no progress for `allowance` longer than the timeout.
    pub(crate) fn allowing<T>(&self, allowance: Duration, work: impl FnOnce() -> T) -> T {
        lock(&self.limits).allowance = allowance;
        let result = work();
        self.progress();
        lock(&self.limits).allowance = Duration::ZERO;
        result
    }

    /// Runs `wait`, which may take any time.
    pub(crate) fn excused<T>(&self, wait: impl FnOnce() -> T) -> T {
        lock(&self.limits).excused = true;
        let result = wait();
        lock(&self.limits).excused = false;
        result
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.limits().timeout
    }

    pub(crate) fn set_timeout(&self, timeout: Duration) {
        lock(&self.limits).timeout = timeout;
    }

    pub(super) fn limits(&self) -> TimeLimits {
        *lock(&self.limits)
    }

    pub(super) fn with_step(&self, failure: Failure) -> Failure {
        if failure.status == Status::Usage { failure } else { failure.during(&*lock(&self.step)) }
    }
}
