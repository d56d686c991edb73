//! Measures the latency of RDMA WRITE.

use common::measure::{self, Tool};

fn main() -> std::process::ExitCode {
    measure::main(Tool::WRITE_LAT)
}
