//! Receive queues, private or shared.

use std::collections::VecDeque;

use rdma_sys::ibv_event_type::IBV_EVENT_SRQ_LIMIT_REACHED;
use rdma_sys::{ibv_sge, ibv_srq_attr_mask};

use super::Id;
use super::qp_faults::spoil_list;
use crate::config::{Device, Fault, QpFault, fault};
use crate::events::Reporter;
use crate::os::{MILLISECOND, Nanos};
use crate::{Errno, require};

/// A queue this deep that runs dry in mid-stream does so because its program is waiting for a
/// processor, which one with an adapter and a core of its own would not be.
const DEEP: u32 = 32;
const PATIENCE: Nanos = 200 * MILLISECOND;

pub(super) struct Receive {
    pub id: u64,
    pub sges: Vec<ibv_sge>,
}

pub(crate) struct ReceiveQueue {
    pub(super) pd: Id,
    pub depth: u32,
    pub max_sge: u32,
    /// An SRQ raises an event when fewer receives than this are left.
    pub limit: u32,
    /// Where an SRQ's events go; a queue pair's own queue has none.
    srq_events: Option<Reporter>,
    pub(super) posted: VecDeque<Receive>,
    /// A slot is taken from the post until its completion is polled.
    pub(super) slots_taken: u32,
    last_used: Option<Nanos>,
}

/// The slots that a queue of a granted depth really has.
pub(super) fn usable(depth: u32) -> u32 {
    if fault(Fault::QueueShort) { depth.saturating_sub(1) } else { depth }
}

impl ReceiveQueue {
    pub(crate) fn new(pd: Id, depth: u32, max_sge: u32, srq_events: Option<Reporter>) -> Self {
        let posted = VecDeque::new();
        Self { pd, depth, max_sge, limit: 0, srq_events, posted, slots_taken: 0, last_used: None }
    }

    pub(super) fn is_shared(&self) -> bool {
        self.srq_events.is_some()
    }

    /// Lets an SRQ hold `depth` receives, and gives what was granted.
    pub(crate) fn resize(&mut self, device: &Device, depth: u32) -> Result<u32, Errno> {
        require((self.slots_taken.max(1)..=device.max_qp_wr).contains(&depth), libc::EINVAL)?;
        if fault(QpFault::ResizeLoses) {
            self.posted.pop_back();
        }
        self.depth = device.queue_depth(depth);
        Ok(self.depth)
    }

    /// Changes an SRQ's limit.
    pub(crate) fn modify(&mut self, mask: u32, limit: u32) -> Result<(), Errno> {
        require(mask == ibv_srq_attr_mask::IBV_SRQ_LIMIT.0 && limit <= self.depth, libc::EINVAL)?;
        self.limit = limit;
        Ok(())
    }

    pub(crate) fn post(&mut self, id: u64, sges: &[ibv_sge]) -> Result<(), Errno> {
        require(sges.len() <= self.max_sge as usize, libc::EINVAL)?;
        let mut receive = Receive { id, sges: sges.to_vec() };
        spoil_list(&mut receive.sges);
        if self.slots_taken < usable(self.depth) {
            self.slots_taken += 1;
            self.posted.push_back(receive);
            return Ok(());
        }
        let overwrite = if self.is_shared() { Fault::SrqOverwrite } else { Fault::RqOverwrite };
        require(fault(overwrite), libc::ENOMEM)?;
        if let Some(oldest) = self.posted.front_mut() {
            *oldest = receive;
        }
        Ok(())
    }

    pub(super) fn take(&mut self, now: Nanos) -> Option<Receive> {
        let receive = self.posted.pop_front()?;
        self.last_used = Some(now);
        let early = u32::from(self.limit > 0 && fault(QpFault::SrqLimitEarly));
        if self.posted.len() < (self.limit + early) as usize {
            self.limit = 0;
            self.srq_events.as_ref().inspect(|events| events.raise(IBV_EVENT_SRQ_LIMIT_REACHED));
        }
        Some(receive)
    }

    pub(super) fn is_behind(&self, now: Nanos) -> bool {
        self.posted.is_empty()
            && self.depth >= DEEP
            && self.last_used.is_some_and(|used| now < used + PATIENCE)
    }
}
