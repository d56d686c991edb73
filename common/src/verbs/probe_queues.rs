//! Calls on queue pairs and shared receive queues that only a probe makes: receives with a scatter
//! list, an SRQ's limit and size, multicast by hand, and destroying what is still in use.

use std::net::Ipv6Addr;

use rdma_sys::*;

use super::call::{Refused, Result, blank, status};
use super::device::Limits;
use super::memory::{Access, Span};
use super::qp::{Qp, Srq};
use super::work::post_receives;

/// Something that a queue pair depends on, or the queue pair itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Qp,
    SendCq,
    ReceiveCq,
    Srq,
}

impl Access {
    /// Remote writes, reads and atomics, as far as a device with these limits has them.
    pub(crate) fn remote(limits: &Limits) -> Self {
        let when = |has: bool, access: Self| if has { access.0 } else { 0 };
        let writes = when(limits.srd.is_none_or(|srd| srd.writes), Self::REMOTE_WRITE);
        let reads = when(limits.srd.is_none_or(|srd| srd.reads), Self::REMOTE_READ);
        Self(Self::LOCAL_WRITE.0 | writes | reads | when(limits.atomics, Self::REMOTE_ATOMIC))
    }
}

impl Qp {
    /// Posts one receive, to the queue pair's SRQ if it has one.
    pub fn post_scatter(&self, id: u64, spans: &[Span<'_>]) -> std::result::Result<(), Refused> {
        let receives = [(id, spans)].into_iter();
        // SAFETY: the queue pair and its SRQ are alive. The list and its spans outlive the call.
        unsafe {
            let srq = (*self.raw).srq;
            if srq.is_null() {
                post_receives("ibv_post_recv", receives, |wr, bad| ibv_post_recv(self.raw, wr, bad))
            } else {
                post_receives("ibv_post_srq_recv", receives, |wr, bad| {
                    ibv_post_srq_recv(srq, wr, bad)
                })
            }
        }
    }

    pub fn detach_from(&self, group: Ipv6Addr, lid: u16) -> Result<()> {
        let gid = ibv_gid { raw: group.octets() };
        // SAFETY: the queue pair is alive, and the GID outlives the call.
        let call = || unsafe { ibv_detach_mcast(self.raw, &gid, lid) };
        status("ibv_detach_mcast", format_args!("{group}"), call)
    }

    /// Tries to destroy a `part` that is in use, which the library must refuse. If it does not,
    /// the handles are left dangling, so `destroyed` has to end the process.
    pub(crate) fn try_to_destroy(
        &self,
        part: Part,
        destroyed: impl FnOnce() -> std::convert::Infallible,
    ) {
        // SAFETY: the queue pair and its parts are alive, and stay so if the call fails. If it
        // succeeds, this does not return.
        let outcome = unsafe {
            let ibv_qp { send_cq, recv_cq, srq, .. } = *self.raw;
            let none = format_args!("");
            match part {
                Part::Qp => status("ibv_destroy_qp", none, || ibv_destroy_qp(self.raw)),
                Part::SendCq => status("ibv_destroy_cq", none, || ibv_destroy_cq(send_cq)),
                Part::ReceiveCq => status("ibv_destroy_cq", none, || ibv_destroy_cq(recv_cq)),
                Part::Srq if srq.is_null() => return,
                Part::Srq => status("ibv_destroy_srq", none, || ibv_destroy_srq(srq)),
            }
        };
        if outcome.is_ok() {
            destroyed();
        }
    }
}

impl Srq {
    /// Asks for an event when fewer than `limit` receives are left.
    pub fn set_limit(&self, limit: u32) -> Result<()> {
        let to = ibv_srq_attr { max_wr: 0, max_sge: 0, srq_limit: limit };
        self.modify(to, ibv_srq_attr_mask::IBV_SRQ_LIMIT)
    }

    pub fn resize(&self, depth: u32) -> Result<()> {
        let to = ibv_srq_attr { max_wr: depth, max_sge: 0, srq_limit: 0 };
        self.modify(to, ibv_srq_attr_mask::IBV_SRQ_MAX_WR)
    }

    fn modify(&self, mut to: ibv_srq_attr, mask: ibv_srq_attr_mask) -> Result<()> {
        let (depth, limit) = (to.max_wr, to.srq_limit);
        // SAFETY: the queue is alive, and the attributes outlive the call.
        let call = || unsafe { ibv_modify_srq(self.raw, &mut to, mask.0 as i32) };
        status("ibv_modify_srq", format_args!("max_wr {depth}, srq_limit {limit}"), call)
    }

    /// The depth and the limit, as `ibv_query_srq` reports them.
    pub fn query(&self) -> Result<(u32, u32)> {
        // SAFETY: a plain C struct.
        let mut found: ibv_srq_attr = unsafe { blank() };
        // SAFETY: the queue is alive, and `found` is a valid place for the answer.
        let call = || unsafe { ibv_query_srq(self.raw, &mut found) };
        status("ibv_query_srq", format_args!(""), call)?;
        Ok((found.max_wr, found.srq_limit))
    }
}
