//! The stand-in for HIP, and for the one call of the HSA runtime beneath it that HIP lacks.

use std::ffi::{c_char, c_int, c_uint};

use super::memory::{self, CURRENT, INVALID_VALUE, NO_DEVICE, Outcome, call};
use crate::config::{Gpu, Vendor};
use crate::require;

const HSA_STATUS_ERROR: c_int = 0x1000;

fn gpu_of(device: c_int) -> Outcome<&'static Gpu> {
    memory::gpu_at(Vendor::Amd, device)
}

#[unsafe(no_mangle)]
extern "C" fn hipInit(flags: c_uint) -> c_int {
    call("gpu_init", || require(flags == 0, INVALID_VALUE).and(gpu_of(0).map(drop)))
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorName(code: c_int) -> *const c_char {
    memory::error_name(code).unwrap_or(c"hipErrorUnknown").as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetDeviceCount(count: &mut c_int) -> c_int {
    *count = memory::visible(Vendor::Amd).len() as c_int;
    call("gpu_query", || require(*count > 0, NO_DEVICE))
}

#[unsafe(no_mangle)]
extern "C" fn hipSetDevice(device: c_int) -> c_int {
    call("gpu_context", || gpu_of(device).map(|gpu| CURRENT.set(Some(gpu))))
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceGetName(text: *mut c_char, room: c_int, device: c_int) -> c_int {
    call("gpu_query", || gpu_of(device).and_then(|_| memory::put_text("Stand-in A", text, room)))
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceGetPCIBusId(text: *mut c_char, room: c_int, device: c_int) -> c_int {
    call("gpu_query", || memory::put_text(gpu_of(device)?.pci.bus_id(), text, room))
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceGetAttribute(value: &mut c_int, which: c_uint, device: c_int) -> c_int {
    call("gpu_query", || {
        require(which == 16, INVALID_VALUE)?;
        gpu_of(device).map(|gpu| *value = gpu.integrated.into())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceSynchronize() -> c_int {
    call("gpu_query", memory::synchronize)
}

#[unsafe(no_mangle)]
extern "C" fn hipMalloc(address: &mut u64, len: usize) -> c_int {
    call("gpu_alloc", || memory::allocate(len, true).map(|new| *address = new))
}

#[unsafe(no_mangle)]
extern "C" fn hipHostMalloc(address: &mut u64, len: usize, _flags: c_uint) -> c_int {
    call("gpu_alloc", || memory::allocate(len, false).map(|new| *address = new))
}

#[unsafe(no_mangle)]
extern "C" fn hipFree(address: u64) -> c_int {
    call("gpu_free", || memory::free(address, true))
}

#[unsafe(no_mangle)]
extern "C" fn hipHostFree(address: u64) -> c_int {
    call("gpu_free", || memory::free(address, false))
}

#[unsafe(no_mangle)]
extern "C" fn hipMemset(address: u64, value: c_int, len: usize) -> c_int {
    call("gpu_query", || memory::write(address, vec![value as u8; len]))
}

#[unsafe(no_mangle)]
extern "C" fn hipMemcpy(to: *mut u8, from: *const u8, len: usize, kind: c_uint) -> c_int {
    call("gpu_copy", || match kind {
        1 => memory::write_from(to as u64, from, len),
        2 => memory::read(to, from as u64, len),
        _ => Err(INVALID_VALUE),
    })
}

/// The dma-buf is of the whole allocation, so the offset is never 0.
#[unsafe(no_mangle)]
extern "C" fn hsa_amd_portable_export_dmabuf(
    address: u64,
    len: usize,
    fd: &mut c_int,
    offset: &mut u64,
) -> c_int {
    call("gpu_export", || {
        (*fd, *offset) = memory::export(address, len, true).map_err(|_| HSA_STATUS_ERROR)?;
        Ok(())
    })
}
