//! The byte stream between the two ends, and the greeting that opens it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use anyhow::Context;
use socket2::SockRef;

use super::greeting::Greeting;
use crate::{Failure, Result, os};

/// The client is the end that describes what is to be done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Client,
    Server,
}

crate::text::names!(Side { Client = "client", Server = "server" });

impl Side {
    pub(crate) fn other(self) -> Self {
        if self == Self::Client { Self::Server } else { Self::Client }
    }
}

pub(crate) struct Channel {
    pub(crate) reader: File,
    pub(crate) writer: File,
    /// This host's address on the route to the peer, where that is known.
    pub(crate) route: Option<IpAddr>,
}

const OPENING: &str = "opening the control channel";

impl Channel {
    pub(crate) fn on_socket(socket: OwnedFd) -> Result<Self> {
        let local =
            SockRef::from(&socket).local_addr().ok().and_then(|address| address.as_socket());
        // Not every socket is TCP, and the others have no delay to turn off.
        let _ = SockRef::from(&socket).set_tcp_nodelay(true);
        let route = local.map(|address| address.ip().to_canonical());
        Ok(Self {
            reader: socket.try_clone().context(OPENING)?.into(),
            writer: socket.into(),
            route,
        })
    }

    pub(crate) fn inherited(fd: i32) -> Result<Self> {
        Self::on_socket(os::inherited_descriptor(fd).context(OPENING)?)
    }

    pub(crate) fn on_stdio() -> Result<Self> {
        let copy = |fd: BorrowedFd<'_>| fd.try_clone_to_owned().map(File::from).context(OPENING);
        // sshd gives the client's address and port, and then this host's.
        let connection = std::env::var("SSH_CONNECTION").unwrap_or_default();
        let route = connection.split(' ').nth(2).and_then(|address| address.parse().ok());
        Ok(Self { reader: copy(io::stdin().as_fd())?, writer: copy(io::stdout().as_fd())?, route })
    }

    /// A failure shows in the read that follows, with more to say.
    pub(super) fn greet(&mut self) {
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

    /// Answers the client's greeting, as the peer of `--via` does.
    pub(crate) fn answer(&mut self, deadline: Instant) -> Result<Greeting> {
        let greeting = self.hear_greeting(&mut Vec::new(), 16, deadline).ok_or_else(|| {
            Failure::could_not_start("--stdio: no greeting came on standard input")
                .remedy("this option is for the peer of --via, which adds it itself")
        })?;
        self.greet();
        Ok(greeting)
    }

    /// Greets a peer that something else has started.
    pub(crate) fn open(&mut self, deadline: Instant) -> Result<Greeting> {
        self.greet();
        let greeting = self.hear_greeting(&mut Vec::new(), 16, deadline);
        greeting.ok_or_else(|| {
            Failure::could_not_start("the peer did not greet").during("reaching the peer")
        })
    }
}
