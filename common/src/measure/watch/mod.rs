//! The watcher: the main thread, which owns deadlines, signals, asynchronous events and the peer.
//!
//! It makes no call that a provider could block, so it can always say what happened and end the
//! process. Every other thread reports to it through a [`Watch`].

mod calls;
mod control;
mod deadlines;
mod ending;
mod watcher;

use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub(super) use calls::within_deadline;
pub(super) use control::Control;
pub(super) use watcher::supervise;

use super::peer::{Channel, Frame};
use super::run::{Gauge, Histogram};
use crate::host::{Counters, Port};
use crate::mailbox::Mailbox;
use crate::os::{self, Waker};
use crate::{Failure, Result, Status, text};

/// What the session's thread waits for.
pub(super) enum Event {
    Frame(Frame),
    /// Every thread's sends have completed.
    Drained,
    /// One thread has finished its burst.
    Finished,
    /// The latencies of an interval, and the messages sent since the burst began.
    Interval(Histogram, u64),
    /// The latencies since the last interval.
    Samples(Histogram),
}

#[derive(Default)]
struct State {
    step: String,
    timeout: Duration,
    /// Time on top of the timeout that the current step may rightly take.
    allowance: Duration,
    /// Whether the session waits for something that has no deadline: a slow reader of its output.
    excused: bool,
    /// The channel's reading half, until the watcher takes it.
    reader: Option<File>,
    /// The far end's host, once it has introduced itself.
    far_host: Option<String>,
    /// A fact that may explain any failure.
    note: Option<String>,
    port: Option<(Port, Arc<OwnedFd>)>,
    /// The running burst's threads, and the port's counters when it began.
    burst: Option<(Vec<Arc<Gauge>>, Counters)>,
    outcome: Option<Result<Status>>,
}

pub(super) struct Watch {
    state: Mutex<State>,
    writer: Mutex<Option<File>>,
    waker: Waker,
    events: Mailbox<Event>,
    /// The frames that the session has yet to take.
    backlog: AtomicUsize,
    stopping: AtomicBool,
    /// Whether the other end speaks for this one, as it does for the far end of `--via`.
    quiet: bool,
}

/// A thread that panicked has reported it, and left nothing half done that matters here.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Watch {
    /// The lock is not re-entrant: take it in a statement that calls nothing else of the watch.
    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Names what the session does next, for any failure to come.
    pub(super) fn step(&self, step: impl Display) {
        self.state().step = step.to_string();
        calls::progress();
    }

    /// Takes something that only the session sees for progress.
    pub(super) fn progress(&self) {
        calls::progress();
    }

    pub(super) fn note(&self, fact: impl Display) {
        self.state().note = Some(fact.to_string());
    }

    /// Runs `work`, which may rightly show no progress for `allowance` longer than the timeout.
    pub(super) fn allowing<T>(&self, allowance: Duration, work: impl FnOnce() -> T) -> T {
        self.state().allowance = allowance;
        let result = work();
        calls::progress();
        self.state().allowance = Duration::ZERO;
        result
    }

    pub(super) fn excused<T>(&self, wait: impl FnOnce() -> T) -> T {
        self.state().excused = true;
        let result = wait();
        self.state().excused = false;
        result
    }

    pub(super) fn timeout(&self) -> Duration {
        self.state().timeout
    }

    pub(super) fn set_timeout(&self, timeout: Duration) {
        self.state().timeout = timeout;
    }

    pub(super) fn attach(&self, channel: Channel) {
        *lock(&self.writer) = Some(channel.writer);
        self.state().reader = Some(channel.reader);
        self.waker.wake();
    }

    pub(super) fn introduce(&self, far_host: &str) {
        self.state().far_host.get_or_insert_with(|| far_host.chars().take(255).collect());
    }

    pub(super) fn far_host(&self) -> Option<String> {
        self.state().far_host.clone()
    }

    /// Has the watcher read `port`'s asynchronous events.
    pub(super) fn watch_port(&self, port: &Port) -> Result<()> {
        let fd = os::set_nonblocking(port.device.event_fd())
            .and_then(|()| port.device.event_fd().try_clone_to_owned());
        self.state().port = Some((port.clone(), Arc::new(fd.map_err(Failure::could_not_start)?)));
        self.waker.wake();
        Ok(())
    }

    /// Lets the session close the device.
    pub(super) fn forget_port(&self) {
        let port = self.state().port.take();
        drop(port);
    }

    pub(super) fn begin_burst(&self, gauges: Vec<Arc<Gauge>>, counters: Counters) {
        let mut state = self.state();
        if self.is_stopping() {
            gauges.iter().for_each(|gauge| gauge.ask_to_stop());
        }
        state.burst = Some((gauges, counters));
    }

    pub(super) fn end_burst(&self) {
        self.state().burst = None;
    }

    fn gauges(&self) -> Vec<Arc<Gauge>> {
        self.state().burst.as_ref().map(|burst| burst.0.clone()).unwrap_or_default()
    }

    /// Ends the burst early, and the run after it.
    fn stop(&self) {
        self.stopping.store(true, Relaxed);
        self.gauges().iter().for_each(|gauge| gauge.ask_to_stop());
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.stopping.load(Relaxed)
    }

    pub(super) fn tell(&self, event: Event) {
        // The session outlives every thread that has something to tell it.
        self.events.put(event);
    }

    /// Ends the run. Only the first outcome counts.
    fn conclude(&self, outcome: Result<Status>) {
        let outcome = outcome.map_err(|failure| self.with_step(failure));
        self.state().outcome.get_or_insert(outcome);
        self.waker.wake();
    }

    fn with_step(&self, failure: Failure) -> Failure {
        if failure.status == Status::Usage { failure } else { failure.during(&self.state().step) }
    }

    pub(super) fn fail(&self, failure: Failure) {
        self.conclude(Err(failure));
    }

    /// A warning that the other end gives too.
    pub(super) fn warn_both(&self, warning: impl Display) {
        self.send(&Frame::new("warning").with("text", &warning));
        self.warn(warning);
    }

    pub(super) fn warn(&self, warning: impl Display) {
        if !self.quiet {
            text::warn(warning);
        }
    }

    /// A frame that cannot be sent is dropped: the watcher notices a peer that is gone or frozen.
    pub(super) fn send(&self, frame: &Frame) {
        let timeout = self.timeout();
        write_within(&mut lock(&self.writer), frame, timeout);
    }

    /// For the watcher, which must not wait for a session that is stuck in a write.
    fn try_send(&self, frame: &Frame, limit: Duration) {
        for _ in 0..=limit.as_millis() {
            if let Ok(mut writer) = self.writer.try_lock() {
                return write_within(&mut writer, frame, limit);
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

fn write_within(writer: &mut Option<File>, frame: &Frame, limit: Duration) {
    let Some(file) = writer else { return };
    // A descriptor that is writable takes this much without blocking.
    for piece in frame.encode().as_bytes().chunks(libc::PIPE_BUF) {
        let writable =
            os::wait_writable(file.as_fd(), limit) || os::wait_writable(file.as_fd(), limit);
        if !writable || file.write_all(piece).is_err() {
            return;
        }
    }
}
