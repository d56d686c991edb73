//! The client's ways to a far end: over TCP, or by starting one.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};

use super::{Channel, Greeting};

use crate::mailbox::answer_within;
use crate::text::{join, warn};
use crate::{Failure, Result, os};

const RETRY_PAUSE: Duration = Duration::from_millis(25);
/// One address that swallows packets must leave time for the others.
const ATTEMPT: Duration = Duration::from_secs(3);
const MAX_BANNER: usize = 64 << 10;

/// The resolver has no deadline of its own, so it gets a thread that can be left behind.
fn resolve(host: &str, port: u16, limit: Duration) -> Result<Vec<SocketAddr>> {
    let name = (host.to_owned(), port);
    let found = answer_within(limit, move || name.to_socket_addrs().map(Vec::from_iter))
        .and_then(|found| found.unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into())));
    found.map_err(|error| {
        Failure::could_not_start(format!("the name '{host}' does not resolve"))
            .evidence(error)
            .remedy("check its spelling, or give an address")
    })
}

fn attempt(to: SocketAddr, from: Option<IpAddr>, limit: Duration) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(to), Type::STREAM, None)?;
    if let Some(from) = from {
        socket.bind(&SocketAddr::new(from, 0).into())?;
    }
    socket.connect_timeout(&to.into(), limit.clamp(RETRY_PAUSE, ATTEMPT))?;
    // Trying a closed local port again and again can connect a socket to itself.
    if socket.local_addr()?.as_socket() == Some(to) {
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    Ok(socket)
}

/// Connects and greets, waiting up to `limit` for a server that is not up yet.
pub(crate) fn connect(
    (host, port): (&str, u16),
    from: Option<IpAddr>,
    limit: Duration,
) -> Result<(Channel, Greeting)> {
    let deadline = Instant::now() + limit;
    let addresses = resolve(host, port, limit)?;
    let mut reasons = vec![String::new(); addresses.len()];
    loop {
        for (&to, reason) in addresses.iter().zip(&mut reasons) {
            match attempt(to, from, deadline.saturating_duration_since(Instant::now())) {
                Ok(socket) => match open(socket, to, deadline)? {
                    Some(met) => return Ok(met),
                    None => *reason = format!("{to}: accepted the connection, and closed it"),
                },
                Err(error) => *reason = format!("{to}: {error}"),
            }
        }
        if Instant::now() >= deadline {
            let failure = Failure::could_not_start(format!(
                "no server answered at {host} port {port} in {limit:?}"
            ));
            return Err(reasons.iter().fold(failure, Failure::evidence).remedy(
                "start the same tool there with no host, check -p and any firewall, or use --via 'ssh HOST'",
            ));
        }
        thread::sleep(RETRY_PAUSE);
    }
}

/// `None` if the server left without a word, as one that has just served its only client does.
fn open(socket: Socket, to: SocketAddr, deadline: Instant) -> Result<Option<(Channel, Greeting)>> {
    let (mut channel, mut heard) = (Channel::on_socket(socket.into())?, Vec::new());
    channel.greet();
    let deadline = deadline.max(Instant::now() + Duration::from_millis(500));
    let cause = match channel.hear_greeting(&mut heard, 16, deadline) {
        Some(greeting) => return Ok(Some((channel, greeting))),
        None if !heard.is_empty() => {
            format!("{to} is some other service: it said '{}'", heard.escape_ascii())
        }
        None if Instant::now() >= deadline => {
            format!("{to} accepted the connection, but never greeted")
        }
        None => return Ok(None),
    };
    Err(Failure::could_not_start(cause).remedy("check that the same tool runs there, on this -p"))
}

/// A far end that this one started. It is killed when the thread that started it ends.
pub(crate) struct Launched(Child);

impl Launched {
    /// Gives it `limit` to end by itself.
    pub(crate) fn reap(&mut self, limit: Duration) -> Option<ExitStatus> {
        let deadline = Instant::now() + limit;
        while Instant::now() < deadline {
            if let Ok(Some(status)) = self.0.try_wait() {
                return Some(status);
            }
            thread::sleep(Duration::from_millis(1));
        }
        let _ = self.0.kill();
        None
    }
}

/// Runs `words` and `--stdio`, and greets the far end through its standard input and output.
pub(crate) fn launch(words: &[String], limit: Duration) -> Result<(Channel, Launched)> {
    let shown = format!("'{} --stdio'", join(words, " "));
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).arg("--stdio").stdin(Stdio::piped()).stdout(Stdio::piped());
    os::die_with_parent(&mut command);
    os::ignore_interrupt(&mut command);
    let mut child = command.spawn().map_err(|error| {
        Failure::could_not_start(format!("cannot run {shown}: {error}"))
            .remedy("check the first word of --via; no shell reads it")
    })?;
    let pipes = child.stdout.take().map(OwnedFd::from).zip(child.stdin.take().map(OwnedFd::from));
    let (reader, writer) =
        pipes.ok_or_else(|| Failure::could_not_start("the far end has no pipes"))?;
    let mut channel = Channel { reader: reader.into(), writer: writer.into(), route: None };
    let (mut launched, mut heard) = (Launched(child), Vec::new());
    channel.greet();
    let greeted = channel.hear_greeting(&mut heard, MAX_BANNER, Instant::now() + limit)
        == Some(Greeting::Ours);
    let banner = String::from_utf8_lossy(&heard[..heard.len() - if greeted { 16 } else { 0 }]);
    let banner: String = banner.trim().chars().take(200).collect();
    if greeted {
        if !banner.is_empty() {
            warn(format_args!(
                "ignoring a banner that --via printed before the far end started: '{banner}'"
            ));
        }
        return Ok((channel, launched));
    }
    let failure = match launched.reap(Duration::from_millis(500)) {
        Some(status) => {
            Failure::could_not_start(format!("{shown} ended without greeting ({status})"))
        }
        None => Failure::could_not_start(format!("{shown} did not greet within {limit:?}")),
    };
    let failure = if banner.is_empty() {
        failure
    } else {
        failure.evidence(format!("it printed '{banner}'"))
    };
    Err(failure.remedy(
        "the command must pass standard input and output through, with no terminal (no ssh -t);\n\
         give --peer-path if the tool is not on the far end's PATH, or a longer --connect-timeout",
    ))
}
