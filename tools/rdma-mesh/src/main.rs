//! rdma-mesh: which port in this cluster is the bad one?
//!
//! `survey` walks the `schedule`, has `remote` run each batch of flows on the `hosts`, and prints
//! records. `judge` sees nothing but those records, so saved ones get the same judgement.

mod hosts;
mod judge;
mod options;
mod progress;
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
            _ => survey::run(&options),
        }?)
    })
}
