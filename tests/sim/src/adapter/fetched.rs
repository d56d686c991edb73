//! Work that comes out of a real provider's rings. The provider has accepted it, so nothing can be
//! refused: what is wrong with it shows in its completion.

use rdma_sys::ibv_qp_state::IBV_QPS_RTS;
use rdma_sys::ibv_qp_type::{IBV_QPT_RC, IBV_QPT_UC};
use rdma_sys::ibv_wc_opcode::IBV_WC_RECV;
use rdma_sys::ibv_wc_status::IBV_WC_LOC_QP_OP_ERR;

use super::cq::Frees;
use super::post::{Fate, Request, Work};
use super::{Adapter, Core, Id, Qp};
use crate::work::{Completion, INLINE, SIGNALED, total_length};

impl Qp {
    /// Queues a request, whose descriptor may have sealed its `fate` already.
    pub(crate) fn take_request(&mut self, core: &mut Core, request: Request, mut fate: Fate) {
        if !self.has_slots(1) {
            crate::die("the provider wrote more requests than its send queue holds");
        }
        let is_inline = request.flags & INLINE != 0;
        let is_possible =
            Self::supports(&self.setup, request.op) && !(is_inline && request.op.fetches());
        if fate == Fate::Send && !is_possible {
            fate = Fate::Fail(IBV_WC_LOC_QP_OP_ERR);
        }
        let mut work = self.accept(core, request);
        if fate != Fate::Send {
            work.fate = fate;
        }
        let is_next = self.requester.queue.is_empty() && self.attr.qp_state == IBV_QPS_RTS;
        if self.setup.device.sink && is_next && work.fate == Fate::Send {
            return self.sink_request(core, work);
        }
        if self.is_srd() {
            return self.queue_srd(core, work);
        }
        self.rally.note(work.request.op, true);
        self.requester.queue.push_back(work);
        self.flush_late_work(core);
        self.schedule(core);
    }

    /// Whether it is a connected queue pair of a sink, with no work before the next.
    pub(crate) fn sinks_at_once(&self) -> bool {
        let is_next = self.requester.queue.is_empty() && self.attr.qp_state == IBV_QPS_RTS;
        self.setup.device.sink && is_next && matches!(self.setup.transport, IBV_QPT_RC | IBV_QPT_UC)
    }

    /// Counts unsignalled work that a sink has dropped unread.
    pub(crate) fn count_sunk(&self, core: &mut Core, messages: u64, bytes: u64) {
        core.counters.sent(self.port, messages, bytes);
    }

    fn sink_request(&mut self, core: &mut Core, Work { request, length, .. }: Work) {
        core.counters.sent(self.port, 1, length.into());
        if request.flags & SIGNALED != 0 {
            let (wr_id, opcode) = (request.id, request.op.completes_as());
            let done = Completion { wr_id, opcode, byte_len: length, ..Completion::default() };
            self.complete(core, done, Frees::Sends(0), false);
        }
    }

    /// On a sink, completes the oldest receive and says whether there was one.
    pub(crate) fn sink_receive(&mut self, core: &mut Core) -> bool {
        let queue = self.receive_queue;
        let Some(receive) = core.receive_queue(queue).posted.pop_front() else { return false };
        let length = total_length(&receive.sges);
        core.counters.received(self.port, 1, length);
        let (wr_id, byte_len) = (receive.id, length as u32);
        let done = Completion { wr_id, opcode: IBV_WC_RECV, byte_len, ..Completion::default() };
        self.complete(core, done, Frees::Receive(queue), false);
        true
    }
}

impl Adapter {
    /// On a sink, deals an SRQ's receives to its queue pairs in turn, starting after `last`.
    pub(crate) fn sink_shared_receives(&mut self, srq: Id, last: &mut u32) {
        loop {
            let later = self.qps.range(*last + 1..);
            let next = later.chain(&self.qps).find(|(_, qp)| qp.setup.srq == Some(srq));
            let Some((&number, _)) = next else { return };
            let (qp, core) = self.qp(number);
            if !qp.sink_receive(core) {
                return;
            }
            *last = number;
        }
    }
}
