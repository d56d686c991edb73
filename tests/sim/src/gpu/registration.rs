//! What the kernel does when an adapter is given a GPU's memory, as a dma-buf or by its address.
//!
//! Either way the alias is registered, under the address that the program knows.

use std::ffi::c_int;

use memmap2::MmapOptions;

use super::memory::{Allocation, allocations};
use crate::config::{Fault, fault, faults};
use crate::{Errno, os, require};

/// The arguments of an `ibv_reg_mr_iova2`.
pub(crate) struct Range {
    pub start: u64,
    pub iova: u64,
}

/// `None` for an address that is not on a GPU.
pub(crate) fn by_address(address: u64, len: u64, iova: u64) -> Option<Result<Range, Errno>> {
    let mut all = allocations();
    let at = all.iter().position(|it| it.is_on_the_device() && it.holds(address, len))?;
    let is_served = !fault(Fault::GpuNoPeermem) && !fault(Fault::GpuNoRdma);
    let is_served = require(is_served && !all[at].gpu.integrated, libc::EFAULT);
    Some(is_served.and_then(|()| pin(&mut all, at, (address, len), iova, libc::EFAULT)))
}

pub(crate) fn by_dmabuf(fd: c_int, offset: u64, len: u64, iova: u64) -> Result<Range, Errno> {
    faults().enter("reg_dmabuf_mr")?;
    let (identity, mut all) = (os::identity(fd).ok_or(libc::EBADF)?, allocations());
    let export = |(at, allocation): (usize, &Allocation)| {
        allocation.exports.iter().find(|it| it.0 == identity).map(|it| (at, it.1, it.2))
    };
    let (at, start, bytes) = all.iter().enumerate().find_map(export).ok_or(libc::EINVAL)?;
    let fits = offset.checked_add(len).is_some_and(|end| end <= bytes);
    require(fits && (offset ^ iova) % os::page_size() == 0, libc::EINVAL)?;
    pin(&mut all, at, (start + offset, len), iova, libc::ENOMEM)
}

/// Takes room in BAR1, until the allocation is freed, or fails with `when_full`.
fn pin(
    all: &mut [Allocation],
    at: usize,
    (address, len): (u64, u64),
    iova: u64,
    when_full: Errno,
) -> Result<Range, Errno> {
    let gpu = all[at].gpu;
    let pinned: u64 = all.iter().filter(|it| std::ptr::eq(it.gpu, gpu)).map(|it| it.pinned).sum();
    require(pinned + len <= gpu.bar1, when_full)?;
    all[at].pinned += len;
    let mut range = Range { start: all[at].bytes_at(address) as u64, iova };
    if fault(Fault::GpuUnreachable) {
        range.iova ^= 1 << 40;
    }
    if fault(Fault::GpuAstray) {
        let elsewhere =
            MmapOptions::new().len(len as usize).map_anon().map_err(|_| libc::ENOMEM)?;
        range.start = Box::leak(Box::new(elsewhere)).as_ptr() as u64;
    }
    Ok(range)
}
