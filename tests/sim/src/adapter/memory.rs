//! Registered memory: the only way in which the adapter touches a program's buffers.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};

use rdma_sys::{ibv_access_flags, ibv_sge};

use super::Id;
use super::paging::Paging;
use crate::config::{Device, Fault, fault};
use crate::fabric::{Packet, ProcessId};
use crate::work::{Op, array};
use crate::{Errno, os, require};

pub(super) const LOCAL_READ: u32 = 0;
pub(super) const LOCAL_WRITE: u32 = ibv_access_flags::IBV_ACCESS_LOCAL_WRITE.0;
pub(super) const REMOTE_WRITE: u32 = ibv_access_flags::IBV_ACCESS_REMOTE_WRITE.0;
pub(super) const REMOTE_READ: u32 = ibv_access_flags::IBV_ACCESS_REMOTE_READ.0;
const REMOTE_ATOMIC: u32 = ibv_access_flags::IBV_ACCESS_REMOTE_ATOMIC.0;
const REMOTE: u32 = REMOTE_WRITE | REMOTE_READ | REMOTE_ATOMIC;
const ON_DEMAND: u32 = ibv_access_flags::IBV_ACCESS_ON_DEMAND.0;
const HUGETLB: u32 = ibv_access_flags::IBV_ACCESS_HUGETLB.0;
/// Hints such as relaxed ordering, which a device may ignore.
const OPTIONAL: u32 = 0x3ff << 20;

/// The access that an operation needs at the peer.
pub(super) fn remote_access(op: Op) -> u32 {
    match op {
        Op::Write | Op::WriteImm => REMOTE_WRITE,
        Op::Read => REMOTE_READ,
        Op::CompareSwap | Op::FetchAdd => REMOTE_ATOMIC,
        Op::Send | Op::SendImm => 0,
    }
}

pub(crate) struct Region {
    pub pd: Id,
    pub start: u64,
    /// The address by which work requests know `start`.
    pub iova: u64,
    pub length: u64,
    pub access: u32,
}

impl Region {
    /// The first page, and the bytes of all the pages that it pins.
    fn pinned(&self) -> (u64, u64) {
        let first = self.start - self.start % os::page_size();
        if self.access & ON_DEMAND != 0 {
            return (first, 0);
        }
        (first, (self.start + self.length).next_multiple_of(os::page_size()) - first)
    }
}

/// By lkey, which is even. The rkey is one more, so that neither passes for the other.
pub(crate) struct Regions {
    by_key: BTreeMap<u32, Region>,
    /// Of the regions that are paged on demand.
    paging: BTreeMap<u32, Paging>,
    last_key: u32,
    locked: u64,
}

impl Regions {
    /// Keys differ between processes, so that a program's own rkey does not pass for its peer's.
    pub(super) fn new(process: ProcessId) -> Self {
        Self {
            by_key: BTreeMap::new(),
            paging: BTreeMap::new(),
            last_key: process << 16,
            locked: 0,
        }
    }

    /// Gives the lkey and the rkey.
    pub(crate) fn register(
        &mut self,
        device: &Device,
        region: Region,
    ) -> Result<(u32, u32), Errno> {
        require(region.length <= device.max_mr_size, libc::EINVAL)?;
        let access = region.access;
        let known = LOCAL_WRITE | REMOTE | HUGETLB | OPTIONAL;
        let known = if device.has_odp() { known | ON_DEMAND } else { known };
        require(access & !known == 0, libc::EOPNOTSUPP)?;
        let written = access & (REMOTE_WRITE | REMOTE_ATOMIC) != 0;
        require(!written || access & LOCAL_WRITE != 0, libc::EINVAL)?;
        let fits = region.start.checked_add(region.length).is_some_and(|end| end < 1 << 63);
        require(region.length > 0 && fits, libc::EINVAL)?;
        let (first, bytes) = region.pinned();
        if fault(Fault::Memlock) {
            require(os::memlock_limit() > 0, libc::EPERM)?;
            require(self.locked + bytes <= os::memlock_limit(), libc::ENOMEM)?;
        }
        require(os::is_mapped(first, bytes), libc::EFAULT)?;
        self.locked += bytes;
        self.last_key = self.last_key.wrapping_add(2);
        if access & ON_DEMAND != 0 {
            self.paging.insert(self.last_key, Paging::new(device.odp_delay));
        }
        self.by_key.insert(self.last_key, region);
        Ok((self.last_key, self.last_key + 1))
    }

    pub(crate) fn deregister(&mut self, lkey: u32) {
        self.locked -= self.by_key.remove(&lkey).map_or(0, |region| region.pinned().1);
        self.paging.remove(&lkey);
    }

    /// For each region, the pages that it has faulted in, if it is paged on demand.
    pub(crate) fn page_faults(&self) -> Vec<Option<u64>> {
        self.by_key.keys().map(|key| self.paging.get(key).map(Paging::faults)).collect()
    }

    pub(crate) fn prefetch(&self, pd: Id, sge: &ibv_sge, for_writing: bool) -> Result<(), Errno> {
        let paging = self.paging.get(&sge.lkey).ok_or(libc::EINVAL)?;
        let access = if for_writing { LOCAL_WRITE } else { LOCAL_READ };
        let start = self.resolve(pd, sge, access).ok_or(libc::EPERM)?;
        paging.map(start as u64, sge.length.into()).map(drop).ok_or(libc::EFAULT)
    }

    /// Faults in the pages of a range that `key` allows, if they are paged on demand.
    fn touch(&self, key: u32, start: *mut u8, length: usize) -> Option<*mut u8> {
        if let Some(paging) = self.paging.get(&(key & !1)) {
            paging.touch(start as u64, length as u64)?;
        }
        Some(start)
    }

    /// Where a program keeps the bytes that `sge` names, if its key allows `access` to them all.
    fn resolve(&self, pd: Id, sge: &ibv_sge, access: u32) -> Option<*mut u8> {
        let lkey = sge.lkey ^ u32::from(access & REMOTE != 0);
        let region =
            self.by_key.get(&lkey).filter(|it| it.pd == pd && it.access & access == access);
        let offset = sge.addr.checked_sub(region?.iova)?;
        let fits = offset.checked_add(sge.length.into())? <= region?.length;
        fits.then_some((region?.start + offset) as *mut u8)
    }

    pub(super) fn allow(&self, pd: Id, sges: &[ibv_sge], access: u32) -> bool {
        sges.iter().all(|sge| sge.length == 0 || self.resolve(pd, sge, access).is_some())
    }

    /// Whether the peer may write to the memory that these local keys name.
    pub(super) fn allow_far_writes(&self, pd: Id, sges: &[ibv_sge]) -> bool {
        let by_rkey = |sge: &ibv_sge| ibv_sge { lkey: sge.lkey ^ 1, ..*sge };
        sges.iter().all(|sge| self.allow(pd, &[by_rkey(sge)], REMOTE_WRITE))
    }

    /// Visits the pieces of `sges` from `offset`, for `length` bytes.
    fn walk(
        &self,
        (pd, access): (Id, u32),
        sges: &[ibv_sge],
        (mut offset, mut length): (usize, usize),
        mut visit: impl FnMut(*mut u8, usize),
    ) -> Option<()> {
        for sge in sges {
            let skipped = offset.min(sge.length as usize);
            let taken = length.min(sge.length as usize - skipped);
            if taken > 0 {
                let start = self.resolve(pd, sge, access)?.wrapping_add(skipped);
                visit(self.touch(sge.lkey, start, taken)?, taken);
            }
            (offset, length) = (offset - skipped, length - taken);
        }
        (length == 0).then_some(())
    }

    /// Reads the part of a message that `packet` carries.
    pub(super) fn gather(
        &self,
        rights: (Id, u32),
        sges: &[ibv_sge],
        packet: &Packet,
        into: &mut Vec<u8>,
    ) -> Option<()> {
        into.clear();
        self.walk(rights, sges, (packet.offset as usize, packet.length as usize), |from, bytes| {
            // SAFETY: the program keeps registered memory mapped.
            into.extend_from_slice(unsafe { array(from, bytes) });
        })
    }

    /// Writes part of a message. Its last byte lands last, since programs watch that one.
    pub(super) fn scatter(
        &self,
        rights: (Id, u32),
        sges: &[ibv_sge],
        offset: u32,
        mut data: &[u8],
    ) -> Option<()> {
        self.walk(rights, sges, (offset as usize, data.len()), |to, bytes| {
            // SAFETY: the program keeps registered memory mapped, and `data` is never part of it.
            unsafe {
                to.copy_from_nonoverlapping(data.as_ptr(), bytes - 1);
                AtomicU8::from_ptr(to.add(bytes - 1)).store(data[bytes - 1], Ordering::Release);
            }
            data = &data[bytes..];
        })
    }

    /// Carries out an atomic request, and gives the value from before.
    pub(super) fn atomic(&self, pd: Id, request: &Packet) -> Option<u64> {
        let place = self.resolve(pd, &target(request), REMOTE_ATOMIC)?;
        let place = self.touch(request.key, place, 8)?.cast::<u64>();
        // SAFETY: the word is aligned, and the program keeps registered memory mapped.
        let word = place.is_aligned().then(|| unsafe { AtomicU64::from_ptr(place) })?;
        let order = Ordering::SeqCst;
        Some(if request.op == Op::FetchAdd {
            word.fetch_add(request.compare_add, order)
        } else {
            let swapped = word.compare_exchange(request.compare_add, request.swap, order, order);
            swapped.unwrap_or_else(|found| found)
        })
    }
}

/// The remote memory of a one-sided request.
pub(super) fn target(request: &Packet) -> ibv_sge {
    ibv_sge { addr: request.address, length: request.total, lkey: request.key }
}
