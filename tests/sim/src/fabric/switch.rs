//! The tables that a whole fabric shares: who owns a queue pair, who has joined a group, and how
//! far ahead each port's link is booked.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

use memmap2::MmapRaw;

use crate::config::{Counter, MAX_HOSTS, MAX_PORTS, Port, config};
use crate::os::{self, Nanos, SECOND};

/// Numbers a process on its fabric, from 1. Unlike a pid it is never used again.
pub(crate) type ProcessId = u32;

/// Where a queue pair is.
#[derive(Clone, Copy, Default)]
pub(crate) struct Endpoint {
    pub process: ProcessId,
    pub port: u32,
}

const FIRST_QP: u32 = 0x100;
const QPS: u32 = 1 << 21;

#[repr(C)]
struct Tables {
    processes: AtomicU32,
    qps: AtomicU32,
    members_used: AtomicU32,
    /// A group's hash above a process, or zero.
    members: [AtomicU64; 4096],
    ports: [SharedPort; (MAX_HOSTS * MAX_PORTS) as usize],
    /// A port above a process.
    owners: [AtomicU64; QPS as usize],
}

#[repr(C)]
struct SharedPort {
    sending_until: AtomicU64,
    receiving_until: AtomicU64,
    receive_rate: AtomicU64,
    /// On a leaf's first host, the same for the uplinks of this port's rail: up, and down.
    uplinks_until: [AtomicU64; 2],
    counters: [AtomicU64; Counter::COUNT],
}

pub(crate) struct Switch {
    /// A process lives while it has a lock on the byte with its number. Closing any descriptor
    /// of the file would drop that, so this one stays open.
    file: File,
    map: MmapRaw,
    pub me: ProcessId,
}

impl Switch {
    pub(crate) fn join() -> io::Result<Self> {
        let path = config().fabric.join("switch");
        let (file, map) = super::map_shared(&path, size_of::<Tables>(), true)?;
        let mut switch = Self { file, map, me: 0 };
        switch.me = switch.tables().processes.fetch_add(1, SeqCst) + 1;
        if !os::byte_lock(&switch.file, libc::F_SETLK, switch.me) {
            return Err(io::Error::last_os_error());
        }
        for port in config().host.ports() {
            switch.port(port.id).receive_rate.store(port.receive_rate, SeqCst);
        }
        Ok(switch)
    }

    fn tables(&self) -> &Tables {
        // SAFETY: the mapping is aligned and long enough, and holds only atomics.
        unsafe { &*self.map.as_ptr().cast() }
    }

    fn port(&self, id: u32) -> &SharedPort {
        &self.tables().ports[id as usize]
    }

    pub(super) fn counter(&self, port: u32, index: usize) -> &AtomicU64 {
        &self.port(port).counters[index]
    }

    pub(crate) fn is_alive(&self, process: ProcessId) -> bool {
        process == self.me || os::byte_lock(&self.file, libc::F_GETLK, process)
    }

    pub(crate) fn new_qp_number(&self) -> u32 {
        FIRST_QP + self.tables().qps.fetch_add(1, SeqCst) % QPS
    }

    /// One that fits in 16 bits.
    pub(crate) fn new_short_qp_number(&self) -> u32 {
        FIRST_QP + self.tables().qps.fetch_add(1, SeqCst) % ((1 << 16) - FIRST_QP)
    }

    /// Announces that one of this process's queue pairs is on `port`.
    pub(crate) fn place(&self, qp: u32, port: &Port) {
        let entry = u64::from(port.id) << 32 | u64::from(self.me);
        self.tables().owners[(qp - FIRST_QP) as usize].store(entry, SeqCst);
    }

    pub(crate) fn locate(&self, qp: u32) -> Option<Endpoint> {
        let entry = self.tables().owners.get(qp.checked_sub(FIRST_QP)? as usize)?.load(SeqCst);
        (entry != 0).then_some(Endpoint { process: entry as u32, port: (entry >> 32) as u32 })
    }

    fn membership(group: [u8; 16], process: ProcessId) -> u64 {
        let mut hasher = DefaultHasher::new();
        group.hash(&mut hasher);
        hasher.finish() << 32 | u64::from(process)
    }

    /// Says whether there was room.
    pub(crate) fn join_group(&self, group: [u8; 16]) -> bool {
        let entry = Self::membership(group, self.me);
        let place = self.tables().members.iter().position(|member| {
            let old = member.load(SeqCst);
            (old == 0 || !self.is_alive(old as u32))
                && member.compare_exchange(old, entry, SeqCst, SeqCst).is_ok()
        });
        place.map(|place| self.tables().members_used.fetch_max(place as u32 + 1, SeqCst)).is_some()
    }

    fn members(&self) -> &[AtomicU64] {
        &self.tables().members[..self.tables().members_used.load(SeqCst) as usize]
    }

    pub(crate) fn leave_group(&self, group: [u8; 16]) {
        let entry = Self::membership(group, self.me);
        if let Some(member) = self.members().iter().find(|member| member.load(SeqCst) == entry) {
            member.store(0, SeqCst);
        }
    }

    /// The processes that may want a group's packets.
    pub(crate) fn group(&self, group: [u8; 16]) -> Vec<ProcessId> {
        let hash = Self::membership(group, 0) >> 32;
        let entries = self.members().iter().map(|member| member.load(SeqCst));
        let mut found: Vec<_> = entries.filter(|it| it >> 32 == hash).map(|it| it as u32).collect();
        found.sort_unstable();
        found.dedup();
        found
    }

    /// The paced links from one port to another (or to a group): each one's clock and rate.
    fn links(&self, from: &Port, to: Option<u32>) -> impl Iterator<Item = (&AtomicU64, u64)> {
        let slow_peers = config().host.slow_peers.iter();
        let limits = slow_peers.filter(|it| Some(it.0) == to.map(Port::host_of)).map(|it| it.1);
        let send_rate = limits.chain([from.send_rate]).filter(|&rate| rate != 0).min();
        let sending = send_rate.map(|rate| (&self.port(from.id).sending_until, rate));
        let receiving = to.map(|to| self.port(to));
        let receiving = receiving.map(|to| (&to.receiving_until, to.receive_rate.load(SeqCst)));
        let uplinks = [0, 1].map(|end| self.uplink([from.id, to?], end));
        sending
            .into_iter()
            .chain(receiving.filter(|link| link.1 != 0))
            .chain(uplinks.into_iter().flatten())
    }

    /// The uplinks that traffic between two ports takes at one end, if it leaves that end's leaf.
    fn uplink(&self, ports: [u32; 2], end: usize) -> Option<(&AtomicU64, u64)> {
        let hosts = ports.map(Port::host_of);
        let leaf = config().host.leaves.iter().find(|leaf| leaf.hosts.contains(&hosts[end]))?;
        let first = self.port((leaf.hosts[0] - 1) * MAX_PORTS + ports[end] % MAX_PORTS);
        let is_taken = leaf.rate != 0 && !leaf.hosts.contains(&hosts[1 - end]);
        is_taken.then_some((&first.uplinks_until[end], leaf.rate))
    }

    pub(crate) fn booked_until(&self, from: &Port, to: Option<u32>) -> Nanos {
        self.links(from, to).map(|(clock, _)| clock.load(SeqCst)).max().unwrap_or(0)
    }

    /// Books the links for `bytes` that have waited since `ready`, and says when they will have
    /// left. That may be in the past: a link catches up with what the scheduler kept from it.
    pub(crate) fn book(&self, from: &Port, to: Option<u32>, bytes: u32, ready: Nanos) -> Nanos {
        if bytes == 0 {
            return ready;
        }
        let ends = self.links(from, to).map(|(clock, rate)| {
            let span = (u64::from(bytes) * 8 * SECOND + rate / 2) / rate;
            let end = |until: Nanos| until.max(ready) + span;
            let (Ok(before) | Err(before)) = clock.fetch_update(SeqCst, SeqCst, |it| Some(end(it)));
            end(before)
        });
        ends.max().unwrap_or(ready)
    }
}
