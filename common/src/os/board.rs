//! A page on which one process says what it is doing, and which another can read even after the
//! first has hung or crashed. Writing to it makes no system call.

use std::fs::File;
use std::io;
use std::os::fd::FromRawFd;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};

use memmap2::MmapRaw;

use super::check;

/// A short text that ends at its first NUL.
#[repr(transparent)]
pub(crate) struct Line([AtomicU8; 124]);

impl Line {
    pub(crate) fn set(&self, text: &str) {
        self.0.iter().zip(text.bytes().chain([0])).for_each(|(to, byte)| to.store(byte, Relaxed));
    }

    pub(crate) fn get(&self) -> String {
        let bytes = self.0.iter().map(|byte| byte.load(Relaxed)).take_while(|&byte| byte != 0);
        String::from_utf8_lossy(&bytes.collect::<Vec<_>>()).into_owned()
    }
}

#[repr(C)]
pub(crate) struct Notes {
    /// Rises for as long as the writer is not stuck.
    pub(crate) beats: AtomicU64,
    /// The call in progress, if any.
    pub(crate) call: Line,
    pub(crate) step: Line,
}

pub(crate) struct Board(MmapRaw);

impl Board {
    /// A blank board, and the file through which another process can open it.
    pub(crate) fn new() -> io::Result<(Self, File)> {
        // SAFETY: the name ends in a NUL, and the descriptor is new, so nothing else owns it.
        let file = unsafe {
            File::from_raw_fd(check(libc::memfd_create(c"board".as_ptr(), libc::MFD_CLOEXEC))?)
        };
        file.set_len(size_of::<Notes>() as u64)?;
        Ok((Self::open(&file)?, file))
    }

    pub(crate) fn open(file: &File) -> io::Result<Self> {
        if file.metadata()?.len() != size_of::<Notes>() as u64 {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        MmapRaw::map_raw(file).map(Self)
    }
}

impl std::ops::Deref for Board {
    type Target = Notes;

    fn deref(&self) -> &Notes {
        // SAFETY: the mapping is aligned and long enough, and any bytes are valid atomics.
        unsafe { &*self.0.as_ptr().cast() }
    }
}
