//! rdma-counters: what is crossing the ports now, and what is going wrong?
//!
//! `watch` reads the ports at the start and at the end of each interval, `records` subtracts the
//! readings, and `command` runs a job in between. `common::host::counters` knows the drivers.

mod command;
mod options;
mod ports;
mod records;
mod watch;

use std::process::ExitCode;

fn main() -> ExitCode {
    common::cli::main("rdma-counters", |options: options::Options| Ok(watch::run(&options)?))
}
