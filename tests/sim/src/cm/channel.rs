//! Event channels, and the messages that travel to them from this process and from others.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};

use super::abi::Parameters;
use crate::config::config;
use crate::pipe::Pipe;
use crate::plain::{Plain, blank, copy_in};
use crate::socket_address::Storage;
use crate::work::array;
use crate::{Errno, os};

/// An id, as any process on the fabric can name it.
#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Mailbox {
    pub channel: u64,
    pub id: u64,
}

/// An event on its way to an id. It has no padding.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Message {
    pub to: u32,
    /// As in `enum rdma_cm_event_type`.
    pub kind: u32,
    pub status: i32,
    /// The membership that a multicast event is about.
    pub membership: u32,
    pub sender: Mailbox,
    /// The sender's address and the receiver's.
    pub addresses: [Storage; 2],
    pub gid: [u8; 16],
    pub lid: u16,
    pub gid_type: u8,
    pub traffic_class: u8,
    pub mtu: u32,
    /// The first PSN that the sender expects.
    pub psn: u64,
    pub parameters: Parameters,
}

impl Plain for Message {}

impl Message {
    pub(super) fn new(kind: u32, status: i32) -> Self {
        Self { kind, status, ..blank() }
    }
}

pub(super) fn directory() -> PathBuf {
    config().fabric.join("cm")
}

fn path(channel: u64) -> PathBuf {
    directory().join(format!("channel-{channel:x}"))
}

impl Mailbox {
    /// Whether its process still has the channel.
    pub(super) fn is_alive(self) -> bool {
        Pipe::reach(&path(self.channel)).is_some()
    }

    /// Says whether the message could be left there.
    pub(super) fn send(self, message: Message) -> bool {
        let message = Message { to: self.id as u32, ..message };
        // SAFETY: the struct is that long, and has no padding.
        let bytes = unsafe { array((&raw const message).cast::<u8>(), size_of::<Message>()) };
        Pipe::reach(&path(self.channel)).is_some_and(|pipe| pipe.send(bytes))
    }
}

pub(super) struct Channel {
    pub name: u64,
    pipe: Pipe,
    /// What the program's descriptor was open to. It may have closed that since.
    identity: Option<(u64, u64)>,
}

impl Channel {
    pub(super) fn receive(&self) -> Option<Message> {
        let mut bytes = [0; size_of::<Message>()];
        self.pipe.receive(&mut bytes).then(|| copy_in(&bytes))
    }

    /// Takes back the unread messages that are `unwanted`.
    pub(super) fn withdraw(&self, unwanted: impl Fn(&Message) -> bool) -> Vec<Message> {
        let taken = self.pipe.withdraw(size_of::<Message>(), |bytes| unwanted(&copy_in(bytes)));
        taken.iter().map(|bytes| copy_in(bytes)).collect()
    }
}

/// By the program's descriptor.
static CHANNELS: Mutex<BTreeMap<c_int, Arc<Channel>>> = Mutex::new(BTreeMap::new());
/// The process that last opened one. No other, such as a forked child, need take the lock.
static OWNER: AtomicU32 = AtomicU32::new(0);

fn channels() -> MutexGuard<'static, BTreeMap<c_int, Arc<Channel>>> {
    CHANNELS.lock().expect("a panic aborts")
}

pub(super) fn find(fd: c_int) -> Option<Arc<Channel>> {
    if OWNER.load(SeqCst) != std::process::id() {
        return None;
    }
    channels().get(&fd).filter(|channel| channel.identity == os::identity(fd)).cloned()
}

pub(crate) fn is_channel(fd: c_int) -> bool {
    find(fd).is_some()
}

/// Opens a channel, and clears away those that the program has closed.
pub(crate) fn open() -> Result<c_int, Errno> {
    let _ = std::fs::create_dir(directory());
    let name = os::random_numbers().u64(..);
    let (pipe, theirs) = Pipe::at(&path(name))?;
    let identity = os::identity(theirs.as_raw_fd());
    let mut channels = channels();
    if OWNER.swap(std::process::id(), SeqCst) != std::process::id() {
        channels.clear();
    }
    channels.retain(|&fd, old| {
        old.identity == os::identity(fd) || {
            let _ = std::fs::remove_file(path(old.name));
            false
        }
    });
    let fd = theirs.into_raw_fd();
    channels.insert(fd, Arc::new(Channel { name, pipe, identity }));
    Ok(fd)
}
