//! Joining a multicast group, so that switches deliver it to this port.
//!
//! Attaching a queue pair only tells the adapter. InfiniBand's switches learn of a member from the
//! subnet administrator, and Ethernet's from IGMP or MLD.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use socket2::{Domain, InterfaceIndexOrAddress, Socket, Type};

use super::causes::without_rdma_cm;
use super::path::Path;
use crate::host::Port;
use crate::supervise::Activity;
use crate::verbs::{Gid, LinkKind, cm};
use crate::{Failure, Result, os};

/// The destination queue pair of every multicast datagram.
pub(crate) const MULTICAST_QP: u32 = 0xff_ffff;
const JOIN_WAIT: Duration = Duration::from_secs(5);

/// Lasts until dropped.
pub(crate) enum Membership {
    /// At InfiniBand's subnet administrator, which gives the group a LID.
    Subnet { _id: cm::Id, lid: u16 },
    /// By IGMP or MLD, which the kernel speaks for any socket that joins.
    Ip { _socket: Socket },
}

impl Membership {
    /// The group's LID; 0 on Ethernet.
    pub(crate) fn lid(&self) -> u16 {
        match self {
            Self::Subnet { lid, .. } => *lid,
            Self::Ip { .. } => 0,
        }
    }
}

/// An administratively scoped group that another run is unlikely to be using. Its last bit is 0.
pub(crate) fn unused_group(gid: &Gid) -> Ipv6Addr {
    let [.., high, low] = (os::now_ns() ^ u64::from(std::process::id())).to_be_bytes();
    match gid.ip() {
        IpAddr::V4(_) => Ipv4Addr::new(239, 192, high, low & !1).to_ipv6_mapped(),
        IpAddr::V6(_) => {
            Ipv6Addr::new(0xff15, 0, 0, 0, 0, 0, 0x7274, u16::from_be_bytes([high, low & !1]))
        }
    }
}

pub(crate) fn join(activity: &Activity, path: &Path, group: Ipv6Addr) -> Result<Membership> {
    activity.allowing(JOIN_WAIT, || join_at(&path.port, &path.gid, group))
}

pub(crate) fn join_at(port: &Port, gid: &Gid, group: Ipv6Addr) -> Result<Membership> {
    if port.attributes.link_kind == LinkKind::InfiniBand {
        let local = port.cm_address().ok_or_else(|| {
            let cause = format!("--mcg on InfiniBand needs an IPoIB address, and {port} has none");
            Failure::could_not_start(cause)
                .remedy("load ib_ipoib, and give the port's interface an IP address")
        })?;
        let joined = cm::Id::join(local, group, JOIN_WAIT);
        let remedy = "check that the subnet manager allows new groups";
        let (id, lid) = joined.map_err(|error| {
            without_rdma_cm(error).unwrap_or_else(|| Failure::could_not_start(error).remedy(remedy))
        })?;
        return Ok(Membership::Subnet { _id: id, lid });
    }
    let remedy = "check that the GID's network interface is in this namespace and allows multicast";
    let socket = join_by_ip(group.to_canonical(), gid.ifindex);
    let socket = socket.map_err(|error| Failure::could_not_start(error).remedy(remedy))?;
    Ok(Membership::Ip { _socket: socket })
}

fn join_by_ip(group: IpAddr, interface: u32) -> std::io::Result<Socket> {
    let family = if group.is_ipv4() { Domain::IPV4 } else { Domain::IPV6 };
    let socket = Socket::new(family, Type::DGRAM, None)?;
    match group {
        IpAddr::V4(group) => {
            socket.join_multicast_v4_n(&group, &InterfaceIndexOrAddress::Index(interface))?
        }
        IpAddr::V6(group) => socket.join_multicast_v6(&group, interface)?,
    }
    Ok(socket)
}
