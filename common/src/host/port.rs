//! One port, with what verbs and sysfs know of it.
//!
//! Its attributes and GIDs are read once, when it is found. The rest is read from sysfs on demand,
//! and is unknown wherever a driver or a container leaves the file out.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::path::PathBuf;
use std::sync::Arc;

use super::netdev::{self, Bond};
use super::sysfs::{entries, read};
use crate::os;
use crate::verbs::{self, Device, Gid, GidKind, LinkKind, PortAttributes, Route};

#[derive(Clone)]
#[non_exhaustive]
pub struct Port {
    pub device: Arc<Device>,
    pub(crate) number: u8,
    pub attributes: PortAttributes,
    pub gids: Vec<Gid>,
}

/// Always written with its number, as `mlx5_0:1`.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.device.name, self.number)
    }
}

/// A way to reach a port: a GID, and under rdma_cm the IP address that stands for it.
#[derive(Clone, Debug)]
pub(crate) struct Address {
    pub(crate) gid: Gid,
    pub(crate) socket: Option<SocketAddr>,
}

/// Lower is better: RoCE v2 over IPv4, then global IPv6, then RoCE v1, with link-local last.
pub(crate) fn preference(kind: GidKind, ip: IpAddr) -> u8 {
    let (link_local, family) = match ip {
        IpAddr::V4(v4) => (v4.is_link_local(), 0),
        IpAddr::V6(v6) => (v6.is_unicast_link_local(), 1),
    };
    4 * u8::from(link_local) + 2 * u8::from(kind == GidKind::RoceV1) + family
}

impl Port {
    pub(super) fn all_of(device: &Arc<Device>) -> verbs::Result<Vec<Self>> {
        let attributes = (1..=device.ports).map(|number| device.port(number));
        let attributes = attributes.collect::<verbs::Result<Vec<_>>>()?;
        let gids = device.gids(&attributes)?;
        let addresses = os::own_addresses();
        let port = |(number, attributes)| {
            let mut port = Self { device: device.clone(), number, attributes, gids: Vec::new() };
            for (_, gid) in gids.iter().filter(|(owner, _)| *owner == number) {
                let mut gid = Gid { netdev: port.netdev_of(gid), ..gid.clone() };
                gid.is_foreign = port.attributes.link_kind == LinkKind::Roce
                    && !netdev::is_here(&gid, &addresses);
                port.gids.push(gid);
            }
            // Verbs give one member's speed for a bond, and some drivers 100 for any above 40.
            let gbps = port.visible_ethernet().and_then(|name| netdev::gbps(&name));
            port.attributes.gbps = gbps.or(port.attributes.gbps);
            port
        };
        Ok((1..=device.ports).zip(attributes).map(port).collect())
    }

    pub(super) fn folder(&self) -> PathBuf {
        self.device.sysfs.join(format!("ports/{}", self.number))
    }

    fn netdev_of(&self, gid: &Gid) -> Option<String> {
        if self.attributes.link_kind == LinkKind::InfiniBand {
            return None;
        }
        read(&self.folder().join(format!("gid_attrs/ndevs/{}", gid.index)))
            .or_else(|| os::interface_name(gid.ifindex))
    }

    /// The GID that is tried first.
    pub fn best_gid(&self) -> Option<&Gid> {
        self.gids.iter().min_by_key(|gid| (gid.is_foreign, preference(gid.kind, gid.ip())))
    }

    /// The network interface of the best GID, or else the port's own (IPoIB on InfiniBand).
    pub fn netdev(&self) -> Option<String> {
        self.best_gid().and_then(|gid| gid.netdev.clone()).or_else(|| {
            let folder = self.device.sysfs.join("device/net");
            let own = (self.number - 1).to_string();
            let is_own =
                |name: &String| read(&folder.join(name).join("dev_port")) == Some(own.clone());
            entries(&folder).into_iter().find(is_own)
        })
    }

    fn visible_netdev(&self) -> Option<String> {
        self.netdev().filter(|_| self.best_gid().is_none_or(|gid| !gid.is_foreign))
    }

    fn visible_ethernet(&self) -> Option<String> {
        self.visible_netdev().filter(|_| self.attributes.link_kind != LinkKind::InfiniBand)
    }

    pub(super) fn bond(&self) -> Option<Bond> {
        netdev::bond_under(self.visible_ethernet()?)
    }

    /// The most that one queue pair can have of a bond, which sends each flow over one member.
    pub(crate) fn member_gbps(&self) -> Option<f64> {
        self.bond()?.members.iter().filter_map(|(_, gbps)| *gbps).reduce(f64::max)
    }

    /// The interface whose MTU sets a RoCE port's, with that MTU, if it is in this namespace. The
    /// kernel gives it the first GID. A VLAN or a macvlan above it has no say.
    pub fn limiting_netdev(&self) -> Option<(String, u32)> {
        let first = self.gids.iter().min_by_key(|gid| gid.index).filter(|gid| !gid.is_foreign)?;
        let name = first.netdev.clone().or_else(|| self.netdev())?;
        netdev::mtu(&name).map(|mtu| (name, mtu))
    }

    pub fn netdev_mtu(&self) -> Option<u32> {
        let netdev = self.visible_netdev()?;
        let places = [self.device.sysfs.join("device/net"), verbs::sysfs_root().join("class/net")];
        places.iter().find_map(|place| read(&place.join(&netdev).join("mtu")))?.parse().ok()
    }

    fn bus_file(&self, name: &str) -> Option<String> {
        read(&self.device.sysfs.join("device").join(name))
    }

    fn link_target(&self, link: &str) -> Option<String> {
        let target = std::fs::read_link(self.device.sysfs.join(link)).ok()?;
        Some(target.file_name()?.to_string_lossy().into_owned())
    }

    pub fn numa_node(&self) -> Option<u32> {
        self.bus_file("numa_node")?.parse().ok()
    }

    /// The CPUs of the device's NUMA node.
    pub(crate) fn local_cpus(&self) -> Option<Vec<usize>> {
        crate::cli::units::cpus(&self.bus_file("local_cpulist")?).ok()
    }

    pub fn driver(&self) -> Option<String> {
        self.link_target("device/driver")
    }

    pub fn pci_address(&self) -> Option<String> {
        self.link_target("device").filter(|name| name.contains(':') && name.contains('.'))
    }

    /// The port's addresses, best first. Under rdma_cm only those with an IP address count.
    pub(crate) fn addresses(&self, rdma_cm: bool) -> Vec<Address> {
        let mut found = Vec::new();
        let link = self.attributes.link_kind;
        for gid in &self.gids {
            let address = |socket| Address { gid: gid.clone(), socket };
            if !rdma_cm && link != LinkKind::Iwarp {
                found.push(address(None));
            } else if link == LinkKind::Roce {
                found.push(address(Some(match gid.ip() {
                    IpAddr::V4(v4) => (v4, 0).into(),
                    IpAddr::V6(v6) => SocketAddrV6::new(v6, 0, 0, gid.ifindex).into(),
                })));
            } else if found.is_empty() {
                let sockets = self.netdev().map(|name| os::interface_addresses(&name));
                found.extend(sockets.into_iter().flatten().map(Some).map(address));
            }
        }
        found.sort_by_key(|address| {
            (address.gid.is_foreign, preference(address.gid.kind, address.ip()))
        });
        found
    }

    /// The address for rdma_cm to bind, with port 0.
    pub fn cm_address(&self) -> Option<SocketAddr> {
        self.addresses(true).first()?.socket
    }

    /// The way from `gid` to another port. Within an InfiniBand subnet the LID is enough.
    pub(crate) fn route(&self, gid: &Gid, lid: u16, to: Ipv6Addr, global: bool) -> Route {
        let other_subnet = gid.address.segments()[..4] != to.segments()[..4];
        let global =
            (global || self.attributes.needs_grh || other_subnet).then_some((gid.index, to));
        Route { port: self.number, lid, global, service_level: 0, traffic_class: 0, flow_label: 0 }
    }
}

impl Address {
    pub(crate) fn ip(&self) -> IpAddr {
        self.socket.map_or(self.gid.ip(), |socket| socket.ip())
    }
}
