//! Tests of the built binaries, a module a subject. `tests/harness/lib.rs` says how to write one.

mod bandwidth;
mod breaking;
mod completion;
mod cqprobe;
mod every_fault;
mod inline_probe;
mod install;
mod lab;
mod latency;
mod listening;
mod manual;
mod measuring;
mod mesh;
mod mesh_input;
mod mesh_launchers;
mod modes;
mod output;
mod package;
mod paths;
mod plot;
mod ports;
mod probing;
mod rig;
mod simulator;
mod starting;
