//! This host's GPUs beside its ports: which to use, how to register its memory, and what is in the
//! way when that fails.
//!
//! Only trying shows whether an adapter can reach a GPU. So what a driver claims, and what sysfs
//! shows of modules, ACS and the IOMMU, serves to explain a failure and never to refuse a try.

mod choice;
mod obstacles;
mod register;
mod survey;
mod verdicts;

pub(crate) use choice::{GpuChoice, choose};
pub(crate) use obstacles::{acs_warning, blame_the_bus};
pub(crate) use register::{GpuMemory, PathChoice};
pub use survey::{Neighbour, neighbours};
pub use verdicts::{is_any_on_the_bus, verdicts};
