//! Memory that two processes share.
//!
//! One writes there what it is doing, without a system call. The other can read it even after the
//! first has hung or crashed.

use std::fs::File;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use anyhow::{Context, ensure};
use memmap2::MmapRaw;
use nix::sys::memfd::{MFdFlags, memfd_create};

/// # Safety
/// The type must consist of atomic integers alone, so that any bytes are a valid value of it and
/// another process may change them at any time.
pub(crate) unsafe trait OnlyAtomics {}

// SAFETY: both parts are only atomics.
unsafe impl<A: OnlyAtomics, B: OnlyAtomics> OnlyAtomics for (A, B) {}

const TEXT_BYTES: usize = 118;

/// A short text that ends at its first NUL. A longer one is cut.
pub(crate) struct SharedText([AtomicU8; TEXT_BYTES]);

// SAFETY: it is an array of atomics.
unsafe impl OnlyAtomics for SharedText {}

impl SharedText {
    pub(crate) const fn new() -> Self {
        Self([const { AtomicU8::new(0) }; TEXT_BYTES])
    }

    pub(crate) fn set(&self, text: &str) {
        for (place, byte) in self.0.iter().zip(text.bytes().chain([0])) {
            place.store(byte, Relaxed);
        }
    }

    pub(crate) fn get(&self) -> String {
        let bytes = self.0.iter().map(|byte| byte.load(Relaxed)).take_while(|&byte| byte != 0);
        String::from_utf8_lossy(&bytes.collect::<Vec<_>>()).into_owned()
    }
}

pub(crate) struct SharedPage<T>(MmapRaw, PhantomData<T>);

impl<T: OnlyAtomics> SharedPage<T> {
    /// A page of zeros, and the file through which another process can open it.
    pub(crate) fn new() -> anyhow::Result<(Self, File)> {
        let made = memfd_create("status", MFdFlags::MFD_CLOEXEC).context("making a shared page");
        let file = File::from(made?);
        file.set_len(size_of::<T>() as u64).context("sizing a shared page")?;
        Ok((Self::open(&file)?, file))
    }

    pub(crate) fn open(file: &File) -> anyhow::Result<Self> {
        let len = file.metadata().context("examining a shared page")?.len();
        ensure!(len == size_of::<T>() as u64, "the file of a shared page has {len} bytes");
        Ok(Self(MmapRaw::map_raw(file).context("mapping a shared page")?, PhantomData))
    }
}

impl<T: OnlyAtomics> std::ops::Deref for SharedPage<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the mapping is aligned and long enough, and any bytes are a valid `T`.
        unsafe { &*self.0.as_ptr().cast() }
    }
}
