//! What a probe needs to take queue pairs through their states by itself.

use std::net::Ipv6Addr;
use std::sync::Arc;

use super::context::ProbeContext;
use super::finding::{Finding, Probed};
use super::message::Message;
use crate::connect::create;
use crate::connect::multicast::{self, Membership};
use crate::connect::pairing::Bond;
use crate::verbs::{Access, Attributes, Gid, Memory, MemoryKind, Op, Part, Qp, QpSpec, Transport};
use crate::{Result, os};

/// A connection that was not made by hand. On iWARP it lasts until this is dropped.
pub struct Stream {
    pub(super) _bonds: [Bond; 2],
}

/// A port's place in a multicast group, which lasts until this is dropped.
pub struct Joined(Membership);

impl Joined {
    /// The group's LID; 0 on Ethernet.
    pub fn lid(&self) -> u16 {
        self.0.lid()
    }
}

impl ProbeContext {
    /// Whether a queue pair of `transport` has `op` at both ends, if they have such queue pairs.
    pub fn supports(&self, transport: Transport, op: Op) -> bool {
        let has = |end: &Self| {
            let limits = &end.port.device.limits;
            limits.srd.map_or(!op.is_atomic() || limits.atomics, |srd| srd.has(op))
        };
        transport.supports(op) && has(self) && has(self.far())
    }

    /// The longest message of this kind that both ends take.
    pub fn longest_message(&self, transport: Transport, op: Op) -> u32 {
        let limit = |end: &Self| match end.port.device.limits.srd {
            _ if transport.is_limited_to_mtu() => self.mtu(),
            Some(srd) if op != Op::Send => srd.max_rdma,
            _ => end.port.attributes.max_message,
        };
        limit(self).min(limit(self.far()))
    }

    /// A multicast group that another run is unlikely to be using. Its last bit is 0.
    pub fn unused_group(&self) -> Ipv6Addr {
        multicast::unused_group(&self.gid)
    }

    /// Has the fabric deliver `group` to this end's port; a SKIP if the host or the fabric will not.
    pub fn join(&self, group: Ipv6Addr) -> Probed<Joined> {
        let joined = multicast::join_at(&self.port, &self.gid, group).map(Joined);
        joined.map_err(|why| {
            Finding::skip(format_args!("no group could be joined: {}", why.headline()))
        })
    }

    /// This end's port, its path to the other end, and the usual timers. The rest is 0.
    pub fn attributes(&self) -> Attributes {
        Attributes::of(&self.connection())
    }

    /// The entry of the port's table that this end uses.
    pub fn gid(&self) -> &Gid {
        &self.gid
    }

    /// The GID that this end's packets come from.
    pub fn source_gid(&self) -> Ipv6Addr {
        self.gid.address
    }

    /// A queue pair in RESET, or the reason why it cannot be made.
    pub fn queue_pair(&self, spec: &QpSpec) -> Result<Qp> {
        create::qp(spec)
    }

    /// Memory that the other end may write, read and act on atomically, as far as the device can.
    pub fn open_memory(&self, len: usize) -> Result<Arc<Memory>> {
        create::memory(&self.domain, MemoryKind::Host, len, self.every_access(), len as u64)
    }

    fn every_access(&self) -> Access {
        Access::remote(&self.port.device.limits)
    }

    /// Connects two new queue pairs of iWARP or SRD, with `reads` outstanding in each direction.
    pub fn stream(&self, near: &Qp, far: &Qp, reads: u8) -> Result<Stream> {
        let how = [self, self.far()].map(|end| {
            let mut how = end.connection();
            (how.access, how.reads_issued, how.reads_served) = (end.every_access(), reads, reads);
            how
        });
        Ok(Stream { _bonds: self.bond(near, far, &how)? })
    }

    /// Tries to destroy a `part` of `qp` that is in use. If that is allowed, nothing can be torn
    /// down safely any more, so the probe ends here with `finding`.
    pub fn must_not_destroy(&self, qp: &Qp, part: Part, finding: Finding) {
        qp.try_to_destroy(part, || {
            Message::Done(finding).send();
            os::exit_now(0)
        });
    }
}
