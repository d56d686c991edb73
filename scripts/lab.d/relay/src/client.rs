//! `lab-on GUEST COMMAND...`: stands in for a command that runs in a guest.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufReader};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::thread;

use crate::frame::{self, Call, Frame, Kind, Launch, Node, OUTSIDE};
use crate::stream::{self, Inbox, Peer};
use crate::{SOCKET_VARIABLE, os};

pub(crate) fn run(words: &[OsString]) -> io::Result<ExitCode> {
    let (guest, command) = words
        .split_first()
        .filter(|(_, command)| !command.is_empty())
        .ok_or_else(|| io::Error::other("usage: lab-on a|b COMMAND [ARGUMENT...]"))?;
    let guest = frame::guest(guest)?;
    os::hold_signals();
    let relay = connect()?;
    let job = peer(relay.try_clone()?, guest);
    let launch = Launch {
        folder: env::current_dir()?.into(),
        variables: env::vars_os().collect(),
        words: command.to_vec(),
    };
    job(Kind::Start, 0, launch.encode());
    let streams = [
        stream::send(duplicate(io::stdin())?, None, 0, job.clone()).0,
        stream::receive(duplicate(io::stdout())?, 1, job.clone()),
        stream::receive(duplicate(io::stderr())?, 2, job.clone()),
    ];
    thread::spawn(move || forward_signals(&job));
    follow(relay, &streams)
}

fn connect() -> io::Result<UnixStream> {
    let socket = env::var_os(SOCKET_VARIABLE)
        .ok_or_else(|| io::Error::other("this works only under scripts/lab"))?;
    UnixStream::connect(socket)
        .map_err(|error| io::Error::other(format!("the lab is not running: {error}")))
}

fn peer(relay: UnixStream, job: Node) -> Peer {
    // The relay fills in who is calling.
    let call = Call { client: OUTSIDE, job, serial: 0 };
    let relay = Mutex::new(relay);
    Arc::new(move |kind, number, bytes| {
        // A lost relay is reported by the reading side.
        let _ =
            Frame { call, to_job: true, kind, number, bytes }.write(&mut *relay.lock().unwrap());
    })
}

fn duplicate(stream: impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}

fn forward_signals(job: &Peer) -> ! {
    loop {
        // SIGSTOP cannot be caught, so SIGTSTP stands for it.
        let signal = os::next_signal();
        job(Kind::Signal, if signal == os::SIGTSTP { os::SIGSTOP } else { signal }, Vec::new());
    }
}

/// Hands the job's frames to their streams, and ends as the job does.
fn follow(relay: UnixStream, streams: &[Inbox; 3]) -> io::Result<ExitCode> {
    let mut relay = BufReader::new(relay);
    while let Ok(Frame { kind, number, bytes, .. }) = Frame::read(&mut relay) {
        match kind {
            Kind::Exit if bytes.is_empty() => return Ok(number.into()),
            Kind::Exit => {
                eprintln!("lab-on: {}", String::from_utf8_lossy(&bytes));
                return Ok(number.into());
            }
            Kind::Signal => os::die_of(number),
            _ => drop(streams[usize::from(number)].send((kind, bytes))),
        }
    }
    Err(io::Error::other("the lab stopped before the command did"))
}
