//! Memory on a GPU. The CPU cannot touch it, so every access is a copy by the driver.

use std::os::fd::OwnedFd;

use super::device::Gpu;
use super::library::{GpuError, Result};
use crate::{Failure, text};

/// A dma-buf is whole pages of the host, and no host's are larger.
const PAGE: usize = 64 << 10;

pub(in crate::verbs) struct GpuBuffer {
    gpu: &'static Gpu,
    allocation: u64,
    /// The first page boundary in the allocation: a driver packs small ones together.
    pub(in crate::verbs) address: u64,
    len: usize,
}

impl GpuBuffer {
    pub(in crate::verbs) fn new(gpu: &'static Gpu, len: usize) -> Result<Self> {
        let len = len.min(isize::MAX as usize).next_multiple_of(PAGE);
        let allocation = gpu.driver.allocate(len + PAGE)?;
        Ok(Self { gpu, allocation, address: allocation.next_multiple_of(PAGE as u64), len })
    }

    /// A dma-buf, and the place of the first byte in it.
    pub(in crate::verbs) fn export(&self, through_pcie: bool) -> Result<(OwnedFd, u64)> {
        // SAFETY: the range lies in the allocation.
        unsafe { self.gpu.driver.export(self.address, self.len, through_pcie) }
    }

    fn at(&self, offset: usize, len: usize) -> u64 {
        assert!(offset <= self.len && len <= self.len - offset, "range outside its buffer");
        self.address + offset as u64
    }

    pub(in crate::verbs) fn write(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: `at` has checked the range.
        let copied = unsafe { self.gpu.driver.write(self.at(offset, bytes.len()), bytes) };
        copied.unwrap_or_else(|error| self.give_up(&error));
    }

    pub(in crate::verbs) fn read(&self, offset: usize, bytes: &mut [u8]) {
        // SAFETY: `at` has checked the range.
        let copied = unsafe { self.gpu.driver.read(self.at(offset, bytes.len()), bytes) };
        copied.unwrap_or_else(|error| self.give_up(&error));
    }

    /// A copy of host memory cannot fail, so the loops have no way to pass this on.
    #[cold]
    fn give_up(&self, error: &GpuError) -> ! {
        Failure::broke(format!("{} failed a copy: {error}", self.gpu))
            .remedy("see the kernel's log (dmesg); the GPU may need a reset")
            .raise()
    }
}

impl Drop for GpuBuffer {
    fn drop(&mut self) {
        // SAFETY: the allocation is ours, and its region has been deregistered.
        if let Err(error) = unsafe { self.gpu.driver.free(self.allocation) } {
            text::warn(error);
        }
    }
}
