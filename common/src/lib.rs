//! What the rdma-toolkit tools share. ARCHITECTURE.md shows how the folders fit together.

pub mod cli;
mod failure;
pub mod host;
mod mailbox;
pub mod measure;
mod order;
pub mod os;
pub mod probe;
pub mod record;
pub mod text;
pub mod verbs;

pub use failure::{Failure, Result, Status};
