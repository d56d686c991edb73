//! Registered memory. All of it is made here.

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use memmap2::{MmapOptions, MmapRaw};
use rdma_sys::*;

use super::Domain;
use super::call::{Error, Result, create, release};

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
    lkey: u32,
    rkey: u32,
    len: usize,
    pages: MmapRaw,
    _domain: Arc<Domain>,
}

// SAFETY: the bytes are only ever copied in and out, as the device changes them at any time.
unsafe impl Send for Memory {}
// SAFETY: as above.
unsafe impl Sync for Memory {}

impl Memory {
    pub(crate) const HUGE_PAGE: usize = 2 << 20;

    pub fn new(domain: &Arc<Domain>, len: usize, access: Access) -> Result<Arc<Self>> {
        Self::on_pages(domain, len, access, false)
    }

    pub(crate) fn on_pages(
        domain: &Arc<Domain>,
        len: usize,
        access: Access,
        huge: bool,
    ) -> Result<Arc<Self>> {
        let len = len.max(1);
        let mut options = MmapOptions::new();
        options.len(len);
        if huge {
            let bits = Self::HUGE_PAGE.ilog2() as u8;
            options.len(len.next_multiple_of(Self::HUGE_PAGE)).huge(Some(bits));
        }
        let failed =
            |e: std::io::Error| Error { verb: "mmap", errno: e.raw_os_error().unwrap_or(0) };
        let pages = MmapRaw::from(options.map_anon().map_err(failed)?);
        let start = pages.as_mut_ptr().cast();
        // SAFETY: the pages stay mapped until the region is deregistered.
        let register = || unsafe {
            if access.0 & Access::RELAXED == 0 {
                ibv_reg_mr(domain.raw, start, len, access.0 as i32)
            } else {
                ibv_reg_mr_iova2(domain.raw, start, len, start as u64, access.0)
            }
        };
        let region = create("ibv_reg_mr", format_args!("{len} bytes, {:#x}", access.0), register)?;
        // SAFETY: the region was just made.
        let (lkey, rkey) = unsafe { ((*region).lkey, (*region).rkey) };
        Ok(Arc::new(Self { region, lkey, rkey, len, pages, _domain: domain.clone() }))
    }

    /// Panics if the range is not inside.
    #[inline(always)]
    fn pointer(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset <= self.len && len <= self.len - offset, "range outside its buffer");
        self.pages.as_mut_ptr().wrapping_add(offset)
    }

    #[inline(always)]
    pub fn span(&self, offset: usize, len: u32) -> Span<'_> {
        let addr = self.pointer(offset, len as usize) as u64;
        Span(ibv_sge { addr, length: len, lkey: self.lkey }, PhantomData)
    }

    pub fn remote(&self, offset: usize) -> Remote {
        Remote { address: self.pointer(offset, 0) as u64, key: self.rkey }
    }

    #[inline(always)]
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        let to = self.pointer(offset, bytes.len());
        // SAFETY: the range is inside the mapping, to which no reference exists.
        unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }

    #[inline(always)]
    pub fn read(&self, offset: usize, bytes: &mut [u8]) {
        let from = self.pointer(offset, bytes.len());
        // The device may have written since the last read, unseen by the compiler.
        fence(Ordering::Acquire);
        // SAFETY: the range is inside the mapping, and any bit pattern is a byte.
        unsafe { from.copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) }
    }

    /// One byte, read anew each time, for a loop that waits for it to change.
    #[inline(always)]
    pub(crate) fn watch(&self, offset: usize) -> u8 {
        // SAFETY: the byte is inside the mapping.
        unsafe { self.pointer(offset, 1).read_volatile() }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the region is ours, and the pages are unmapped only afterwards.
        release("ibv_dereg_mr", || unsafe { ibv_dereg_mr(self.region) });
    }
}
