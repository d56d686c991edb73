//! A queue pair's life: creation, completions, the error state, multicast and destruction.

use std::sync::Arc;

use rdma_sys::ibv_event_type::{IBV_EVENT_QP_FATAL, IBV_EVENT_QP_LAST_WQE_REACHED};
use rdma_sys::ibv_qp_state::{IBV_QPS_ERR, IBV_QPS_INIT, IBV_QPS_RESET};
use rdma_sys::ibv_qp_type::{IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD};
use rdma_sys::ibv_wc_status::{
    IBV_WC_GENERAL_ERR, IBV_WC_LOC_PROT_ERR, IBV_WC_REM_ACCESS_ERR, IBV_WC_WR_FLUSH_ERR,
};
use rdma_sys::{ibv_qp_attr, ibv_qp_cap};

use super::cq::Frees;
use super::post::Rally;
use super::progress::Turn;
use super::qp_faults::spoil_completion;
use super::requester::Requester;
use super::responder::Responder;
use super::{Adapter, Core, Id, ReceiveQueue, srd};
use crate::config::{Device, Fault, MemoryFault, Port, QpFault, fault, faults};
use crate::events::Reporter;
use crate::fabric::{Endpoint, Route};
use crate::os::Nanos;
use crate::plain::blank;
use crate::work::{Completion, SIGNALED};
use crate::{Errno, require, sink};

const QPS_A_GROUP: usize = 240;

/// What is fixed when a queue pair is made.
pub(crate) struct QpSetup {
    pub device: &'static Device,
    pub transport: u32,
    pub pd: Id,
    pub send_cq: Id,
    pub recv_cq: Id,
    pub srq: Option<Id>,
    pub cap: ibv_qp_cap,
    pub signal_all: bool,
    pub errors: Reporter,
    /// The number by which libmlx5 knows it in a CQ's ring.
    pub user_index: u32,
    /// Whether a small message arrives in its completion, for libmlx5 to copy.
    pub scatters_to_cqe: bool,
}

pub(crate) struct Qp {
    pub(super) number: u32,
    pub setup: QpSetup,
    /// The state, and all that `ibv_modify_qp` has set.
    pub attr: ibv_qp_attr,
    pub port: &'static Port,
    pub(super) route: Route,
    pub(super) receive_queue: Id,
    pub(super) requester: Requester,
    pub(super) responder: Responder,
    pub(super) srd: srd::Traffic,
    /// It stands in a lane.
    scheduled: bool,
    /// At least as many as it has completions that are not yet polled.
    unpolled: u64,
    groups: u32,
    pub(super) rally: Rally,
    /// On a sink, the send and receive queues, which count their own work.
    pub sunk: Option<[Arc<sink::Queue>; 2]>,
}

/// What a device grants for the capabilities asked of it.
pub(crate) fn grant(setup: &QpSetup) -> Result<ibv_qp_cap, Errno> {
    let (device, mut cap) = (setup.device, setup.cap);
    require([IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD].contains(&setup.transport), libc::EOPNOTSUPP)?;
    require(setup.transport == IBV_QPT_RC || !device.is_iwarp(), libc::EOPNOTSUPP)?;
    if setup.srq.is_some() {
        require(setup.transport != IBV_QPT_UC, libc::EINVAL)?;
        (cap.max_recv_wr, cap.max_recv_sge) = (0, 0);
    }
    require(cap.max_send_wr.max(cap.max_recv_wr) <= device.max_qp_wr, libc::EINVAL)?;
    require(cap.max_send_sge.max(cap.max_recv_sge) <= device.max_sge, libc::EINVAL)?;
    cap.max_recv_wr = device.queue_depth(cap.max_recv_wr);
    if fault(Fault::Inline928) {
        return grant_like_mlx4(cap, setup.transport);
    }
    cap.max_send_wr = device.queue_depth(cap.max_send_wr);
    if fault(Fault::QueueClamp) {
        (cap.max_send_wr, cap.max_recv_wr) = (cap.max_send_wr / 2, cap.max_recv_wr / 2);
    }
    if let Some(ceiling) = faults().number(Fault::InlineClamp) {
        cap.max_inline_data = u64::from(cap.max_inline_data).min(ceiling) as u32;
    }
    require(cap.max_inline_data <= device.max_inline || fault(Fault::InlineAny), libc::EINVAL)?;
    Ok(cap)
}

/// Slots are a power of two in size, and 2 KiB of them and one more are kept spare.
fn grant_like_mlx4(mut cap: ibv_qp_cap, transport: u32) -> Result<ibv_qp_cap, Errno> {
    let header = if transport == IBV_QPT_UD { 64 } else { 32 };
    let inline = |slot: u32| slot - header - (slot - header).div_ceil(64) * 4;
    let sges = |slot: u32| ((slot - header) / 16).min(32);
    let fits = |&slot: &u32| inline(slot) >= cap.max_inline_data && sges(slot) >= cap.max_send_sge;
    let slot = [64, 128, 256, 512, 1024].into_iter().find(fits).ok_or(libc::EINVAL)?;
    let spare = 2048 / slot + 1;
    cap.max_send_wr = (cap.max_send_wr + spare).next_power_of_two() - spare;
    (cap.max_inline_data, cap.max_send_sge) = (inline(slot), sges(slot));
    Ok(cap)
}

impl QpSetup {
    fn dependencies(&self) -> impl Iterator<Item = Id> {
        [self.pd, self.send_cq, self.recv_cq].into_iter().chain(self.srq)
    }
}

impl Adapter {
    /// Gives the new queue pair's number.
    pub(crate) fn create_qp(&mut self, setup: QpSetup) -> Result<u32, Errno> {
        if !setup.device.sink {
            self.start_engine()?;
        }
        let core = &mut self.core;
        let count = core.qps_per_device.entry(setup.device.ports[0].id).or_default();
        require(*count < setup.device.max_qp, libc::ENOMEM)?;
        *count += 1;
        setup.dependencies().for_each(|id| core.hold(id));
        let receive_queue = setup.srq.unwrap_or_else(|| {
            let (id, cap) = (core.new_id(), setup.cap);
            let queue = ReceiveQueue::new(setup.pd, cap.max_recv_wr, cap.max_recv_sge, None);
            core.receive_queues.insert(id, queue);
            id
        });
        let number = self.free_qp_number(setup.device);
        let mut qp = Qp {
            number,
            attr: ibv_qp_attr { cap: setup.cap, ..blank() },
            port: &setup.device.ports[0],
            setup,
            route: Route::default(),
            receive_queue,
            requester: Requester::default(),
            responder: Responder::default(),
            srd: srd::Traffic::default(),
            scheduled: false,
            unpolled: 0,
            groups: 0,
            rally: Rally::default(),
            sunk: None,
        };
        // An iWARP queue pair starts idle, and takes receives.
        if qp.port.iwarp {
            qp.attr.qp_state = IBV_QPS_INIT;
        }
        // SRD waits for a receive without end, unless it is told otherwise.
        if qp.is_srd() {
            qp.attr.rnr_retry = 7;
        }
        self.qps.insert(number, Box::new(qp));
        Ok(number)
    }

    /// EFA's numbers have 16 bits, and libefa finds a queue pair by as many as `max_qp` needs.
    fn free_qp_number(&self, device: &Device) -> u32 {
        let switch = self.core.wire.switch;
        if !device.ports[0].efa {
            return switch.new_qp_number();
        }
        let places = device.max_qp.next_power_of_two();
        let its = || self.qps.values().filter(|qp| std::ptr::eq(qp.setup.device, device));
        loop {
            let number = switch.new_short_qp_number();
            if its().all(|qp| qp.number % places != number % places) {
                return number;
            }
        }
    }

    pub(crate) fn destroy_qp(&mut self, number: u32) -> Result<(), Errno> {
        let (qp, core) = self.qp(number);
        require(qp.groups == 0, libc::EBUSY)?;
        qp.reset(core);
        qp.count_sunk_work(core);
        qp.setup.dependencies().for_each(|id| core.release(id));
        core.qps_per_device.entry(qp.setup.device.ports[0].id).and_modify(|count| *count -= 1);
        if qp.setup.srq.is_none() {
            core.receive_queues.remove(&qp.receive_queue);
        }
        self.qps.remove(&number);
        Ok(())
    }

    pub(crate) fn publish_counters(&mut self) {
        self.core.counters.publish();
    }

    /// A group's name on a queue pair's port: Ethernet has no use for the LID.
    fn group(&mut self, number: u32, gid: [u8; 16], lid: u16) -> Result<([u8; 16], u16), Errno> {
        let (qp, _) = self.qp(number);
        require(qp.setup.device.max_mcast_grp > 0, libc::EOPNOTSUPP)?;
        require(qp.setup.transport == IBV_QPT_UD && Route::is_group(gid), libc::EINVAL)?;
        require(qp.port.ethernet || (0xc000..0xffff).contains(&lid), libc::EINVAL)?;
        Ok((gid, if qp.port.ethernet { 0 } else { lid }))
    }

    pub(crate) fn attach(&mut self, number: u32, gid: [u8; 16], lid: u16) -> Result<(), Errno> {
        let group = self.group(number, gid, lid)?;
        if !self.groups.contains_key(&group) {
            let has_room =
                self.groups.len() < self.qp(number).0.setup.device.max_mcast_grp as usize;
            require(has_room && self.core.wire.switch.join_group(gid), libc::ENOMEM)?;
        }
        let members = self.groups.entry(group).or_default();
        if !members.contains(&number) || fault(QpFault::AttachCounts) {
            require(members.len() < QPS_A_GROUP, libc::ENOMEM)?;
            members.push(number);
            self.qp(number).0.groups += 1;
        }
        Ok(())
    }

    pub(crate) fn detach(&mut self, number: u32, gid: [u8; 16], lid: u16) -> Result<(), Errno> {
        let group = self.group(number, gid, lid)?;
        let members = self.groups.get_mut(&group).ok_or(libc::EINVAL)?;
        members.remove(members.iter().position(|&it| it == number).ok_or(libc::EINVAL)?);
        if members.is_empty() {
            self.groups.remove(&group);
            self.core.wire.switch.leave_group(gid);
        }
        self.qp(number).0.groups -= 1;
        Ok(())
    }
}

impl Qp {
    pub(crate) const MAX_A_GROUP: i32 = QPS_A_GROUP as i32;

    /// The bytes in a full packet.
    pub(super) fn mtu(&self) -> u32 {
        if self.setup.transport == IBV_QPT_UD { self.port.mtu } else { 128 << self.attr.path_mtu }
    }

    /// Where the queue pair that this one is connected to is.
    pub(super) fn peer(&self, core: &Core) -> Option<Endpoint> {
        core.wire.switch.locate(self.attr.dest_qp_num)
    }

    /// Makes sure that it gets a turn to send.
    pub(super) fn schedule(&mut self, core: &mut Core) {
        if !std::mem::replace(&mut self.scheduled, true) {
            let to = self.peer(core).unwrap_or_default();
            core.lanes
                .entry((self.port.id, to.process, to.port))
                .or_default()
                .push_back(self.number);
        }
    }

    pub(super) fn take_turn(&mut self, core: &mut Core, now: Nanos) -> Turn {
        if self.is_srd() {
            let turn = self.take_srd_turn(core, now);
            self.scheduled = !matches!(turn, Turn::Idle);
            return turn;
        }
        // A request for data is a header only. If it waited for all the answers to the peer's
        // requests, two ends that read from each other would take turns.
        let asked =
            if self.requester.fetches_next() { self.send_request(core, now) } else { Turn::Idle };
        let answered = if matches!(asked, Turn::Idle) { self.send_reply(core, now) } else { asked };
        let turn = match answered {
            Turn::Idle => self.send_request(core, now),
            turn => turn,
        };
        self.scheduled = !matches!(turn, Turn::Idle);
        turn
    }

    pub(super) fn complete(
        &mut self,
        core: &mut Core,
        new: Completion,
        frees: Frees,
        solicited: bool,
    ) {
        let is_send = matches!(frees, Frees::Sends(_));
        let cq = if is_send { self.setup.send_cq } else { self.setup.recv_cq };
        self.unpolled += 1;
        let new = spoil_completion(Completion { qp_num: self.number, ..new });
        if !core.cqs.push(cq, (new, self.setup.user_index), frees, solicited) {
            core.doomed.push(self.number);
        }
        // A provider counts its own slots.
        if core.cqs.has_ring(cq) {
            self.free(core, frees);
        }
    }

    /// A failed request's completion. The fields that are undefined in one hold nonsense.
    pub(super) fn failure(wr_id: u64, status: u32) -> Completion {
        let is_refusal = [IBV_WC_LOC_PROT_ERR, IBV_WC_REM_ACCESS_ERR].contains(&status);
        let status = if is_refusal && fault(MemoryFault::RefusalStatus) {
            IBV_WC_GENERAL_ERR
        } else {
            status
        };
        let (opcode, byte_len, vendor_err) = (0xdead, 0xdead_beef, 0x80 + status);
        Completion { wr_id, status, opcode, byte_len, vendor_err, ..Completion::default() }
    }

    /// One of its completions has been polled.
    pub(super) fn free(&mut self, core: &mut Core, frees: Frees) {
        let freed = &mut self.requester.freed;
        match frees {
            Frees::Sends(_) if fault(Fault::SlotsLeak) => *freed += 1,
            Frees::Sends(serial) => *freed = serial.max(*freed),
            Frees::Receive(queue) => core.receive_queue(queue).slots_taken -= 1,
            Frees::Nothing => self.unpolled += 1,
        }
        self.unpolled -= 1;
    }

    pub(super) fn fail_fatally(&mut self, core: &mut Core) {
        if self.attr.qp_state != IBV_QPS_ERR {
            self.setup.errors.raise(IBV_EVENT_QP_FATAL);
            self.enter_error(core);
        }
    }

    pub(super) fn enter_error(&mut self, core: &mut Core) {
        let before = std::mem::replace(&mut self.attr.qp_state, IBV_QPS_ERR);
        self.flush(core, !fault(Fault::NoFlush));
        if before != IBV_QPS_ERR && self.setup.srq.is_some() && !fault(QpFault::NoLastWqe) {
            self.setup.errors.raise(IBV_EVENT_QP_LAST_WQE_REACHED);
        }
    }

    /// Empties both queues; only a faulty device does so without completions.
    pub(super) fn flush(&mut self, core: &mut Core, with_completions: bool) {
        self.flush_srd(core, with_completions);
        while let Some((work, frees)) = self.requester.pop() {
            let forgotten = work.request.flags & SIGNALED == 0 && fault(Fault::NoFlushUnsignalled);
            if with_completions && !forgotten {
                self.complete(
                    core,
                    Self::failure(work.request.id, IBV_WC_WR_FLUSH_ERR),
                    frees,
                    false,
                );
            }
        }
        let queue = core.receive_queue(self.receive_queue);
        let is_kept = queue.is_shared() && !fault(QpFault::SrqFlushed);
        let posted = if is_kept { Default::default() } else { std::mem::take(&mut queue.posted) };
        for receive in self.responder.receive.take().into_iter().chain(posted) {
            if with_completions {
                let failure = Self::failure(receive.id, IBV_WC_WR_FLUSH_ERR);
                self.complete(core, failure, Frees::Receive(self.receive_queue), false);
            }
        }
    }

    /// Discards all work and completions.
    pub(super) fn reset(&mut self, core: &mut Core) {
        let mut receives = u32::from(self.responder.receive.is_some());
        if std::mem::take(&mut self.unpolled) > 0 {
            receives += core.cqs.purge(self.setup.send_cq, self.number);
            receives += core.cqs.purge(self.setup.recv_cq, self.number);
        }
        let queue = core.receive_queue(self.receive_queue);
        queue.slots_taken -= receives;
        if !queue.is_shared() && !fault(QpFault::ResetKeepsReceives) {
            queue.posted.clear();
            queue.slots_taken = 0;
        }
        std::mem::take(&mut self.responder).abandon(core);
        if !fault(QpFault::ResetKeepsSends) {
            self.requester.reset();
        }
        self.flush_srd(core, false);
        self.attr = ibv_qp_attr { qp_state: IBV_QPS_RESET, cap: self.setup.cap, ..blank() };
    }

    pub(super) fn count_sunk_work(&mut self, core: &mut Core) {
        if let Some([sends, receives]) = &self.sunk {
            let (sent, received) = (sends.take_tally(), receives.take_tally());
            core.counters.sent(self.port, sent.0, sent.1);
            core.counters.received(self.port, received.0, received.1);
        }
    }
}
