//! One GPU, and what each vendor's library must do for it.

use std::fmt;
use std::os::fd::OwnedFd;

use super::library::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Vendor {
    Nvidia,
    Amd,
}

crate::text::names!(Vendor { Nvidia = "nvidia", Amd = "amd" });

/// How an adapter is given a GPU's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GpuPath {
    /// The GPU's driver exports it as a descriptor.
    Dmabuf,
    /// It is registered by its address, which a kernel module translates.
    Peermem,
    /// The GPU is integrated, and has only the host's memory.
    Host,
}

crate::text::names!(GpuPath { Dmabuf = "dmabuf", Peermem = "peermem", Host = "host" });

pub(crate) struct Gpu {
    pub(crate) vendor: Vendor,
    /// The driver's number for it, which depends on the environment.
    pub(crate) index: u32,
    /// As in sysfs.
    pub(crate) bus_id: String,
    pub(crate) name: String,
    pub(crate) is_integrated: bool,
    /// What the driver claims. They only explain a refusal, and are true where it cannot be asked.
    pub(crate) claims_rdma: bool,
    pub(crate) claims_dmabuf: bool,
    pub(super) driver: Box<dyn Driver>,
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GPU {} ({})", self.index, self.bus_id)
    }
}

/// A vendor's calls for one GPU. Any thread may make them, and each has finished when it returns.
///
/// # Safety
/// Each `address` lies, with the length that goes with it, in a live allocation of this GPU.
pub(super) trait Driver: Send + Sync {
    /// Zeroed memory. An integrated GPU gives pinned memory of the host.
    fn allocate(&self, len: usize) -> Result<u64>;

    unsafe fn free(&self, address: u64) -> Result<()>;

    unsafe fn write(&self, address: u64, bytes: &[u8]) -> Result<()>;

    /// It sees all that an adapter had written by the last completion.
    unsafe fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()>;

    /// A dma-buf of whole pages, and the place of `address` in it. `through_pcie` asks for a
    /// mapping through BAR1, where the platform has another way too.
    unsafe fn export(&self, address: u64, len: usize, through_pcie: bool)
    -> Result<(OwnedFd, u64)>;
}
