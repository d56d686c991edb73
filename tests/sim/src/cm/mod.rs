//! The kernel's side of rdma_cm, beneath the real librdmacm.
//!
//! An event `channel` is a named pipe in the fabric, so that another process can put a message in
//! it and the program's `poll` sees that. No thread runs here: a message takes effect when its
//! program asks for the next event. `commands` reads what librdmacm writes to a channel, and acts
//! on an `id` through `resolve`, `connect` and `multicast`. `ports` says who listens where.

mod abi;
mod channel;
mod commands;
mod connect;
mod id;
mod multicast;
mod ports;
mod resolve;

pub(crate) use channel::{is_channel, open};
pub(crate) use commands::command;
