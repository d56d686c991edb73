//! GPUs and their memory, through NVIDIA's libcuda or AMD's HIP.
//!
//! Both libraries are opened at run time, so nothing more is needed to build or to install. Each
//! is a `Driver`, which is all that the rest knows of a vendor. Every call goes on the process's
//! call marker, so one that hangs is named like a verb. CUDA is undefined after a fork, so nothing
//! here may run in a listener.

mod buffer;
mod cuda;
mod device;
mod hip;
mod library;
mod scatter;

pub(super) use buffer::GpuBuffer;
pub(crate) use device::{Gpu, GpuPath, Vendor};
pub(crate) use library::{GpuError, GpuErrorKind};
pub(crate) use scatter::{prepare_scatter_switch, turn_scatter_off};

/// The GPUs that this process may use, in the driver's order. They last as long as it does.
pub(crate) fn gpus(vendor: Vendor) -> Result<&'static [Gpu], GpuError> {
    use std::sync::OnceLock;
    static FOUND: [OnceLock<Result<Vec<Gpu>, GpuError>>; 2] = [const { OnceLock::new() }; 2];
    let found = FOUND[vendor as usize].get_or_init(match vendor {
        Vendor::Nvidia => cuda::gpus,
        Vendor::Amd => hip::gpus,
    });
    found.as_deref().map_err(GpuError::clone)
}
