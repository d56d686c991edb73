//! Measures the bandwidth of RDMA READ.

use common::measure::{self, Tool};

fn main() -> std::process::ExitCode {
    measure::main(Tool::READ_BW)
}
