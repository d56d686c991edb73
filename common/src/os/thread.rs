//! Threads that may never come back.
//!
//! A driver or a name server can hold a call for ever, and a thread cannot be killed. So such a
//! call gets a thread of its own, which its caller leaves behind when the time is up.

use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::Context;

/// Work on another thread. Dropping this abandons the work, which goes on unseen.
pub(crate) struct AbandonableThread<T>(mpsc::Receiver<T>);

impl<T: Send + 'static> AbandonableThread<T> {
    pub(crate) fn spawn(work: impl FnOnce() -> T + Send + 'static) -> anyhow::Result<Self> {
        let (sender, receiver) = mpsc::channel();
        let run = move || _ = sender.send(work());
        thread::Builder::new().spawn(run).context("starting a thread")?;
        Ok(Self(receiver))
    }

    /// The work's result, if it comes within `limit`. It is given once.
    pub(crate) fn wait(&self, limit: Duration) -> Option<T> {
        self.0.recv_timeout(limit).ok()
    }
}

/// Stops the calling thread, with all that it holds still standing, until the process ends.
pub(crate) fn park_for_ever() -> ! {
    loop {
        thread::park();
    }
}

/// For data that is whole between any two statements, so that a panic cannot have spoiled it.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
