//! A file whose bytes serve as buffers, one after another.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::host_pages::HostPages;
use crate::os;
use crate::text::bytes;

fn page() -> u64 {
    os::page_size().unwrap_or(4096) as u64
}

pub(crate) struct SharedFile {
    file: File,
    /// Where the next buffer begins.
    next: AtomicU64,
}

impl SharedFile {
    pub(crate) fn open(name: &str, offset: u64) -> io::Result<Self> {
        let page = page();
        if offset % page != 0 {
            return Err(io::Error::other(format!("the offset {offset} is no multiple of {page}")));
        }
        Ok(Self { file: File::options().read(true).write(true).open(name)?, next: offset.into() })
    }

    /// Maps the next `len` bytes, and zeroes them.
    pub(crate) fn take(&self, len: usize) -> io::Result<HostPages> {
        let offset = self.next.fetch_add((len as u64).next_multiple_of(page()), Relaxed);
        let (found, end) = (self.file.metadata()?, offset.saturating_add(len as u64));
        // Touching a page beyond the end would kill the process. A device has no length to check.
        if found.is_file() && found.len() < end {
            let (has, end) = (bytes(found.len()), bytes(end));
            return Err(io::Error::other(format!("it has {has}, and the buffers reach to {end}")));
        }
        HostPages::of_file(&self.file, offset, len)
    }
}
