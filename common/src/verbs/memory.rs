//! Registered memory. All of it is made here.
//!
//! The address that the device uses is kept apart from the CPU's way to the bytes, because not
//! every kind of memory has one. Code that copies bytes uses [`Memory::read`] and
//! [`Memory::write`]. Code that needs the CPU's own loads and stores, as inline data and watching
//! a byte do, first asks [`MemoryKind::is_cpu_accessible`].

use std::marker::PhantomData;
use std::sync::Arc;

use rdma_sys::*;

use super::call::{Error, Result, create, release};
use super::device::Domain;
use super::host_pages::{CpuByte, HostPages};

/// The name in an [`Error`] when the pages could not be had, as against not registered.
pub(crate) const MMAP: &str = "mmap";

/// Where a buffer's bytes lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MemoryKind {
    Host,
    HostHugePages,
}

impl MemoryKind {
    pub(crate) const HUGE_PAGE: usize = 2 << 20;

    /// Whether the CPU may load from it and store to it, which a provider does for inline data.
    pub(crate) fn is_cpu_accessible(self) -> bool {
        match self {
            Self::Host | Self::HostHugePages => true,
        }
    }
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

    /// Lets the bytes of a message land in any order.
    pub(crate) fn relaxed(self) -> Self {
        Self(self.0 | Self::RELAXED)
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
    /// The same bytes under a key that is not theirs, which only an inline request may use.
    pub fn with_wrong_key(mut self) -> Self {
        self.0.lkey = !self.0.lkey;
        self
    }
}

/// Zeroed pages of their own, registered.
pub struct Memory {
    region: *mut ibv_mr,
    /// Where the device finds the first byte.
    address: u64,
    lkey: u32,
    rkey: u32,
    len: usize,
    pages: HostPages,
    _domain: Arc<Domain>,
}

// SAFETY: the region never changes, and the pages are reached only through atomics.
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
        let address = pages.address();
        // SAFETY: the pages stay mapped until the region is deregistered.
        let register = || unsafe {
            if access.0 & Access::RELAXED == 0 {
                ibv_reg_mr(domain.raw, address as *mut _, len, access.0 as i32)
            } else {
                ibv_reg_mr_iova2(domain.raw, address as *mut _, len, address, access.0)
            }
        };
        let region = create("ibv_reg_mr", format_args!("{len} bytes, {:#x}", access.0), register)?;
        // SAFETY: the region was just made.
        let (lkey, rkey) = unsafe { ((*region).lkey, (*region).rkey) };
        Ok(Arc::new(Self { region, address, lkey, rkey, len, pages, _domain: domain.clone() }))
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

    pub(super) fn contains(&self, span: &Span<'_>) -> bool {
        let end = span.0.addr + u64::from(span.0.length);
        self.address <= span.0.addr && end <= self.address + self.len as u64
    }

    pub fn remote(&self, offset: usize) -> Remote {
        self.check_range(offset, 0);
        Remote { address: self.address + offset as u64, key: self.rkey }
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) {
        self.check_range(offset, bytes.len());
        self.pages.write(offset, bytes);
    }

    pub fn read(&self, offset: usize, bytes: &mut [u8]) {
        self.check_range(offset, bytes.len());
        self.pages.read(offset, bytes);
    }

    /// For memory that [`MemoryKind::is_cpu_accessible`].
    #[inline]
    pub(crate) fn cpu_byte(&self, offset: usize) -> CpuByte<'_> {
        self.check_range(offset, 1);
        self.pages.byte(offset)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the region is ours, and the pages are unmapped only afterwards.
        release("ibv_dereg_mr", || unsafe { ibv_dereg_mr(self.region) });
    }
}
