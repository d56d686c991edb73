//! What the rdma-toolkit tools share.
//!
//! The modules are layers, and each imports only from those beneath it. ARCHITECTURE.md lists them
//! in that order, and a test holds the code to the list.

pub mod blame;
pub mod cli;
mod connect;
pub mod control;
mod failure;
pub mod host;
mod ledger;
pub mod measure;
pub mod os;
mod pattern;
pub mod probe;
pub mod record;
mod supervise;
pub mod text;
pub mod verbs;

pub use failure::{Failure, Result, Status};
