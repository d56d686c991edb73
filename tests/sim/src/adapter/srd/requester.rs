//! The sending half of an SRD queue pair.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rdma_sys::ibv_qp_state::IBV_QPS_RTS;
use rdma_sys::ibv_wc_status::{IBV_WC_LOC_LEN_ERR, IBV_WC_LOC_PROT_ERR, IBV_WC_LOC_QP_OP_ERR};

use super::{NO_SUCH_QP, SRD, piece_before};
use crate::adapter::memory::{LOCAL_READ, LOCAL_WRITE};
use crate::adapter::post::{Fate, Request, Work};
use crate::adapter::progress::Turn;
use crate::adapter::{Core, Qp};
use crate::config::{Counter, Fault, fault, faults};
use crate::fabric::{Endpoint, Packet};
use crate::gpu;
use crate::os::{MICROSECOND, Nanos};
use crate::work::INLINE;

/// The next message is any of this many that wait.
const CHOICE: usize = 8;
/// One message in this many takes a slower way, so that even lone posts overtake it.
const SLOW_ONE_IN: u32 = 16;
const SLOW_WAY: Nanos = 30 * MICROSECOND;

pub(super) struct Message {
    pub work: Work,
    /// Where the part that is still to be sent ends.
    pub unsent: u32,
    /// Answers to an earlier round of sending are stale.
    pub attempt: u32,
    /// It was lost, and fails when its pause ends.
    pub is_lost: bool,
}

#[derive(Default)]
pub(super) struct Sends {
    /// By serial number.
    pub messages: BTreeMap<u64, Message>,
    last_serial: u64,
    /// Those that may go, of which the first may be partly sent.
    pub ready: VecDeque<u64>,
    /// Those that wait until a time.
    pub paused: BTreeSet<(Nanos, u64)>,
    /// When the last piece could leave. The wire delivers in order of time, so a message that was
    /// overtaken must not keep the time of its post.
    last_ready_at: Nanos,
    /// Whether the peer has ever answered.
    pub has_heard: bool,
}

impl Qp {
    pub(in crate::adapter) fn srd_fate(&self, request: &Request, length: u32) -> Fate {
        let device = self.setup.device;
        let longest = if request.op.is_send() { device.max_msg } else { device.efa.max_rdma };
        if length > longest {
            Fate::Fail(IBV_WC_LOC_LEN_ERR)
        } else if request.datagram.is_none_or(|to| to.pd != self.setup.pd) {
            Fate::Fail(IBV_WC_LOC_QP_OP_ERR)
        } else {
            Fate::Send
        }
    }

    pub(in crate::adapter) fn queue_srd(&mut self, core: &mut Core, mut work: Work) {
        work.fate = self.fate_on_fetching(core, &work);
        let (sends, fate, posted_at) = (&mut self.srd.sends, work.fate, work.posted_at);
        sends.last_serial += 1;
        let serial = sends.last_serial;
        let message = Message { unsent: work.length, work, attempt: 0, is_lost: false };
        sends.messages.insert(serial, message);
        match fate {
            Fate::Fail(status) => self.finish(core, serial, status),
            Fate::Stall => {}
            _ if core.random.u32(..SLOW_ONE_IN) == 0 => {
                self.pause(core, serial, posted_at + SLOW_WAY);
            }
            _ => sends.ready.push_back(serial),
        }
        self.flush_late_work(core);
        self.schedule(core);
    }

    fn fate_on_fetching(&self, core: &mut Core, work: &Work) -> Fate {
        faults().count_message();
        if faults().strikes(Fault::Retransmit) {
            core.counters.note(self.port, Counter::SequenceNak);
        }
        let Request { op, flags, sges, .. } = &work.request;
        let access = if op.fetches() { LOCAL_WRITE } else { LOCAL_READ };
        if let Some(status) = faults().once(Fault::ErrorCompletion) {
            Fate::Fail(status as u32)
        } else if work.fate != Fate::Send || flags & INLINE != 0 {
            work.fate
        } else if !core.regions.allow(self.setup.pd, sges, access) {
            Fate::Fail(IBV_WC_LOC_PROT_ERR)
        } else if fault(Fault::GpuStall) && sges.iter().any(|sge| gpu::is_on_a_gpu(sge.addr)) {
            Fate::Stall
        } else {
            Fate::Send
        }
    }

    pub(in crate::adapter) fn take_srd_turn(&mut self, core: &mut Core, now: Nanos) -> Turn {
        // Neither half may starve the other.
        let answers_first = core.random.bool();
        let turn = if answers_first { self.answer_read(core, now) } else { Turn::Idle };
        let turn = if matches!(turn, Turn::Idle) { self.send_piece(core, now) } else { turn };
        if matches!(turn, Turn::Idle) { self.answer_read(core, now) } else { turn }
    }

    fn send_piece(&mut self, core: &mut Core, now: Nanos) -> Turn {
        let sends = &mut self.srd.sends;
        let Some(first) = sends.ready.front().filter(|_| self.attr.qp_state == IBV_QPS_RTS) else {
            return Turn::Idle;
        };
        let first = &sends.messages[first];
        if first.unsent == first.work.length {
            sends.ready.swap(0, core.random.usize(..CHOICE.min(sends.ready.len())));
        }
        let serial = sends.ready[0];
        let mut packet = self.next_piece(core, serial);
        let to = core.wire.switch.locate(packet.to_qp);
        if packet.route.dead || !self.link_carries(&packet) {
            self.lose(core, serial, now);
            return Turn::Sent(0);
        }
        let Some(to) = to.filter(|to| core.wire.reaches(to.process)) else {
            self.finish(core, serial, NO_SUCH_QP);
            return Turn::Sent(0);
        };
        if core.wire.crowded_since(to.process, now).is_some()
            || packet.length > 0 && !core.link_is_free(self.port, Some(to), now)
        {
            return Turn::Blocked;
        }
        if self.load_piece(core, &packet).is_none() {
            self.finish(core, serial, IBV_WC_LOC_PROT_ERR);
            return Turn::Sent(0);
        }
        self.srd.sends.last_ready_at = packet.due;
        let left = core.wire.switch.book(self.port, Some(to.port), packet.length, packet.due);
        packet.due = left + self.port.delay;
        core.wire.send(to.process, &packet, &core.scratch);
        let count = Packet::count(packet.length, packet.mtu);
        core.counters.sent(self.port, count.into(), packet.length.into());
        self.message(serial).unsent = packet.offset;
        if packet.offset == 0 {
            self.srd.sends.ready.pop_front();
        }
        Turn::Sent(packet.length)
    }

    pub(super) fn message(&mut self, serial: u64) -> &mut Message {
        self.srd.sends.messages.get_mut(&serial).expect("the message is under way")
    }

    fn next_piece(&self, core: &Core, serial: u64) -> Packet {
        let Message { work, unsent, attempt, .. } = &self.srd.sends.messages[&serial];
        let request = &work.request;
        let to = request.datagram.expect("work without an address has failed");
        let (offset, length) = if request.op.fetches() { (0, 0) } else { piece_before(*unsent) };
        Packet {
            op: request.op,
            transport: SRD,
            from: Endpoint { process: core.wire.switch.me, port: self.port.id },
            from_qp: self.number,
            to_qp: to.qp,
            route: to.route,
            due: work.posted_at.max(self.srd.sends.last_ready_at),
            serial,
            attempt: *attempt,
            mtu: self.port.mtu,
            total: work.length,
            offset,
            length,
            address: request.address,
            key: request.key,
            qkey: request.qkey,
            immediate: request.immediate,
            ..Packet::default()
        }
    }

    fn load_piece(&self, core: &mut Core, packet: &Packet) -> Option<()> {
        let request = &self.srd.sends.messages[&packet.serial].work.request;
        if request.flags & INLINE == 0 {
            let rights = (self.setup.pd, LOCAL_READ);
            core.regions.gather(rights, &request.sges, packet, &mut core.scratch)?;
        } else {
            request.inline.clone_into(&mut core.scratch);
        }
        core.maybe_flip_bit(packet);
        Some(())
    }
}
