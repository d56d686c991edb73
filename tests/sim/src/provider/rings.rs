//! The adapter's side of a provider's work queues: finding new descriptors, and queueing the work
//! that they describe. A descriptor is copied out at once, and its slot is never read again.

use std::sync::atomic::{AtomicU32, Ordering::Acquire};

use rdma_sys::ibv_qp_state::{IBV_QPS_ERR, IBV_QPS_RESET, IBV_QPS_RTS};
use rdma_sys::ibv_sge;

use super::descriptor::{self, Expected, MAX_DESCRIPTOR, SEGMENT, Tag};
use super::library::provider;
use crate::adapter::{Core, Id, Qp};
use crate::config::Provider;
use crate::work::array;
use crate::{Errno, die};

/// mlx5's send queue is made of 64-byte blocks, which is also mlx4's smallest stride.
pub(super) const BLOCK_SHIFT: u32 = 6;

/// A big-endian word that the provider writes and the adapter reads.
#[derive(Clone, Copy)]
pub(super) struct Record(u64);

impl Record {
    pub(super) fn at(address: u64, word: u64) -> Self {
        Self(address + 4 * word)
    }

    pub(super) fn read(self) -> u32 {
        // SAFETY: the provider keeps a record, which is aligned, until its queue is destroyed.
        u32::from_be(unsafe { AtomicU32::from_ptr(self.0 as *mut u32) }.load(Acquire))
    }

    /// The same for EFA, whose words are the other way round.
    pub(super) fn read_little_endian(self) -> u32 {
        self.read().swap_bytes()
    }
}

/// Slots in the provider's memory: none, or a power of two.
pub(super) struct Ring {
    pub base: u64,
    pub slots: u32,
    shift: u32,
}

impl Ring {
    pub(super) fn new(base: u64, slots: u32, shift: u32) -> Self {
        Self { base, slots, shift }
    }

    pub(super) fn stride(&self) -> u32 {
        1 << self.shift
    }

    pub(super) fn end(&self) -> u64 {
        self.base + (u64::from(self.slots) << self.shift)
    }

    pub(super) fn address(&self, index: u32) -> u64 {
        self.base + (u64::from(index & (self.slots - 1)) << self.shift)
    }

    /// Whether `index` is on an odd lap of the ring.
    pub(super) fn is_odd_lap(&self, index: u32) -> bool {
        index & self.slots != 0
    }

    /// A slot that the provider has handed over.
    pub(super) fn slot(&self, index: u32) -> &[u8] {
        // SAFETY: the provider keeps a ring until its queue is destroyed.
        unsafe { array(self.address(index) as *const u8, self.stride() as usize) }
    }
}

/// A queue pair's send queue, or its receive queue.
pub(super) trait WorkRing: Send + 'static {
    /// Hands the new descriptors to the queue pair, if its state lets it take them.
    fn fetch(&mut self, qp: &mut Qp, core: &mut Core);
}

pub(super) struct SendRing {
    ring: Ring,
    /// mlx5's count of the blocks that it has written.
    record: Record,
    qp: u32,
    next: u32,
}

impl SendRing {
    pub(super) fn new(ring: Ring, record: Record, qp: u32) -> Self {
        Self { ring, record, qp, next: 0 }
    }

    /// How many slots the next descriptor takes, if there is one.
    fn waiting(&self) -> Option<u32> {
        if self.ring.slots == 0 {
            return None;
        }
        if provider() == Provider::Mlx4 {
            let owner = Record::at(self.ring.address(self.next), 0).read() >> 31 == 1;
            return (owner == self.ring.is_odd_lap(self.next)).then_some(1);
        }
        let written = self.record.read().wrapping_sub(self.next) & 0xffff;
        (written > 0).then(|| {
            // The seventh bit is read too, so that work after an oversized descriptor can be flushed.
            let bytes = u32::from(self.ring.slot(self.next)[7] & 0x7f) * SEGMENT;
            bytes.min(MAX_DESCRIPTOR).div_ceil(self.ring.stride()).clamp(1, written)
        })
    }

    /// Counts and skips mlx5's descriptors for as long as a sink need do no more. Reading them in
    /// full would take several times as long as the provider took to write them.
    fn sink_unsignalled(&mut self, qp: &Qp, core: &mut Core) {
        let (written, mut messages, mut bytes) = (self.record.read() as u16, 0, 0);
        while self.next as u16 != written {
            let Some((length, blocks)) = descriptor::glance(self.ring.slot(self.next)) else {
                break;
            };
            (messages, bytes) = (messages + 1, bytes + u64::from(length));
            self.next = self.next.wrapping_add(blocks);
        }
        qp.count_sunk(core, messages, bytes);
    }
}

impl WorkRing for SendRing {
    /// Before RTS they stay where they are.
    fn fetch(&mut self, qp: &mut Qp, core: &mut Core) {
        if qp.attr.qp_state == IBV_QPS_RESET {
            self.next = 0;
        }
        let mut bytes = Vec::new();
        while matches!(qp.attr.qp_state, IBV_QPS_RTS | IBV_QPS_ERR) {
            if qp.sinks_at_once() && provider() == Provider::Mlx5 {
                self.sink_unsignalled(qp, core);
            }
            let Some(slots) = self.waiting() else { return };
            bytes.clear();
            for slot in 0..slots {
                bytes.extend_from_slice(self.ring.slot(self.next.wrapping_add(slot)));
            }
            let expected = Expected {
                provider: provider(),
                index: self.next as u16,
                qp: self.qp,
                transport: qp.setup.transport,
                pd: qp.setup.pd,
                port: qp.port,
            };
            let (request, fate) = descriptor::read_send(&bytes, &expected);
            qp.take_request(core, request, fate);
            self.next = self.next.wrapping_add(slots);
        }
    }
}

pub(super) struct ReceiveRing {
    ring: Ring,
    /// The provider's count of the receives that it has written.
    record: Record,
    taken: u32,
    /// An SRQ's slots are a linked list, and this is its head.
    head: Option<u16>,
}

impl ReceiveRing {
    pub(super) fn private(ring: Ring, record: Record) -> Self {
        Self { ring, record, taken: 0, head: None }
    }

    pub(super) fn shared(ring: Ring, record: Record) -> Self {
        Self { ring, record, taken: 0, head: Some(0) }
    }

    fn each(&mut self, mut post: impl FnMut(u64, &[ibv_sge]) -> Result<(), Errno>) {
        while self.ring.slots > 0 && self.record.read() as u16 != self.taken as u16 {
            let index = self.head.unwrap_or(self.taken as u16);
            let mut slot = self.ring.slot(index.into());
            if let Some(head) = &mut self.head {
                *head = u16::from_be_bytes([slot[2], slot[3]]);
                slot = &slot[SEGMENT as usize..];
            }
            let id = Tag { index, opcode: None }.pack();
            if post(id, &descriptor::read_receive(slot)).is_err() {
                die("the provider wrote more receives than its queue holds");
            }
            self.taken = self.taken.wrapping_add(1);
        }
    }

    pub(super) fn fetch_shared(&mut self, srq: Id, core: &mut Core) {
        self.each(|id, sges| core.receive_queue(srq).post(id, sges));
    }
}

impl WorkRing for ReceiveRing {
    /// In RESET they stay where they are.
    fn fetch(&mut self, qp: &mut Qp, core: &mut Core) {
        if qp.attr.qp_state == IBV_QPS_RESET {
            self.taken = 0;
            return;
        }
        self.each(|id, sges| {
            qp.post_receive(core, id, sges)?;
            if qp.setup.device.sink {
                qp.sink_receive(core);
            }
            Ok(())
        });
    }
}
