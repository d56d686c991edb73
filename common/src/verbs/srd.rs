//! An SRD queue pair: making one through libefa, and posting to it.
//!
//! Each SRD message names its destination, and only the `ibv_wr_*` calls have room for that beside
//! a remote address. Every queue pair here has one peer. So it keeps a [`Destination`], and posts
//! the lists that a connected queue pair would, through [`post_list`].

use std::cell::OnceCell;
use std::ffi::c_int;
use std::rc::Rc;

use rdma_sys::ibv_wr_opcode::*;
use rdma_sys::*;

use super::address::{AddressHandle, QKEY};
use super::call::{Error, Result, create};
use super::efa::{SrdLimits, function};

/// `struct efadv_qp_init_attr`, which asks for SRD when it is all zeros.
type QpInitAttr = [u64; 2];

type CreateQp = unsafe extern "C" fn(
    *mut ibv_context,
    *mut ibv_qp_init_attr_ex,
    *mut QpInitAttr,
    u32,
) -> *mut ibv_qp;

/// Makes an SRD queue pair with every operation that `limits` has, and writes the grant back.
///
/// # Safety
/// `context` must be open, and everything that `wanted` points at must be alive.
pub(super) unsafe fn create_qp(
    context: *mut ibv_context,
    limits: Option<SrdLimits>,
    wanted: &mut ibv_qp_init_attr_ex,
    described: std::fmt::Arguments<'_>,
) -> Result<(*mut ibv_qp, Rc<Destination>)> {
    const VERB: &str = "efadv_create_qp_ex";
    let missing = Error { verb: VERB, errno: libc::EOPNOTSUPP };
    wanted.send_ops_flags = limits.ok_or(missing)?.extended_flags();
    let function = function(c"efadv_create_qp_ex").ok_or(missing)?;
    // SAFETY: efadv.h gives the function this type, and the caller answers for the arguments.
    unsafe {
        let create_qp: CreateQp = std::mem::transmute(function);
        let call = || create_qp(context, wanted, &mut [0; 2], size_of::<QpInitAttr>() as u32);
        let raw = create(VERB, described, call)?;
        Ok((raw, Rc::new(Destination { qp: ibv_qp_to_qp_ex(raw), peer: OnceCell::new() })))
    }
}

/// An SRD queue pair, and where its messages go.
pub(super) struct Destination {
    qp: *mut ibv_qp_ex,
    /// The way to the peer, and its queue pair's number. The adapter also serves a READ or a WRITE
    /// only if it holds this handle for the requester.
    pub(super) peer: OnceCell<(AddressHandle, u32)>,
}

/// Posts one list to an SRD queue pair, in the form of `ibv_post_send`: all of it, or none.
///
/// # Safety
/// `destination` must be the [`Destination`] of a live queue pair, and `list` a chain that ends in
/// null.
pub(super) unsafe extern "C" fn post_list(
    destination: *mut ibv_qp,
    list: *mut ibv_send_wr,
    bad: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: as the caller promises.
    unsafe {
        let Destination { qp, peer } = &*destination.cast();
        let code = peer.get().map_or(libc::EINVAL, |peer| post_all(*qp, peer, list));
        if code != 0 {
            bad.write(list);
        }
        code
    }
}

/// # Safety
/// `qp` must be alive, and `next` a chain that ends in null.
unsafe fn post_all(
    qp: *mut ibv_qp_ex,
    (handle, number): &(AddressHandle, u32),
    mut next: *mut ibv_send_wr,
) -> c_int {
    // SAFETY: as the caller promises.
    unsafe {
        ibv_wr_start(qp);
        while let Some(request) = next.as_ref() {
            if begin(qp, request).is_none() {
                ibv_wr_abort(qp);
                return libc::EINVAL;
            }
            set_data(qp, request);
            ibv_wr_set_ud_addr(qp, handle.raw(), *number, QKEY);
            next = request.next;
        }
        ibv_wr_complete(qp)
    }
}

fn is_inline(request: &ibv_send_wr) -> bool {
    request.send_flags & ibv_send_flags::IBV_SEND_INLINE.0 != 0
}

/// `None` if the queue pair has no such operation. Only a SEND can be inline.
///
/// # Safety
/// `qp` must be alive, with a batch begun.
unsafe fn begin(qp: *mut ibv_qp_ex, request: &ibv_send_wr) -> Option<()> {
    // SAFETY: as the caller promises. Every view of both unions is plain integers.
    unsafe {
        ((*qp).wr_id, (*qp).wr_flags) = (request.wr_id, request.send_flags);
        let rdma_t { remote_addr, rkey } = request.wr.rdma;
        let immediate = request.imm_data_invalidated_rkey_union.imm_data;
        match request.opcode {
            IBV_WR_SEND => (*qp).wr_send?(qp),
            IBV_WR_SEND_WITH_IMM => (*qp).wr_send_imm?(qp, immediate),
            _ if is_inline(request) => return None,
            IBV_WR_RDMA_READ => (*qp).wr_rdma_read?(qp, rkey, remote_addr),
            IBV_WR_RDMA_WRITE => (*qp).wr_rdma_write?(qp, rkey, remote_addr),
            IBV_WR_RDMA_WRITE_WITH_IMM => {
                (*qp).wr_rdma_write_imm?(qp, rkey, remote_addr, immediate)
            }
            _ => return None,
        }
    }
    Some(())
}

/// # Safety
/// `qp` must have begun `request`, whose spans must be alive.
unsafe fn set_data(qp: *mut ibv_qp_ex, request: &ibv_send_wr) {
    let piece = |span: &ibv_sge| ibv_data_buf { addr: span.addr as _, length: span.length as _ };
    // SAFETY: as the caller promises.
    unsafe {
        let spans = std::slice::from_raw_parts(request.sg_list, request.num_sge as usize);
        match (is_inline(request), spans) {
            (false, _) => ibv_wr_set_sge_list(qp, spans.len(), spans.as_ptr()),
            (true, [span]) => ibv_wr_set_inline_data(qp, span.addr as _, span.length as usize),
            // Only probes gather inline data.
            (true, _) => {
                let pieces = Vec::from_iter(spans.iter().map(piece));
                ibv_wr_set_inline_data_list(qp, pieces.len(), pieces.as_ptr());
            }
        }
    }
}
