//! The receiving half of a queue pair: checks each request, carries it out and answers it.

use std::collections::VecDeque;

use rdma_sys::ibv_event_type::{IBV_EVENT_QP_ACCESS_ERR, IBV_EVENT_QP_REQ_ERR};
use rdma_sys::ibv_qp_type::IBV_QPT_UD;
use rdma_sys::ibv_wc_opcode::{IBV_WC_RECV, IBV_WC_RECV_RDMA_WITH_IMM};
use rdma_sys::ibv_wc_status::{
    IBV_WC_LOC_LEN_ERR, IBV_WC_LOC_PROT_ERR, IBV_WC_REM_ACCESS_ERR, IBV_WC_REM_INV_REQ_ERR,
    IBV_WC_REM_OP_ERR,
};
use rdma_sys::{ibv_sge, ibv_wc_flags};

use super::cq::Frees;
use super::duplicates::History;
use super::memory::{LOCAL_WRITE, remote_access, target};
use super::progress::Turn;
use super::receive::Receive;
use super::{Core, Qp, carries};
use crate::config::{Counter, Fault, MemoryFault, fault, faults};
use crate::fabric::{Kind, MAX_PAYLOAD, PSN_MASK, Packet};
use crate::os::Nanos;
use crate::work::{Completion, Op, total_length};

const GRH_BYTES: u32 = 40;
/// The bytes of a message that mlx5's usual CQE can hold.
const CQE_ROOM: u32 = 32;

#[derive(Default)]
pub(super) struct Responder {
    /// The receive that the current message goes into.
    pub receive: Option<Receive>,
    /// Answers behind a read, which takes time. Each is its request with the answer's kind; for
    /// an atomic `swap` holds the old value, and for a read `offset` moves on.
    replies: VecDeque<Packet>,
    last_due: Nanos,
    /// The sender knows of a gap, so that the packets after it are no news.
    gap_reported: bool,
    pub history: History,
    /// A WRITE that a fault keeps back.
    pub late_write: Option<(Packet, Vec<u8>)>,
}

impl Responder {
    pub(super) fn abandon(self, core: &mut Core) {
        if let Some(reply) = self.replies.front() {
            core.answer(reply, Kind::Lost, self.last_due);
        }
    }
}

impl Core {
    /// Spoils the payload being sent, if that fault strikes.
    pub(super) fn maybe_flip_bit(&mut self, packet: &Packet) {
        if packet.offset == 0 && packet.length > 0 && faults().strikes(Fault::FlipBit) {
            self.scratch[packet.length as usize / 2] ^= 0x10;
        }
    }
}

impl Qp {
    pub(super) fn is_behind(&self, core: &Core, now: Nanos) -> bool {
        self.responder.receive.is_none() && core.receive_queues[&self.receive_queue].is_behind(now)
    }

    pub(super) fn serve(&mut self, core: &mut Core, request: &Packet, payload: &[u8], now: Nanos) {
        let request = &self.misread(request);
        let (mut reply, late_write) = (*request, self.responder.late_write.take());
        let outcome = match self.earlier_result(request).filter(|_| self.is_addressed_by(request)) {
            Some(result) => {
                reply.swap = result;
                Ok(())
            }
            None => self.serve_anew(core, &mut reply, payload, now),
        };
        reply.kind = match outcome {
            _ if !request.is_reliable() => return,
            Err(refusal) => refusal,
            Ok(()) if request.op.fetches() => Kind::Response,
            Ok(()) if request.is_last() => Kind::Ack,
            Ok(()) => return,
        };
        self.responder.replies.push_back(reply);
        if self.responder.replies.len() == 1 {
            self.send_reply(core, now);
        }
        if !self.responder.replies.is_empty() {
            self.schedule(core);
        }
        self.land_late(core, late_write);
    }

    fn serve_anew(
        &mut self,
        core: &mut Core,
        request: &mut Packet,
        payload: &[u8],
        now: Nanos,
    ) -> Result<(), Kind> {
        self.admit(core, request)?;
        let payload = self.withhold(request, payload);
        let outcome = self.execute(core, request, payload, now);
        match outcome {
            Ok(()) => self.responder.history.add(request),
            Err(Kind::Nak(_)) if fault(MemoryFault::RefusalSkips) => {}
            Err(why) => {
                self.maybe_die(core, request, why);
                return outcome;
            }
        }
        self.attr.rq_psn = (request.psn + Packet::count(request.span(), request.mtu)) & PSN_MASK;
        self.responder.gap_reported = false;
        outcome
    }

    /// Whether a packet is meant for this queue pair, in a form that it can take.
    fn is_addressed_by(&self, request: &Packet) -> bool {
        let route = &request.route;
        let arrives = match request.is_multicast() {
            true => route.global && route.ethernet == self.port.ethernet,
            false => route.reaches(self.port),
        };
        let belongs = if self.setup.transport == IBV_QPT_UD {
            request.key == self.attr.qkey
        } else {
            let fits = request.mtu == self.mtu() || request.total <= request.mtu.min(self.mtu());
            fits && request.from_qp == self.attr.dest_qp_num && self.route.answers(route)
        };
        self.is_serving()
            && request.transport == self.setup.transport
            && request.pkey_index == self.attr.pkey_index
            && arrives
            && belongs
    }

    fn admit(&mut self, core: &mut Core, request: &Packet) -> Result<(), Kind> {
        if !self.is_addressed_by(request) {
            return Err(Kind::Lost);
        }
        // An unreliable transport starts afresh with each message.
        let starts_afresh = request.offset == 0 && !request.is_reliable();
        let in_sequence = starts_afresh || request.psn == self.attr.rq_psn;
        if request.damaged || !in_sequence {
            if !std::mem::replace(&mut self.responder.gap_reported, true) && request.is_reliable() {
                core.counters.note(self.port, Counter::OutOfSequence);
            }
            return Err(if request.damaged { Kind::OutOfSequence } else { Kind::Lost });
        }
        if request.offset == 0 && request.from.process != core.wire.switch.me {
            faults().count_message();
        }
        if !carries(self.port, request.largest()) {
            self.responder.gap_reported = true;
            return Err(Kind::Lost);
        }
        let count = Packet::count(request.length, request.mtu);
        core.counters.received(self.port, count.into(), request.length.into());
        Ok(())
    }

    fn execute(
        &mut self,
        core: &mut Core,
        request: &mut Packet,
        payload: &[u8],
        now: Nanos,
    ) -> Result<(), Kind> {
        let rights = (self.setup.pd, remote_access(request.op));
        if !request.op.is_send() {
            request.key = core.windows.translate(self.number, request.key);
            if request.op.is_write() && fault(MemoryFault::RefusalLate) {
                core.regions.scatter(
                    (rights.0, 0),
                    &[ibv_sge { lkey: request.key ^ 1, ..target(request) }],
                    request.offset,
                    payload,
                );
            }
            self.check_rights(core, request)?;
        }
        let receives = request.op.is_send() || request.op == Op::WriteImm && request.is_last();
        if receives && self.responder.receive.is_none() {
            self.responder.receive = core.receive_queue(self.receive_queue).take(now);
            if self.responder.receive.is_none() {
                core.counters.note(self.port, Counter::OutOfBuffer);
                self.responder.gap_reported = true;
                return Err(Kind::NotReady(self.attr.min_rnr_timer));
            }
        }
        match request.op {
            Op::Send | Op::SendImm => self.fill_receive(core, request, payload)?,
            Op::Write | Op::WriteImm => {
                // Only a page that cannot be faulted in fails here.
                if core
                    .regions
                    .scatter(rights, &[target(request)], request.offset, payload)
                    .is_none()
                {
                    return Err(self.reject(core, request, IBV_WC_REM_ACCESS_ERR));
                }
            }
            Op::Read => {}
            Op::CompareSwap | Op::FetchAdd => match core.regions.atomic(self.setup.pd, request) {
                Some(before) => request.swap = before,
                None => return Err(self.reject(core, request, IBV_WC_REM_INV_REQ_ERR)),
            },
        }
        if request.is_last() && request.from.process != core.wire.switch.me {
            self.rally.note(request.op, false);
        }
        if request.invalidates && request.is_last() && !core.invalidate(request.immediate, rights.0)
        {
            return Err(self.fail_receive(core, (IBV_WC_REM_INV_REQ_ERR, IBV_WC_REM_ACCESS_ERR)));
        }
        if receives && request.is_last() {
            self.complete_receive(core, request);
        }
        Ok(())
    }

    fn check_rights(&mut self, core: &mut Core, request: &Packet) -> Result<(), Kind> {
        let access = remote_access(request.op);
        let overwhelmed =
            request.op.fetches() && request.fetching > self.attr.max_dest_rd_atomic.into();
        let unsupported = !Self::supports(&self.setup, request.op);
        let ignored = faults().number(MemoryFault::QpAccessIgnored).unwrap_or(0) as u32;
        if (self.attr.qp_access_flags | ignored) & access == 0 || overwhelmed || unsupported {
            Err(self.reject(core, request, IBV_WC_REM_INV_REQ_ERR))
        } else if !core.regions.allow(self.setup.pd, &[target(request)], access) {
            Err(self.reject(core, request, IBV_WC_REM_ACCESS_ERR))
        } else {
            Ok(())
        }
    }

    /// A bad one-sided request breaks a reliable connection, and is dropped by any other.
    fn reject(&mut self, core: &mut Core, request: &Packet, status: u32) -> Kind {
        if request.is_reliable() {
            let is_access = status == IBV_WC_REM_ACCESS_ERR;
            let event = if is_access { IBV_EVENT_QP_ACCESS_ERR } else { IBV_EVENT_QP_REQ_ERR };
            if !fault(MemoryFault::RefusalSilent) {
                self.setup.errors.raise(event);
            }
            if !fault(MemoryFault::RefusalGoesOn) && !fault(MemoryFault::RefusalSkips) {
                self.enter_error(core);
            }
        }
        Kind::Nak(status)
    }

    fn header_room(&self) -> u32 {
        if self.setup.transport == IBV_QPT_UD { GRH_BYTES } else { 0 }
    }

    fn fill_receive(
        &mut self,
        core: &mut Core,
        request: &Packet,
        payload: &[u8],
    ) -> Result<(), Kind> {
        let pd = core.receive_queue(self.receive_queue).pd;
        let rights = (if fault(MemoryFault::DomainOfQp) { self.setup.pd } else { pd }, LOCAL_WRITE);
        let Receive { sges, .. } = self.responder.receive.as_ref().expect("one was taken");
        let place =
            |offset, data: &[u8]| core.regions.scatter(rights, sges, offset, data).is_some();
        let start = self.header_room() + request.offset;
        let has_header = self.header_room() > 0 && request.route.global;
        let is_small = self.setup.scatters_to_cqe && start + request.total <= CQE_ROOM;
        let statuses = if u64::from(start + request.length) > total_length(sges) {
            (IBV_WC_LOC_LEN_ERR, IBV_WC_REM_INV_REQ_ERR)
        } else if is_small && core.regions.allow(rights.0, sges, LOCAL_WRITE) {
            payload.clone_into(&mut core.cqs.small_message);
            return Ok(());
        } else if (!has_header || place(0, &request.route.header(request.total)))
            && place(start, payload)
        {
            return Ok(());
        } else {
            (IBV_WC_LOC_PROT_ERR, IBV_WC_REM_OP_ERR)
        };
        Err(self.fail_receive(core, statuses))
    }

    /// Fails the receive that was taken with the first status, and the request with the second.
    fn fail_receive(&mut self, core: &mut Core, (local, remote): (u32, u32)) -> Kind {
        let receive = self.responder.receive.take().expect("one was taken");
        self.complete(
            core,
            Self::failure(receive.id, local),
            Frees::Receive(self.receive_queue),
            false,
        );
        self.enter_error(core);
        Kind::Nak(remote)
    }

    fn complete_receive(&mut self, core: &mut Core, request: &Packet) {
        let Some(receive) = self.responder.receive.take() else { return };
        let has_header = self.header_room() > 0 && request.route.global;
        let names_key = request.invalidates && !fault(MemoryFault::InvalidateUnreported);
        let error = u32::from(faults().strikes(Fault::WrongLength));
        let completion = Completion {
            wr_id: receive.id,
            opcode: if request.op.is_send() { IBV_WC_RECV } else { IBV_WC_RECV_RDMA_WITH_IMM },
            byte_len: (self.header_room() + request.total) ^ error,
            immediate: request.immediate,
            src_qp: request.from_qp,
            flags: (u32::from(has_header) * ibv_wc_flags::IBV_WC_GRH.0)
                | (u32::from(names_key) * ibv_wc_flags::IBV_WC_WITH_INV.0)
                | (u32::from(request.op.has_immediate()) * ibv_wc_flags::IBV_WC_WITH_IMM.0),
            pkey_index: request.pkey_index,
            slid: request.route.slid,
            sl: request.route.sl,
            ..Completion::default()
        };
        self.complete(core, completion, Frees::Receive(self.receive_queue), request.solicited);
    }

    pub(super) fn send_reply(&mut self, core: &mut Core, now: Nanos) -> Turn {
        let Some(mut reply) = self.responder.replies.front().copied() else { return Turn::Idle };
        let to = reply.from;
        (reply.to_qp, reply.length) = (reply.from_qp, 0);
        if reply.kind == Kind::Response {
            if core.wire.crowded_since(to.process, now).is_some()
                || !core.link_is_free(self.port, Some(to), now)
            {
                return Turn::Blocked;
            }
            self.load_response(core, &mut reply);
        }
        let left = core.wire.switch.book(self.port, Some(to.port), reply.length, reply.due);
        reply.due = self.responder.last_due.max(left + self.port.delay);
        self.responder.last_due = reply.due;
        core.wire.send(to.process, &reply, &core.scratch[..reply.length as usize]);
        if reply.kind == Kind::Response && reply.offset + reply.length < reply.total {
            self.responder.replies[0].offset += reply.length;
        } else {
            self.responder.replies.pop_front();
        }
        Turn::Sent(reply.length)
    }

    fn load_response(&mut self, core: &mut Core, reply: &mut Packet) {
        reply.length = MAX_PAYLOAD.min(reply.total - reply.offset);
        let rights = (self.setup.pd, remote_access(reply.op));
        if reply.op.is_atomic() {
            reply.swap.to_ne_bytes()[..].clone_into(&mut core.scratch);
        } else if core.regions.gather(rights, &[target(reply)], reply, &mut core.scratch).is_none()
        {
            (reply.kind, reply.length) = (self.reject(core, reply, IBV_WC_REM_ACCESS_ERR), 0);
            return;
        }
        core.maybe_flip_bit(reply);
        let count = Packet::count(reply.length, reply.mtu);
        core.counters.sent(self.port, count.into(), reply.length.into());
    }
}
