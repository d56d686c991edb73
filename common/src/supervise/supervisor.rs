//! What a session's threads and the watchdog share.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::Context;

use super::activity::Activity;
use super::device_events::DeviceEvents;
use super::pauses::Pauses;
use super::peer_link::PeerLink;
use super::workload::Workload;
use crate::control::Frame;
use crate::os::{Waker, lock};
use crate::{Failure, Result, Status, text};

pub(super) fn warning_frame(warning: impl Display) -> Frame {
    Frame::new("warning").with("text", warning)
}

pub(crate) struct Supervisor {
    pub(crate) activity: Arc<Activity>,
    pub(crate) peer: PeerLink,
    pub(crate) device_events: DeviceEvents,
    pub(crate) pauses: Arc<Pauses>,
    /// Whether the peer speaks for this end, as it does for the peer of `--via`.
    pub(super) is_quiet: bool,
    pub(super) watchdog: Arc<Waker>,
    workload: Mutex<Option<Arc<dyn Workload>>>,
    is_stopping: AtomicBool,
    outcome: OnceLock<Result<Status>>,
}

impl Supervisor {
    pub(crate) fn new(timeout: Duration, is_quiet: bool) -> anyhow::Result<Self> {
        let activity = Arc::new(Activity::new(timeout));
        let watchdog = Arc::new(Waker::new().context("making an eventfd")?);
        Ok(Self {
            peer: PeerLink::new(activity.clone(), watchdog.clone()),
            device_events: DeviceEvents::new(watchdog.clone()),
            pauses: Arc::new(Pauses::new()),
            activity,
            is_quiet,
            watchdog,
            workload: Mutex::default(),
            is_stopping: AtomicBool::new(false),
            outcome: OnceLock::new(),
        })
    }

    /// Has the watchdog judge these threads' progress, until [`Self::end_workload`].
    pub(crate) fn begin_workload(&self, workload: Arc<dyn Workload>) {
        let mut current = lock(&self.workload);
        if self.is_stopping() {
            workload.ask_to_stop();
        }
        *current = Some(workload);
    }

    pub(crate) fn end_workload(&self) {
        *lock(&self.workload) = None;
    }

    pub(super) fn workload(&self) -> Option<Arc<dyn Workload>> {
        lock(&self.workload).clone()
    }

    /// Ends the workload early, and the session after it.
    pub(super) fn stop(&self) {
        self.is_stopping.store(true, Relaxed);
        if let Some(workload) = self.workload() {
            workload.ask_to_stop();
        }
    }

    /// Whether either end has had a signal.
    pub(crate) fn is_stopping(&self) -> bool {
        self.is_stopping.load(Relaxed)
    }

    /// Ends the run. Only the first outcome counts.
    pub(super) fn conclude(&self, outcome: Result<Status>) {
        let _ = self.outcome.set(outcome.map_err(|failure| self.activity.with_step(failure)));
        self.watchdog.wake();
    }

    /// Has the watchdog end the process. Any thread may call this, and it returns at once.
    pub(crate) fn fail(&self, failure: Failure) {
        self.conclude(Err(failure));
    }

    pub(super) fn outcome(&self) -> Option<Result<Status>> {
        self.outcome.get().cloned()
    }

    /// A warning that the peer gives too.
    pub(crate) fn warn_both(&self, warning: impl Display) {
        self.peer.send(&warning_frame(&warning));
        self.warn(warning);
    }

    pub(crate) fn warn(&self, warning: impl Display) {
        if !self.is_quiet {
            text::warn(warning);
        }
    }
}
