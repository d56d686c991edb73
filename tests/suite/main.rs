//! Tests of the built binaries, a module a subject. `tests/harness/lib.rs` says how to write one.

mod cqprobe;
mod inline_probe;
mod install;
mod lab;
mod mesh;
mod mesh_input;
mod mesh_launchers;
mod plot;
mod ports;
mod probing;
mod rig;
mod simulator;
