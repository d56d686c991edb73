//! The classic posting calls, which take a linked list.

use std::ffi::c_int;

use rdma_sys::ibv_qp_type::IBV_QPT_UD;
use rdma_sys::{ibv_recv_wr, ibv_send_wr, ibv_sge};

use super::domain::Ah;
use super::qp::Qp;
use super::srq::Srq;
use super::{address_log, windows};
use crate::Errno;
use crate::adapter::{self, Request};
use crate::config::{Fault, fault, faults};
use crate::work::{Op, array};

/// What send and receive work requests have in common.
pub(super) trait Listed: Sized {
    fn next(&self) -> Option<&Self>;
    fn sges(&self) -> &[ibv_sge];
}

macro_rules! listed {
    ($($name:ident)*) => {$(
        impl Listed for $name {
            #[inline(always)]
            fn next(&self) -> Option<&Self> {
                // SAFETY: the program passes a well-formed list.
                unsafe { self.next.as_ref() }
            }

            #[inline(always)]
            fn sges(&self) -> &[ibv_sge] {
                // SAFETY: the program passes an array of that length.
                unsafe { array(self.sg_list, self.num_sge.max(0) as usize) }
            }
        }
    )*};
}
listed!(ibv_send_wr ibv_recv_wr);

type Refusal<'a, W> = (&'a W, Errno);

/// Posts a list up to the first request that is refused.
fn each<W: Listed>(
    first: &W,
    mut post: impl FnMut(&W) -> Result<(), Errno>,
) -> Result<(), Refusal<'_, W>> {
    let mut list = std::iter::successors(Some(first), |wr| wr.next());
    list.try_for_each(|wr| post(wr).map_err(|errno| (wr, errno)))
}

/// Runs a posting verb, and names in `bad` the request that it refuses.
fn post_list<'a, W>(
    verb: &str,
    first: &'a W,
    bad: &mut *const W,
    post: impl FnOnce() -> Result<(), Refusal<'a, W>>,
) -> c_int {
    let result = faults().enter(verb).map_err(|errno| (first, errno)).and_then(|()| post());
    let Err((refused, errno)) = result else { return 0 };
    *bad = match fault(Fault::BadWr) {
        false => refused,
        true if std::ptr::eq(refused, first) => std::ptr::null(),
        true => first,
    };
    errno
}

fn request(wr: &ibv_send_wr, is_datagram: bool) -> Result<Request, Errno> {
    let mut request = match Op::from_opcode(wr.opcode) {
        Some(op) => Request { id: wr.wr_id, op, flags: wr.send_flags, ..Request::default() },
        None if is_datagram => return Err(libc::EINVAL),
        None => windows::request(wr)?,
    };
    request.sges = wr.sges().to_vec();
    let op = request.op;
    // SAFETY: the transport and the opcode say which members of the unions are in use.
    unsafe {
        if op.has_immediate() {
            request.immediate = wr.imm_data_invalidated_rkey_union.imm_data;
        }
        if is_datagram && op.is_send() {
            let to = wr.wr.ud;
            request.datagram = to.ah.cast::<Ah>().as_ref().map(|ah| ah.datagram_to(to.remote_qpn));
            request.key = to.remote_qkey;
        } else if op.is_atomic() {
            let atomic = wr.wr.atomic;
            (request.address, request.key) = (atomic.remote_addr, atomic.rkey);
            (request.compare_add, request.swap) = (atomic.compare_add, atomic.swap);
        } else if !op.is_send() {
            (request.address, request.key) = (wr.wr.rdma.remote_addr, wr.wr.rdma.rkey);
        }
    }
    request.copy_inline();
    Ok(request)
}

pub(super) extern "C" fn post_send(
    qp: &Qp,
    first: &ibv_send_wr,
    bad: &mut *const ibv_send_wr,
) -> c_int {
    let is_datagram = qp.base.qp_base.qp_type == IBV_QPT_UD;
    post_list("post_send", first, bad, || {
        let number = qp.number();
        adapter::send(number, |adapter| {
            let (qp, core) = adapter.qp(number);
            each(first, |wr| {
                let request = request(wr, is_datagram)?;
                address_log::note(number, &request);
                qp.post_sends(core, &mut [request])
            })
        })
    })
}

pub(super) extern "C" fn post_recv(
    qp: &Qp,
    first: &ibv_recv_wr,
    bad: &mut *const ibv_recv_wr,
) -> c_int {
    post_list("post_recv", first, bad, || {
        adapter::with(|adapter| {
            let (qp, core) = adapter.qp(qp.number());
            each(first, |wr| qp.post_receive(core, wr.wr_id, wr.sges()))
        })
    })
}

pub(super) extern "C" fn post_srq_recv(
    srq: &Srq,
    first: &ibv_recv_wr,
    bad: &mut *const ibv_recv_wr,
) -> c_int {
    post_list("post_srq_recv", first, bad, || {
        adapter::with(|adapter| {
            let queue = adapter.core.receive_queue(srq.base.handle);
            each(first, |wr| queue.post(wr.wr_id, wr.sges()))
        })
    })
}
