//! rdma-cqprobe: do this device's queues, completions and events keep the verbs contract?

mod event_cq;
mod ledger;
mod link;
mod options;
mod probes;

use std::process::ExitCode;

fn main() -> ExitCode {
    common::probe::main("rdma-cqprobe", probes::ALL, options::Options::given)
}
