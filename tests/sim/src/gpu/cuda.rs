//! The stand-in for libcuda. It has no names without the header's suffixes.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_uint};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::memory::{self, CURRENT, INVALID_VALUE, NO_DEVICE, NOT_SUPPORTED, Outcome, call};
use crate::config::{Fault, Gpu, Vendor, fault};
use crate::{os, require};

const NOT_INITIALIZED: c_int = 3;
/// A device's handle is not its number.
const FIRST_HANDLE: c_int = 40;

static IS_INITIALIZED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Whether this thread has flushed the adapters' writes since its last read.
    static HAS_FLUSHED: Cell<bool> = const { Cell::new(false) };
}

fn ready(step: &str, body: impl FnOnce() -> Outcome) -> c_int {
    call(step, || require(IS_INITIALIZED.load(Relaxed), NOT_INITIALIZED).and_then(|()| body()))
}

fn gpu_of(device: c_int) -> Outcome<&'static Gpu> {
    memory::gpu_at(Vendor::Nvidia, device - FIRST_HANDLE)
}

fn has_dmabuf(gpu: &Gpu) -> bool {
    !(gpu.integrated || fault(Fault::GpuProprietary) || fault(Fault::GpuNoRdma))
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(flags: c_uint) -> c_int {
    call("gpu_init", || {
        require(flags == 0, INVALID_VALUE)?;
        require(!memory::visible(Vendor::Nvidia).is_empty(), NO_DEVICE)?;
        IS_INITIALIZED.store(true, Relaxed);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(code: c_int, name: &mut *const c_char) -> c_int {
    memory::error_name(code).map(|known| *name = known.as_ptr()).map_or(INVALID_VALUE, |()| 0)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: &mut c_int) -> c_int {
    ready("gpu_query", || {
        *count = memory::visible(Vendor::Nvidia).len() as c_int;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: &mut c_int, index: c_int) -> c_int {
    ready("gpu_query", || gpu_of(index + FIRST_HANDLE).map(|_| *device = index + FIRST_HANDLE))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetName(text: *mut c_char, room: c_int, device: c_int) -> c_int {
    ready("gpu_query", || gpu_of(device).and_then(|_| memory::put_text("Stand-in N", text, room)))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetPCIBusId(text: *mut c_char, room: c_int, device: c_int) -> c_int {
    ready("gpu_query", || {
        memory::put_text(&gpu_of(device)?.pci.bus_id().to_uppercase(), text, room)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(value: &mut c_int, which: c_uint, device: c_int) -> c_int {
    ready("gpu_query", || {
        let gpu = gpu_of(device)?;
        *value = match which {
            18 => gpu.integrated.into(),
            116 => (!gpu.integrated && !fault(Fault::GpuNoRdma)).into(),
            // The host can flush the adapters' writes, and nothing else orders them.
            117 => 1,
            118 => 0,
            124 => has_dmabuf(gpu).into(),
            _ => return Err(INVALID_VALUE),
        };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: &mut *const Gpu, device: c_int) -> c_int {
    ready("gpu_context", || gpu_of(device).map(|gpu| *context = gpu))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: Option<&'static Gpu>) -> c_int {
    ready("gpu_query", || {
        CURRENT.set(context);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> c_int {
    ready("gpu_query", memory::synchronize)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(address: &mut u64, len: usize) -> c_int {
    ready("gpu_alloc", || memory::allocate(len, true).map(|new| *address = new))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocHost_v2(address: &mut u64, len: usize) -> c_int {
    ready("gpu_alloc", || memory::allocate(len, false).map(|new| *address = new))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: u64) -> c_int {
    ready("gpu_free", || memory::free(address, true))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeHost(address: u64) -> c_int {
    ready("gpu_free", || memory::free(address, false))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8_v2(address: u64, value: u8, len: usize) -> c_int {
    ready("gpu_query", || memory::write(address, vec![value; len]))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyHtoD_v2(to: u64, from: *const u8, len: usize) -> c_int {
    ready("gpu_copy", || memory::write_from(to, from, len))
}

/// Unless a flush came first, what it reads is stale.
#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoH_v2(to: *mut u8, from: u64, len: usize) -> c_int {
    ready("gpu_copy", || {
        memory::read(to, from, len)?;
        if !HAS_FLUSHED.replace(false) {
            // SAFETY: the program has room for that many bytes there.
            unsafe { to.write_bytes(0x5a, len) };
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuFlushGPUDirectRDMAWrites(target: c_uint, scope: c_uint) -> c_int {
    ready("gpu_query", || {
        require(target == 0 && matches!(scope, 100 | 200), INVALID_VALUE)?;
        HAS_FLUSHED.set(true);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuPointerSetAttribute(value: &c_uint, which: c_uint, address: u64) -> c_int {
    ready("gpu_query", || {
        require(which == 6 && *value <= 1, INVALID_VALUE)?;
        memory::within(address, 1, |it| require(it.is_on_the_device(), INVALID_VALUE))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetHandleForAddressRange(
    fd: &mut c_int,
    address: u64,
    len: usize,
    kind: c_uint,
    flags: u64,
) -> c_int {
    ready("gpu_export", || {
        let is_whole_pages = (address | len as u64) % os::page_size() == 0;
        require(kind == 1 && flags <= 1 && is_whole_pages, INVALID_VALUE)?;
        require(flags == 0 || !fault(Fault::GpuNoPcieMapping), INVALID_VALUE)?;
        memory::within(address, len, |it| require(has_dmabuf(it.gpu), NOT_SUPPORTED))?;
        memory::export(address, len, false).map(|(new, _)| *fd = new)
    })
}
