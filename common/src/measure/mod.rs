//! The eight measuring tools. They are one program, which a [`Tool`] gives its name and operation.
//!
//! The modules are layers, and each imports only from those before it:
//!
//! `spec` → `engine` → `report` → `session` → `perftest` → `cli`
//!
//! `cli` turns a command line into a `spec`, and wires the others together. `session` agrees with
//! the peer, has the `engine` run each burst, and prints what `report` makes of the samples.

mod cli;
mod engine;
mod perftest;
mod report;
mod session;
mod spec;

pub use cli::{Description, Tool, describe, main};
