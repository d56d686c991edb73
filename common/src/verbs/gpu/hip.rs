//! AMD's GPUs, through HIP. Only the runtime beneath it, HSA, exports a dma-buf.

#![allow(non_camel_case_types, non_upper_case_globals, reason = "these are the header's names")]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr::{null, null_mut};

use super::device::{Driver, Gpu, Vendor};
use super::library::{GpuError, GpuErrorKind, Library, Result, functions, text_from};

type hipMemcpyKind = c_uint;
type hipDeviceAttribute_t = c_uint;

const hipMemcpyHostToDevice: c_uint = 1;
const hipMemcpyDeviceToHost: c_uint = 2;
const hipDeviceAttributeIntegrated: c_uint = 16;

const NAMES: [&CStr; 4] =
    [c"libamdhip64.so.7", c"libamdhip64.so.6", c"libamdhip64.so.5", c"libamdhip64.so"];

#[derive(Clone, Copy)]
struct Hip {
    library: Library,
}

functions!(Hip {
    fn hipInit(flags: c_uint);
    fn hipGetDeviceCount(count: *mut c_int);
    fn hipSetDevice(device: c_int);
    fn hipDeviceGetName(text: *mut c_char, len: c_int, device: c_int);
    fn hipDeviceGetPCIBusId(text: *mut c_char, len: c_int, device: c_int);
    fn hipDeviceGetAttribute(value: *mut c_int, which: hipDeviceAttribute_t, device: c_int);
    fn hipDeviceSynchronize();
    fn hipMalloc(address: *mut *mut c_void, len: usize);
    fn hipFree(address: *mut c_void);
    fn hipHostMalloc(address: *mut *mut c_void, len: usize, flags: c_uint);
    fn hipHostFree(address: *mut c_void);
    fn hipMemset(address: *mut c_void, value: c_int, len: usize);
    fn hipMemcpy(to: *mut c_void, from: *const c_void, len: usize, kind: hipMemcpyKind);
});

struct Hsa {
    library: Library,
}

functions!(Hsa {
    fn hsa_amd_portable_export_dmabuf(address: *const c_void, len: usize, fd: *mut c_int, offset: *mut u64);
});

impl Hsa {
    fn error(&self, call: &str, code: c_int) -> GpuError {
        GpuError { kind: GpuErrorKind::Other, text: format!("{call} failed with status {code:#x}") }
    }
}

impl Hip {
    #[cold]
    fn error(&self, call: &str, code: c_int) -> GpuError {
        type GetName = unsafe extern "C" fn(c_int) -> *const c_char;
        // SAFETY: the header gives the function this type, and it returns a C string.
        unsafe {
            let name = match self.library.function("hipGetErrorName\0") {
                Ok(function) => std::mem::transmute::<*mut c_void, GetName>(function)(code),
                Err(_) => null(),
            };
            GpuError::of_call(call, code, name)
        }
    }

    fn gpu(self, device: c_int) -> Result<Gpu> {
        let mut integrated = 0;
        // SAFETY: each pointer is a valid place for its answer.
        let (bus_id, name) = unsafe {
            self.hipDeviceGetAttribute(&mut integrated, hipDeviceAttributeIntegrated, device)?;
            (
                text_from(&|text, len| self.hipDeviceGetPCIBusId(text, len, device))?,
                text_from(&|text, len| self.hipDeviceGetName(text, len, device))?,
            )
        };
        let is_integrated = integrated != 0;
        Ok(Gpu {
            vendor: Vendor::Amd,
            index: device as u32,
            bus_id: bus_id.to_ascii_lowercase(),
            name,
            is_integrated,
            claims_rdma: true,
            claims_dmabuf: true,
            driver: Box::new(HipGpu { hip: self, device, is_integrated }),
        })
    }
}

pub(super) fn gpus() -> Result<Vec<Gpu>> {
    let (hip, mut count) = (Hip { library: Library::open(&NAMES)? }, 0);
    // SAFETY: `count` is a valid place for the answer.
    unsafe {
        // Without a GPU this says "no device", where hipInit may say only "invalid device".
        hip.hipGetDeviceCount(&mut count)?;
        hip.hipInit(0)?;
    }
    (0..count).map(|device| hip.gpu(device)).collect()
}

struct HipGpu {
    hip: Hip,
    device: c_int,
    is_integrated: bool,
}

impl HipGpu {
    /// Makes this GPU the calling thread's.
    fn enter(&self) -> Result<&Hip> {
        // SAFETY: the call takes no pointer.
        unsafe { self.hip.hipSetDevice(self.device) }?;
        Ok(&self.hip)
    }
}

impl Driver for HipGpu {
    fn allocate(&self, len: usize) -> Result<u64> {
        let (hip, mut address) = (self.enter()?, null_mut());
        // SAFETY: `address` is a valid place for the answer, and then that of the new allocation.
        unsafe {
            match self.is_integrated {
                true => hip.hipHostMalloc(&mut address, len, 0)?,
                false => hip.hipMalloc(&mut address, len)?,
            }
            hip.hipMemset(address, 0, len)?;
            hip.hipDeviceSynchronize()?;
        }
        Ok(address as u64)
    }

    unsafe fn free(&self, address: u64) -> Result<()> {
        let (hip, address) = (self.enter()?, address as *mut c_void);
        // SAFETY: the caller's promise.
        unsafe { if self.is_integrated { hip.hipHostFree(address) } else { hip.hipFree(address) } }
    }

    unsafe fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        let (hip, to) = (self.enter()?, address as *mut c_void);
        // SAFETY: the caller's promise.
        unsafe {
            hip.hipMemcpy(to, bytes.as_ptr().cast(), bytes.len(), hipMemcpyHostToDevice)?;
            hip.hipDeviceSynchronize()
        }
    }

    unsafe fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        let (hip, from) = (self.enter()?, address as *const c_void);
        // SAFETY: the caller's promise.
        unsafe {
            hip.hipMemcpy(bytes.as_mut_ptr().cast(), from, bytes.len(), hipMemcpyDeviceToHost)
        }
    }

    unsafe fn export(&self, address: u64, len: usize, _: bool) -> Result<(OwnedFd, u64)> {
        let hsa = Hsa { library: Library::open(&[c"libhsa-runtime64.so.1"])? };
        let (mut fd, mut offset) = (-1, 0);
        // SAFETY: the caller's promise. HIP has started the runtime, and the descriptor is new.
        unsafe {
            hsa.hsa_amd_portable_export_dmabuf(address as *const _, len, &mut fd, &mut offset)?;
            Ok((OwnedFd::from_raw_fd(fd), offset))
        }
    }
}
