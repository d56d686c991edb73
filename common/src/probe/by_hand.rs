//! What a probe needs to take queue pairs through their states by itself.

use std::net::Ipv6Addr;
use std::sync::Arc;

use super::context::ProbeContext;
use super::finding::Finding;
use super::message::Message;
use crate::connect::create;
use crate::connect::pairing::Bond;
use crate::verbs::{Access, Attributes, Memory, MemoryKind, Part, Qp, QpSpec};
use crate::{Result, os};

/// An iWARP connection, which lasts until this is dropped.
pub struct Stream {
    pub(super) _bonds: [Bond; 2],
}

impl ProbeContext {
    /// This end's port, its path to the other end, and the usual timers. The rest is 0.
    pub fn attributes(&self) -> Attributes {
        Attributes::of(&self.connection())
    }

    /// The GID that this end's packets come from.
    pub fn source_gid(&self) -> Ipv6Addr {
        self.gid.address
    }

    /// A queue pair in RESET, or the reason why it cannot be made.
    pub fn queue_pair(&self, spec: &QpSpec) -> Result<Qp> {
        create::qp(spec)
    }

    /// Memory that the other end may write, read, and if the device can, act on atomically.
    pub fn open_memory(&self, len: usize) -> Result<Arc<Memory>> {
        create::memory(&self.domain, MemoryKind::Host, len, self.every_access(), len as u64)
    }

    fn every_access(&self) -> Access {
        Access::remote(self.port.device.limits.atomics)
    }

    /// Connects two new queue pairs through rdma_cm, with `reads` outstanding in each direction.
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
