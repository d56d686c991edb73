//! What passes between rdma-mesh and its agents: lines of ASCII, which any launcher carries intact.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use common::control::line::{escape_text, unescape};
use common::os;

/// An agent's first line. The number changes with the meaning of any message.
pub(super) const HELLO: &str = "rdma-mesh agent, protocol 1";
/// A `Find` of this name, which no device has, asks for all of a host's ports. The answer has a line
/// for each: its name and, if it is active, its speed. An agent stops at a kind that it does not
/// know, whereas to this an old one just answers `Unusable`.
pub(super) const LIST_PORTS: &str = "/list";
/// The id of that `Find`. It is no rail's.
pub(super) const LIST_ID: usize = 1 << 20;
/// The most that is kept of what has not been taken; beyond it, the other side is talking nonsense.
const MAX_BUFFER: usize = 16 << 20;

/// The id is that of an end of a flow, unless said otherwise.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// Either way, with no id: the sender is still there.
    Alive,
    /// Either way: bytes of an end's control channel.
    Data,
    /// To an agent: the id is the timeout in milliseconds.
    Timeout,
    /// To an agent: find the port of this name, or the best one. The id is the rail.
    Find,
    /// To an agent: start an end, with these words quoted as for a shell. The first is its device.
    /// A client may be a tool that needs no peer, and then has an empty one.
    Client,
    Server,
    /// To an agent: end an end's control channel, or kill it.
    Close,
    Kill,
    /// From an agent: a rail's port, or why it has none.
    Found,
    Unusable,
    /// From an agent: a client's standard output.
    Output,
    /// From an agent: an end's status, a space, and its standard error.
    Exit,
}

const KINDS: [(Kind, &str); 12] = [
    (Kind::Alive, "alive"),
    (Kind::Data, "data"),
    (Kind::Timeout, "timeout"),
    (Kind::Find, "find"),
    (Kind::Client, "client"),
    (Kind::Server, "server"),
    (Kind::Close, "close"),
    (Kind::Kill, "kill"),
    (Kind::Found, "found"),
    (Kind::Unusable, "unusable"),
    (Kind::Output, "output"),
    (Kind::Exit, "exit"),
];

#[derive(Debug, PartialEq)]
pub(super) struct Message {
    pub(super) kind: Kind,
    pub(super) id: usize,
    pub(super) body: Vec<u8>,
}

fn encode(kind: Kind, id: usize, body: &[u8]) -> Vec<u8> {
    format!("{} {id} {}\n", KINDS[kind as usize].1, escape_text(body)).into_bytes()
}

impl Message {
    pub(super) fn decode(line: &[u8]) -> Option<Self> {
        let line = std::str::from_utf8(line).ok()?.trim_end_matches(['\r', '\n']);
        let (name, rest) = line.split_once(' ')?;
        let (id, body) = rest.split_once(' ')?;
        let kind = KINDS.iter().find(|(_, known)| *known == name)?.0;
        Some(Self { kind, id: id.parse().ok()?, body: unescape(body)? })
    }

    pub(super) fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// The status and the standard error in an `Exit`.
    pub(super) fn exit(&self) -> (i32, String) {
        let text = self.text();
        let (status, errors) = text.split_once(' ').unwrap_or((&text, ""));
        (status.parse().unwrap_or(-1), errors.into())
    }
}

/// The reading end of a stream, and what has come that is not yet taken.
#[derive(Default)]
pub(super) struct Inlet {
    file: Option<File>,
    pub(super) buffer: Vec<u8>,
}

impl Inlet {
    pub(super) fn new(fd: impl Into<OwnedFd>) -> Self {
        Self { file: Some(fd.into().into()), buffer: Vec::new() }
    }

    pub(super) fn is_open(&self) -> bool {
        self.file.is_some()
    }

    /// Drops all but the last `bytes` of the buffer.
    pub(super) fn keep_last(&mut self, bytes: usize) {
        self.buffer.drain(..self.buffer.len().saturating_sub(bytes));
    }

    fn fill(&mut self, chunk: &mut [u8]) {
        let Some(file) = &mut self.file else { return };
        match file.read(chunk) {
            Ok(count @ 1..) if self.buffer.len() < MAX_BUFFER => {
                self.buffer.extend(&chunk[..count])
            }
            Err(error) if is_passing(&error) => {}
            _ => self.file = None,
        }
    }
}

fn is_passing(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

/// Waits until `wake` or any inlet is ready, or for `limit`, and reads what has come.
pub(super) fn receive<'a>(
    inlets: impl Iterator<Item = &'a mut Inlet>,
    wake: BorrowedFd<'_>,
    limit: Duration,
) {
    let open: Vec<_> = inlets.filter(|inlet| inlet.is_open()).collect();
    let fds = open.iter().flat_map(|inlet| &inlet.file).map(File::as_fd).chain([wake]);
    let ready = os::wait_readable(&fds.collect::<Vec<_>>(), limit);
    let mut chunk = [0; 1 << 16];
    open.into_iter()
        .zip(ready)
        .filter(|(_, ready)| *ready)
        .for_each(|(inlet, _)| inlet.fill(&mut chunk));
}

/// The writing end of a stream. It never blocks, and drops what a reader that has gone would miss.
#[derive(Default)]
pub(super) struct Outlet {
    file: Option<File>,
    pending: Vec<u8>,
}

impl Outlet {
    pub(super) fn new(fd: impl Into<OwnedFd>) -> io::Result<Self> {
        let fd = fd.into();
        os::set_nonblocking(fd.as_fd())?;
        Ok(Self { file: Some(fd.into()), pending: Vec::new() })
    }

    pub(super) fn queue(&mut self, bytes: &[u8]) {
        self.pending.extend(bytes);
    }

    pub(super) fn send(&mut self, kind: Kind, id: usize, body: impl AsRef<[u8]>) {
        self.queue(&encode(kind, id, body.as_ref()));
    }

    /// Writes what can be written at once, and says whether that was all.
    pub(super) fn flush(&mut self) -> bool {
        let file = self.file.as_mut().filter(|_| !self.pending.is_empty());
        match file.map(|file| file.write(&self.pending)) {
            Some(Ok(count)) => drop(self.pending.drain(..count)),
            Some(Err(error)) if is_passing(&error) && self.pending.len() < MAX_BUFFER => {}
            Some(Err(_)) => *self = Self::default(),
            None => self.pending.clear(),
        }
        self.pending.is_empty()
    }
}

/// How long to wait for input: briefly while some output has yet to be written.
pub(super) fn patience(flushed: bool) -> Duration {
    Duration::from_millis(if flushed { 100 } else { 2 })
}

/// How often each side says that it is there.
pub(super) fn heartbeat(timeout: Duration) -> Duration {
    (timeout / 8).min(Duration::from_secs(1))
}

#[cfg(test)]
mod tests {
    use common::control::line::take_lines;

    use super::*;

    #[test]
    fn any_bytes_cross_as_one_line_of_ascii_however_it_is_cut() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut buffer = Vec::new();
        for id in 0..5000 {
            let body: Vec<_> = (0..random.usize(..20)).map(|_| random.u8(..)).collect();
            let kind = KINDS[id % KINDS.len()].0;
            let line = encode(kind, id, &body);
            let (head, tail) = line.split_at(random.usize(..line.len()));
            buffer.extend(head);
            assert!(line.is_ascii() && take_lines(&mut buffer).is_empty());
            buffer.extend(tail);
            let decoded: Vec<_> =
                take_lines(&mut buffer).iter().map(|l| Message::decode(l)).collect();
            assert_eq!(decoded, [Some(Message { kind, id, body })]);
        }
    }
}
