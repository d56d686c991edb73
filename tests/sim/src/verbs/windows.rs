//! Memory windows: their handles, and the requests that bind and invalidate them.

use std::ffi::c_int;

use rdma_sys::ibv_wr_opcode::{IBV_WR_BIND_MW, IBV_WR_LOCAL_INV, IBV_WR_SEND_WITH_INV};
use rdma_sys::{ibv_inc_rkey, ibv_mw, ibv_mw_bind, ibv_mw_bind_info, ibv_mw_type, ibv_send_wr};

use super::domain::Pd;
use super::qp::Qp;
use super::{c_pointer, create, destroy, status};
use crate::adapter::{self, Bind, KeyWork, Request};
use crate::work::{INLINE, Op};
use crate::{Errno, require};

const TYPE_2: u32 = ibv_mw_type::IBV_MW_TYPE_2;

pub(super) extern "C" fn alloc_mw(pd: &Pd, type_: u32) -> *mut ibv_mw {
    create("alloc_mw", || {
        require([ibv_mw_type::IBV_MW_TYPE_1, TYPE_2].contains(&type_), libc::EINVAL)?;
        let rkey =
            adapter::with(|adapter| adapter.core.allocate_window(pd.base.handle, type_ == TYPE_2));
        Ok(Box::new(ibv_mw {
            context: pd.base.context,
            pd: c_pointer(pd),
            rkey,
            handle: rkey,
            type_,
        }))
    })
}

pub(super) extern "C" fn dealloc_mw(window: *mut ibv_mw) -> c_int {
    destroy("dealloc_mw", window, |window| {
        adapter::with(|adapter| adapter.core.free_window(window.handle));
        Ok(())
    })
}

/// Only the low byte of `key` is the program's to choose.
fn bind(window: &ibv_mw, key: u32, to: &ibv_mw_bind_info) -> KeyWork {
    // SAFETY: it is null or one of our handles.
    let lkey = unsafe { to.mr.as_ref() }.map_or(0, |region| region.lkey);
    let key = window.handle & !0xff | key & 0xff;
    KeyWork::Bind(Bind {
        key,
        lkey,
        address: to.addr,
        length: to.length,
        access: to.mw_access_flags,
    })
}

pub(super) extern "C" fn bind_mw(qp: &Qp, window: &mut ibv_mw, wanted: &ibv_mw_bind) -> c_int {
    status("post_send", || {
        // SAFETY: the call is arithmetic.
        let key = unsafe { ibv_inc_rkey(window.rkey) };
        let key_work = Some(bind(window, key, &wanted.bind_info));
        let request =
            Request { id: wanted.wr_id, flags: wanted.send_flags, key_work, ..Request::default() };
        adapter::send(qp.number(), |adapter| {
            let (qp, core) = adapter.qp(qp.number());
            qp.post_sends(core, &mut [request])
        })?;
        window.rkey = key;
        Ok(())
    })
}

/// A request with one of the opcodes for windows, as yet without its list.
pub(super) fn request(wr: &ibv_send_wr) -> Result<Request, Errno> {
    let plain = Request { id: wr.wr_id, flags: wr.send_flags, ..Request::default() };
    let local = |work| Request {
        key_work: Some(work),
        flags: wr.send_flags & !INLINE,
        id: wr.wr_id,
        ..Request::default()
    };
    // SAFETY: the opcode says which members of the unions are in use, and a window is one of ours.
    unsafe {
        let key = wr.imm_data_invalidated_rkey_union.invalidated_rkey;
        match wr.opcode {
            IBV_WR_SEND_WITH_INV => {
                Ok(Request { op: Op::Send, invalidates: true, immediate: key, ..plain })
            }
            IBV_WR_LOCAL_INV => Ok(local(KeyWork::Invalidate(key))),
            IBV_WR_BIND_MW => {
                let wanted = &wr.bind_mw_tso_union.bind_mw;
                let window = wanted.mw.as_ref().filter(|window| window.type_ == TYPE_2);
                Ok(local(bind(window.ok_or(libc::EINVAL)?, wanted.rkey, &wanted.bind_info)))
            }
            _ => Err(libc::EINVAL),
        }
    }
}
