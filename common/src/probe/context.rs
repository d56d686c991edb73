//! What a probe is given: an open port, and the means to connect queue pairs across it.
//!
//! A connection has a near end and a peer. Whatever belongs to the peer (its CQs, its memory,
//! its events) comes from [`ProbeContext::far`], which `--peer-dev` puts on another port.

use std::net::SocketAddr;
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
use crate::verbs::{ExtendedCq, LinkKind, Memory, MemoryKind, Qp, QpSpec, Retries, Route, Srq};
use crate::{Failure, Result, os};

const LONGEST_OVERDUE_WAIT: Duration = Duration::from_secs(2);

pub struct ProbeContext {
    pub port: Port,
    pub domain: Arc<Domain>,
    /// The longest wait without progress.
    pub timeout: Duration,
    pub(super) gid: Gid,
    /// The way to the other end.
    route: Route,
    /// The largest MTU that both ends have.
    mtu: u32,
    peer: Option<Box<ProbeContext>>,
}

/// Two queue pairs that are connected to each other.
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
    /// Each end is a port and the index of its GID. With `global`, packets carry the GID even where
    /// a LID would do.
    pub(super) fn open(
        near: (&str, u32),
        far: Option<(&str, u32)>,
        global: bool,
        timeout: Duration,
    ) -> Result<Self> {
        let near = find_end(near)?;
        let Some(far) = far else { return Self::facing(&near, &near, global, timeout) };
        let far = find_end(far)?;
        let peer = Some(Box::new(Self::facing(&far, &near, global, timeout)?));
        Ok(Self { peer, ..Self::facing(&near, &far, global, timeout)? })
    }

    fn facing(
        (port, gid): &(Port, Gid),
        (other, other_gid): &(Port, Gid),
        global: bool,
        timeout: Duration,
    ) -> Result<Self> {
        Ok(Self {
            port: port.clone(),
            domain: Domain::new(&port.device)?,
            timeout,
            gid: gid.clone(),
            route: port.route(gid, other.attributes.lid, other_gid.address, global),
            mtu: port.attributes.mtu.min(other.attributes.mtu),
            peer: None,
        })
    }

    /// Where the peer lives: on the port of `--peer-dev`, or else in this same context.
    pub fn far(&self) -> &Self {
        self.peer.as_deref().unwrap_or(self)
    }

    /// Whether the peer has a device context, and so a domain and events, of its own.
    pub fn has_peer(&self) -> bool {
        self.peer.is_some()
    }

    /// The largest MTU that both ends have.
    pub fn mtu(&self) -> u32 {
        self.mtu
    }

    /// How this end connects to the other by default.
    pub(super) fn connection(&self) -> Connection {
        Connection::new(self.route, self.mtu, Access::REMOTE_WRITE)
    }

    pub fn is_iwarp(&self) -> bool {
        self.port.attributes.link_kind == LinkKind::Iwarp
    }

    /// Whether the device has SRD in the place of RC.
    pub fn has_srd(&self) -> bool {
        self.port.device.is_efa()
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

    /// Memory that the other end may write, if the device has WRITE.
    pub fn memory(&self, len: usize) -> Result<Arc<Memory>> {
        let writes = self.port.device.limits.srd.is_none_or(|srd| srd.writes);
        let access = if writes { Access::REMOTE_WRITE } else { Access::LOCAL_WRITE };
        create::memory(&self.domain, MemoryKind::Host, len, access, len as u64)
    }

    pub fn queue(&self, depth: u32, channel: Option<&Arc<Channel>>) -> Result<Queue> {
        let cq = Cq::new(&self.port.device, depth, channel);
        Ok(Queue::new(cq.map_err(|error| self.refused_cq(error, depth))?, None, self.timeout))
    }

    /// A queue that raises its events on `channel`; a SKIP if the device has none such.
    pub fn waking_queue(&self, depth: u32, channel: &Arc<Channel>) -> Probed<Queue> {
        match Cq::new(&self.port.device, depth, Some(channel)) {
            Ok(cq) => Ok(Queue::new(cq, None, self.timeout)),
            Err(error) if error.is_unsupported() => {
                Err(Finding::skip("the device has no completion events"))
            }
            Err(error) => Err(self.refused_cq(error, depth).into()),
        }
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

    /// Makes both queue pairs and connects them: by hand, or on iWARP through rdma_cm. Each may be
    /// written through. `far` must be made of what [`ProbeContext::far`] gives.
    pub fn pair(&self, near: &QpSpec, far: &QpSpec, retries: Retries) -> Result<Pair> {
        let mut how = [self.connection(), self.far().connection()];
        for end in &mut how {
            end.retries = retries;
        }
        self.connect(create::qp(near)?, create::qp(far)?, &how)
    }

    /// Connects two new queue pairs, each with its own settings, which begin as `connection`'s.
    pub(super) fn connect(&self, near: Qp, far: Qp, how: &[Connection; 2]) -> Result<Pair> {
        let bonds = self.bond(&near, &far, how)?;
        let handle = near.is_addressed().then(|| AddressHandle::new(near.domain(), &how[0].route));
        Ok(Pair { handle: handle.transpose()?, near, far, _bonds: bonds })
    }

    pub(super) fn bond(&self, near: &Qp, far: &Qp, how: &[Connection; 2]) -> Result<[Bond; 2]> {
        let addresses = match self.is_iwarp() {
            true => Some([self.cm_address()?, self.far().cm_address()?]),
            false => None,
        };
        let bonds = pairing::to_each_other([near, far], how, addresses, self.timeout);
        bonds.map_err(|error| {
            let gids = [self.gid.ip(), self.far().gid.ip()];
            let [from, to] = addresses.map_or(gids, |both| both.map(|address| address.ip()));
            Addresses { link: self.port.attributes.link_kind, gid: &self.gid, from, to }
                .explain(error)
        })
    }

    fn cm_address(&self) -> Result<SocketAddr> {
        self.port.cm_address().ok_or_else(|| diagnose::no_gid(&self.port))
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

fn find_end((name, gid_index): (&str, u32)) -> Result<(Port, Gid)> {
    let port = host::active_ports(&[name.to_owned()])?.swap_remove(0);
    let gid = port.gids.iter().find(|gid| gid.index == gid_index).cloned();
    let gid = gid.ok_or_else(|| diagnose::no_gid(&port))?;
    Ok((port, gid))
}
