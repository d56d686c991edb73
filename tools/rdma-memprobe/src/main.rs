//! rdma-memprobe: does this device protect registered memory?
//!
//! A probe registers a part of an `arena`, and asks the `tester` to try pieces of it in each `way`.
//! The piece itself knows whether its key allows that. So a probe only lists cases, and one judge,
//! `attempt`, holds the completions and every byte to the outcome that is due.

mod arena;
mod attempt;
mod edges;
mod effects;
mod link;
mod probes;
mod tester;
mod way;

use std::process::ExitCode;

fn main() -> ExitCode {
    common::probe::main("rdma-memprobe", probes::ALL, |_| Vec::new())
}
