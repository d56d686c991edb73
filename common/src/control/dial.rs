//! Reaching a listening peer over TCP.
//!
//! Scripts start the server and the client together, so a refusal is retried until the time is up.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::thread;
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};

use super::channel::Channel;
use super::greeting::Greeting;
use crate::failure::Kind;
use crate::os::AbandonableThread;
use crate::{Failure, Result};

const RETRY_PAUSE: Duration = Duration::from_millis(25);
/// One address that swallows packets must leave time for the others.
const LONGEST_ATTEMPT: Duration = Duration::from_secs(3);

/// The resolver has no deadline of its own, so it gets a thread that can be left behind.
fn resolve(host: &str, port: u16, limit: Duration) -> Result<Vec<SocketAddr>> {
    let name = (host.to_owned(), port);
    let resolver = AbandonableThread::spawn(move || name.to_socket_addrs().map(Vec::from_iter))?;
    let found = resolver.wait(limit).unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into()));
    found.map_err(|error| {
        Failure::could_not_start(format!("the name '{host}' does not resolve"))
            .of_kind(Kind::NoServer)
            .evidence(error)
            .remedy("check its spelling, or give an address")
    })
}

fn attempt(to: SocketAddr, from: Option<IpAddr>, limit: Duration) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(to), Type::STREAM, None)?;
    if let Some(from) = from {
        socket.bind(&SocketAddr::new(from, 0).into())?;
    }
    socket.connect_timeout(&to.into(), limit.clamp(RETRY_PAUSE, LONGEST_ATTEMPT))?;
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
            ))
            .of_kind(Kind::NoServer);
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
