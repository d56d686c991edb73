//! The queue behind a completion channel or a context's `async_fd`.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_int;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use rdma_sys::ibv_event_type;

use crate::config::{Fault, fault};
use crate::{Errno, os};

/// `struct ibv_async_event`, with room for types newer than the headers.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Event {
    /// The address of the object concerned, or a port number.
    pub element: usize,
    pub kind: u32,
}

/// Something that carries events to the program.
pub(crate) trait Listener: Send + Sync {
    fn push(&self, event: Event);
}

pub(crate) struct EventQueue {
    /// Readable exactly while an event waits.
    signal: File,
    state: Mutex<State>,
    acknowledged: Condvar,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Event>,
    unacknowledged: BTreeMap<usize, i64>,
}

impl EventQueue {
    pub(crate) fn new() -> Result<Arc<Self>, Errno> {
        let signal = os::eventfd()?;
        Ok(Arc::new(Self { signal, state: Mutex::default(), acknowledged: Condvar::new() }))
    }

    pub(crate) fn fd(&self) -> c_int {
        self.signal.as_raw_fd()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic aborts")
    }

    fn clear_signal(&self) {
        let _ = (&self.signal).read(&mut [0; 8]);
    }

    /// Takes the next event, waiting for one unless the descriptor is non-blocking.
    pub(crate) fn take(&self) -> Result<Event, Errno> {
        loop {
            let mut state = self.state();
            if let Some(event) = state.waiting.pop_front() {
                *state.unacknowledged.entry(event.element).or_default() += 1;
                if state.waiting.is_empty() {
                    self.clear_signal();
                }
                return Ok(event);
            }
            drop(state);
            if os::is_nonblocking(&self.signal) && !fault(Fault::ChannelBlocks) {
                return Err(libc::EAGAIN);
            }
            os::wait_readable(&self.signal);
        }
    }

    pub(crate) fn acknowledge(&self, element: usize, count: u32) {
        if !fault(Fault::AckIgnored) {
            *self.state().unacknowledged.entry(element).or_default() -= i64::from(count);
            self.acknowledged.notify_all();
        }
    }

    /// Drops an object's unread events and waits until the rest are acknowledged. As in
    /// libibverbs, acknowledging too many waits for ever.
    pub(crate) fn retire(&self, element: usize) {
        let mut state = self.state();
        let signalled = !state.waiting.is_empty();
        state.waiting.retain(|event| event.element != element);
        if signalled && state.waiting.is_empty() {
            self.clear_signal();
        }
        while state.unacknowledged.get(&element).is_some_and(|&count| count != 0)
            && !fault(Fault::DestroyUnacked)
        {
            state = self.acknowledged.wait(state).expect("a panic aborts");
        }
        state.unacknowledged.remove(&element);
    }
}

impl Listener for EventQueue {
    fn push(&self, event: Event) {
        let mut state = self.state();
        state.waiting.push_back(event);
        if state.waiting.len() == 1 {
            let _ = (&self.signal).write(&1u64.to_ne_bytes());
        }
    }
}

/// Where one object's events go.
#[derive(Clone)]
pub(crate) struct Reporter {
    pub queue: Arc<dyn Listener>,
    pub element: usize,
}

impl Reporter {
    pub(crate) fn raise(&self, kind: ibv_event_type) {
        self.queue.push(Event { element: self.element, kind: kind as u32 });
    }

    /// Raises a completion event, which has no type.
    pub(crate) fn notify(&self) {
        self.queue.push(Event { element: self.element, kind: 0 });
    }
}
