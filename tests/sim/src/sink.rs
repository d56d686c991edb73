//! The sink's queues: work completes as it is posted and moves nothing, in as few instructions as
//! can be. Nothing is locked, so a CQ and its queue pairs belong to one thread at a time.

use std::cell::{Cell, RefCell};
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rdma_sys::ibv_event_type::IBV_EVENT_CQ_ERR;

use crate::events::Reporter;
use crate::work::Completion;

/// A send or receive queue. Its fields are atomic only so that they can be read at exit.
#[repr(align(128))]
#[derive(Default)]
pub(crate) struct Queue {
    pub posted: AtomicU64,
    /// `posted` may not pass this, which moves on as completions are polled.
    pub limit: AtomicU64,
    pub bytes: AtomicU64,
    pub depth: u64,
    pub qp_num: u32,
    /// Flags that every request has.
    pub flags: u32,
    counted: AtomicU64,
}

impl Queue {
    /// It takes no work until it is opened.
    pub(crate) fn new(qp_num: u32, depth: u32, flags: u32) -> Self {
        Self { qp_num, depth: depth.into(), flags, ..Self::default() }
    }

    pub(crate) fn open(&self) {
        self.limit.store(self.posted.load(Relaxed) + self.depth, Relaxed);
    }

    /// The messages and bytes since the last call.
    pub(crate) fn take_tally(&self) -> (u64, u64) {
        let posted = self.posted.load(Relaxed);
        (posted - self.counted.swap(posted, Relaxed), self.bytes.swap(0, Relaxed))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub wr_id: u64,
    /// One of its CQ's `queues`.
    pub queue: *const Queue,
    /// The queue's `posted` with this work.
    pub posted: u64,
    /// For a send, the work request's opcode; for a receive, `RECEIVE`.
    pub kind: u32,
    pub length: u32,
}

pub(crate) const RECEIVE: u32 = 7;
/// The completion opcode for each `Entry::kind`.
const OPCODES: [u8; 8] = [1, 1, 0, 0, 2, 3, 4, 128];

#[repr(align(128))]
pub(crate) struct Cq {
    /// A power of two long. Only what has been pushed is initialised.
    ring: Box<[MaybeUninit<Cell<Entry>>]>,
    mask: usize,
    pub head: Cell<usize>,
    tail: Cell<usize>,
    /// When `head` passes this, the CQ has overrun or owes an event.
    alarm: Cell<usize>,
    capacity: usize,
    armed: Cell<bool>,
    overrun: Cell<bool>,
    /// Every queue that entries may point to, which must outlive them.
    pub queues: RefCell<Vec<Arc<Queue>>>,
    channel: Option<Reporter>,
    errors: Reporter,
}

impl Cq {
    pub(crate) fn new(capacity: u32, channel: Option<Reporter>, errors: Reporter) -> Self {
        let capacity = capacity as usize;
        let ring = Box::new_uninit_slice(capacity.next_power_of_two());
        let (head, tail, armed, overrun, queues) = Default::default();
        let (mask, alarm) = (ring.len() - 1, capacity.into());
        Self { ring, mask, head, tail, alarm, capacity, armed, overrun, queues, channel, errors }
    }

    #[inline(always)]
    pub(crate) fn place(&self, index: usize) -> *mut Entry {
        self.ring.as_ptr().wrapping_add(index & self.mask).cast_mut().cast()
    }

    /// A run of pushes ends with `settle`.
    #[inline(always)]
    pub(crate) fn push(&self, entry: Entry) {
        let head = self.head.get();
        // SAFETY: the place is a cell in the ring.
        unsafe { self.place(head).write(entry) };
        self.head.set(head.wrapping_add(1));
    }

    /// Returns zero, so that a verb can end with a jump to it.
    #[inline(always)]
    pub(crate) fn settle(&self) -> i32 {
        if self.head.get() > self.alarm.get() { self.sound_alarm() } else { 0 }
    }

    #[cold]
    #[inline(never)]
    extern "C" fn sound_alarm(&self) -> i32 {
        if self.head.get() - self.tail.get() > self.capacity {
            self.head.set(self.tail.get());
            if !self.overrun.replace(true) {
                self.errors.raise(IBV_EVENT_CQ_ERR);
            }
        }
        if self.armed.take() {
            self.channel.as_ref().inspect(|channel| channel.notify());
        }
        self.alarm.set(self.tail.get() + self.capacity);
        std::hint::black_box(0)
    }

    /// Entries that are there already raise the event, since none can arrive later by itself.
    pub(crate) fn arm(&self) {
        self.armed.set(true);
        self.alarm.set(self.tail.get());
        self.settle();
    }

    #[inline(always)]
    pub(crate) fn poll(&self, into: &mut [MaybeUninit<Completion>]) -> usize {
        let tail = self.tail.get();
        let count = into.len().min(self.head.get().wrapping_sub(tail));
        for (index, place) in into.iter_mut().take(count).enumerate() {
            // SAFETY: entries between tail and head were pushed, and `queues` keeps theirs alive.
            let (entry, queue) = unsafe {
                let entry = &*self.place(tail.wrapping_add(index));
                (entry, &*entry.queue)
            };
            queue.limit.store(entry.posted.wrapping_add(queue.depth), Relaxed);
            place.write(Completion {
                wr_id: entry.wr_id,
                opcode: OPCODES[entry.kind as usize % OPCODES.len()].into(),
                byte_len: entry.length,
                qp_num: queue.qp_num,
                ..Completion::default()
            });
        }
        self.tail.set(tail.wrapping_add(count));
        // An armed CQ is empty, so that this leaves its alarm alone.
        self.alarm.set(self.alarm.get().wrapping_add(count));
        count
    }
}
