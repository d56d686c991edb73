//! Joining a multicast group so that switches deliver it, and attaching queue pairs to it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use socket2::{Domain, InterfaceIndexOrAddress, Socket, Type};

use super::Lane;
use crate::measure::agree::{Agreement, Path};
use crate::measure::peer::Frame;
use crate::measure::plan::{Multicast, Side};
use crate::measure::watch::Control;
use crate::verbs::{AddressHandle, Link, Route, cm};
use crate::{Failure, Result, os};

/// The destination queue pair of every multicast datagram.
const MULTICAST_QP: u32 = 0xff_ffff;
const JOIN_WAIT: Duration = Duration::from_secs(5);

/// Lasts until dropped.
pub(super) enum Membership {
    /// At InfiniBand's subnet administrator.
    Subnet { _id: cm::Id },
    /// By IGMP or MLD, which the kernel speaks for any socket that joins.
    Ip { _socket: Socket },
}

/// An administratively scoped group that another run is unlikely to be using.
fn made_up(path: &Path) -> Ipv6Addr {
    let [.., high, low] = (os::now_ns() ^ u64::from(std::process::id())).to_be_bytes();
    match path.gid.ip() {
        IpAddr::V4(_) => Ipv4Addr::new(239, 192, high, low & !1).to_ipv6_mapped(),
        IpAddr::V6(_) => {
            Ipv6Addr::new(0xff15, 0, 0, 0, 0, 0, 0x7274, u16::from_be_bytes([high, low & !1]))
        }
    }
}

pub(super) fn join(
    control: &Control,
    agreement: &Agreement,
    wanted: Multicast,
    lane: &mut Lane,
) -> Result<()> {
    control.watch.step("joining the multicast group");
    let Agreement { plan, path, domain, .. } = agreement;
    let own = Frame::new("group").with("address", wanted.group.unwrap_or_else(|| made_up(path)));
    let far = control.swap(&own)?;
    let first: Ipv6Addr = if path.side == Side::Client { &own } else { &far }.get("address")?;
    if !first.to_canonical().is_multicast()
        || first.to_canonical().is_ipv4() != path.gid.ip().is_ipv4()
    {
        let cause = format!(
            "--mgid {} is no multicast group of the family of {}",
            first.to_canonical(),
            path.gid
        );
        return Err(Failure::could_not_start(cause)
            .remedy("give one that is, or choose another GID with -x"));
    }
    // The way back has the neighbouring group, or each end would receive its own messages too.
    let group = |sender| Ipv6Addr::from_bits(first.to_bits() ^ u128::from(sender != plan.leader));
    if plan.receives(path.side) {
        let group = group(path.side.other());
        let lid = enter(control, path, group, lane)?;
        lane.qps[lane.layout.connected..]
            .iter_mut()
            .try_for_each(|member| member.attach(group, lid))?;
    }
    if plan.sends(path.side) {
        let group = group(path.side);
        let lid =
            if path.ends.link == Link::InfiniBand { enter(control, path, group, lane)? } else { 0 };
        let route = Route { lid, global: Some((path.gid.index, group)), ..path.route(plan) };
        lane.address = Some(AddressHandle::new(domain, &route)?);
        lane.far.qps = vec![MULTICAST_QP];
    }
    Ok(())
}

/// Joins `group`, and gives its LID, which only InfiniBand has.
fn enter(control: &Control, path: &Path, group: Ipv6Addr, lane: &mut Lane) -> Result<u16> {
    if path.ends.link == Link::InfiniBand {
        let joined =
            control.watch.allowing(JOIN_WAIT, || cm::Id::join(path.gid.address, group, JOIN_WAIT));
        let remedy = "check that rdma_ucm is loaded, and that the subnet manager allows new groups";
        let (id, lid) = joined.map_err(|error| Failure::could_not_start(error).remedy(remedy))?;
        lane.memberships.push(Membership::Subnet { _id: id });
        return Ok(lid);
    }
    let interface = path.gid.ifindex;
    let socket = match group.to_canonical() {
        IpAddr::V4(group) => Socket::new(Domain::IPV4, Type::DGRAM, None).and_then(|socket| {
            socket
                .join_multicast_v4_n(&group, &InterfaceIndexOrAddress::Index(interface))
                .map(|()| socket)
        }),
        IpAddr::V6(group) => Socket::new(Domain::IPV6, Type::DGRAM, None)
            .and_then(|socket| socket.join_multicast_v6(&group, interface).map(|()| socket)),
    };
    let remedy = "check that the GID's network interface is in this namespace and allows multicast";
    let socket = socket.map_err(|error| Failure::could_not_start(error).remedy(remedy))?;
    lane.memberships.push(Membership::Ip { _socket: socket });
    Ok(0)
}
