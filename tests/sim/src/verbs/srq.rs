//! Shared receive queues.

use std::ffi::{c_int, c_void};
use std::sync::Mutex;

use rdma_sys::{
    ibv_srq, ibv_srq_attr, ibv_srq_attr_mask, ibv_srq_init_attr, ibv_srq_init_attr_ex, ibv_srq_type,
};

use super::device::Context;
use super::domain::Pd;
use super::sink_post::SharedReceives;
use super::{blank, c_pointer, create, destroy, status};
use crate::adapter::{self, Id, ReceiveQueue};
use crate::{Errno, require};

/// `IBV_SRQ_INIT_ATTR_TYPE` and `_PD`.
const HAS_TYPE: u32 = 1;
const HAS_PD: u32 = 2;

#[repr(C)]
pub(crate) struct Srq {
    pub base: ibv_srq,
    pd: Id,
    pub(super) sink: Mutex<SharedReceives>,
}

fn new_srq(pd: &Pd, srq_context: *mut c_void, attr: &mut ibv_srq_attr) -> Result<Box<Srq>, Errno> {
    let device = pd.context().device;
    require(device.max_srq > 0, libc::EOPNOTSUPP)?;
    let fits = (1..=device.max_qp_wr).contains(&attr.max_wr) && attr.max_sge <= device.max_sge;
    require(fits, libc::EINVAL)?;
    attr.max_wr = device.queue_depth(attr.max_wr);
    let base = ibv_srq { context: pd.base.context, srq_context, pd: c_pointer(pd), ..blank() };
    let mut srq = Box::new(Srq { base, pd: pd.base.handle, sink: Mutex::default() });
    let events = pd.context().reporter(&*srq);
    let queue = ReceiveQueue::new(srq.pd, attr.max_wr, attr.max_sge, Some(events));
    adapter::with(|adapter| {
        srq.base.handle = adapter.core.new_id();
        adapter.core.receive_queues.insert(srq.base.handle, queue);
        adapter.core.hold(srq.pd);
    });
    Ok(srq)
}

pub(crate) extern "C" fn ibv_create_srq(pd: &Pd, init: &mut ibv_srq_init_attr) -> *mut Srq {
    create("create_srq", || new_srq(pd, init.srq_context, &mut init.attr))
}

pub(super) extern "C" fn create_srq_ex(_: &Context, init: &mut ibv_srq_init_attr_ex) -> *mut Srq {
    create("create_srq", || {
        let is_basic =
            init.comp_mask & HAS_TYPE == 0 || init.srq_type == ibv_srq_type::IBV_SRQT_BASIC;
        require(is_basic && init.comp_mask & !HAS_TYPE == HAS_PD, libc::EOPNOTSUPP)?;
        // SAFETY: the mask says that it is one of our handles.
        new_srq(unsafe { &*init.pd.cast() }, init.srq_context, &mut init.attr)
    })
}

pub(crate) extern "C" fn ibv_modify_srq(srq: &Srq, attr: &mut ibv_srq_attr, mask: u32) -> c_int {
    let device = Context::of(srq.base.context).device;
    status("modify_srq", || {
        adapter::with(|adapter| {
            let queue = adapter.core.receive_queue(srq.base.handle);
            if mask != ibv_srq_attr_mask::IBV_SRQ_MAX_WR.0 {
                return queue.modify(mask, attr.srq_limit);
            }
            attr.max_wr = queue.resize(device, attr.max_wr)?;
            Ok(())
        })
    })
}

pub(crate) extern "C" fn ibv_query_srq(srq: &Srq, attr: &mut ibv_srq_attr) -> c_int {
    status("query_srq", || {
        adapter::with(|adapter| {
            let queue = adapter.core.receive_queue(srq.base.handle);
            *attr = ibv_srq_attr {
                max_wr: queue.depth,
                max_sge: queue.max_sge,
                srq_limit: queue.limit,
            };
        });
        Ok(())
    })
}

pub(crate) extern "C" fn ibv_destroy_srq(handle: *mut Srq) -> c_int {
    destroy("destroy_srq", handle, |srq| {
        adapter::with(|adapter| {
            adapter.core.require_unused(srq.base.handle).map(|()| {
                adapter.core.receive_queues.remove(&srq.base.handle);
                adapter.core.release(srq.pd);
            })
        })?;
        Context::of(srq.base.context).events.retire(handle as usize);
        Ok(())
    })
}
