//! The byte stream between the two ends, and the greeting that opens it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::IpAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Instant;

use socket2::SockRef;

use crate::{Failure, Result, os};

/// The first 16 bytes from each end. perftest reads ours as a version that it knows.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Greeting {
    Ours,
    /// The version that it announced.
    Perftest(String),
}

impl Greeting {
    pub(super) const OURS: &[u8; 16] = b"6.06 rdma-tk/1\0\0";

    pub(super) fn recognise(bytes: &[u8]) -> Option<Self> {
        let text = std::str::from_utf8(bytes).ok().filter(|_| bytes.len() == 16)?;
        let (text, padding) = text.split_once('\0')?;
        padding.bytes().all(|byte| byte == 0).then(|| Self::from_text(text))?
    }

    pub(crate) fn from_text(text: &str) -> Option<Self> {
        let (version, rest) = text.split_once(' ').unwrap_or((text, ""));
        let (major, minor) = version.split_once('.')?;
        major.parse::<u8>().and(minor.parse::<u8>()).ok()?;
        Some(if rest.starts_with("rdma-tk/") { Self::Ours } else { Self::Perftest(version.into()) })
    }

    pub(super) fn text(&self) -> &str {
        match self {
            Self::Ours => "6.06 rdma-tk/1",
            Self::Perftest(version) => version,
        }
    }
}

pub(crate) struct Channel {
    pub(crate) reader: File,
    pub(crate) writer: File,
    /// This host's address on the route to the peer, where that is known.
    pub(crate) route: Option<IpAddr>,
}

fn unusable(error: io::Error) -> Failure {
    Failure::could_not_start(error).during("opening the control channel")
}

impl Channel {
    pub(super) fn on_socket(socket: OwnedFd) -> Result<Self> {
        let local =
            SockRef::from(&socket).local_addr().ok().and_then(|address| address.as_socket());
        // Not every socket is TCP, and the others have no delay to turn off.
        let _ = SockRef::from(&socket).set_tcp_nodelay(true);
        let route = local.map(|address| address.ip().to_canonical());
        Ok(Self {
            reader: socket.try_clone().map_err(unusable)?.into(),
            writer: socket.into(),
            route,
        })
    }

    pub(crate) fn inherited(fd: i32) -> Result<Self> {
        Self::on_socket(os::inherited_descriptor(fd).map_err(unusable)?)
    }

    pub(crate) fn on_stdio() -> Result<Self> {
        let copy = |fd| os::inherited_descriptor(fd).map(File::from).map_err(unusable);
        // sshd gives the client's address and port, and then this host's.
        let connection = std::env::var("SSH_CONNECTION").unwrap_or_default();
        let route = connection.split(' ').nth(2).and_then(|address| address.parse().ok());
        Ok(Self { reader: copy(0)?, writer: copy(1)?, route })
    }

    /// A failure shows in the read that follows, with more to say.
    pub(crate) fn greet(&mut self) {
        let _ = self.writer.write_all(Greeting::OURS);
    }

    /// Reads until `heard` ends in a greeting, or is `limit` bytes long, or the channel or the
    /// time ends. It takes nothing that follows the greeting.
    pub(super) fn hear_greeting(
        &mut self,
        heard: &mut Vec<u8>,
        limit: usize,
        deadline: Instant,
    ) -> Option<Greeting> {
        while heard.len() < limit {
            let left = deadline.checked_duration_since(Instant::now())?;
            if os::wait_readable(&[self.reader.as_fd()], left)[0] {
                let mut byte = [0];
                self.reader.read_exact(&mut byte).ok()?;
                heard.extend(byte);
                if let Some(greeting) =
                    Greeting::recognise(&heard[heard.len().saturating_sub(16)..])
                {
                    return Some(greeting);
                }
            }
        }
        None
    }

    /// Answers the client's greeting, as the far end of `--via` does.
    pub(crate) fn answer(&mut self, deadline: Instant) -> Result<Greeting> {
        let greeting = self.hear_greeting(&mut Vec::new(), 16, deadline).ok_or_else(|| {
            Failure::could_not_start("--stdio: no greeting came on standard input")
                .remedy("this option is for the far end of --via, which adds it itself")
        })?;
        self.greet();
        Ok(greeting)
    }

    /// Greets a far end that something else has started.
    pub(crate) fn open(&mut self, deadline: Instant) -> Result<Greeting> {
        self.greet();
        let greeting = self.hear_greeting(&mut Vec::new(), 16, deadline);
        greeting.ok_or_else(|| {
            Failure::could_not_start("the far end did not greet").during("reaching the peer")
        })
    }
}
