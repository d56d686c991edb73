//! Pages that a probe registers by itself, and may protect, discard or unmap under a region.

use std::cell::Cell;
use std::ffi::c_void;
use std::io;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::rc::Rc;

use super::call::{Error, Result, status};
use super::host_pages::HostPages;
use super::memory::MMAP;
use crate::os;

/// Anonymous pages that nothing has touched. Ranges are in bytes, and pages are numbered from 0.
pub struct Pages {
    bytes: ManuallyDrop<HostPages>,
    len: usize,
    /// The page that is unmapped. Anything else in the process may come to lie there.
    hole: Cell<Option<usize>>,
    read_only: Cell<Option<usize>>,
}

impl Pages {
    pub fn page_size() -> usize {
        os::page_size().unwrap_or(4096)
    }

    pub fn new(count: usize) -> Result<Rc<Self>> {
        let len = count * Self::page_size();
        let failed =
            |error: io::Error| Error { verb: MMAP, errno: error.raw_os_error().unwrap_or(0) };
        let bytes = ManuallyDrop::new(HostPages::new(len, None).map_err(failed)?);
        Ok(Rc::new(Self { bytes, len, hole: Cell::new(None), read_only: Cell::new(None) }))
    }

    pub fn address(&self) -> u64 {
        self.bytes.address()
    }

    fn range_of(&self, page: usize) -> Range<usize> {
        let range = page * Self::page_size()..(page + 1) * Self::page_size();
        assert!(range.end <= self.len, "page outside its mapping");
        range
    }

    fn start_of(&self, page: usize) -> *mut c_void {
        (self.address() as usize + self.range_of(page).start) as *mut c_void
    }

    /// Every byte. A page that is unmapped reads as zeros.
    pub fn contents(&self) -> Vec<u8> {
        let mut all = vec![0; self.len];
        let hole = self.hole.get().map_or(self.len..self.len, |page| self.range_of(page));
        self.bytes.read(0, &mut all[..hole.start]);
        self.bytes.read(hole.end, &mut all[hole.end..]);
        all
    }

    /// Panics if a part of the range is outside, unmapped or read-only.
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        for page in [self.hole.get(), self.read_only.get()].into_iter().flatten() {
            let barred = self.range_of(page);
            assert!(offset >= barred.end || offset + bytes.len() <= barred.start, "barred page");
        }
        self.bytes.write(offset, bytes);
    }

    /// Makes one page read-only. Panics if one already is, or if one is unmapped.
    pub fn protect(&self, page: usize) -> Result<()> {
        assert!(self.read_only.replace(Some(page)).or(self.hole.get()).is_none());
        // SAFETY: the page is ours, and `write` keeps off it from now on.
        let call =
            || unsafe { libc::mprotect(self.start_of(page), Self::page_size(), libc::PROT_READ) };
        status("mprotect", format_args!("page {page}, PROT_READ"), call)
    }

    /// Unmaps one page. Panics if one already is.
    pub fn unmap(&self, page: usize) -> Result<()> {
        assert!(self.hole.replace(Some(page)).is_none());
        // SAFETY: the page is ours, and nothing here touches it until `replace` has mapped it.
        let call = || unsafe { libc::munmap(self.start_of(page), Self::page_size()) };
        status("munmap", format_args!("page {page}"), call)
    }

    /// Gives a page back to the kernel, which leaves it mapped and full of zeros.
    pub fn discard(&self, page: usize) -> Result<()> {
        assert!(self.hole.get() != Some(page));
        // SAFETY: the page is ours, and is never lent as bytes.
        let call = || unsafe {
            libc::madvise(self.start_of(page), Self::page_size(), libc::MADV_DONTNEED)
        };
        status("madvise", format_args!("page {page}, MADV_DONTNEED"), call)
    }

    /// Maps a new page of zeros in the place of one, or in the hole if that is still free.
    pub fn replace(&self, page: usize) -> Result<()> {
        let (start, is_hole) = (self.start_of(page), self.hole.get() == Some(page));
        let fixed = if is_hole { libc::MAP_FIXED_NOREPLACE } else { libc::MAP_FIXED };
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | fixed;
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        status(MMAP, format_args!("over page {page}"), || {
            // SAFETY: only a page of ours is replaced, and it is never lent as bytes.
            let mapped = unsafe { libc::mmap(start, Self::page_size(), protection, flags, -1, 0) };
            if mapped == start { 0 } else { -1 }
        })?;
        if is_hole {
            self.hole.set(None);
        }
        Ok(())
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // Unmapping the whole range would take with it whatever has filled the hole.
        if self.hole.get().is_none() {
            // SAFETY: the mapping is not used again.
            unsafe { ManuallyDrop::drop(&mut self.bytes) };
        }
    }
}
