//! The receiving half of an SRD queue pair.

use rdma_sys::ibv_qp_state::{IBV_QPS_RTR, IBV_QPS_RTS};
use rdma_sys::ibv_wc_flags;
use rdma_sys::ibv_wc_opcode::{IBV_WC_RECV, IBV_WC_RECV_RDMA_WITH_IMM};
use rdma_sys::ibv_wc_status::{
    IBV_WC_BAD_RESP_ERR, IBV_WC_LOC_LEN_ERR, IBV_WC_LOC_PROT_ERR, IBV_WC_REM_ACCESS_ERR,
    IBV_WC_REM_INV_REQ_ERR, IBV_WC_REM_OP_ERR,
};

use super::{NO_SUCH_QP, piece_before};
use crate::adapter::cq::Frees;
use crate::adapter::memory::{LOCAL_WRITE, remote_access, target};
use crate::adapter::progress::Turn;
use crate::adapter::receive::Receive;
use crate::adapter::{Core, Qp};
use crate::config::{Counter, Fault, faults};
use crate::fabric::{Kind, Packet};
use crate::os::Nanos;
use crate::work::{Completion, Op, total_length};

/// The status of a READ or a WRITE from a port for which the responder holds no address handle.
const UNKNOWN_PEER: u32 = IBV_WC_REM_OP_ERR;
/// One message in this many takes the second receive in the queue.
const SKIPS_ONE_IN: u32 = 4;

impl Qp {
    /// The piece at offset 0 comes last, and is the one that is answered.
    pub(super) fn serve_srd(&mut self, core: &mut Core, request: &Packet, data: &[u8], now: Nanos) {
        let outcome =
            self.admit_piece(core, request).and_then(|()| self.land(core, request, data, now));
        let due = request.due + self.port.delay;
        match outcome {
            Err(refusal) => core.answer(request, refusal, due),
            Ok(()) if request.op.fetches() => {
                self.srd.reads.push_back(Packet { offset: request.total, ..*request });
                self.schedule(core);
            }
            Ok(()) if request.offset == 0 => core.answer(request, Kind::Ack, due),
            Ok(()) => {}
        }
    }

    fn admit_piece(&self, core: &mut Core, request: &Packet) -> Result<(), Kind> {
        if request.offset == 0 && request.from.process != core.wire.switch.me {
            faults().count_message();
        }
        if !request.route.reaches(self.port) || !self.link_carries(request) {
            return Err(Kind::Lost);
        }
        let is_working = matches!(self.attr.qp_state, IBV_QPS_RTR | IBV_QPS_RTS);
        if !is_working || request.qkey != self.attr.qkey {
            return Err(Kind::Nak(NO_SUCH_QP));
        }
        let count = Packet::count(request.length, request.mtu);
        core.counters.received(self.port, count.into(), request.length.into());
        if request.op.is_send() {
            return Ok(());
        }
        let (pd, mut peers) = (self.setup.pd, core.peers.values());
        if !peers.any(|peer| peer.pd == pd && peer.route.dgid == request.route.sgid) {
            return Err(Kind::Nak(UNKNOWN_PEER));
        }
        if !core.regions.allow(pd, &[target(request)], remote_access(request.op)) {
            return Err(Kind::Nak(IBV_WC_REM_ACCESS_ERR));
        }
        Ok(())
    }

    fn land(
        &mut self,
        core: &mut Core,
        request: &Packet,
        data: &[u8],
        now: Nanos,
    ) -> Result<(), Kind> {
        if request.op.is_write() {
            let rights = (self.setup.pd, remote_access(request.op));
            core.regions.scatter(rights, &[target(request)], request.offset, data);
        }
        if !request.op.needs_receive() || request.offset > 0 {
            return Ok(());
        }
        let Receive { id, sges } = self.any_receive(core, now)?;
        let rights = (self.setup.pd, LOCAL_WRITE);
        let (completion, outcome) = if request.op == Op::WriteImm {
            (arrival(id, request), Ok(()))
        } else if total_length(&sges) < request.total.into() {
            (Self::failure(id, IBV_WC_LOC_LEN_ERR), Err(Kind::Nak(IBV_WC_REM_INV_REQ_ERR)))
        } else if core.regions.scatter(rights, &sges, 0, data).is_none() {
            (Self::failure(id, IBV_WC_LOC_PROT_ERR), Err(Kind::Nak(IBV_WC_BAD_RESP_ERR)))
        } else {
            (arrival(id, request), Ok(()))
        };
        self.complete(core, completion, Frees::Receive(self.receive_queue), false);
        outcome
    }

    fn any_receive(&mut self, core: &mut Core, now: Nanos) -> Result<Receive, Kind> {
        self.srd.has_skipped = !self.srd.has_skipped && core.random.u32(..SKIPS_ONE_IN) == 0;
        let queue = core.receive_queue(self.receive_queue);
        if self.srd.has_skipped && queue.posted.len() > 1 {
            queue.posted.swap(0, 1);
        }
        queue.take(now).ok_or_else(|| {
            core.counters.note(self.port, Counter::OutOfBuffer);
            Kind::NotReady(0)
        })
    }

    /// Sends the next piece of the oldest READ's answer.
    pub(super) fn answer_read(&mut self, core: &mut Core, now: Nanos) -> Turn {
        let Some(&request) = self.srd.reads.front() else { return Turn::Idle };
        let to = request.from;
        if core.wire.crowded_since(to.process, now).is_some()
            || !core.link_is_free(self.port, Some(to), now)
        {
            return Turn::Blocked;
        }
        let (offset, length) = piece_before(request.offset);
        let mut reply =
            Packet { kind: Kind::Response, to_qp: request.from_qp, offset, length, ..request };
        let rights = (self.setup.pd, remote_access(request.op));
        if core.regions.gather(rights, &[target(&request)], &reply, &mut core.scratch).is_none() {
            core.answer(&request, Kind::Nak(IBV_WC_REM_ACCESS_ERR), now);
            self.srd.reads.pop_front();
            return Turn::Sent(0);
        }
        core.maybe_flip_bit(&reply);
        core.counters.sent(self.port, Packet::count(length, reply.mtu).into(), length.into());
        let left = core.wire.switch.book(self.port, Some(to.port), length, request.due);
        reply.due = left + self.port.delay;
        core.wire.send(to.process, &reply, &core.scratch);
        self.srd.reads[0].offset = offset;
        if offset == 0 {
            self.srd.reads.pop_front();
        }
        Turn::Sent(length)
    }
}

fn arrival(wr_id: u64, request: &Packet) -> Completion {
    Completion {
        wr_id,
        opcode: if request.op.is_send() { IBV_WC_RECV } else { IBV_WC_RECV_RDMA_WITH_IMM },
        byte_len: request.total ^ u32::from(faults().strikes(Fault::WrongLength)),
        immediate: request.immediate,
        src_qp: request.from_qp,
        flags: u32::from(request.op.has_immediate()) * ibv_wc_flags::IBV_WC_WITH_IMM.0,
        ..Completion::default()
    }
}
