//! The descriptors from which the real libibverbs reads completion and asynchronous events.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::Errno;
use crate::events::{Event, Listener, Reporter};
use crate::pipe::Pipe;

/// The sizes of the two kinds of record. Both begin with the object's address.
pub(super) const COMPLETION: usize = 8;
pub(super) const ASYNCHRONOUS: usize = 16;

pub(super) struct EventFile {
    pipe: Pipe,
    record_size: usize,
    /// How many events each object has had.
    raised: Mutex<BTreeMap<usize, u32>>,
}

impl EventFile {
    /// Gives the program's end too.
    pub(super) fn new(record_size: usize) -> Result<(Arc<Self>, File), Errno> {
        let (pipe, theirs) = Pipe::private()?;
        Ok((Arc::new(Self { pipe, record_size, raised: Mutex::default() }), theirs))
    }

    fn counts(&self) -> MutexGuard<'_, BTreeMap<usize, u32>> {
        self.raised.lock().expect("a panic aborts")
    }

    pub(super) fn reporter(self: &Arc<Self>, element: u64) -> Reporter {
        Reporter { queue: self.clone(), element: element as usize }
    }

    pub(super) fn raised(&self, element: u64) -> u32 {
        self.counts().get(&(element as usize)).copied().unwrap_or(0)
    }

    /// Takes back an object's unread events, and says how many were read. libibverbs waits until
    /// as many are acknowledged.
    pub(super) fn retire(&self, element: u64) -> u32 {
        let Some(raised) = self.counts().remove(&(element as usize)) else { return 0 };
        let is_its = |record: &[u8]| record.starts_with(&element.to_ne_bytes());
        raised.wrapping_sub(self.pipe.withdraw(self.record_size, is_its).len() as u32)
    }
}

impl Listener for EventFile {
    fn push(&self, event: Event) {
        let mut record = [0; ASYNCHRONOUS];
        record[..8].copy_from_slice(&(event.element as u64).to_ne_bytes());
        record[8..12].copy_from_slice(&event.kind.to_ne_bytes());
        if self.pipe.send(&record[..self.record_size]) {
            let mut counts = self.counts();
            let count = counts.entry(event.element).or_default();
            *count = count.wrapping_add(1);
        }
    }
}
