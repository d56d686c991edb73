//! This process's packets in flight: on their way out, or here and not yet due.

use std::collections::{BTreeMap, VecDeque};

use super::inbox::Inbox;
use super::packet::Packet;
use super::switch::{ProcessId, Switch};
use crate::os::{NEVER, Nanos};

type Parcel = (Packet, Vec<u8>);

/// The way to one other process.
struct Link {
    inbox: Inbox,
    ring: usize,
    /// What found the ring full.
    backlog: VecDeque<Parcel>,
    crowded_since: Option<Nanos>,
    /// The doorbell is to be rung, urgently or not.
    unannounced: Option<bool>,
}

pub(crate) struct Wire {
    pub switch: &'static Switch,
    links: BTreeMap<ProcessId, Link>,
    /// By arrival time, then by order of sending.
    waiting: BTreeMap<(Nanos, u64), Parcel>,
    parcels: u64,
    /// The first of them is due, but its receiver is not ready.
    pub stalled: bool,
}

impl Wire {
    pub(crate) fn new(switch: &'static Switch) -> Self {
        Self {
            switch,
            links: BTreeMap::new(),
            waiting: BTreeMap::new(),
            parcels: 0,
            stalled: false,
        }
    }

    fn link(&mut self, to: ProcessId) -> Option<&mut Link> {
        if to != self.switch.me && !self.links.contains_key(&to) && self.switch.is_alive(to) {
            let inbox = match Inbox::open(to, false) {
                Ok(inbox) => inbox,
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => return None,
                Err(error) => crate::die(format!("cannot reach another process: {error}")),
            };
            let (ring, backlog) = (inbox.claim(self.switch), VecDeque::new());
            let link = Link { inbox, ring, backlog, crowded_since: None, unannounced: None };
            self.links.insert(to, link);
        }
        self.links.get_mut(&to)
    }

    /// Whether a process is there, as far as this one has noticed.
    pub(crate) fn reaches(&mut self, to: ProcessId) -> bool {
        to == self.switch.me || self.link(to).is_some()
    }

    /// Since when data for a process has had to wait, if it must.
    pub(crate) fn crowded_since(&mut self, to: ProcessId, now: Nanos) -> Option<Nanos> {
        let link = self.links.get_mut(&to)?;
        let crowded = link.inbox.ring(link.ring).is_crowded() || !link.backlog.is_empty();
        link.crowded_since = crowded.then(|| link.crowded_since.unwrap_or(now));
        link.crowded_since
    }

    pub(crate) fn send(&mut self, to: ProcessId, packet: &Packet, payload: &[u8]) {
        if to == self.switch.me {
            self.keep(packet, payload);
        } else if let Some(link) = self.link(to) {
            if !(link.backlog.is_empty() && link.inbox.ring(link.ring).push(packet, payload)) {
                link.backlog.push_back((*packet, payload.to_vec()));
            }
            *link.unannounced.get_or_insert(false) |= packet.is_one_sided();
        }
    }

    /// Has a process woken, to find that a ring it writes to has room again.
    pub(crate) fn offer_room(&mut self, to: ProcessId) {
        if let Some(link) = self.link(to) {
            link.unannounced = Some(true);
        }
    }

    /// Rings the doorbell of every process that has been sent something.
    pub(crate) fn announce(&mut self) {
        for link in self.links.values_mut() {
            let ring = link.inbox.ring(link.ring);
            while link
                .backlog
                .front()
                .is_some_and(|it| !ring.is_crowded() && ring.push(&it.0, &it.1))
            {
                link.backlog.pop_front();
                link.unannounced = Some(true);
            }
            if let Some(urgent) = link.unannounced.take() {
                link.inbox.doorbell().ring(urgent);
            }
        }
    }

    /// Holds a packet for this process until it is due.
    pub(crate) fn keep(&mut self, packet: &Packet, payload: &[u8]) {
        self.parcels += 1;
        self.waiting.insert((packet.due, self.parcels), (*packet, payload.to_vec()));
    }

    pub(crate) fn waiting(&self) -> impl ExactSizeIterator<Item = &Packet> {
        self.waiting.values().map(|parcel| &parcel.0)
    }

    pub(crate) fn next_due(&self) -> Nanos {
        self.waiting().next().map_or(NEVER, |packet| packet.due)
    }

    pub(crate) fn take_next(&mut self) -> Option<Parcel> {
        self.waiting.pop_first().map(|(_, parcel)| parcel)
    }

    pub(crate) fn has_links(&self) -> bool {
        !self.links.is_empty()
    }

    pub(crate) fn dead_peers(&self) -> Vec<ProcessId> {
        self.links.keys().copied().filter(|&peer| !self.switch.is_alive(peer)).collect()
    }

    pub(crate) fn forget(&mut self, peer: ProcessId) {
        self.links.remove(&peer);
        let _ = std::fs::remove_file(Inbox::path(peer));
    }
}
