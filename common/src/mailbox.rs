//! A queue between threads. Each type sent through `std::sync::mpsc` adds 7 KB to a binary.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

pub(crate) struct Mailbox<T> {
    items: Mutex<VecDeque<T>>,
    filled: Condvar,
}

impl<T> Mailbox<T> {
    pub(crate) fn new() -> Self {
        Self { items: Mutex::default(), filled: Condvar::new() }
    }

    pub(crate) fn put(&self, item: T) {
        self.items.lock().unwrap_or_else(PoisonError::into_inner).push_back(item);
        self.filled.notify_one();
    }

    /// The oldest item, if there is one within `limit`.
    pub(crate) fn take(&self, limit: Duration) -> Option<T> {
        let items = self.items.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = self.filled.wait_timeout_while(items, limit, |items| items.is_empty());
        waited.unwrap_or_else(PoisonError::into_inner).0.pop_front()
    }
}

/// Runs `work` on a thread of its own, which is abandoned if it takes longer than `limit`.
pub(crate) fn answer_within<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<Option<T>> {
    let answer = Arc::new(Mailbox::new());
    let sender = answer.clone();
    thread::Builder::new().spawn(move || sender.put(work()))?;
    Ok(answer.take(limit))
}
