//! Registered memory. All of it is made here.
//!
//! The address that the device uses is kept apart from the CPU's way to the bytes, because not
//! every kind of memory has one. Code that copies bytes uses [`Memory::read`] and
//! [`Memory::write`]. Code that needs the CPU's own loads and stores, as inline data and watching
//! a byte do, must not be given memory on a GPU.

use std::fmt;
use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;

use rdma_sys::*;

use super::call::{Error, Result, create, release};
use super::device::Domain;
use super::gpu::{Gpu, GpuBuffer, GpuError, GpuPath};
use super::host_pages::{CpuByte, HostPages};

/// The name in an [`Error`] when the pages could not be had, as against not registered.
pub(crate) const MMAP: &str = "mmap";

/// The pages of host memory that a buffer has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MemoryKind {
    Host,
    HostHugePages,
}

impl MemoryKind {
    pub(crate) const HUGE_PAGE: usize = 2 << 20;
}

/// What the device, and through it a peer, may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access(pub(super) u32);

impl Access {
    /// The local device may read, as it always may.
    pub(crate) const SOURCE: Self = Self(0);
    pub const LOCAL_WRITE: Self = Self(1);
    pub(crate) const REMOTE_WRITE: Self = Self(1 | 2);
    pub(crate) const REMOTE_READ: Self = Self(4);
    pub(crate) const REMOTE_ATOMIC: Self = Self(1 | 8);
    /// In the optional range, which a kernel that does not know it ignores.
    const RELAXED: u32 = 1 << 20;
    const ON_DEMAND: u32 = 1 << 6;

    /// Lets the bytes of a message land in any order.
    pub(crate) fn relaxed(self) -> Self {
        Self(self.0 | Self::RELAXED)
    }

    /// Pins nothing, so that the device faults each page in when it needs it.
    pub(crate) fn on_demand(self) -> Self {
        Self(self.0 | Self::ON_DEMAND)
    }

    pub(super) fn is_writable(self) -> bool {
        self.0 & Self::LOCAL_WRITE.0 != 0
    }

    pub(super) fn remote_bits(self) -> u32 {
        self.0 & (2 | 4 | 8)
    }
}

/// A place in a peer's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Remote {
    pub(crate) address: u64,
    pub(crate) key: u32,
}

impl Remote {
    pub(crate) fn at(self, offset: usize) -> Self {
        Self { address: self.address.wrapping_add(offset as u64), key: self.key }
    }
}

/// A part of a [`Memory`], for a work request.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Span<'a>(pub(super) ibv_sge, PhantomData<&'a Memory>);

impl Span<'_> {
    /// Never for an inline request, whose bytes the library reads.
    pub(super) fn unchecked(entry: ibv_sge) -> Self {
        Self(entry, PhantomData)
    }

    /// The same bytes under a key that is not theirs, which only an inline request may use.
    pub fn with_wrong_key(mut self) -> Self {
        self.0.lkey = !self.0.lkey;
        self
    }
}

/// The step at which memory on a GPU was refused.
pub(crate) enum GpuRefusal {
    Allocating(GpuError),
    Exporting(GpuError),
    Registering(Error),
}

impl fmt::Display for GpuRefusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Allocating(error) | Self::Exporting(error) => error.fmt(f),
            Self::Registering(error) => error.fmt(f),
        }
    }
}

enum Bytes {
    Host(HostPages),
    Gpu(GpuBuffer),
}

/// Zeroed pages of their own, registered.
pub struct Memory {
    region: *mut ibv_mr,
    /// Where the device finds the first byte.
    address: u64,
    lkey: u32,
    rkey: u32,
    pub(super) len: usize,
    pub(super) access: Access,
    bytes: Bytes,
    pub(super) domain: Arc<Domain>,
}

// SAFETY: the region never changes, and the pages are reached only through atomics or a driver.
unsafe impl Send for Memory {}
// SAFETY: as above.
unsafe impl Sync for Memory {}

impl Memory {
    pub fn new(domain: &Arc<Domain>, len: usize, access: Access) -> Result<Arc<Self>> {
        Self::of_kind(domain, MemoryKind::Host, len, access)
    }

    pub(crate) fn of_kind(
        domain: &Arc<Domain>,
        kind: MemoryKind,
        len: usize,
        access: Access,
    ) -> Result<Arc<Self>> {
        let len = len.max(1);
        let pages = match kind {
            MemoryKind::Host => HostPages::new(len, None),
            MemoryKind::HostHugePages => HostPages::new(len, Some(MemoryKind::HUGE_PAGE)),
        };
        let pages = pages
            .map_err(|error| Error { verb: MMAP, errno: error.raw_os_error().unwrap_or(0) })?;
        if access.0 & Access::ON_DEMAND != 0 {
            // Pinning would have done this, and so placed the pages near this thread.
            pages.touch();
        }
        Self::on_pages(domain, pages, len, access)
    }

    pub(crate) fn on_pages(
        domain: &Arc<Domain>,
        pages: HostPages,
        len: usize,
        access: Access,
    ) -> Result<Arc<Self>> {
        let address = pages.address();
        let region = register(domain, address, len, access)?;
        Ok(Self::of_region(domain, region, (address, len), access, Bytes::Host(pages)))
    }

    /// `through_pcie` has a dma-buf mapped through BAR1.
    pub(crate) fn on_gpu(
        domain: &Arc<Domain>,
        gpu: &'static Gpu,
        (path, through_pcie): (GpuPath, bool),
        len: usize,
        access: Access,
    ) -> std::result::Result<Arc<Self>, GpuRefusal> {
        let buffer = GpuBuffer::new(gpu, len).map_err(GpuRefusal::Allocating)?;
        let address = buffer.address;
        let region = if path == GpuPath::Dmabuf {
            let (fd, offset) = buffer.export(through_pcie).map_err(GpuRefusal::Exporting)?;
            register_dmabuf(domain, (fd.as_fd(), offset), address, len, access)
        } else {
            register(domain, address, len, access)
        };
        let region = region.map_err(GpuRefusal::Registering)?;
        Ok(Self::of_region(domain, region, (address, len), access, Bytes::Gpu(buffer)))
    }

    fn of_region(
        domain: &Arc<Domain>,
        region: *mut ibv_mr,
        (address, len): (u64, usize),
        access: Access,
        bytes: Bytes,
    ) -> Arc<Self> {
        // SAFETY: the region was just made.
        let (lkey, rkey) = unsafe { ((*region).lkey, (*region).rkey) };
        Arc::new(Self { region, address, lkey, rkey, len, access, bytes, domain: domain.clone() })
    }

    pub(crate) fn is_cpu_accessible(&self) -> bool {
        matches!(self.bytes, Bytes::Host(_))
    }

    fn check_range(&self, offset: usize, len: usize) {
        assert!(offset <= self.len && len <= self.len - offset, "range outside its buffer");
    }

    /// Panics if the range is not inside, as do the other methods that take one.
    #[inline]
    pub fn span(&self, offset: usize, len: u32) -> Span<'_> {
        self.check_range(offset, len as usize);
        let addr = self.address + offset as u64;
        Span(ibv_sge { addr, length: len, lkey: self.lkey }, PhantomData)
    }

    /// How much of the memory follows `span`, if that lies in it.
    pub(super) fn bytes_after(&self, span: &Span<'_>) -> Option<usize> {
        let start = span.0.addr.checked_sub(self.address)?;
        self.len.checked_sub(start as usize)?.checked_sub(span.0.length as usize)
    }

    pub fn remote(&self, offset: usize) -> Remote {
        self.check_range(offset, 0);
        Remote { address: self.address + offset as u64, key: self.rkey }
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) {
        self.check_range(offset, bytes.len());
        match &self.bytes {
            Bytes::Host(pages) => pages.write(offset, bytes),
            Bytes::Gpu(buffer) => buffer.write(offset, bytes),
        }
    }

    pub fn read(&self, offset: usize, bytes: &mut [u8]) {
        self.check_range(offset, bytes.len());
        match &self.bytes {
            Bytes::Host(pages) => pages.read(offset, bytes),
            Bytes::Gpu(buffer) => buffer.read(offset, bytes),
        }
    }

    /// Panics on a GPU.
    #[inline]
    pub(crate) fn cpu_byte(&self, offset: usize) -> CpuByte<'_> {
        self.check_range(offset, 1);
        match &self.bytes {
            Bytes::Host(pages) => pages.byte(offset),
            Bytes::Gpu(_) => panic!("the CPU cannot touch GPU memory"),
        }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the region is ours, and the pages are unmapped only afterwards.
        release("ibv_dereg_mr", || unsafe { ibv_dereg_mr(self.region) });
    }
}

/// The bytes at `address` must stay until the region is deregistered.
fn register(domain: &Domain, address: u64, len: usize, access: Access) -> Result<*mut ibv_mr> {
    // SAFETY: the domain is alive, and a `Memory` keeps its bytes for longer than its region.
    let register = || unsafe {
        if access.0 & Access::RELAXED == 0 {
            ibv_reg_mr(domain.raw, address as *mut _, len, access.0 as i32)
        } else {
            ibv_reg_mr_iova2(domain.raw, address as *mut _, len, address, access.0)
        }
    };
    create("ibv_reg_mr", format_args!("{len} bytes, {:#x}", access.0), register)
}

/// The call is looked up now, since linking it would need rdma-core 34 of every user.
fn register_dmabuf(
    domain: &Domain,
    (fd, offset): (BorrowedFd<'_>, u64),
    address: u64,
    len: usize,
    access: Access,
) -> Result<*mut ibv_mr> {
    type Register = unsafe extern "C" fn(*mut ibv_pd, u64, usize, u64, i32, i32) -> *mut ibv_mr;
    let verb = "ibv_reg_dmabuf_mr";
    // SAFETY: the name is a C string, and verbs.h gives the function this type.
    let register: Option<Register> = unsafe {
        std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"ibv_reg_dmabuf_mr".as_ptr()))
    };
    let register = register.ok_or(Error { verb, errno: libc::ENOSYS })?;
    // SAFETY: the domain is alive, and the region keeps the dma-buf by itself.
    let call =
        || unsafe { register(domain.raw, offset, len, address, fd.as_raw_fd(), access.0 as i32) };
    create(verb, format_args!("{len} bytes, {:#x}", access.0), call)
}
