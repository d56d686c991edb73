//! An open device node, with the objects that were made through it.
//!
//! An object's handle is the adapter's own name for it. As in the kernel, a handle is good only
//! on the node that made it, and closing the node destroys what is left.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_int;
use std::fs::File;
use std::os::fd::IntoRawFd;
use std::sync::Arc;

use super::abi::CreateQp;
use super::efa::Pages;
use super::events::{ASYNCHRONOUS, EventFile};
use super::rings::{ReceiveRing, Record, WorkRing};
use crate::adapter::{self, Adapter, Id};
use crate::config::{Device, faults};
use crate::work::Completion;
use crate::{Errno, require};

pub(super) struct Context {
    pub device: &'static Device,
    pub events: Arc<EventFile>,
    /// The program's end of `events`, until it asks for it.
    pub async_fd: Option<File>,
    /// The provider's calls lead to the adapter.
    pub has_doorbells: bool,
    pub doorbell_pages: BTreeSet<Id>,
    pub pages: Pages,
    pub domains: BTreeSet<Id>,
    /// Regions by lkey, and address handles, each with its domain.
    pub regions: BTreeMap<u32, Id>,
    pub addresses: BTreeMap<Id, Id>,
    /// By the program's descriptor.
    pub channels: BTreeMap<c_int, Arc<EventFile>>,
    pub cqs: BTreeMap<Id, Cq>,
    pub srqs: BTreeMap<Id, Srq>,
    pub qps: BTreeMap<u32, Qp>,
}

pub(super) struct Cq {
    /// The address of libibverbs' object, which events carry.
    pub user: u64,
    pub channel: Option<Arc<EventFile>>,
    /// The provider's last request for an event.
    pub arming: Record,
    /// The provider's calls, if the CQ is an extended one.
    pub start_poll: usize,
    pub end_poll: usize,
    /// A completion that a fault has yet to repeat.
    pub owed: Option<Completion>,
}

impl Cq {
    pub(super) fn new(user: u64, channel: Option<Arc<EventFile>>, arming: Record) -> Self {
        Self { user, channel, arming, start_poll: 0, end_poll: 0, owed: None }
    }
}

pub(super) struct Srq {
    pub user: u64,
    pub pd: Id,
    pub receives: ReceiveRing,
    /// The queue pair that a sink gave the last receive to.
    pub last_dealt: u32,
}

pub(super) struct Qp {
    pub user: u64,
    pub sends: Box<dyn WorkRing>,
    pub receives: Box<dyn WorkRing>,
    /// The multicast groups that it is attached to.
    pub groups: BTreeSet<([u8; 16], u16)>,
    /// The provider's `wr_complete`, if the queue pair is an extended one.
    pub wr_complete: usize,
    /// The driver only reports it, since the provider marks each request itself.
    pub signals_all: bool,
}

impl Qp {
    pub(super) fn new(request: &CreateQp, sends: impl WorkRing, receives: impl WorkRing) -> Self {
        let (sends, receives) = (Box::new(sends), Box::new(receives));
        let (user, signals_all) = (request.user, request.signal_all != 0);
        Self { user, sends, receives, groups: BTreeSet::new(), wr_complete: 0, signals_all }
    }
}

type Contexts = BTreeMap<c_int, Context>;

/// Runs `action` on this process's open nodes, which the adapter keeps under its lock.
fn with_all<T>(adapter: &mut Adapter, action: impl FnOnce(&mut Contexts, &mut Adapter) -> T) -> T {
    let mut all = adapter.front_end.take().unwrap_or_else(|| Box::new(Contexts::new()));
    let result = action(all.downcast_mut().expect("a process has one front end"), adapter);
    adapter.front_end = Some(all);
    result
}

/// Runs `action` on the node that is open as `fd`.
pub(super) fn with<T>(
    adapter: &mut Adapter,
    fd: c_int,
    action: impl FnOnce(&mut Context, &mut Adapter) -> Result<T, Errno>,
) -> Result<T, Errno> {
    with_all(adapter, |all, adapter| action(all.get_mut(&fd).ok_or(libc::EBADF)?, adapter))
}

/// What a node gives to `mmap`.
pub(crate) enum Mapping {
    /// A doorbell page, which nothing reads.
    Blank,
    /// The same offset of this file.
    File(c_int),
}

/// `None` if no node is open as `fd`.
pub(crate) fn mapping(fd: c_int) -> Option<Mapping> {
    let of = |context: &Context| context.pages.fd().map_or(Mapping::Blank, Mapping::File);
    adapter::with(|adapter| with_all(adapter, |all, _| all.get(&fd).map(of)))
}

/// Opens a device's node, which is /dev/null to the real kernel.
pub(crate) fn open(device: &'static Device) -> Result<c_int, Errno> {
    let node = File::options().read(true).write(true).open("/dev/null");
    let node = node.map_err(|error| error.raw_os_error().unwrap_or(libc::EIO))?;
    let (events, async_fd) = EventFile::new(ASYNCHRONOUS)?;
    let context = Context {
        device,
        events,
        async_fd: Some(async_fd),
        has_doorbells: false,
        doorbell_pages: BTreeSet::new(),
        pages: Pages::default(),
        domains: BTreeSet::new(),
        regions: BTreeMap::new(),
        addresses: BTreeMap::new(),
        channels: BTreeMap::new(),
        cqs: BTreeMap::new(),
        srqs: BTreeMap::new(),
        qps: BTreeMap::new(),
    };
    let fd = node.into_raw_fd();
    // An open that the provider gave up on may have left this number behind.
    close(fd);
    adapter::with(|adapter| {
        adapter.contexts.push((device, context.events.reporter(fd as u64)));
        with_all(adapter, |all, _| all.insert(fd, context));
    });
    Ok(fd)
}

pub(super) fn close(fd: c_int) {
    adapter::with(|adapter| {
        adapter.contexts.retain(|(_, listener)| listener.element != fd as usize);
        let Some(context) = with_all(adapter, |all, _| all.remove(&fd)) else { return };
        for (number, qp) in context.qps {
            for (gid, lid) in qp.groups {
                let _ = adapter.detach(number, gid, lid);
            }
            let _ = adapter.destroy_qp(number);
        }
        let core = &mut adapter.core;
        core.receive_queues.retain(|id, _| !context.srqs.contains_key(id));
        core.peers.retain(|_, peer| !context.addresses.contains_key(&peer.handle));
        for id in context.cqs.into_keys() {
            core.cqs.remove(id);
        }
        for lkey in context.regions.into_keys() {
            core.regions.deregister(lkey);
        }
        adapter.publish_counters();
    });
}

/// Lets a verb's faults strike. On a dead device only the verbs that give something up work.
pub(super) fn enter(verb: &str) -> Result<(), Errno> {
    faults().enter(verb)?;
    let makes =
        ["open", "alloc", "reg", "create", "modify_qp"].iter().any(|it| verb.starts_with(it));
    require(!(makes && adapter::is_dead()), libc::EIO)
}

impl Context {
    pub(super) fn domain(&self, handle: u32) -> Result<Id, Errno> {
        self.domains.get(&handle).copied().ok_or(libc::EINVAL)
    }

    pub(super) fn qp(&mut self, handle: u32) -> Result<&mut Qp, Errno> {
        self.qps.get_mut(&handle).ok_or(libc::EINVAL)
    }

    pub(super) fn cq(&mut self, handle: u32) -> Result<&mut Cq, Errno> {
        self.cqs.get_mut(&handle).ok_or(libc::EINVAL)
    }

    pub(super) fn srq(&mut self, handle: u32) -> Result<&mut Srq, Errno> {
        self.srqs.get_mut(&handle).ok_or(libc::EINVAL)
    }
}
