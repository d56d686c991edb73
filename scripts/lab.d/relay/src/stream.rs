//! Carries a standard stream over a call. One frame of a stream travels at a time, so a reader
//! that stops holds up its own writer and nobody else.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use crate::frame::Kind;
use crate::os;

/// A pipe's capacity, so that one read takes all that an ended job left behind.
const CHUNK: usize = 64 * 1024;

/// Sends a frame to the other end of a call.
pub(crate) type Peer = Arc<dyn Fn(Kind, u8, Vec<u8>) + Send + Sync>;

/// The thread that moves one stream, to be given the peer's frames about it.
pub(crate) type Inbox = Sender<(Kind, Vec<u8>)>;

/// Sends what `from` yields as stream `number`, until it ends or `stop` becomes readable.
pub(crate) fn send(
    mut from: File,
    stop: Option<Arc<OwnedFd>>,
    number: u8,
    peer: Peer,
) -> (Inbox, JoinHandle<()>) {
    let (inbox, replies): (Inbox, _) = mpsc::channel();
    let thread = thread::spawn(move || {
        let mut chunk = vec![0; CHUNK];
        loop {
            let [readable, stopped] =
                os::wait_readable([Some(from.as_fd()), stop.as_deref().map(AsFd::as_fd)]);
            let length = if readable { from.read(&mut chunk).unwrap_or(0) } else { 0 };
            peer(Kind::Data, number, chunk[..length].to_vec());
            if length == 0 || !matches!(replies.recv(), Ok((Kind::More, _))) || stopped {
                return;
            }
        }
    });
    (inbox, thread)
}

/// Writes stream `number` into `to`, and closes that at its end.
pub(crate) fn receive(mut to: File, number: u8, peer: Peer) -> Inbox {
    let (inbox, frames): (Inbox, _) = mpsc::channel();
    thread::spawn(move || {
        for (_, bytes) in frames.iter().take_while(|(_, bytes)| !bytes.is_empty()) {
            let reply = if to.write_all(&bytes).is_ok() { Kind::More } else { Kind::Closed };
            peer(reply, number, Vec::new());
        }
    });
    inbox
}
