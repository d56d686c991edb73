//! The front end beneath the real libibverbs and a real provider: a model of the kernel's driver
//! and of the adapter's side of the rings. The work itself goes to the same `adapter` as any other.
//!
//! `library` loads the real code. Its requests of the kernel arrive in `methods`, which leaves
//! most to `commands` and `queues`; `context` holds what they make. Work is read by `rings` and
//! `descriptor`, and its completions are written by `completions`. Nothing can watch a write to a
//! doorbell page, so `doorbells` has the adapter look when one of the provider's calls returns.
//! `efa` has its own commands, rings and descriptors.

mod abi;
mod commands;
mod completions;
mod context;
mod descriptor;
mod doorbell_log;
mod doorbells;
mod efa;
mod events;
mod library;
mod methods;
mod queues;
mod rings;

pub(crate) use abi::VERBS_IOCTL;
pub(crate) use context::{Mapping, mapping, open};
pub(crate) use doorbell_log::watch as watch_doorbells;
pub(crate) use doorbells::function;
pub(crate) use methods::ioctl;
