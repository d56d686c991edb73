//! Completion queues: overrun, notification, and the freeing of slots by a poll.

use std::collections::{BTreeMap, VecDeque};
use std::mem::MaybeUninit;

use rdma_sys::ibv_event_type::IBV_EVENT_CQ_ERR;
use rdma_sys::ibv_wc_status::IBV_WC_SUCCESS;

use super::qp_faults::maybe_overtake_read;
use super::{Adapter, Id};
use crate::config::{Fault, QpFault, fault, faults};
use crate::events::Reporter;
use crate::work::Completion;

/// What polling a completion frees.
#[derive(Clone, Copy)]
pub(super) enum Frees {
    /// The send slots of all work with a lower serial number.
    Sends(u64),
    Receive(Id),
    Nothing,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Arming {
    Unarmed,
    Solicited,
    Any,
}

/// Memory from which a real provider reads completions.
pub(crate) trait CqRing: Send {
    /// `message` is empty unless it arrives in the entry itself.
    fn write(&mut self, completion: &Completion, user_index: u32, message: &[u8]);
    /// How many entries the provider has yet to give back.
    fn unpolled(&self) -> usize;
}

pub(crate) struct Cq {
    /// The completions wait in `ring` if there is one, and otherwise here.
    entries: VecDeque<(Completion, Frees)>,
    ring: Option<Box<dyn CqRing>>,
    /// How many completions have followed the last one that was solicited or failed.
    since_solicited: usize,
    capacity: usize,
    overrun: bool,
    arming: Arming,
    /// A fault wants two entries swapped as soon as there are two.
    owes_swap: bool,
    channel: Option<Reporter>,
    errors: Reporter,
}

impl Cq {
    pub(crate) fn new(capacity: u32, channel: Option<Reporter>, errors: Reporter) -> Self {
        Self {
            entries: VecDeque::new(),
            ring: None,
            since_solicited: usize::MAX,
            capacity: capacity as usize,
            overrun: false,
            arming: Arming::Unarmed,
            owes_swap: false,
            channel,
            errors,
        }
    }

    pub(crate) fn in_ring(self, ring: Box<dyn CqRing>) -> Self {
        Self { ring: Some(ring), ..self }
    }

    fn unpolled(&self) -> usize {
        self.ring.as_ref().map_or(self.entries.len(), |ring| ring.unpolled())
    }

    /// Says whether the entry fitted.
    fn add(
        &mut self,
        completion: Completion,
        (user_index, message): (u32, &[u8]),
        frees: Frees,
    ) -> bool {
        let capacity = if fault(Fault::CqSmall) { self.capacity / 2 } else { self.capacity };
        if self.overrun || self.unpolled() >= capacity {
            if !self.overrun && !fault(Fault::OverrunSilent) {
                self.overrun = true;
                self.errors.raise(IBV_EVENT_CQ_ERR);
            }
            return false;
        }
        if let Some(ring) = &mut self.ring {
            ring.write(&completion, user_index, message);
            return true;
        }
        self.entries.push_back((completion, frees));
        maybe_overtake_read(&mut self.entries);
        self.owes_swap |= faults().strikes(Fault::ReorderCompletion);
        if self.owes_swap {
            let last = self.entries.len() - 1;
            let queue = |it: &Completion| (it.qp_num, it.opcode);
            let mut earlier = self.entries.range(..last);
            if let Some(other) = earlier.rposition(|it| queue(&it.0) == queue(&completion)) {
                self.entries.swap(other, last);
                self.owes_swap = false;
            }
        }
        true
    }

    fn wants_event(&self, completion: &Completion, solicited: bool) -> bool {
        match self.arming {
            Arming::Any => true,
            Arming::Solicited if completion.status != IBV_WC_SUCCESS => {
                !fault(Fault::SolicitedErrorMissed)
            }
            Arming::Solicited => solicited && !fault(Fault::SolicitedMissed),
            Arming::Unarmed => fault(Fault::UnarmedEvent),
        }
    }

    fn notify(&self) {
        if let Some(channel) = self.channel.as_ref().filter(|_| !faults().strikes(Fault::LoseEvent))
        {
            channel.notify();
            if fault(Fault::DoubleEvent) {
                channel.notify();
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Cqs {
    by_id: BTreeMap<Id, Cq>,
    pub(super) armed: usize,
    pub(super) have_grown: bool,
    /// The message that the next completion carries.
    pub(super) small_message: Vec<u8>,
}

impl Cqs {
    pub(crate) fn insert(&mut self, id: Id, cq: Cq) {
        self.by_id.insert(id, cq);
    }

    pub(crate) fn remove(&mut self, id: Id) {
        self.set_arming(id, Arming::Unarmed);
        self.by_id.remove(&id);
    }

    fn get(&mut self, id: Id) -> &mut Cq {
        self.by_id.get_mut(&id).expect("the CQ was destroyed")
    }

    fn set_arming(&mut self, id: Id, arming: Arming) {
        let before = std::mem::replace(&mut self.get(id).arming, arming);
        self.armed += usize::from(arming != Arming::Unarmed);
        self.armed -= usize::from(before != Arming::Unarmed);
    }

    pub(super) fn has_ring(&mut self, id: Id) -> bool {
        self.get(id).ring.is_some()
    }

    pub(super) fn is_empty(&mut self, id: Id) -> bool {
        self.get(id).unpolled() == 0
    }

    /// Entries that are there already raise an event only in a provider's ring.
    pub(super) fn arm(&mut self, id: Id, solicited_only: bool) {
        let arming = if solicited_only { Arming::Solicited } else { Arming::Any };
        if arming > self.get(id).arming {
            self.set_arming(id, arming);
        }
        let cq = self.get(id);
        let unwanted = if cq.arming == Arming::Any { 0 } else { cq.since_solicited };
        if cq.ring.is_some() && cq.unpolled() > unwanted {
            cq.notify();
            self.set_arming(id, Arming::Unarmed);
        }
    }

    /// Says whether the CQ is still usable.
    pub(super) fn push(
        &mut self,
        id: Id,
        (mut new, user_index): (Completion, u32),
        frees: Frees,
        solicited: bool,
    ) -> bool {
        let message = std::mem::take(&mut self.small_message);
        if faults().strikes(Fault::LoseCompletion) {
            return true;
        }
        let cq = self.get(id);
        // A provider's ring could not bear these faults.
        let is_own = cq.ring.is_none();
        new.wr_id ^= u64::from(is_own && faults().strikes(Fault::WrongId)) * 0x5a5a_0000_5a5a;
        if !cq.add(new, (user_index, &message), frees) {
            return !cq.overrun;
        }
        let stands_out = solicited || new.status != IBV_WC_SUCCESS;
        cq.since_solicited = if stands_out { 0 } else { cq.since_solicited.saturating_add(1) };
        if is_own && faults().strikes(Fault::RepeatCompletion) {
            cq.entries.push_back((new, Frees::Nothing));
        }
        if cq.wants_event(&new, solicited) {
            cq.notify();
            self.set_arming(id, Arming::Unarmed);
        }
        self.have_grown = true;
        true
    }

    /// Removes a queue pair's entries, and says how many of them were receives.
    pub(super) fn purge(&mut self, id: Id, qp: u32) -> u32 {
        let mut receives = 0;
        self.get(id).entries.retain(|(completion, frees)| {
            receives += u32::from(completion.qp_num == qp && matches!(frees, Frees::Receive(_)));
            completion.qp_num != qp
        });
        receives
    }
}

impl Adapter {
    pub(crate) fn take_completions(
        &mut self,
        cq: Id,
        into: &mut [MaybeUninit<Completion>],
    ) -> usize {
        for (count, place) in into.iter_mut().enumerate() {
            let Some((completion, frees)) = self.core.cqs.get(cq).entries.pop_front() else {
                return count;
            };
            let error = u32::from(completion.qp_num % 8 == 0 && fault(QpFault::WrongQpNumber));
            place.write(Completion { qp_num: completion.qp_num ^ error, ..completion });
            if let Some(qp) = self.qps.get_mut(&completion.qp_num) {
                qp.free(&mut self.core, frees);
            }
        }
        into.len()
    }
}
