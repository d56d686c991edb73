//! What lies beneath libefa: the kernel's driver for AWS's EFA, and the adapter's side of its rings.
//!
//! Here the kernel owns the rings and the doorbells, and the library maps them (`pages`). `commands`
//! makes the objects, `work` reads descriptors, and `completions` writes their outcome. All fields
//! are little-endian.

mod commands;
mod completions;
mod pages;
mod work;

pub(super) use commands::{context_answer, handler, is_armed};
pub(super) use completions::spoil_polled;
pub(super) use pages::Pages;
