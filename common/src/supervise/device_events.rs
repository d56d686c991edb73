//! A device's asynchronous events, read on a thread of their own.
//!
//! `ibv_get_async_event` goes through the provider and may block, so the watchdog does not call
//! it. It only collects what this thread has read.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Context;

use super::activity::CALLS;
use crate::host::Port;
use crate::os::{self, Waker, lock};
use crate::verbs::AsyncEvent;
use crate::{Failure, Result};

/// The most different events that are passed on.
const MAX_EVENTS: usize = 256;

/// What the reading thread shares.
struct Inbox {
    /// A copy of the device's descriptor, which can be waited on without holding the device.
    fd: OwnedFd,
    /// Each event once, or the failure that ended the reading.
    news: Mutex<Vec<Result<AsyncEvent>>>,
    /// Set from before an event is fetched until it is in `news`.
    is_fetching: AtomicBool,
    is_stopped: AtomicBool,
    stop: Waker,
}

pub(crate) struct DeviceEvents {
    watchdog: Arc<Waker>,
    inbox: Mutex<Option<Arc<Inbox>>>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl DeviceEvents {
    pub(super) fn new(watchdog: Arc<Waker>) -> Self {
        Self { watchdog, inbox: Mutex::default(), thread: Mutex::default() }
    }

    /// Begins to read the events that concern `port`.
    pub(crate) fn watch(&self, port: &Port) -> anyhow::Result<()> {
        let fd = port.device.event_fd();
        os::set_nonblocking(fd).context("preparing the device's event descriptor")?;
        let inbox = Arc::new(Inbox {
            fd: fd.try_clone_to_owned().context("copying the device's event descriptor")?,
            news: Mutex::default(),
            is_fetching: AtomicBool::new(false),
            is_stopped: AtomicBool::new(false),
            stop: Waker::new().context("making an eventfd")?,
        });
        *lock(&self.inbox) = Some(inbox.clone());
        let (port, watchdog) = (port.clone(), self.watchdog.clone());
        let thread = thread::Builder::new().spawn(move || read_events(&port, &inbox, &watchdog));
        *lock(&self.thread) = Some(thread.context("starting a thread")?);
        Ok(())
    }

    /// Lets go of the device, so that the session can close it.
    pub(crate) fn stop(&self) {
        let Some(inbox) = self.inbox() else { return };
        self.catch_up();
        inbox.is_stopped.store(true, SeqCst);
        inbox.stop.wake();
        let thread = lock(&self.thread).take();
        // Only that call can hold the thread up.
        CALLS.around("ibv_get_async_event", || thread.map(JoinHandle::join));
    }

    pub(super) fn is_watching(&self) -> bool {
        lock(&self.thread).is_some()
    }

    /// Waits briefly until the events that the device has already raised have been read.
    pub(super) fn catch_up(&self) {
        // A device that has overrun a queue may report it without end.
        let deadline = Instant::now() + Duration::from_millis(500);
        let Some(inbox) = self.inbox() else { return };
        while !inbox.is_stopped.load(SeqCst) && Instant::now() < deadline {
            let is_waiting = os::wait_readable(&[inbox.fd.as_fd()], Duration::ZERO)[0];
            if !is_waiting && !inbox.is_fetching.load(SeqCst) {
                return;
            }
            thread::sleep(Duration::from_millis(1));
        }
    }

    pub(super) fn take_news(&self) -> Vec<Result<AsyncEvent>> {
        self.inbox().map(|inbox| std::mem::take(&mut *lock(&inbox.news))).unwrap_or_default()
    }

    fn inbox(&self) -> Option<Arc<Inbox>> {
        lock(&self.inbox).clone()
    }
}

fn read_events(port: &Port, inbox: &Inbox, watchdog: &Waker) {
    let mut seen = Vec::new();
    let tell = |news| {
        lock(&inbox.news).push(news);
        watchdog.wake();
    };
    while !inbox.is_stopped.load(SeqCst) {
        // One call for each wake-up, since not every provider honours a non-blocking descriptor.
        if !inbox.stop.sleep_beside(inbox.fd.as_fd(), Duration::MAX) {
            continue;
        }
        inbox.is_fetching.store(true, SeqCst);
        match port.device.next_event() {
            Ok(Some(event)) if !event.is_routine() && event.concerns(port.number) => {
                if !seen.contains(&event) && seen.len() < MAX_EVENTS {
                    seen.push(event);
                    tell(Ok(event));
                }
            }
            Ok(_) => {}
            Err(error) => {
                let gone = Failure::broke(format!("{port} is gone")).evidence(error);
                tell(Err(gone.remedy("see the kernel's log (dmesg)")));
                inbox.is_stopped.store(true, SeqCst);
            }
        }
        inbox.is_fetching.store(false, SeqCst);
    }
}
