//! rdma-qpprobe: do this device's operations and queue pair states mean what they should?
//!
//! A probe sweeps its cases over each `mode`. A `plan` makes a `link` of two queue pairs, each of
//! them an `end`. A `message` describes one request, and a `transfer` gives it buffers and judges it.

mod bench;
mod buffer;
mod end;
mod link;
mod message;
mod mode;
mod options;
mod plan;
mod probes;
mod rules;
mod transfer;

use std::process::ExitCode;

fn main() -> ExitCode {
    common::probe::main("rdma-qpprobe", probes::ALL, |_| Vec::new())
}
