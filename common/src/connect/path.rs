//! A path: one address at each end, and the settings of the queue pairs that cross it.
//!
//! Both ends build it from the same two tables and the same request, so they agree on its MTU and
//! its limits without sending them.

use std::fmt;
use std::net::{Ipv6Addr, SocketAddr};

use super::port_table::{AddressEntry, Place, PortEntry, PortTable};
use crate::control::Side;
use crate::host::Port;
use crate::verbs::{Access, Connection, Gid, LinkKind, Retries, Route, SrdLimits};
use crate::{Failure, Result};

/// RC's retry counts and timers, where they are not to be the usual ones.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RetryRequest {
    pub(crate) timeout: Option<u8>,
    pub(crate) count: Option<u8>,
    pub(crate) rnr_count: Option<u8>,
    pub(crate) rnr_timer: Option<u8>,
}

/// What is asked of any path. Both ends ask the same.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PathRequest {
    pub(crate) rdma_cm: bool,
    /// The MTU and the outstanding reads are lowered to what both ports allow.
    pub(crate) mtu: Option<u32>,
    pub(crate) most_reads: u8,
    pub(crate) service_level: Option<u8>,
    pub(crate) traffic_class: Option<u8>,
    pub(crate) flow_label: Option<u32>,
    pub(crate) pkey_index: Option<u16>,
    pub(crate) retries: RetryRequest,
}

/// What two ports can do together.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PathLimits {
    pub(crate) link: LinkKind,
    pub(crate) mtu: u32,
    pub(crate) max_message: u32,
    /// Reads and atomics that one may issue and the other serve, either way round.
    pub(crate) reads: u32,
    pub(crate) srd: Option<SrdLimits>,
}

/// Both ends' ports, as this end knows them.
pub(crate) struct Tables {
    pub(crate) side: Side,
    /// In the order of `own`.
    pub(crate) ports: Vec<Port>,
    pub(crate) own: PortTable,
    pub(crate) peer: PortTable,
}

#[derive(Clone)]
pub(crate) struct Path {
    pub(crate) side: Side,
    pub(crate) request: PathRequest,
    pub(crate) port: Port,
    pub(crate) gid: Gid,
    pub(crate) address: AddressEntry,
    /// The address for rdma_cm, if that makes the connections.
    pub(crate) socket: Option<SocketAddr>,
    own_port: PortEntry,
    pub(crate) peer_port: PortEntry,
    pub(crate) peer_address: AddressEntry,
    /// Whether packets carry a global header even inside an InfiniBand subnet.
    is_global: bool,
    pub(crate) limits: PathLimits,
    pub(crate) mtu: u32,
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} to {} {}", self.port, self.address, self.peer_port.name, self.peer_address)
    }
}

impl Path {
    pub(crate) fn new(
        tables: &Tables,
        request: PathRequest,
        own: Place,
        peer: Place,
    ) -> Result<Self> {
        Self::find(tables, request, own, peer)
            .ok_or_else(|| Failure::could_not_start("an address has vanished"))
    }

    fn find(tables: &Tables, request: PathRequest, own: Place, peer: Place) -> Option<Self> {
        let (port, entry) = (tables.ports.get(own.port)?, tables.own.ports.get(own.port)?);
        let address = entry.addresses.get(own.address).filter(|address| address.allowed)?;
        let peer_port = tables.peer.ports.get(peer.port)?;
        let mut addresses = port.addresses(request.rdma_cm).into_iter();
        let found =
            addresses.find(|found| found.gid.index == address.index && found.ip() == address.ip)?;
        let limits = PathLimits {
            link: entry.link,
            mtu: entry.mtu.min(peer_port.mtu),
            max_message: entry.max_message.min(peer_port.max_message),
            reads: entry.reads.min(peer_port.reads),
            srd: entry.srd.zip(peer_port.srd).map(|(own, peer)| own.shared_with(peer)),
        };
        let names_a_gid = tables.own.gid_index.or(tables.peer.gid_index).is_some();
        Some(Self {
            side: tables.side,
            request,
            port: port.clone(),
            gid: found.gid,
            address: address.clone(),
            socket: found.socket,
            peer_address: peer_port.addresses.get(peer.address)?.clone(),
            own_port: entry.clone(),
            peer_port: peer_port.clone(),
            is_global: names_a_gid || request.traffic_class.is_some(),
            limits,
            mtu: request.mtu.unwrap_or(limits.mtu).min(limits.mtu),
        })
    }

    /// The same path, once a peer that sent no table has said where it is and what it allows.
    pub(crate) fn to_peer_at(&self, lid: u16, gid: Option<Ipv6Addr>, reads: u32) -> Self {
        let mut path = self.clone();
        (path.peer_port.lid, path.limits.reads) = (lid, self.limits.reads.min(reads));
        if let Some(gid) = gid {
            (path.peer_address.gid, path.peer_address.ip) = (gid, gid.to_canonical());
        }
        path
    }

    pub(crate) fn check_pkey_index(&self) -> Result<()> {
        let (index, keys) = (self.request.pkey_index.unwrap_or(0), self.port.attributes.pkeys);
        if index < keys.max(1) {
            return Ok(());
        }
        let cause =
            format!("--pkey-index {index} is beyond the {keys} partition keys of {}", self.port);
        Err(Failure::could_not_start(cause).remedy("use a lower index"))
    }

    /// Whether both ends are one port, so that no link is crossed.
    pub(crate) fn is_one_port(&self) -> bool {
        // Virtual functions on different hosts all have a GUID of 0 until they are given one.
        if self.port.device.guid == 0 || self.peer_port.guid == 0 {
            return self.port.gids.iter().any(|gid| gid.address == self.peer_address.gid);
        }
        let number = self.peer_port.name.rsplit(':').next().and_then(|number| number.parse().ok());
        self.port.device.guid == self.peer_port.guid && number == Some(self.port.number)
    }

    /// The Gb/s that `qps` queue pairs can have in one direction; unknown if no link is crossed.
    pub(crate) fn gbps_for(&self, qps: u32) -> Option<f64> {
        let share = |port: &PortEntry| {
            let members = port.member_gbps.map_or(f64::INFINITY, |gbps| gbps * f64::from(qps));
            Some(port.gbps?.min(members))
        };
        Some(share(&self.own_port)?.min(share(&self.peer_port)?)).filter(|_| !self.is_one_port())
    }

    /// Of a peer that goes by its LID alone, only the subnet is known.
    pub(crate) fn knows_peer_gid(&self) -> bool {
        self.limits.link != LinkKind::InfiniBand || self.peer_address.gid.to_bits() as u64 != 0
    }

    /// The reads and atomics that each queue pair may have outstanding.
    pub(crate) fn reads(&self) -> u8 {
        self.limits.reads.min(self.request.most_reads.into()) as u8
    }

    /// The most that one packet carries. EFA's exceed any MTU that verbs can name.
    pub(crate) fn largest_packet(&self) -> u32 {
        if self.limits.link == LinkKind::Efa { self.limits.max_message } else { self.mtu }
    }

    pub(crate) fn route(&self) -> Route {
        let (lid, gid) = (self.peer_port.lid, self.peer_address.gid);
        let route = self.port.route(&self.gid, lid, gid, self.is_global);
        Route {
            service_level: self.request.service_level.unwrap_or(0),
            traffic_class: self.request.traffic_class.unwrap_or(0),
            flow_label: self.request.flow_label.unwrap_or(route.flow_label),
            ..route
        }
    }

    pub(crate) fn connection(&self, access: Access) -> Connection {
        let (asked, usual) = (self.request.retries, Retries::default());
        Connection {
            retries: Retries {
                timeout: asked.timeout.unwrap_or(usual.timeout),
                count: asked.count.unwrap_or(usual.count),
                rnr_count: asked.rnr_count.unwrap_or(usual.rnr_count),
                rnr_timer: asked.rnr_timer.unwrap_or(usual.rnr_timer),
            },
            pkey_index: self.request.pkey_index.unwrap_or(0),
            reads_issued: self.reads(),
            reads_served: self.reads(),
            ..Connection::new(self.route(), self.mtu, access)
        }
    }

    /// For queue pairs that serve a test and are not its subject, so keep the usual retries.
    pub(crate) fn service_connection(&self, access: Access) -> Connection {
        let (asked, usual) = (self.connection(access), Retries::default());
        let timeout = usual.timeout.max(asked.retries.timeout);
        Connection { retries: Retries { timeout, ..usual }, ..asked }
    }
}
