//! Measures the latency of SEND.

use common::measure::{self, Tool};

fn main() -> std::process::ExitCode {
    measure::main(Tool::SEND_LAT)
}
