//! The GPUs that a process sees and their memory: what both vendors' stand-ins share.
//!
//! Errors are CUDA's numbers, which HIP has too.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int};
use std::sync::{Mutex, MutexGuard};

use memmap2::{MmapOptions, MmapRaw};

use crate::config::{Fault, Gpu, Vendor, config, fault, faults};
use crate::work::array;
use crate::{os, require};

pub(super) type Outcome<T = ()> = Result<T, c_int>;

pub(super) const INVALID_VALUE: c_int = 1;
const OUT_OF_MEMORY: c_int = 2;
pub(super) const NO_DEVICE: c_int = 100;
const INVALID_DEVICE: c_int = 101;
const INVALID_CONTEXT: c_int = 201;
pub(super) const NOT_SUPPORTED: c_int = 801;

/// An allocation begins this far into its pages, as one that a driver has packed among others.
const MISALIGNMENT: u64 = 512;

pub(super) struct Allocation {
    pub gpu: &'static Gpu,
    /// The pages that the program's addresses lie in. Only an integrated GPU's can be touched.
    pages: MmapRaw,
    alias: Option<MmapRaw>,
    /// The bytes of BAR1 that it takes.
    pub pinned: u64,
    /// Each dma-buf's identity, and the address and length of what it holds.
    pub exports: Vec<((u64, u64), u64, u64)>,
    /// Copies from the host that have returned, and not yet landed.
    late: Vec<(u64, Vec<u8>)>,
}

impl Allocation {
    pub(super) fn base(&self) -> u64 {
        self.pages.as_ptr() as u64
    }

    pub(super) fn holds(&self, address: u64, len: u64) -> bool {
        let end = self.base() + self.pages.len() as u64;
        self.base() + MISALIGNMENT <= address
            && address.checked_add(len).is_some_and(|it| it <= end)
    }

    /// Where the bytes at `address` really are.
    pub(super) fn bytes_at(&self, address: u64) -> *mut u8 {
        let offset = (address - self.base()) as usize;
        self.alias.as_ref().unwrap_or(&self.pages).as_mut_ptr().wrapping_add(offset)
    }

    pub(super) fn is_on_the_device(&self) -> bool {
        self.alias.is_some()
    }

    fn land(&mut self) {
        for (address, bytes) in std::mem::take(&mut self.late) {
            // SAFETY: the range was checked when the copy was asked for.
            unsafe { self.bytes_at(address).copy_from(bytes.as_ptr(), bytes.len()) };
        }
    }
}

pub(super) fn allocations() -> MutexGuard<'static, Vec<Allocation>> {
    static ALL: Mutex<Vec<Allocation>> = Mutex::new(Vec::new());
    ALL.lock().expect("nothing panics under this lock")
}

pub(crate) fn is_on_a_gpu(address: u64) -> bool {
    allocations().iter().any(|it| it.is_on_the_device() && it.holds(address, 0))
}

thread_local! {
    /// The GPU that this thread has made its own.
    pub(super) static CURRENT: Cell<Option<&'static Gpu>> = const { Cell::new(None) };
}

fn current() -> Outcome<&'static Gpu> {
    CURRENT.get().ok_or(INVALID_CONTEXT)
}

/// Runs a call, which `fail`, `hang` and `crash` know as `step`.
pub(super) fn call(step: &str, body: impl FnOnce() -> Outcome) -> c_int {
    faults().enter(step).and_then(|()| body()).err().unwrap_or(0)
}

/// A vendor's GPUs, as its variable hides and renumbers them. The list ends at a wrong entry.
pub(super) fn visible(vendor: Vendor) -> Vec<&'static Gpu> {
    let all = Vec::from_iter(config().host.gpus.iter().filter(|gpu| gpu.vendor == vendor));
    let variable =
        if vendor == Vendor::Nvidia { "CUDA_VISIBLE_DEVICES" } else { "HIP_VISIBLE_DEVICES" };
    let Ok(list) = std::env::var(variable) else { return all };
    list.split(',').map_while(|entry| all.get(entry.parse::<usize>().ok()?).copied()).collect()
}

pub(super) fn gpu_at(vendor: Vendor, index: c_int) -> Outcome<&'static Gpu> {
    visible(vendor).get(index as usize).copied().ok_or(INVALID_DEVICE)
}

pub(super) fn put_text(text: &str, into: *mut c_char, room: c_int) -> Outcome {
    require((text.len() as c_int) < room, INVALID_VALUE)?;
    // SAFETY: the program has that much room there.
    unsafe { into.cast::<u8>().copy_from(format!("{text}\0").as_ptr(), text.len() + 1) };
    Ok(())
}

pub(super) fn error_name(code: c_int) -> Option<&'static CStr> {
    match code {
        INVALID_VALUE => Some(c"INVALID_VALUE"),
        OUT_OF_MEMORY => Some(c"OUT_OF_MEMORY"),
        NO_DEVICE => Some(c"NO_DEVICE"),
        INVALID_CONTEXT => Some(c"INVALID_CONTEXT"),
        NOT_SUPPORTED => Some(c"NOT_SUPPORTED"),
        _ => None,
    }
}

/// Memory that holds nonsense: on the device, or else pinned on the host.
pub(super) fn allocate(len: usize, on_the_device: bool) -> Outcome<u64> {
    let (gpu, mut all) = (current()?, allocations());
    let own = all.iter().filter(|it| std::ptr::eq(it.gpu, gpu));
    let used: u64 = own.map(|it| it.pages.len() as u64).sum();
    require(len > 0, INVALID_VALUE)?;
    require(len as u64 <= gpu.memory.saturating_sub(used), OUT_OF_MEMORY)?;
    let total = len + MISALIGNMENT as usize;
    let map = || MmapOptions::new().len(total).map_anon().map_err(|_| OUT_OF_MEMORY);
    let mut bytes = map()?;
    bytes.fill(0xa5);
    let (pages, alias): (MmapRaw, _) = match on_the_device {
        true => (map()?.into(), Some(bytes.into())),
        false => (bytes.into(), None),
    };
    if on_the_device {
        // SAFETY: the pages are new, and nothing of ours touches them.
        unsafe { libc::mprotect(pages.as_mut_ptr().cast(), total, libc::PROT_NONE) };
    }
    let address = pages.as_ptr() as u64 + MISALIGNMENT;
    all.push(Allocation { gpu, pages, alias, pinned: 0, exports: Vec::new(), late: Vec::new() });
    Ok(address)
}

pub(super) fn free(address: u64, on_the_device: bool) -> Outcome {
    current()?;
    let mut all = allocations();
    let is_it = |it: &Allocation| {
        it.base() + MISALIGNMENT == address && it.is_on_the_device() == on_the_device
    };
    let at = all.iter().position(is_it).ok_or(INVALID_VALUE)?;
    all.remove(at);
    Ok(())
}

/// Acts on the allocation of this thread's GPU that holds a range.
pub(super) fn within<T>(
    address: u64,
    len: usize,
    action: impl FnOnce(&mut Allocation) -> Outcome<T>,
) -> Outcome<T> {
    let (gpu, mut all) = (current()?, allocations());
    let is_it = |it: &&mut Allocation| std::ptr::eq(it.gpu, gpu) && it.holds(address, len as u64);
    action(all.iter_mut().find(is_it).ok_or(INVALID_VALUE)?)
}

/// The bytes land only at the next [`synchronize`] or [`read`].
pub(super) fn write(address: u64, bytes: Vec<u8>) -> Outcome {
    within(address, bytes.len(), |allocation| {
        allocation.late.push((address, bytes));
        Ok(())
    })
}

pub(super) fn write_from(address: u64, from: *const u8, len: usize) -> Outcome {
    // SAFETY: the program has that many bytes there.
    write(address, unsafe { array(from, len) }.to_vec())
}

pub(super) fn read(into: *mut u8, address: u64, len: usize) -> Outcome {
    within(address, len, |allocation| {
        allocation.land();
        // SAFETY: the range is inside the allocation, and the program has room for it.
        unsafe { into.copy_from(allocation.bytes_at(address), len) };
        let is_spoiled = |from| len > 0 && address - allocation.base() >= from;
        if faults().number(Fault::GpuSpoiled).is_some_and(is_spoiled) {
            // SAFETY: the byte has just been written.
            unsafe { *into ^= 1 };
        }
        Ok(())
    })
}

pub(super) fn synchronize() -> Outcome {
    current()?;
    allocations().iter_mut().for_each(Allocation::land);
    Ok(())
}

/// A dma-buf of the range, or of the `whole` allocation. It gives the range's offset in it too.
pub(super) fn export(address: u64, len: usize, whole: bool) -> Outcome<(c_int, u64)> {
    require(!fault(Fault::GpuNoExport), NOT_SUPPORTED)?;
    within(address, len, |allocation| {
        require(allocation.is_on_the_device(), INVALID_VALUE)?;
        // SAFETY: the name is a C string.
        let fd = unsafe { libc::memfd_create(c"dmabuf".as_ptr(), libc::MFD_CLOEXEC) };
        require(fd >= 0, OUT_OF_MEMORY)?;
        let (start, bytes) =
            if whole { (allocation.base(), allocation.pages.len()) } else { (address, len) };
        allocation.exports.push((os::identity(fd).ok_or(OUT_OF_MEMORY)?, start, bytes as u64));
        Ok((fd, address - start))
    })
}
