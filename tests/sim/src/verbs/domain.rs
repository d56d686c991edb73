//! Protection and thread domains, and the memory regions and address handles within them.

use std::ffi::{c_int, c_void};

use rdma_sys::{
    ibv_ah, ibv_ah_attr, ibv_mr, ibv_parent_domain_init_attr, ibv_pd, ibv_sge, ibv_td,
    ibv_td_init_attr,
};

use super::device::Context;
use super::{c_pointer, create, destroy, status};
use crate::adapter::{self, Change, Datagram, Id, Region};
use crate::config::{MemoryFault, fault};
use crate::fabric::Route;
use crate::require;
use crate::work::array;

/// A parent domain has the `handle` of the domain that it extends.
#[repr(C)]
pub(crate) struct Pd {
    pub base: ibv_pd,
    /// What a parent domain is made of; nothing for a plain one.
    parts: Vec<Id>,
}

#[repr(C)]
pub(super) struct Td {
    base: ibv_td,
    id: Id,
}

#[repr(C)]
pub(crate) struct Mr {
    base: ibv_mr,
    pd: Id,
}

#[repr(C)]
pub(crate) struct Ah {
    base: ibv_ah,
    pd: Id,
    route: Route,
}

impl Pd {
    pub(super) fn context(&self) -> &Context {
        Context::of(self.base.context)
    }
}

impl Ah {
    pub(super) fn datagram_to(&self, qp: u32) -> Datagram {
        Datagram { pd: self.pd, route: self.route, qp }
    }
}

pub(crate) extern "C" fn ibv_alloc_pd(context: &Context) -> *mut Pd {
    create("alloc_pd", || {
        let handle = adapter::with(|adapter| adapter.core.new_id());
        Ok(Box::new(Pd { base: ibv_pd { context: c_pointer(context), handle }, parts: Vec::new() }))
    })
}

pub(super) extern "C" fn alloc_parent_domain(
    _: &Context,
    attr: &ibv_parent_domain_init_attr,
) -> *mut Pd {
    create("alloc_parent_domain", || {
        require(attr.comp_mask == 0, libc::EOPNOTSUPP)?;
        // SAFETY: each is null or one of our handles.
        let (pd, td) = unsafe { (attr.pd.as_ref(), attr.td.cast::<Td>().as_ref()) };
        let base = *pd.ok_or(libc::EINVAL)?;
        let parts: Vec<_> = td.map(|td| td.id).into_iter().chain([base.handle]).collect();
        adapter::with(|adapter| parts.iter().for_each(|&part| adapter.core.hold(part)));
        Ok(Box::new(Pd { base, parts }))
    })
}

pub(crate) extern "C" fn ibv_dealloc_pd(pd: *mut Pd) -> c_int {
    destroy("dealloc_pd", pd, |pd| {
        adapter::with(|adapter| {
            pd.parts.iter().for_each(|&part| adapter.core.release(part));
            if pd.parts.is_empty() && !fault(MemoryFault::DomainFreed) {
                adapter.core.require_unused(pd.base.handle)
            } else {
                Ok(())
            }
        })
    })
}

pub(super) extern "C" fn alloc_td(context: &Context, attr: &ibv_td_init_attr) -> *mut Td {
    create("alloc_td", || {
        require(attr.comp_mask == 0, libc::EINVAL)?;
        let id = adapter::with(|adapter| adapter.core.new_id());
        Ok(Box::new(Td { base: ibv_td { context: c_pointer(context) }, id }))
    })
}

pub(super) extern "C" fn dealloc_td(td: *mut Td) -> c_int {
    destroy("dealloc_td", td, |td| adapter::with(|adapter| adapter.core.require_unused(td.id)))
}

pub(crate) extern "C" fn ibv_reg_mr_iova2(
    pd: &Pd,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    access: u32,
) -> *mut Mr {
    create("reg_mr", || {
        let ibv_pd { context, handle: id } = pd.base;
        let region = Region { pd: id, start: addr as u64, iova, length: length as u64, access };
        let (lkey, rkey) = adapter::with(|adapter| {
            adapter
                .core
                .regions
                .register(pd.context().device, region)
                .inspect(|_| adapter.core.hold(id))
        })?;
        let base = ibv_mr { context, pd: c_pointer(pd), addr, length, handle: lkey, lkey, rkey };
        Ok(Box::new(Mr { base, pd: id }))
    })
}

pub(crate) extern "C" fn ibv_rereg_mr(
    mr: &mut Mr,
    which: u32,
    pd: *mut Pd,
    addr: *mut c_void,
    length: usize,
    access: u32,
) -> c_int {
    const COMMAND_FAILED: c_int = -4;
    let errno = status("rereg_mr", || {
        let pd = if which & 2 == 0 { mr.base.pd } else { pd.cast() };
        // SAFETY: it is null or one of our handles.
        let id = unsafe { pd.as_ref() }.ok_or(libc::EINVAL)?.handle;
        let (start, device) = (addr as u64, Context::of(mr.base.context).device);
        let to = Region { pd: id, start, iova: start, length: length as u64, access };
        let change = Change { which, to };
        mr.pd = adapter::with(|adapter| adapter.core.reregister(device, mr.base.handle, change))?;
        mr.base.pd = pd;
        if which & 1 != 0 {
            (mr.base.addr, mr.base.length) = (addr, length);
        }
        Ok(())
    });
    if errno == 0 { 0 } else { COMMAND_FAILED }
}

pub(crate) extern "C" fn ibv_dereg_mr(mr: *mut Mr) -> c_int {
    destroy("dereg_mr", mr, |mr| {
        adapter::with(|adapter| {
            adapter.core.require_no_window(mr.base.handle)?;
            adapter.core.regions.deregister(mr.base.handle);
            adapter.core.release(mr.pd);
            Ok(())
        })
    })
}

pub(super) extern "C" fn advise_mr(
    pd: &Pd,
    advice: u32,
    _flags: u32,
    sges: *const ibv_sge,
    count: u32,
) -> c_int {
    const FOR_WRITING: u32 = 1;
    // SAFETY: the program passes an array of that length.
    let sges = unsafe { array(sges, count as usize) };
    status("advise_mr", || {
        adapter::with(|adapter| {
            let regions = &adapter.core.regions;
            sges.iter()
                .try_for_each(|sge| regions.prefetch(pd.base.handle, sge, advice == FOR_WRITING))
        })
    })
}

pub(crate) extern "C" fn ibv_create_ah(pd: &Pd, attr: &ibv_ah_attr) -> *mut Ah {
    create("create_ah", || {
        let port = pd.context().device.port(attr.port_num.into()).ok_or(libc::EINVAL)?;
        let route = Route::new(port, attr)?;
        adapter::with(|adapter| adapter.core.hold(pd.base.handle));
        let base = ibv_ah { context: pd.base.context, pd: c_pointer(pd), handle: 0 };
        Ok(Box::new(Ah { base, pd: pd.base.handle, route }))
    })
}

pub(crate) extern "C" fn ibv_destroy_ah(ah: *mut Ah) -> c_int {
    destroy("destroy_ah", ah, |ah| {
        adapter::with(|adapter| adapter.core.release(ah.pd));
        Ok(())
    })
}
