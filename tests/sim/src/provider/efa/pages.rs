//! Memory that the driver owns, and that the library maps through the device's node.
//!
//! Each side has a mapping of its own, since libefa unmaps a ring before it destroys the queue.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};

use memmap2::{MmapOptions, MmapRaw, UncheckedAdvice};

use crate::{Errno, os, require};

/// A file in memory, whose offsets are the keys that the library maps.
#[derive(Default)]
pub(in crate::provider) struct Pages {
    file: Option<File>,
    end: u64,
}

/// Zeroed pages, which are given back when this is dropped.
pub(super) struct Block {
    map: MmapRaw,
    pub key: u64,
}

impl Pages {
    pub(in crate::provider) fn fd(&self) -> Option<RawFd> {
        self.file.as_ref().map(File::as_raw_fd)
    }

    pub(super) fn take(&mut self, bytes: u32) -> Result<Block, Errno> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(file_in_memory()?),
        };
        let (key, bytes) = (self.end, u64::from(bytes.max(1)).next_multiple_of(os::page_size()));
        self.end += bytes;
        file.set_len(self.end).map_err(|_| libc::ENOMEM)?;
        let map = MmapOptions::new().offset(key).len(bytes as usize).map_raw(&*file);
        Ok(Block { map: map.map_err(|_| libc::ENOMEM)?, key })
    }
}

fn file_in_memory() -> Result<File, Errno> {
    // SAFETY: the name is a C string.
    let fd = unsafe { libc::memfd_create(c"efa".as_ptr(), libc::MFD_CLOEXEC) };
    require(fd >= 0, libc::ENOMEM)?;
    // SAFETY: the descriptor is new, and nobody else has it.
    Ok(unsafe { File::from_raw_fd(fd) })
}

impl Block {
    pub(super) fn address(&self) -> u64 {
        self.map.as_mut_ptr() as u64
    }

    pub(super) fn bytes(&self) -> u64 {
        self.map.len() as u64
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: the queue is gone, so nothing reads these pages any more.
        let _ = unsafe { self.map.unchecked_advise(UncheckedAdvice::Remove) };
    }
}
