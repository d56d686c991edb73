//! One end's ports and addresses, as the other end hears of them.
//!
//! A table is plain data with a bounded size, since the peer's comes from the network.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use crate::control::Frame;
use crate::host::{Address, Port};
use crate::supervise::PeerLink;
use crate::text::join;
use crate::verbs::{Gid, GidKind, LinkKind, SrdLimits};
use crate::{Failure, Result, os};

const MAX_PORTS: usize = 48;
/// For each port. The best are kept.
const MAX_ADDRESSES: usize = 16;

/// A port and one of its addresses, by their places in a table.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Place {
    pub(crate) port: usize,
    pub(crate) address: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct AddressEntry {
    pub(crate) index: u32,
    pub(crate) kind: GidKind,
    pub(crate) gid: Ipv6Addr,
    /// The GID as an IP address, or the one that stands for it under rdma_cm.
    pub(crate) ip: IpAddr,
    /// 2 if the route to the peer leaves from this address, 1 if only from its interface.
    pub(crate) on_route: u8,
    /// False if `-x` asks for another, or if it is another network namespace's.
    pub(crate) allowed: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct PortEntry {
    pub(crate) name: String,
    pub(crate) link: LinkKind,
    pub(crate) gbps: Option<f64>,
    /// On a bond, the rate of one member.
    pub(crate) member_gbps: Option<f64>,
    pub(crate) mtu: u32,
    pub(crate) lid: u16,
    pub(crate) guid: u64,
    pub(crate) firmware: String,
    pub(crate) max_message: u32,
    /// The reads that it can both issue and serve on one queue pair.
    pub(crate) reads: u32,
    pub(crate) srd: Option<SrdLimits>,
    pub(crate) addresses: Vec<AddressEntry>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct PortTable {
    pub(crate) ports: Vec<PortEntry>,
    pub(crate) gid_index: Option<u8>,
}

impl fmt::Display for AddressEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GID {} ({} {})", self.index, self.kind, self.ip)
    }
}

/// Which GIDs may be used.
#[derive(Clone, Copy)]
enum GidChoice {
    Index(u8),
    /// A pod must not pass a test on its host's address, or on another pod's.
    OfThisNamespace,
    Any,
}

impl GidChoice {
    fn allows(self, gid: &Gid) -> bool {
        // An address vector has one byte for the index.
        u8::try_from(gid.index).is_ok_and(|index| match self {
            Self::Index(wanted) => index == wanted,
            Self::OfThisNamespace => !gid.is_foreign,
            Self::Any => true,
        })
    }
}

impl AddressEntry {
    fn of(address: &Address, choice: GidChoice, route: Option<IpAddr>) -> Self {
        let (gid, ip) = (&address.gid, address.ip());
        let on_interface = |route| {
            let mut addresses =
                gid.netdev.iter().flat_map(|netdev| os::interface_addresses(netdev));
            addresses.any(|address| address.ip() == route)
        };
        Self {
            index: gid.index,
            kind: gid.kind,
            gid: gid.address,
            ip,
            on_route: if route == Some(ip) { 2 } else { route.is_some_and(on_interface).into() },
            allowed: choice.allows(gid),
        }
    }
}

impl PortEntry {
    fn of(port: &Port, rdma_cm: bool, choice: GidChoice, route: Option<IpAddr>) -> Self {
        let addresses = port.addresses(rdma_cm);
        let mut addresses: Vec<_> =
            addresses.iter().map(|address| AddressEntry::of(address, choice, route)).collect();
        addresses.sort_by_key(|address| (!address.allowed, address.on_route < 2));
        addresses.truncate(MAX_ADDRESSES);
        let (attributes, device) = (&port.attributes, &port.device);
        Self {
            name: port.to_string(),
            link: attributes.link_kind,
            gbps: attributes.gbps,
            member_gbps: port.member_gbps(),
            mtu: attributes.mtu,
            lid: attributes.lid,
            guid: device.guid,
            firmware: device.firmware.clone(),
            max_message: attributes.max_message,
            reads: device.limits.reads_issued.min(device.limits.reads_served),
            srd: device.limits.srd,
            addresses,
        }
    }

    fn frame(&self) -> Frame {
        let frame = Frame::new("port")
            .with("name", &self.name)
            .with("link", self.link)
            .with_some("gbps", self.gbps)
            .with_some("member-gbps", self.member_gbps);
        let frame = frame.with("mtu", self.mtu).with("lid", self.lid).with("guid", self.guid);
        frame
            .with("firmware", &self.firmware)
            .with("max-message", self.max_message)
            .with("reads", self.reads)
            .with_some("srd-max-rdma", self.srd.map(|srd| srd.max_rdma))
            .with_some("srd-reads", self.srd.map(|srd| srd.reads))
            .with_some("srd-writes", self.srd.map(|srd| srd.writes))
            .with_some("srd-retries-rnr", self.srd.map(|srd| srd.retries_rnr))
    }

    fn from_frame(frame: &Frame) -> Result<Self> {
        let short = |key| Ok::<_, Failure>(frame.get::<String>(key)?.chars().take(80).collect());
        let is_rate = |gbps: &f64| (0.001..1e6).contains(gbps);
        let mtu = Some(frame.get::<u32>("mtu")?).filter(|mtu| mtu.is_power_of_two() && *mtu >= 256);
        let link = frame.get("link")?;
        Ok(Self {
            name: short("name")?,
            link,
            gbps: frame.optional("gbps")?.filter(is_rate),
            member_gbps: frame.optional("member-gbps")?.filter(is_rate),
            mtu: mtu.ok_or_else(|| frame.bad("mtu"))?,
            lid: frame.get("lid")?,
            guid: frame.get("guid")?,
            firmware: short("firmware")?,
            max_message: frame.get::<u32>("max-message")?.max(8),
            reads: frame.get("reads")?,
            srd: (link == LinkKind::Efa).then(|| srd_limits(frame)).transpose()?,
            addresses: Vec::new(),
        })
    }
}

fn srd_limits(port: &Frame) -> Result<SrdLimits> {
    Ok(SrdLimits {
        reads: port.get("srd-reads")?,
        writes: port.get("srd-writes")?,
        retries_rnr: port.get("srd-retries-rnr")?,
        max_rdma: port.get::<u32>("srd-max-rdma")?.max(8),
    })
}

impl PortTable {
    /// One entry for each of `ports`, in their order.
    pub(crate) fn of(
        ports: &[Port],
        rdma_cm: bool,
        gid_index: Option<u8>,
        route: Option<IpAddr>,
    ) -> Self {
        let has_own = ports.iter().flat_map(|port| &port.gids).any(|gid| !gid.is_foreign);
        let choice = match gid_index {
            Some(index) => GidChoice::Index(index),
            None if has_own => GidChoice::OfThisNamespace,
            None => GidChoice::Any,
        };
        let entry = |port| PortEntry::of(port, rdma_cm, choice, route);
        Self { ports: ports.iter().take(MAX_PORTS).map(entry).collect(), gid_index }
    }

    /// Rules out the IPv4 addresses of each port that has another.
    pub(super) fn prefer_ipv6(&mut self) {
        for PortEntry { addresses, .. } in &mut self.ports {
            if addresses.iter().any(|address| address.allowed && address.ip.is_ipv6()) {
                for address in addresses {
                    address.allowed &= address.ip.is_ipv6();
                }
            }
        }
    }

    pub(crate) fn send(&self, peer: &PeerLink) {
        for port in &self.ports {
            peer.send(&port.frame());
            for address in &port.addresses {
                let frame =
                    Frame::new("address").with("index", address.index).with("kind", address.kind);
                let frame = frame.with("gid", address.gid).with("ip", address.ip);
                peer.send(
                    &frame.with("on-route", address.on_route).with("allowed", address.allowed),
                );
            }
        }
        peer.send(&Frame::new("ports").with_some("gid-index", self.gid_index));
    }

    pub(crate) fn receive(peer: &PeerLink) -> Result<Self> {
        let mut ports: Vec<PortEntry> = Vec::new();
        loop {
            let (frame, count) = (peer.next(), ports.len());
            match (frame.kind(), ports.last_mut()) {
                ("port", _) if count < MAX_PORTS => ports.push(PortEntry::from_frame(&frame)?),
                ("address", Some(port)) if port.addresses.len() < MAX_ADDRESSES => {
                    port.addresses.push(AddressEntry {
                        index: frame.get("index")?,
                        kind: frame.get("kind")?,
                        gid: frame.get("gid")?,
                        ip: frame.get("ip")?,
                        on_route: frame.get::<u8>("on-route")?.min(2),
                        allowed: frame.get("allowed")?,
                    })
                }
                ("ports", _) => return Ok(Self { ports, gid_index: frame.optional("gid-index")? }),
                _ => return Err(frame.out_of_turn()),
            }
        }
    }

    /// Why `whose` table has no address to use, if it has none.
    pub(crate) fn unusable(&self, whose: &str) -> Option<Failure> {
        if self.ports.iter().flat_map(|port| &port.addresses).any(|address| address.allowed) {
            return None;
        }
        let ports = join(self.ports.iter().map(|port| &port.name), ", ");
        let failure = match self.gid_index {
            Some(index) => {
                Failure::could_not_start(format!("GID {index} is empty on the {whose}'s {ports}"))
                    .remedy("name an index from the table, or none, and one that works is chosen")
            }
            // An EFA always has its GID, and never an address for rdma_cm.
            None if self.ports.first().is_some_and(|port| port.link == LinkKind::Efa) => {
                let cause = format!("the {whose}'s {ports} is an EFA, which has no rdma_cm (-R)");
                Failure::could_not_start(cause).remedy("leave -R out")
            }
            None => Failure::could_not_start(format!(
                "the {whose}'s {ports} has no usable GID or address"
            ))
            .remedy(
                "give its network interface an IP address (for -R on InfiniBand, the IPoIB one)",
            ),
        };
        Some(failure.during("choosing a path"))
    }

    /// Adds the table to a failure's evidence.
    pub(crate) fn shown_in(&self, failure: Failure, whose: &str) -> Failure {
        self.ports.iter().take(9).fold(failure, |failure, port| {
            let addresses = if port.addresses.is_empty() {
                "no GID".into()
            } else {
                join(&port.addresses, ", ")
            };
            failure.evidence(format!("{whose} {} ({}): {addresses}", port.name, port.link))
        })
    }
}
