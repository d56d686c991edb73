//! This host: its ports, what sysfs says of them, and why one of them will not work.
//!
//! Verbs say too little to explain a refusal, so [`diagnose`] looks round the host for the cause.
//! A device's files are found through libibverbs, and no limit is looked up by vendor.

pub mod counters;
pub mod diagnose;
pub mod gpu;
mod netdev;
mod page_faults;
mod pci_place;
mod pcie;
mod port;
mod select;
mod sysfs;

pub(crate) use counters::{COUNTER_COLUMNS, Counters, RunningCounters};
pub(crate) use page_faults::PageFaults;
pub(crate) use pci_place::Distance;
pub use pcie::{Pcie, PcieHop};
pub use port::Port;
pub(crate) use port::{Address, preference};
pub use select::all_ports;
pub(crate) use select::{active_ports, keep_active};
