//! Posting prebuilt lists through the `ibv_wr_*` calls.
//!
//! These calls cost a provider less than `ibv_post_send`, since each does one known thing. That
//! lead is lost if the caller decides anew for each request which of them to make. So a batch
//! chooses its functions here when it is built, and those functions only call.

use rdma_sys::ibv_wr_opcode::{IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE, IBV_WR_SEND};
use rdma_sys::*;

/// The functions that post one kind of request. Each stops at a refusal, and gives its code.
#[derive(Clone, Copy)]
pub(super) struct Posters {
    /// Posts the lists from the one that begins with the first request to the one that ends with
    /// the second.
    pub(super) lists: unsafe fn(*mut ibv_qp_ex, *const Request, *const Request) -> i32,
    /// Posts one request, with the given id.
    pub(super) lone: unsafe fn(*mut ibv_qp_ex, *const Request, u64) -> i32,
}

/// A request with its one span beside it, so that no pointer need be followed to find it.
#[repr(C)]
pub(super) struct Request {
    pub(super) work: ibv_send_wr,
    pub(super) span: ibv_sge,
}

/// The functions for requests that are all like `first`, if there are any. If `has_inner_ids`, a
/// request other than a list's last may be signalled.
pub(super) fn choose(first: &ibv_send_wr, has_inner_ids: bool) -> Option<Posters> {
    fn either<const OPCODE: u32, const INLINE: bool>(has_inner_ids: bool) -> Posters {
        let lists = if has_inner_ids {
            post::<OPCODE, INLINE, true>
        } else {
            post::<OPCODE, INLINE, false>
        };
        Posters { lists, lone: post_lone::<OPCODE, INLINE> }
    }
    let is_inline = first.send_flags & ibv_send_flags::IBV_SEND_INLINE.0 != 0;
    Some(match (first.opcode, is_inline) {
        (IBV_WR_RDMA_WRITE, true) => either::<IBV_WR_RDMA_WRITE, true>(has_inner_ids),
        (IBV_WR_RDMA_WRITE, false) => either::<IBV_WR_RDMA_WRITE, false>(has_inner_ids),
        (IBV_WR_SEND, true) => either::<IBV_WR_SEND, true>(has_inner_ids),
        (IBV_WR_SEND, false) => either::<IBV_WR_SEND, false>(has_inner_ids),
        (IBV_WR_RDMA_READ, false) => either::<IBV_WR_RDMA_READ, false>(has_inner_ids),
        _ => return None,
    })
}

/// # Safety
/// `qp` must have this operation. The requests from `request` to `last` must be an array in which
/// each is chained to its neighbour or to none, and `last` to none.
unsafe fn post<const OPCODE: u32, const INLINE: bool, const INNER_IDS: bool>(
    qp: *mut ibv_qp_ex,
    mut request: *const Request,
    last: *const Request,
) -> i32 {
    // SAFETY: as the caller promises. A provider sets the calls of each operation that it grants.
    unsafe {
        loop {
            (*qp).wr_start.unwrap_unchecked()(qp);
            if !(*request).work.next.is_null() {
                // The id and the flags stay as they are until they are set again.
                label(qp, request);
                loop {
                    build::<OPCODE, INLINE>(qp, request);
                    request = request.add(1);
                    if (*request).work.next.is_null() {
                        break;
                    }
                    if INNER_IDS {
                        label(qp, request);
                    }
                }
            }
            label(qp, request);
            build::<OPCODE, INLINE>(qp, request);
            let code = (*qp).wr_complete.unwrap_unchecked()(qp);
            if code != 0 {
                return code;
            }
            request = request.add(1);
            if request > last {
                return 0;
            }
        }
    }
}

/// # Safety
/// `qp` must have this operation.
unsafe fn post_lone<const OPCODE: u32, const INLINE: bool>(
    qp: *mut ibv_qp_ex,
    request: *const Request,
    id: u64,
) -> i32 {
    // SAFETY: as in `post`.
    unsafe {
        (*qp).wr_start.unwrap_unchecked()(qp);
        ((*qp).wr_id, (*qp).wr_flags) = (id, (*request).work.send_flags);
        build::<OPCODE, INLINE>(qp, request);
        (*qp).wr_complete.unwrap_unchecked()(qp)
    }
}

/// # Safety
/// As for [`post`].
#[inline(always)]
unsafe fn label(qp: *mut ibv_qp_ex, request: *const Request) {
    // SAFETY: as the caller promises.
    unsafe { ((*qp).wr_id, (*qp).wr_flags) = ((*request).work.wr_id, (*request).work.send_flags) };
}

/// # Safety
/// As for [`post`].
#[inline(always)]
unsafe fn build<const OPCODE: u32, const INLINE: bool>(
    qp: *mut ibv_qp_ex,
    request: *const Request,
) {
    // SAFETY: as the caller promises.
    unsafe {
        let (remote, span) = (&(*request).work.wr.rdma, &(*request).span);
        match OPCODE {
            IBV_WR_RDMA_WRITE => {
                (*qp).wr_rdma_write.unwrap_unchecked()(qp, remote.rkey, remote.remote_addr)
            }
            IBV_WR_RDMA_READ => {
                (*qp).wr_rdma_read.unwrap_unchecked()(qp, remote.rkey, remote.remote_addr)
            }
            _ => (*qp).wr_send.unwrap_unchecked()(qp),
        }
        if INLINE {
            let (address, length) = (span.addr as *mut _, span.length as usize);
            (*qp).wr_set_inline_data.unwrap_unchecked()(qp, address, length);
        } else {
            (*qp).wr_set_sge.unwrap_unchecked()(qp, span.lkey, span.addr, span.length);
        }
    }
}
