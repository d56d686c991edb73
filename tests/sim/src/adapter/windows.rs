//! Memory windows of type 1 and type 2B, and the work that binds and invalidates them.
//!
//! A bound window is a *view*: a region of its own, under a key that no program is given. A request
//! with the window's key gets the view's instead, and is then checked like any other.

use std::collections::BTreeMap;

use rdma_sys::ibv_wc_opcode::{IBV_WC_BIND_MW, IBV_WC_LOCAL_INV};
use rdma_sys::ibv_wc_status::{IBV_WC_LOC_QP_OP_ERR, IBV_WC_MW_BIND_ERR};

use super::memory::{LOCAL_WRITE, MW_BIND, REMOTE, REMOTE_READ, REMOTE_WRITE, ZERO_BASED};
use super::{Core, Id, Region};
use crate::config::{MemoryFault, fault};

/// Far above the keys of regions, which begin with their process's number.
const FIRST_INDEX: u32 = 0xc0_0000;

/// Work that sends nothing.
#[derive(Clone, Copy)]
pub(crate) enum KeyWork {
    Bind(Bind),
    Invalidate(u32),
}

#[derive(Clone, Copy)]
pub(crate) struct Bind {
    /// The window's index, and its new tag.
    pub key: u32,
    pub lkey: u32,
    pub address: u64,
    pub length: u64,
    pub access: u32,
}

struct Window {
    pd: Id,
    is_type_2: bool,
    key: u32,
    bound: Option<Bound>,
}

#[derive(Clone, Copy)]
struct Bound {
    /// The lkeys of the region and of the view.
    region: u32,
    view: u32,
    qp: u32,
}

/// By the index in their keys, which is all but the low byte.
#[derive(Default)]
pub(super) struct Windows {
    by_index: BTreeMap<u32, Window>,
    made: u32,
}

impl Windows {
    fn with_key(&self, key: u32) -> Option<&Window> {
        let window = self.by_index.get(&(key >> 8));
        window.filter(|window| window.key == key || fault(MemoryFault::WindowTagIgnored))
    }

    /// The rkey that `key` stands for on a queue pair: a view's if it is a window's, or else
    /// itself.
    pub(super) fn translate(&self, qp: u32, key: u32) -> u32 {
        let Some(window) = self.with_key(key) else { return key };
        let is_for_any = !window.is_type_2 || fault(MemoryFault::WindowAnyQp);
        window
            .bound
            .filter(|bound| is_for_any || bound.qp == qp)
            .map_or(key, |bound| bound.view + 1)
    }

    pub(super) fn are_bound_to(&self, lkey: u32) -> bool {
        self.by_index.values().filter_map(|window| window.bound).any(|bound| bound.region == lkey)
    }
}

impl Bind {
    /// `None` if the region does not allow it.
    fn view_of(&self, region: &Region, window: &Window) -> Option<Region> {
        let offset = self.address.wrapping_sub(region.iova);
        let writes = self.access & REMOTE & !REMOTE_READ != 0;
        let is_allowed = region.pd == window.pd
            && region.access & (MW_BIND | ZERO_BASED) == MW_BIND
            && (!writes || region.access & LOCAL_WRITE != 0)
            && (window.is_type_2 || self.access & ZERO_BASED == 0)
            && offset.checked_add(self.length).is_some_and(|end| end <= region.length);
        if !is_allowed && !fault(MemoryFault::BindUnchecked) {
            return None;
        }
        let passed =
            if fault(MemoryFault::WindowNoAtomics) { REMOTE_READ | REMOTE_WRITE } else { REMOTE };
        let (pd, access) = (window.pd, self.access & passed);
        if fault(MemoryFault::WindowUnbounded) {
            return Some(Region { pd, access, ..*region });
        }
        let is_zero_based = self.access & ZERO_BASED != 0 && !fault(MemoryFault::IovaIgnored);
        let iova = if is_zero_based { 0 } else { self.address };
        Some(Region {
            pd,
            start: region.start.wrapping_add(offset),
            iova,
            length: self.length,
            access,
        })
    }
}

impl Core {
    /// Gives its first key.
    pub(crate) fn allocate_window(&mut self, pd: Id, is_type_2: bool) -> u32 {
        self.hold(pd);
        self.windows.made += 1;
        let key = (FIRST_INDEX + self.windows.made) << 8;
        self.windows.by_index.insert(key >> 8, Window { pd, is_type_2, key, bound: None });
        key
    }

    pub(crate) fn free_window(&mut self, key: u32) {
        self.unbind(key >> 8);
        let Some(window) = self.windows.by_index.get(&(key >> 8)) else { return };
        let (pd, is_unbound) = (window.pd, window.bound.is_none());
        if is_unbound {
            self.windows.by_index.remove(&(key >> 8));
        }
        self.release(pd);
    }

    fn unbind(&mut self, index: u32) {
        let window = self.windows.by_index.get_mut(&index);
        let window = window.filter(|_| !fault(MemoryFault::WindowStays));
        if let Some(bound) = window.and_then(|window| window.bound.take()) {
            self.regions.remove_view(bound.view);
        }
    }

    /// The opcode of the work's completion, or its status if it fails.
    pub(super) fn carry_out(&mut self, work: KeyWork, pd: Id, qp: u32) -> Result<u32, u32> {
        match work {
            KeyWork::Bind(bind) => {
                self.bind(bind, pd, qp).map(|()| IBV_WC_BIND_MW).ok_or(IBV_WC_MW_BIND_ERR)
            }
            KeyWork::Invalidate(key) => {
                self.invalidate(key, pd).then_some(IBV_WC_LOCAL_INV).ok_or(IBV_WC_LOC_QP_OP_ERR)
            }
        }
    }

    fn bind(&mut self, bind: Bind, pd: Id, qp: u32) -> Option<()> {
        let index = bind.key >> 8;
        let window = self.windows.by_index.get(&index)?;
        let is_barred = window.is_type_2 && (window.bound.is_some() || bind.length == 0);
        if (window.pd != pd || is_barred) && !fault(MemoryFault::BindUnchecked) {
            return None;
        }
        let view = match bind.length {
            0 => None,
            _ => Some(bind.view_of(self.regions.get(bind.lkey)?, window)?),
        };
        self.unbind(index);
        let bound =
            view.map(|view| Bound { region: bind.lkey, view: self.regions.add_view(view), qp });
        let window = self.windows.by_index.get_mut(&index)?;
        (window.key, window.bound) = (bind.key, bound.or(window.bound));
        Some(())
    }

    /// Says whether `key` could be invalidated, which only that of a window of type 2 can.
    pub(super) fn invalidate(&mut self, key: u32, pd: Id) -> bool {
        let window = self.windows.with_key(key);
        let is_allowed = window.is_some_and(|window| window.is_type_2 && window.pd == pd);
        if is_allowed {
            self.unbind(key >> 8);
        }
        is_allowed || fault(MemoryFault::InvalidateUnchecked)
    }
}
