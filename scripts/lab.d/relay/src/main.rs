//! Runs commands in the lab's guests without using their cable.
//!
//! Each guest has a virtio serial port to the machine outside, and a relay runs at every end of
//! those. Started through a link named `lab-on`, this program is the client: it asks the nearest
//! relay for a job on some guest, and stands in for that job until it ends.

mod client;
mod frame;
mod job;
mod os;
mod relay;
mod stream;

use std::env;
use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::ExitCode;

/// The status for a failure of the lab rather than of the command.
const LAB_FAILED: u8 = 125;
/// The variable that names the nearest relay's socket.
const SOCKET_VARIABLE: &str = "RDMA_LAB";

fn main() -> ExitCode {
    let mut words = env::args_os();
    let program = words.next().unwrap_or_default();
    let words: Vec<OsString> = words.collect();
    let (name, result) = if Path::new(&program).ends_with("lab-on") {
        ("lab-on", client::run(&words))
    } else {
        ("lab-relay", run_relay(&words))
    };
    result.unwrap_or_else(|error| {
        eprintln!("{name}: {error}");
        ExitCode::from(LAB_FAILED)
    })
}

fn run_relay(words: &[OsString]) -> io::Result<ExitCode> {
    match words {
        [role, socket, guests @ ..] if role == "outside" => relay::outside(socket.as_ref(), guests),
        [name, socket, port] => relay::guest(frame::guest(name)?, socket.as_ref(), port.as_ref()),
        _ => Err(io::Error::other("usage: lab-relay outside SOCKET GUEST... | NAME SOCKET PORT")),
    }
}
