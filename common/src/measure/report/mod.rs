//! From the two ends' samples to records and warnings.
//!
//! Both ends work the figures out from the same two samples, so both print the same. Nothing here
//! reads a clock, touches a queue or prints.

pub(super) mod caveats;
mod columns;
mod measurement;
mod records;

pub(super) use columns::{all_columns, default_columns};
pub(super) use measurement::{GpuInUse, InForce, Measurement, RunContext};
pub(super) use records::records;
