//! This process's share of the simulated hardware: every queue and region, under one lock.
//!
//! Whichever thread holds the lock does the hardware's work (`progress`): the program's own when
//! it posts or polls, and otherwise one thread of ours (`engine`).

mod cq;
pub(crate) mod describe;
mod drain;
mod duplicates;
mod engine;
mod fetched;
mod iwarp;
mod memory;
mod modify;
mod paging;
mod post;
mod progress;
mod qp;
mod qp_faults;
mod receive;
mod region;
mod requester;
mod responder;
mod srd;
mod windows;

use std::any::Any;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub(crate) use cq::{Cq, CqRing};
pub(crate) use engine::{await_entry, leave_fabric, poll, send, with};
pub(crate) use iwarp::Stream;
pub(crate) use memory::Change;
pub(crate) use post::{Datagram, Fate, Request};
pub(crate) use qp::{Qp, QpSetup, grant};
use rdma_sys::ibv_port_state::{self, IBV_PORT_ACTIVE, IBV_PORT_DOWN};
pub(crate) use receive::ReceiveQueue;
pub(crate) use region::Region;
pub(crate) use srd::{Peer, SRD};
pub(crate) use windows::{Bind, KeyWork};

use crate::config::{Device, Fault, Port, QpFault, fault};
use crate::events::Reporter;
use crate::fabric::{Counters, Inbox, ProcessId, Switch, Wire};
use crate::os::{NEVER, Nanos};
use crate::{Errno, require};

/// Names a protection domain, CQ, receive queue or other object within this process.
pub(crate) type Id = u32;

static PORTS_WENT_DOWN: AtomicBool = AtomicBool::new(false);
static DEVICES_DIED: AtomicBool = AtomicBool::new(false);

pub(crate) fn port_state(port: &Port) -> ibv_port_state::Type {
    if PORTS_WENT_DOWN.load(Relaxed) { IBV_PORT_DOWN } else { port.state }
}

pub(crate) fn is_dead() -> bool {
    DEVICES_DIED.load(Relaxed)
}

/// Whether a port passes packets whose payload is `bytes`.
pub(crate) fn carries(port: &Port, bytes: u32) -> bool {
    let too_large = |limit| u64::from(bytes) > limit;
    port.state == IBV_PORT_ACTIVE
        && bytes <= port.mtu
        && !(fault(Fault::CableCut) || fault(Fault::PortDown))
        && !crate::config::faults().number(Fault::DropLarge).is_some_and(too_large)
}

pub(crate) struct Adapter {
    qps: BTreeMap<u32, Box<Qp>>,
    pub core: Core,
    inbox: &'static Inbox,
    /// Open contexts, which hear of what happens to a device.
    pub contexts: Vec<(&'static Device, Reporter)>,
    /// The queue pairs attached to each multicast GID and LID.
    groups: BTreeMap<([u8; 16], u16), Vec<u32>>,
    engine: engine::Engine,
    /// What a front end keeps under the same lock. A forked child starts without it.
    pub front_end: Option<Box<dyn Any + Send>>,
}

/// What a queue pair works with.
pub(crate) struct Core {
    pub cqs: cq::Cqs,
    pub receive_queues: BTreeMap<Id, ReceiveQueue>,
    pub regions: memory::Regions,
    windows: windows::Windows,
    /// On EFA, the address handles by their numbers.
    pub peers: srd::Peers,
    wire: Wire,
    counters: Counters,
    /// Queue pairs with something to send, taking turns by port, far process and far port.
    lanes: BTreeMap<(u32, ProcessId, u32), VecDeque<u32>>,
    /// Retry timers, with their queue pairs.
    timers: BinaryHeap<Reverse<(Nanos, u32)>>,
    /// When something that had to wait is worth trying again.
    retry_at: Nanos,
    last_poll: Nanos,
    /// Queue pairs whose CQ has overrun.
    doomed: Vec<u32>,
    /// The payload being sent.
    scratch: Vec<u8>,
    random: fastrand::Rng,
    last_id: Id,
    /// How many objects depend on each one.
    users: BTreeMap<Id, u32>,
    /// By the device's first port.
    qps_per_device: BTreeMap<u32, u32>,
}

impl Adapter {
    fn new(switch: &'static Switch, inbox: &'static Inbox) -> Self {
        // Keys begin with the process's number, and EFA's have only 24 bits.
        let is_efa = crate::config::config().host.ports().any(|port| port.efa);
        let core = Core {
            cqs: cq::Cqs::default(),
            receive_queues: BTreeMap::new(),
            regions: memory::Regions::new(if is_efa { switch.me % 128 } else { switch.me }),
            windows: windows::Windows::default(),
            peers: srd::Peers::new(),
            wire: Wire::new(switch),
            counters: Counters::new(switch),
            lanes: BTreeMap::new(),
            timers: BinaryHeap::new(),
            retry_at: NEVER,
            last_poll: 0,
            doomed: Vec::new(),
            scratch: Vec::new(),
            random: crate::os::random_numbers(),
            last_id: 0,
            users: BTreeMap::new(),
            qps_per_device: BTreeMap::new(),
        };
        let (qps, contexts, groups, engine) = Default::default();
        Self { qps, core, inbox, contexts, groups, engine, front_end: None }
    }

    /// A live queue pair, beside what it works with.
    pub(crate) fn qp(&mut self, number: u32) -> (&mut Qp, &mut Core) {
        (self.qps.get_mut(&number).expect("the queue pair was destroyed"), &mut self.core)
    }
}

impl Core {
    pub(crate) fn new_id(&mut self) -> Id {
        self.last_id += 1;
        self.last_id
    }

    pub(crate) fn hold(&mut self, id: Id) {
        *self.users.entry(id).or_default() += 1;
    }

    pub(crate) fn release(&mut self, id: Id) {
        if let Some(count) = self.users.remove(&id).filter(|&count| count > 1) {
            self.users.insert(id, count - 1);
        }
    }

    pub(crate) fn require_unused(&self, id: Id) -> Result<(), Errno> {
        require(!self.users.contains_key(&id) || fault(QpFault::DestroyInUse), libc::EBUSY)
    }

    pub(crate) fn receive_queue(&mut self, id: Id) -> &mut ReceiveQueue {
        self.receive_queues.get_mut(&id).expect("the receive queue was destroyed")
    }

    fn try_again_at(&mut self, time: Nanos) {
        self.retry_at = self.retry_at.min(time);
    }
}
