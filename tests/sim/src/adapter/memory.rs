//! Registered memory: the only way in which the adapter touches a program's buffers.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};

use rdma_sys::{ibv_access_flags, ibv_sge};

use super::paging::Paging;
use super::{Core, Id, Region};
use crate::config::{Device, Fault, MemoryFault, fault, faults};
use crate::fabric::{Packet, ProcessId};
use crate::work::{Op, array};
use crate::{Errno, os, require};

pub(super) const LOCAL_READ: u32 = 0;
pub(super) const LOCAL_WRITE: u32 = ibv_access_flags::IBV_ACCESS_LOCAL_WRITE.0;
pub(super) const REMOTE_WRITE: u32 = ibv_access_flags::IBV_ACCESS_REMOTE_WRITE.0;
pub(super) const REMOTE_READ: u32 = ibv_access_flags::IBV_ACCESS_REMOTE_READ.0;
const REMOTE_ATOMIC: u32 = ibv_access_flags::IBV_ACCESS_REMOTE_ATOMIC.0;
pub(super) const REMOTE: u32 = REMOTE_WRITE | REMOTE_READ | REMOTE_ATOMIC;
pub(super) const MW_BIND: u32 = ibv_access_flags::IBV_ACCESS_MW_BIND.0;
pub(super) const ZERO_BASED: u32 = ibv_access_flags::IBV_ACCESS_ZERO_BASED.0;
pub(super) const ON_DEMAND: u32 = ibv_access_flags::IBV_ACCESS_ON_DEMAND.0;
pub(super) const HUGETLB: u32 = ibv_access_flags::IBV_ACCESS_HUGETLB.0;

/// The access that an operation needs at the peer.
pub(super) fn remote_access(op: Op) -> u32 {
    match op {
        Op::Write | Op::WriteImm => REMOTE_WRITE,
        Op::Read => REMOTE_READ,
        Op::CompareSwap | Op::FetchAdd => REMOTE_ATOMIC,
        Op::Send | Op::SendImm => 0,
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
        let region = region.admitted(device)?;
        self.pin(&region)?;
        let repeats = |most| self.by_key.len() as u64 >= most;
        if !faults().number(MemoryFault::KeysRepeat).is_some_and(repeats) {
            self.last_key = self.last_key.wrapping_add(2);
        }
        self.insert(device, self.last_key, region);
        Ok((self.last_key, self.last_key + 1))
    }

    fn pin(&mut self, region: &Region) -> Result<(), Errno> {
        let (_, bytes) = region.pinned();
        if fault(Fault::Memlock) {
            require(os::memlock_limit() > 0, libc::EPERM)?;
            require(self.locked + bytes <= os::memlock_limit(), libc::ENOMEM)?;
        }
        require(region.can_be_pinned(), libc::EFAULT)?;
        self.locked += bytes;
        Ok(())
    }

    fn insert(&mut self, device: &Device, lkey: u32, region: Region) {
        if region.access & ON_DEMAND != 0 {
            self.paging.insert(lkey, Paging::new(device.odp_delay));
        }
        self.by_key.insert(lkey, region);
    }

    pub(crate) fn deregister(&mut self, lkey: u32) {
        if !fault(MemoryFault::KeyStale) {
            self.locked -= self.by_key.remove(&lkey).map_or(0, |region| region.pinned().1);
            self.paging.remove(&lkey);
        }
    }

    pub(super) fn get(&self, lkey: u32) -> Option<&Region> {
        self.by_key.get(&lkey)
    }

    /// Gives a key to a part of a region that is already registered.
    pub(super) fn add_view(&mut self, view: Region) -> u32 {
        self.last_key = self.last_key.wrapping_add(2);
        self.by_key.insert(self.last_key, view);
        self.last_key
    }

    pub(super) fn remove_view(&mut self, lkey: u32) {
        self.by_key.remove(&lkey);
    }

    /// For each region, the pages that it has faulted in, if it is paged on demand.
    pub(crate) fn page_faults(&self) -> Vec<Option<u64>> {
        self.by_key.keys().map(|key| self.paging.get(key).map(Paging::faults)).collect()
    }

    pub(crate) fn prefetch(&self, pd: Id, sge: &ibv_sge, for_writing: bool) -> Result<(), Errno> {
        if fault(MemoryFault::AdviseUnchecked) {
            return Ok(());
        }
        let paging = self.paging.get(&sge.lkey).ok_or(libc::EINVAL)?;
        let access = if for_writing { LOCAL_WRITE } else { LOCAL_READ };
        let start = self.resolve(pd, sge, access).ok_or(libc::EPERM)?;
        paging.map(start as u64, sge.length.into()).map(drop).ok_or(libc::EFAULT)
    }

    /// Faults in the pages of a range that `key` allows, if they are paged on demand.
    fn touch(&self, key: u32, start: *mut u8, length: usize) -> Option<*mut u8> {
        self.paging.get(&(key & !1)).map_or(Some(start), |paging| paging.touch(start, length))
    }

    /// Where a program keeps the bytes that `sge` names, if its key allows `access` to them all.
    fn resolve(&self, pd: Id, sge: &ibv_sge, access: u32) -> Option<*mut u8> {
        let lkey = sge.lkey ^ u32::from(access & REMOTE != 0);
        let region = self.get(lkey).or_else(|| {
            let ignored = faults().number(MemoryFault::KeyBitsIgnored)? as u32;
            self.by_key.iter().find(|(key, _)| (*key ^ lkey) & !ignored == 0).map(|(_, it)| it)
        })?;
        let mut granted =
            region.access | faults().number(MemoryFault::AccessIgnored).unwrap_or(0) as u32;
        if fault(MemoryFault::OverlapMerged) {
            let others = self.by_key.values().filter(|other| other.overlaps(region));
            granted = others.fold(granted, |all, other| all | other.access);
        }
        let is_in_domain = region.pd == pd || fault(MemoryFault::DomainIgnored);
        region.place_of(sge).filter(|_| is_in_domain && granted & access == access)
    }

    /// The same for the entry at `index` of a list.
    fn resolve_entry(
        &self,
        pd: Id,
        (index, sge): (usize, &ibv_sge),
        access: u32,
    ) -> Option<*mut u8> {
        let is_unchecked = || index > 0 && fault(MemoryFault::KeyFirstOnly);
        self.resolve(pd, sge, access).or_else(|| is_unchecked().then_some(sge.addr as *mut u8))
    }

    pub(super) fn allow(&self, pd: Id, sges: &[ibv_sge], access: u32) -> bool {
        let is_exempt = |sge: &ibv_sge| sge.length == 0 && !fault(MemoryFault::ZeroLengthChecked);
        let mut entries = sges.iter().enumerate();
        entries.all(|entry| is_exempt(entry.1) || self.resolve_entry(pd, entry, access).is_some())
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
        for (index, sge) in sges.iter().enumerate() {
            let skipped = offset.min(sge.length as usize);
            let taken = length.min(sge.length as usize - skipped);
            if taken > 0 {
                let start = self.resolve_entry(pd, (index, sge), access)?.wrapping_add(skipped);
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
                if fault(MemoryFault::PadOverrun) {
                    to.add(bytes).write_bytes(0, bytes.wrapping_neg() % 4);
                }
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

/// What `ibv_rereg_mr` may change.
pub(crate) struct Change {
    /// Bits of `enum ibv_rereg_mr_flags`, which say what to take from `to`.
    pub which: u32,
    pub to: Region,
}

impl Core {
    /// Keeps the region's keys, and gives its domain. A failure changes nothing.
    pub(crate) fn reregister(
        &mut self,
        device: &Device,
        lkey: u32,
        change: Change,
    ) -> Result<Id, Errno> {
        let Change { which, to } = change;
        require((1..8).contains(&which), libc::EINVAL)?;
        self.require_no_window(lkey)?;
        let old = *self.regions.get(lkey).ok_or(libc::EINVAL)?;
        let pick =
            |bit: u32| if which & bit == 0 || fault(MemoryFault::ReregIgnored) { old } else { to };
        let new = Region { pd: pick(2).pd, access: pick(4).access, ..pick(1) }.admitted(device)?;
        self.regions.pin(&new)?;
        self.regions.deregister(lkey);
        self.regions.insert(device, lkey, new);
        self.hold(new.pd);
        self.release(old.pd);
        Ok(new.pd)
    }

    pub(crate) fn require_no_window(&self, lkey: u32) -> Result<(), Errno> {
        require(
            !self.windows.are_bound_to(lkey) || fault(MemoryFault::WindowRegionFreed),
            libc::EBUSY,
        )
    }
}

/// The remote memory of a one-sided request.
pub(super) fn target(request: &Packet) -> ibv_sge {
    ibv_sge { addr: request.address, length: request.total, lkey: request.key }
}
