//! Strict stand-ins for NVIDIA's libcuda and AMD's HIP, and the way from their memory to an adapter.
//!
//! An address on a GPU is one of pages that nothing may touch, so any access by the CPU crashes. The
//! bytes lie in an alias elsewhere. `registration` turns both ways of registering such an address
//! into one of the alias, so the same code serves the simulated adapter, a provider and Soft-RoCE.

mod cuda;
mod hip;
mod memory;
pub(crate) mod registration;

use std::ffi::CStr;

pub(crate) use memory::is_on_a_gpu;

use crate::config::{Fault, Vendor, config, fault};

/// What the program should get for a library that it opens by name.
pub(crate) enum Library {
    Real,
    StandIn,
    Missing,
}

pub(crate) fn library(name: &CStr) -> Library {
    let vendor = match name.to_bytes() {
        b"libcuda.so.1" => Vendor::Nvidia,
        b"libamdhip64.so.6" | b"libhsa-runtime64.so.1" => Vendor::Amd,
        other if other.starts_with(b"libamdhip64.") => return missing_unless_real(),
        _ => return Library::Real,
    };
    if config().host.gpus.iter().any(|gpu| gpu.vendor == vendor) && !fault(Fault::GpuNoLibrary) {
        return Library::StandIn;
    }
    missing_unless_real()
}

/// A profile without GPUs leaves the machine's own libraries in reach.
fn missing_unless_real() -> Library {
    if config().host.gpus.is_empty() { Library::Real } else { Library::Missing }
}
