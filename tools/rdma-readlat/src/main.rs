//! Measures the latency of RDMA READ.

use common::measure::{self, Tool};

fn main() -> std::process::ExitCode {
    measure::main(Tool::READ_LAT)
}
