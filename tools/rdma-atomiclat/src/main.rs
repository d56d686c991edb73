//! Measures the latency of RDMA atomic operations.

use common::measure::{self, Tool};

fn main() -> std::process::ExitCode {
    measure::main(Tool::ATOMIC_LAT)
}
