//! rdma-mesh: which port, host, rail or switch in this cluster is the bad one?
//!
//! `survey` walks the `plan`, has `remote` run each batch of flows on the `hosts`, and prints
//! records. `judge` sees nothing but those records, so saved ones get the same judgement.
//! `audit` runs a tool that needs no peer on every host instead, and compares the hosts.

mod audit;
mod check;
mod hosts;
mod judge;
mod options;
mod plan;
mod progress;
mod rails;
mod remote;
mod saved;
mod schedule;
mod survey;
mod test;

use std::process::ExitCode;

use options::Options;

fn main() -> ExitCode {
    common::cli::main("rdma-mesh", |options: Options| {
        Ok(match options {
            Options { agent: true, .. } => remote::serve(),
            Options { suspects: true, .. } => saved::judge(&options),
            _ if check::is_check(&options.tool) => audit::run(&options),
            _ => survey::run(&options),
        }?)
    })
}
