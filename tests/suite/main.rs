//! Tests of the built binaries, a module a subject. `tests/harness/lib.rs` says how to write one.

mod install;
mod lab;
mod plot;
mod ports;
mod rig;
mod simulator;
