//! The listening end. It sorts real clients from everything else that finds an open port, and
//! serves each in a child process, since a thread stuck in a provider cannot be killed.

use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::Context;
use socket2::{Domain, Socket, Type};

use super::frame::Frame;
use super::greeting::Greeting;
use crate::failure::Kind;
use crate::os::{self, Signals};
use crate::{Failure, Result};

/// A child's status when its caller greeted but never described a test.
pub(crate) const NOT_A_CLIENT: u8 = 75;
/// Beyond this many callers, the one that has waited longest is dropped.
const MAX_CALLERS: usize = 64;
/// A script's next client can arrive while the last one's queues are still being freed.
const BUSY_GRACE: Duration = Duration::from_millis(700);
const RECHECK: Duration = Duration::from_millis(20);

fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.bind(&address.into())?;
    socket.listen(128)?;
    socket.set_nonblocking(true)?;
    Ok(socket.into())
}

fn open_port(address: Option<IpAddr>, port: u16) -> Result<TcpListener> {
    let bound = match bind((address.unwrap_or(Ipv6Addr::UNSPECIFIED.into()), port).into()) {
        Err(error) if address.is_none() && error.kind() != ErrorKind::AddrInUse => {
            bind((Ipv4Addr::UNSPECIFIED, port).into())
        }
        bound => bound,
    };
    bound.map_err(|error| {
        let remedy = match error.kind() {
            ErrorKind::AddrInUse => format!(
                "stop what holds it (ss -ltnp sport = {port}), or give both ends another -p"
            ),
            ErrorKind::AddrNotAvailable => "give --bind an address of this host".into(),
            _ => "give both ends another -p, above 1023".into(),
        };
        Failure::could_not_start(error)
            .of_kind(Kind::CannotListen)
            .during(format_args!("listening on port {port}"))
            .remedy(remedy)
    })
}

#[derive(PartialEq)]
enum Stage {
    Greeting,
    /// It has greeted, and has had no answer yet.
    Heard(Greeting),
    /// It has been answered, and its first message is awaited.
    Answered(Greeting),
    /// It has been told that this end is busy, and is left to close first.
    TurnedAway,
}

struct Caller {
    stream: TcpStream,
    heard: Vec<u8>,
    since: Instant,
    stage: Stage,
    /// Whether it has sent bytes that are left unread for now, so that waiting on it would spin.
    unread: bool,
}

enum Next {
    Wait,
    Drop,
    Serve(Greeting),
}

impl Caller {
    fn advance(&mut self, busy: bool) -> Next {
        let mut buffer = [0; 4096];
        let read = match self.stage {
            Stage::Greeting => self.stream.read(&mut buffer[..16 - self.heard.len()]),
            Stage::TurnedAway => self.stream.read(&mut buffer),
            _ => self.stream.peek(&mut buffer),
        };
        let bytes = match read {
            Err(error) if error.kind() == ErrorKind::WouldBlock => &[][..],
            Ok(0) | Err(_) => return Next::Drop,
            Ok(count) => &buffer[..count],
        };
        match &self.stage {
            Stage::Greeting => return self.hear(bytes, busy),
            Stage::TurnedAway => {}
            _ if busy && self.since.elapsed() > BUSY_GRACE => return self.turn_away(),
            _ if busy => self.unread = true,
            Stage::Heard(greeting) => {
                (self.stage, self.unread) = (Stage::Answered(greeting.clone()), false);
                let _ = self.stream.write_all(Greeting::OURS);
            }
            Stage::Answered(Greeting::Ours) if !bytes.contains(&b'\n') => {
                self.unread = !bytes.is_empty()
            }
            Stage::Answered(_) if bytes.len() < 4 => self.unread = !bytes.is_empty(),
            Stage::Answered(greeting) => return Next::Serve(greeting.clone()),
        }
        Next::Wait
    }

    fn hear(&mut self, bytes: &[u8], busy: bool) -> Next {
        self.heard.extend(bytes);
        match Greeting::recognise(&self.heard) {
            Some(greeting) => {
                self.stage = Stage::Heard(greeting);
                self.advance(busy)
            }
            None if self.heard.len() == 16 => Next::Drop,
            None => Next::Wait,
        }
    }

    fn turn_away(&mut self) -> Next {
        let busy = Failure::could_not_start("it is busy with another client")
            .remedy("try again later, or start another server with its own -p");
        let error = Frame::from_failure("error", &busy).encode();
        let _ = match self.stage {
            Stage::Heard(Greeting::Ours) => {
                self.stream.write_all(&[Greeting::OURS, error.as_bytes()].concat())
            }
            Stage::Answered(Greeting::Ours) => self.stream.write_all(error.as_bytes()),
            _ => return Next::Drop,
        };
        let _ = self.stream.shutdown(Shutdown::Write);
        (self.stage, self.unread) = (Stage::TurnedAway, false);
        Next::Wait
    }
}

/// How clients are served.
pub(crate) struct Service<'a> {
    /// Whether to go on after the first client, until a signal comes.
    pub(crate) keeps_serving: bool,
    /// How long a caller gets to show that it is a client.
    pub(crate) caller_timeout: Duration,
    /// The name that a child of this program is started under.
    pub(crate) program: &'a str,
    /// Its arguments, for the client on this descriptor, which has greeted and been greeted.
    pub(crate) arguments: &'a dyn Fn(RawFd, &Greeting) -> Vec<String>,
}

pub(crate) struct Listener {
    socket: TcpListener,
    callers: Vec<Caller>,
    child: Option<Child>,
}

/// The status of a test that took place.
fn outcome(status: ExitStatus) -> Option<u8> {
    if status.signal() == Some(libc::SIGPIPE) {
        os::die_by(libc::SIGPIPE);
    }
    let code = status.code().map(|code| code as u8).unwrap_or_else(|| {
        let failure = Failure::broke(format!("the process that served the client died ({status})"))
            .remedy("if nobody killed it, the provider crashed: see dmesg, and try rdma-cqprobe");
        failure.report();
        failure.status as u8
    });
    (code != NOT_A_CLIENT).then_some(code)
}

impl Listener {
    /// Without an `address` it listens on all.
    pub(crate) fn open(address: Option<IpAddr>, port: u16) -> Result<Self> {
        Ok(Self { socket: open_port(address, port)?, callers: Vec::new(), child: None })
    }

    /// Gives the status of the client that was served.
    pub(crate) fn serve(mut self, service: &Service<'_>, signals: &Signals) -> Result<ExitCode> {
        let mut stopped_by = None;
        loop {
            self.wait(signals);
            if let Some(signal) = signals.take() {
                stopped_by = Some(signal);
                if let Some(child) = &self.child {
                    os::send_signal(child, signal);
                }
            }
            let ended = self.child.as_mut().and_then(|child| child.try_wait().ok().flatten());
            if ended.is_some() {
                self.child = None;
            }
            if let (Some(signal), None) = (stopped_by, &self.child) {
                os::die_by(signal);
            }
            match ended.and_then(outcome) {
                Some(status) if !service.keeps_serving => return Ok(ExitCode::from(status)),
                _ => self.attend(service)?,
            }
        }
    }

    fn wait(&self, signals: &Signals) {
        let awaited =
            self.callers.iter().filter(|caller| !caller.unread).map(|caller| caller.stream.as_fd());
        let fds: Vec<_> =
            [signals.as_fd(), self.socket.as_fd()].into_iter().chain(awaited).collect();
        os::wait_readable(&fds, if self.callers.is_empty() { Duration::MAX } else { RECHECK });
    }

    fn attend(&mut self, service: &Service<'_>) -> Result<()> {
        for (stream, _) in std::iter::from_fn(|| self.socket.accept().ok()).take(MAX_CALLERS / 4) {
            if self.callers.len() == MAX_CALLERS {
                self.callers.remove(0);
            }
            if stream.set_nonblocking(true).is_ok() {
                let (heard, since) = (Vec::new(), Instant::now());
                self.callers.push(Caller {
                    stream,
                    heard,
                    since,
                    stage: Stage::Greeting,
                    unread: false,
                });
            }
        }
        for mut caller in std::mem::take(&mut self.callers) {
            match caller.advance(self.child.is_some()) {
                Next::Wait if caller.since.elapsed() < service.caller_timeout => {
                    self.callers.push(caller)
                }
                Next::Wait | Next::Drop => {}
                Next::Serve(greeting) => {
                    let started = start_child(service, &caller.stream, &greeting);
                    self.child = Some(started.context("starting a process for the client")?);
                }
            }
        }
        Ok(())
    }
}

fn start_child(
    service: &Service<'_>,
    stream: &TcpStream,
    greeting: &Greeting,
) -> anyhow::Result<Child> {
    stream.set_nonblocking(false)?;
    let program = std::env::current_exe().context("finding this program")?;
    let mut command = Command::new(&program);
    command.arg0(service.program).args((service.arguments)(stream.as_raw_fd(), greeting));
    os::pass_descriptor(&mut command, stream.as_raw_fd());
    os::die_with_parent(&mut command);
    command.spawn().with_context(|| format!("running {}", program.display()))
}
