//! One memory region: which registrations are valid, and which bytes an entry may reach.

use rdma_sys::ibv_sge;

use super::Id;
use super::memory::{HUGETLB, LOCAL_WRITE, MW_BIND, ON_DEMAND, REMOTE, REMOTE_READ, ZERO_BASED};
use crate::config::{Device, MemoryFault, fault, faults};
use crate::{Errno, os, require};

/// Hints such as relaxed ordering, which a device may ignore.
const OPTIONAL: u32 = 0x3ff << 20;

#[derive(Clone, Copy)]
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
    pub(super) fn pinned(&self) -> (u64, u64) {
        let first = self.start - self.start % os::page_size();
        if self.access & ON_DEMAND != 0 {
            return (first, 0);
        }
        (first, (self.start + self.length).next_multiple_of(os::page_size()) - first)
    }

    /// The region as the device keeps it, if its flags and its length are valid.
    pub(super) fn admitted(mut self, device: &Device) -> Result<Self, Errno> {
        require(self.length <= device.max_mr_size, libc::EINVAL)?;
        let known = LOCAL_WRITE | REMOTE | MW_BIND | ZERO_BASED | HUGETLB | OPTIONAL;
        let known = if device.has_odp() { known | ON_DEMAND } else { known };
        require(self.access & !known == 0, libc::EOPNOTSUPP)?;
        let is_consistent =
            self.access & REMOTE & !REMOTE_READ == 0 || self.access & LOCAL_WRITE != 0;
        require(is_consistent || fault(MemoryFault::RegisterAnyFlags), libc::EINVAL)?;
        let fits = self.start.checked_add(self.length).is_some_and(|end| end < 1 << 63);
        require(self.length > 0 && fits, libc::EINVAL)?;
        if fault(MemoryFault::IovaIgnored) {
            self.iova = self.start;
        } else if self.access & ZERO_BASED != 0 {
            self.iova = 0;
        }
        Ok(self)
    }

    /// Whether the program has the pages, and may write to them if the device may.
    pub(super) fn can_be_pinned(&self) -> bool {
        let (first, bytes) = self.pinned();
        let writes = self.access & (LOCAL_WRITE | MW_BIND) != 0;
        fault(MemoryFault::RegisterAnyPages)
            || os::is_mapped(first, bytes) && !(writes && os::has_read_only_page(first, bytes))
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        self.start < other.start + other.length && other.start < self.start + self.length
    }

    /// Where the program keeps the bytes that `sge` names, if they are all inside.
    pub(super) fn place_of(&self, sge: &ibv_sge) -> Option<*mut u8> {
        let slack = |which: MemoryFault| i128::from(faults().number(which).unwrap_or(0));
        let mut offset = i128::from(sge.addr) - i128::from(self.iova);
        if fault(MemoryFault::AddressWraps) {
            offset = (offset as i32).into();
        }
        let length = self.length.min(faults().number(MemoryFault::RegionClamp).unwrap_or(u64::MAX));
        let fits = offset >= -slack(MemoryFault::BoundsStart)
            && offset + i128::from(sge.length)
                <= i128::from(length) + slack(MemoryFault::BoundsEnd);
        fits.then_some(self.start.wrapping_add(offset as u64) as *mut u8)
    }
}
