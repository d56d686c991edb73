//! Memory regions as a probe makes them: over any range, with any flags and any `iova`.
//!
//! `memory` makes only the registrations that are right. Here nothing is checked, because whether
//! the device checks is the question.

use std::convert::Infallible;
use std::fmt;
use std::ops::{BitOr, Sub};
use std::ptr::null_mut;
use std::rc::Rc;
use std::sync::Arc;

use rdma_sys::*;

use super::call::{Result, create, status};
use super::device::Domain;
use super::memory::Access;
use super::probe_pages::Pages;
use crate::text::join;

/// Bits of `enum ibv_access_flags`, each by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AccessFlags(pub u32);

impl AccessFlags {
    pub const NONE: Self = Self(0);
    pub const LOCAL_WRITE: Self = Self(1);
    pub const REMOTE_WRITE: Self = Self(1 << 1);
    pub const REMOTE_READ: Self = Self(1 << 2);
    pub const REMOTE_ATOMIC: Self = Self(1 << 3);
    pub const MW_BIND: Self = Self(1 << 4);
    pub const ZERO_BASED: Self = Self(1 << 5);
    pub const ON_DEMAND: Self = Self(1 << 6);
    pub const RELAXED_ORDERING: Self = Self(1 << 20);

    const NAMES: [(Self, &str); 8] = [
        (Self::LOCAL_WRITE, "LOCAL_WRITE"),
        (Self::REMOTE_WRITE, "REMOTE_WRITE"),
        (Self::REMOTE_READ, "REMOTE_READ"),
        (Self::REMOTE_ATOMIC, "REMOTE_ATOMIC"),
        (Self::MW_BIND, "MW_BIND"),
        (Self::ZERO_BASED, "ZERO_BASED"),
        (Self::ON_DEMAND, "ON_DEMAND"),
        (Self::RELAXED_ORDERING, "RELAXED_ORDERING"),
    ];

    pub fn has(self, all: Self) -> bool {
        self.0 & all.0 == all.0
    }

    pub(crate) fn as_access(self) -> Access {
        Access(self.0)
    }
}

impl BitOr for AccessFlags {
    type Output = Self;

    fn bitor(self, more: Self) -> Self {
        Self(self.0 | more.0)
    }
}

impl Sub for AccessFlags {
    type Output = Self;

    fn sub(self, less: Self) -> Self {
        Self(self.0 & !less.0)
    }
}

impl fmt::Display for AccessFlags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = Self::NAMES.iter().filter(|(flag, _)| self.has(*flag)).map(|(_, name)| name);
        f.write_str(&if *self == Self::NONE { "no flag".into() } else { join(names, "|") })
    }
}

/// What `ibv_rereg_mr` is to change.
#[derive(Default)]
pub struct RegionChange<'a> {
    /// The new offset and length, within the same pages.
    pub range: Option<(usize, usize)>,
    pub domain: Option<&'a Arc<Domain>>,
    pub flags: Option<AccessFlags>,
}

pub struct Region {
    /// Null once it is deregistered.
    pub(super) raw: *mut ibv_mr,
    pages: Rc<Pages>,
    domain: Arc<Domain>,
}

impl Region {
    /// Registers `len` bytes from `offset`, which work requests then know by `iova` if that is
    /// given.
    pub fn new(
        domain: &Arc<Domain>,
        pages: &Rc<Pages>,
        (offset, len): (usize, usize),
        iova: Option<u64>,
        flags: AccessFlags,
    ) -> Result<Self> {
        let address = pages.address() + offset as u64;
        let iova = iova.unwrap_or(address);
        // SAFETY: the domain is alive, and the region keeps the pages until it is deregistered.
        let call =
            || unsafe { ibv_reg_mr_iova2(domain.raw, address as *mut _, len, iova, flags.0) };
        let raw = create(
            "ibv_reg_mr",
            format_args!("{len} bytes at {address:#x}, iova {iova:#x}, {flags}"),
            call,
        )?;
        Ok(Self { raw, pages: pages.clone(), domain: domain.clone() })
    }

    /// The lkey and the rkey. Panics once the region is deregistered.
    pub fn keys(&self) -> (u32, u32) {
        // SAFETY: the region is alive, or null.
        let region = unsafe { self.raw.as_ref() }.expect("the region is registered");
        (region.lkey, region.rkey)
    }

    /// After a failure the region may only be dropped.
    pub fn reregister(&mut self, change: &RegionChange<'_>) -> Result<()> {
        use ibv_rereg_mr_flags as Flags;
        assert!(!self.raw.is_null());
        let which = (u32::from(change.range.is_some()) * Flags::IBV_REREG_MR_CHANGE_TRANSLATION.0)
            | (u32::from(change.domain.is_some()) * Flags::IBV_REREG_MR_CHANGE_PD.0)
            | (u32::from(change.flags.is_some()) * Flags::IBV_REREG_MR_CHANGE_ACCESS.0);
        let start = |(offset, len)| ((self.pages.address() + offset as u64) as *mut _, len);
        let (address, len) = change.range.map_or((null_mut(), 0), start);
        let domain = change.domain.map_or(null_mut(), |domain| domain.raw);
        let flags = change.flags.unwrap_or(AccessFlags::NONE);
        status("ibv_rereg_mr", format_args!("flags {which:#x}, {len} bytes, {flags}"), || {
            // SAFETY: the region and the domain are alive, and the pages are still kept.
            let code = unsafe {
                ibv_rereg_mr(self.raw, which as i32, domain, address, len, flags.0 as i32)
            };
            // The code says only which step failed. The cause is in errno.
            if code == 0 { 0 } else { -1 }
        })?;
        if let Some(domain) = change.domain {
            self.domain = domain.clone();
        }
        Ok(())
    }

    /// After a failure the region is still registered.
    pub fn deregister(&mut self) -> Result<()> {
        if !self.raw.is_null() {
            // SAFETY: the region is alive, and is not used again if the call succeeds.
            status("ibv_dereg_mr", format_args!(""), || unsafe { ibv_dereg_mr(self.raw) })?;
            self.raw = null_mut();
        }
        Ok(())
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if self.deregister().is_err() {
            // The device may still use them.
            std::mem::forget(self.pages.clone());
        }
    }
}

impl Domain {
    /// Tries to free a domain that is in use, which must be refused. If it is not, the handle is
    /// left dangling, so `freed` has to end the process.
    pub(crate) fn try_to_free(&self, freed: impl FnOnce() -> Infallible) {
        // SAFETY: the domain is alive, and stays so if the call fails. If it succeeds, this does
        // not return.
        if status("ibv_dealloc_pd", format_args!(""), || unsafe { ibv_dealloc_pd(self.raw) })
            .is_ok()
        {
            freed();
        }
    }
}
