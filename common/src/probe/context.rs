//! What a probe is given: one open port, and the means to connect queue pairs across it.

use std::sync::Arc;
use std::time::Duration;

use super::finding::{Finding, Probed};
use super::message::Message;
use super::queue::Queue;
use super::trace::calling;
use crate::connect::pairing::{self, Bond};
use crate::connect::{Addresses, create};
use crate::host::{self, Port, diagnose};
use crate::verbs::{self, Access, AddressHandle, AsyncEvent, Channel, Connection, Cq, Domain, Gid};
use crate::verbs::{ExtendedCq, Link, Memory, MemoryKind, Qp, QpSpec, Retries, Route, Srq};
use crate::{Failure, Result, os};

const LONGEST_OVERDUE_WAIT: Duration = Duration::from_secs(2);

pub struct ProbeContext {
    pub port: Port,
    pub domain: Arc<Domain>,
    /// The longest wait without progress.
    pub timeout: Duration,
    gid: Gid,
    route: Route,
}

/// Two queue pairs on one port, connected to each other.
pub struct Pair {
    pub near: Qp,
    pub far: Qp,
    handle: Option<AddressHandle>,
    _bonds: [Bond; 2],
}

impl Pair {
    /// Where `near` must address its sends, if they are datagrams.
    pub fn datagram(&self) -> Option<(&AddressHandle, u32)> {
        self.handle.as_ref().map(|handle| (handle, self.far.number()))
    }
}

impl ProbeContext {
    /// With `global`, packets carry the GID even where a LID would do.
    pub(super) fn open(
        port: &str,
        gid_index: u32,
        global: bool,
        timeout: Duration,
    ) -> Result<Self> {
        let port = host::active_ports(&[port.to_owned()])?.swap_remove(0);
        let gid = port.gids.iter().find(|gid| gid.index == gid_index);
        let gid = gid.ok_or_else(|| diagnose::no_gid(&port))?;
        let route = port.route(gid, port.attributes.lid, gid.address, global);
        Ok(Self { domain: Domain::new(&port.device)?, gid: gid.clone(), port, timeout, route })
    }

    pub fn is_iwarp(&self) -> bool {
        self.port.attributes.link == Link::Iwarp
    }

    /// The wait for something that is overdue, because a control has shown the device working.
    pub fn grace(&self) -> Duration {
        self.timeout.min(LONGEST_OVERDUE_WAIT)
    }

    /// Sets a column of this probe's record, which then stands even if the probe crashes.
    pub fn set(&self, column: &str, value: u32) {
        Message::Column(column.to_owned(), value).send();
    }

    /// Gives the finding that stands if the tool is interrupted.
    pub fn so_far(&self, finding: &Finding) {
        Message::SoFar(finding.clone()).send();
    }

    pub fn memory(&self, len: usize) -> Result<Arc<Memory>> {
        create::memory(&self.domain, MemoryKind::Host, len, Access::REMOTE_WRITE, len as u64)
    }

    pub fn queue(&self, depth: u32, channel: Option<&Arc<Channel>>) -> Result<Queue> {
        let cq = Cq::new(&self.port.device, depth, channel);
        Ok(Queue::new(cq.map_err(|error| self.refused_cq(error, depth))?, None, self.timeout))
    }

    /// A queue that is polled through `ibv_start_poll`; a SKIP if the device has none.
    pub fn extended_queue(&self, depth: u32) -> Probed<Queue> {
        let extended =
            ExtendedCq::new(&self.port.device, depth).map_err(|error| match error.errno {
                0 => Finding::skip(error),
                _ => error.into(),
            })?;
        Ok(Queue::new(extended.plain().clone(), Some(extended), self.timeout))
    }

    fn refused_cq(&self, error: verbs::Error, depth: u32) -> Failure {
        let (failure, limit) = (Failure::from(error), self.port.device.limits.cq_depth);
        let failure = failure.during(format_args!("making a CQ of {depth} entries"));
        if depth <= limit {
            return failure;
        }
        failure.evidence(format_args!("max_cqe is {limit}")).remedy("ask for smaller queues")
    }

    pub fn shared_queue(&self, depth: u32) -> Result<Arc<Srq>> {
        create::srq(&self.domain, depth)
    }

    /// Makes both queue pairs and connects them: by hand, or on iWARP through rdma_cm.
    pub fn pair(&self, near: &QpSpec, far: &QpSpec, retries: Retries) -> Result<Pair> {
        let is_addressed = near.transport.is_addressed();
        let (near, far) = (create::qp(near)?, create::qp(far)?);
        let mut how = Connection::new(self.route, self.port.attributes.mtu, Access::REMOTE_WRITE);
        how.retries = retries;
        let cm_address = || self.port.cm_address().ok_or_else(|| diagnose::no_gid(&self.port));
        let address = self.is_iwarp().then(cm_address).transpose()?;
        let bonds = pairing::to_each_other([&near, &far], &how, address, self.timeout);
        let bonds = bonds.map_err(|error| {
            let ip = address.map_or(self.gid.ip(), |address| address.ip());
            let link = self.port.attributes.link;
            Addresses { link, gid: &self.gid, from: ip, to: ip }.explain(error)
        })?;
        let handle = is_addressed.then(|| AddressHandle::new(&self.domain, &self.route));
        Ok(Pair { handle: handle.transpose()?, near, far, _bonds: bonds })
    }

    /// An asynchronous event, if one is waiting.
    pub fn event(&self) -> verbs::Result<Option<AsyncEvent>> {
        let device = &self.port.device;
        if !os::wait_readable(&[device.event_fd()], Duration::ZERO)[0] {
            return Ok(None);
        }
        calling("ibv_get_async_event", || device.next_event())
    }
}
