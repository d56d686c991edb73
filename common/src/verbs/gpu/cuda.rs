//! NVIDIA's GPUs, through the driver's own library.
//!
//! The suffixes matter: the names without `_v2` resolve too, and take 32-bit arguments.

#![allow(non_camel_case_types, reason = "the types have the header's names")]

use std::ffi::{c_char, c_int, c_uchar, c_uint, c_ulonglong, c_void};
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use super::device::{Driver, Gpu, Vendor};
use super::library::{GpuError, Library, Result, functions, text_from};

type CUdevice = c_int;
type CUdeviceptr = u64;
type CUcontext = *mut c_void;
type CUdevice_attribute = c_uint;
type CUpointer_attribute = c_uint;
type CUmemRangeHandleType = c_uint;
type CUflushGPUDirectRDMAWritesTarget = c_uint;
type CUflushGPUDirectRDMAWritesScope = c_uint;

const CU_DEVICE_ATTRIBUTE_INTEGRATED: c_uint = 18;
const CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED: c_uint = 116;
const CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS: c_uint = 117;
const CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING: c_uint = 118;
const CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED: c_uint = 124;
const CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST: c_int = 1;
const CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER: c_int = 100;
const CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX: c_uint = 0;
const CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER: c_uint = 100;
const CU_POINTER_ATTRIBUTE_SYNC_MEMOPS: c_uint = 6;
const CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD: c_uint = 1;
const CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE: c_ulonglong = 1;

#[derive(Clone, Copy)]
struct Cuda {
    library: Library,
}

functions!(Cuda {
    fn cuInit(flags: c_uint);
    fn cuDeviceGetCount(count: *mut c_int);
    fn cuDeviceGet(device: *mut CUdevice, index: c_int);
    fn cuDeviceGetName(text: *mut c_char, len: c_int, device: CUdevice);
    fn cuDeviceGetPCIBusId(text: *mut c_char, len: c_int, device: CUdevice);
    fn cuDeviceGetAttribute(value: *mut c_int, which: CUdevice_attribute, device: CUdevice);
    fn cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    fn cuCtxSetCurrent(context: CUcontext);
    fn cuCtxSynchronize();
    fn cuMemAlloc_v2(address: *mut CUdeviceptr, len: usize);
    fn cuMemFree_v2(address: CUdeviceptr);
    fn cuMemAllocHost_v2(address: *mut *mut c_void, len: usize);
    fn cuMemFreeHost(address: *mut c_void);
    fn cuMemcpyHtoD_v2(to: CUdeviceptr, from: *const c_void, len: usize);
    fn cuMemcpyDtoH_v2(to: *mut c_void, from: CUdeviceptr, len: usize);
    fn cuMemsetD8_v2(address: CUdeviceptr, value: c_uchar, len: usize);
    fn cuPointerSetAttribute(value: *const c_void, which: CUpointer_attribute, address: CUdeviceptr);
    fn cuFlushGPUDirectRDMAWrites(target: CUflushGPUDirectRDMAWritesTarget, scope: CUflushGPUDirectRDMAWritesScope);
    fn cuMemGetHandleForAddressRange(fd: *mut c_void, address: CUdeviceptr, len: usize, kind: CUmemRangeHandleType, flags: c_ulonglong);
});

impl Cuda {
    #[cold]
    fn error(&self, call: &str, code: c_int) -> GpuError {
        type GetName = unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int;
        let mut name = null();
        // SAFETY: the header gives the function this type. It sets a C string, or leaves the null.
        unsafe {
            if let Ok(function) = self.library.function("cuGetErrorName\0") {
                std::mem::transmute::<*mut c_void, GetName>(function)(code, &mut name);
            }
            GpuError::of_call(call, code, name)
        }
    }

    fn gpu(self, index: c_int) -> Result<Gpu> {
        let mut device = 0;
        // SAFETY: each pointer is a valid place for its answer.
        let (bus_id, name) = unsafe {
            self.cuDeviceGet(&mut device, index)?;
            (
                text_from(&|text, len| self.cuDeviceGetPCIBusId(text, len, device))?,
                text_from(&|text, len| self.cuDeviceGetName(text, len, device))?,
            )
        };
        // A driver that does not know an attribute lacks the feature.
        let attribute = |which| {
            let mut value = 0;
            // SAFETY: `value` is a valid place for the answer.
            unsafe { self.cuDeviceGetAttribute(&mut value, which, device) }.map_or(0, |()| value)
        };
        let is_integrated = attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0;
        let is_ordered = attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING)
            >= CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER;
        let can_flush = attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS)
            & CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST
            != 0;
        let (needs_flush, context) = (can_flush && !is_ordered, OnceLock::new());
        Ok(Gpu {
            vendor: Vendor::Nvidia,
            index: index as u32,
            bus_id: bus_id.to_ascii_lowercase(),
            name,
            is_integrated,
            claims_rdma: attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED) != 0,
            claims_dmabuf: attribute(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED) != 0,
            driver: Box::new(CudaGpu { cuda: self, device, is_integrated, needs_flush, context }),
        })
    }
}

pub(super) fn gpus() -> Result<Vec<Gpu>> {
    let (cuda, mut count) = (Cuda { library: Library::open(&[c"libcuda.so.1"])? }, 0);
    // SAFETY: `count` is a valid place for the answer.
    unsafe {
        cuda.cuInit(0)?;
        cuda.cuDeviceGetCount(&mut count)?;
    }
    (0..count).map(|index| cuda.gpu(index)).collect()
}

struct CudaGpu {
    cuda: Cuda,
    device: CUdevice,
    is_integrated: bool,
    /// Whether an adapter's writes may stay invisible to the GPU after their completion.
    needs_flush: bool,
    /// The primary context, which costs time and memory, and so is made only for a GPU in use.
    context: OnceLock<Result<usize>>,
}

impl CudaGpu {
    /// Makes this GPU the calling thread's.
    fn enter(&self) -> Result<&Cuda> {
        let retain = || {
            let mut context = null_mut();
            // SAFETY: `context` is a valid place for the answer.
            unsafe { self.cuda.cuDevicePrimaryCtxRetain(&mut context, self.device) }?;
            Ok(context as usize)
        };
        let context = self.context.get_or_init(retain).clone()?;
        // SAFETY: the context is never released.
        unsafe { self.cuda.cuCtxSetCurrent(context as CUcontext) }?;
        Ok(&self.cuda)
    }
}

impl Driver for CudaGpu {
    fn allocate(&self, len: usize) -> Result<u64> {
        let (cuda, mut address, mut pinned) = (self.enter()?, 0, null_mut());
        let (attribute, on) = (CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, 1 as c_uint);
        // SAFETY: each pointer is a valid place, and the address is that of the new allocation.
        unsafe {
            if self.is_integrated {
                cuda.cuMemAllocHost_v2(&mut pinned, len)?;
                // Under unified addressing the GPU knows pinned memory by the same address.
                address = pinned as u64;
            } else {
                cuda.cuMemAlloc_v2(&mut address, len)?;
                cuda.cuPointerSetAttribute((&raw const on).cast(), attribute, address)?;
            }
            cuda.cuMemsetD8_v2(address, 0, len)?;
            cuda.cuCtxSynchronize()?;
        }
        Ok(address)
    }

    unsafe fn free(&self, address: u64) -> Result<()> {
        let cuda = self.enter()?;
        // SAFETY: the caller's promise.
        unsafe {
            match self.is_integrated {
                true => cuda.cuMemFreeHost(address as *mut c_void),
                false => cuda.cuMemFree_v2(address),
            }
        }
    }

    unsafe fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        let cuda = self.enter()?;
        // SAFETY: the caller's promise.
        unsafe {
            cuda.cuMemcpyHtoD_v2(address, bytes.as_ptr().cast(), bytes.len())?;
            // A copy from ordinary memory can return before it has landed.
            cuda.cuCtxSynchronize()
        }
    }

    unsafe fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        let cuda = self.enter()?;
        // SAFETY: the caller's promise.
        unsafe {
            if self.needs_flush {
                cuda.cuFlushGPUDirectRDMAWrites(
                    CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
                    CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER,
                )?;
            }
            cuda.cuMemcpyDtoH_v2(bytes.as_mut_ptr().cast(), address, bytes.len())
        }
    }

    unsafe fn export(
        &self,
        address: u64,
        len: usize,
        through_pcie: bool,
    ) -> Result<(OwnedFd, u64)> {
        let (cuda, kind, mut fd) = (self.enter()?, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, -1);
        let flags = if through_pcie { CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE } else { 0 };
        // SAFETY: the caller's promise. This kind of handle is an `int`, and a new descriptor.
        unsafe {
            cuda.cuMemGetHandleForAddressRange((&raw mut fd).cast(), address, len, kind, flags)?;
            Ok((OwnedFd::from_raw_fd(fd), 0))
        }
    }
}
