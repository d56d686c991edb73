//! Connecting the lanes to the peer's, and telling each other where the buffers are.

use std::net::Ipv6Addr;
use std::slice;

use crate::connect::multicast::{self, MULTICAST_QP};
use crate::connect::pairing::{self, Counterpart};
use crate::control::{Frame, Side};
use crate::measure::engine::{Lane, PeerLane};
use crate::measure::session::protocol::Agreement;
use crate::measure::spec::{Multicast, stride};
use crate::supervise::{PeerLink, Supervisor};
use crate::verbs::{Access, AddressHandle, LinkKind, Remote, Route};
use crate::{Failure, Result};

pub(super) fn connect(
    supervisor: &Supervisor,
    agreement: &Agreement,
    lanes: &mut [Lane],
) -> Result<()> {
    let (plan, path) = (&agreement.plan, &agreement.chosen.path);
    let how = path.connection(plan.target_access());
    let address = agreement.address_handle(path)?;
    for lane in lanes.iter_mut() {
        let (own, group_members) = lane.qps.split_at(lane.layout.connected);
        let connected = pairing::to_peer(supervisor, path, &how, own)??;
        for member in group_members {
            pairing::connect(member, &how, Counterpart::NONE)?;
        }
        lane.bonds = connected.bonds;
        if let Some(credits) = &lane.credits {
            let (how, qps) =
                (path.service_connection(Access::SOURCE), slice::from_ref(&credits.qp));
            lane.bonds.extend(pairing::to_peer(supervisor, path, &how, qps)??.bonds);
        }
        let buffers = swap_buffers(&supervisor.peer, agreement, lane)?;
        lane.peer = PeerLane { qps: connected.peer_qps, address: address.clone(), ..buffers };
    }
    match plan.spec.multicast {
        Some(wanted) => join_groups(supervisor, agreement, wanted, &mut lanes[0]),
        None => Ok(()),
    }
}

fn swap_buffers(
    peer: &PeerLink,
    Agreement { plan, layout, .. }: &Agreement,
    lane: &Lane,
) -> Result<PeerLane> {
    let target = lane.offered(plan);
    let own = Frame::new("lane")
        .with("address", target.address)
        .with("key", target.key)
        .with("bytes", lane.layout.target_bytes)
        .with("rx-depth", layout.rx_depth);
    let theirs = peer.swap(&own)?;
    let target_bytes = theirs.get("bytes")?;
    if plan.sends() && target_bytes < stride(plan.largest()) {
        return Err(theirs.bad("bytes"));
    }
    let target = Remote { address: theirs.get("address")?, key: theirs.get("key")? };
    Ok(PeerLane { target, target_bytes, rx_depth: theirs.get("rx-depth")?, ..PeerLane::default() })
}

fn join_groups(
    supervisor: &Supervisor,
    agreement: &Agreement,
    wanted: Multicast,
    lane: &mut Lane,
) -> Result<()> {
    let (plan, path, activity) = (&agreement.plan, &agreement.chosen.path, &supervisor.activity);
    activity.step("joining the multicast group");
    let first = agree_on_group(&supervisor.peer, agreement, wanted)?;
    // The way back has the neighbouring group, or each end would receive its own messages too.
    let group_of =
        |sender| Ipv6Addr::from_bits(first.to_bits() ^ u128::from(sender != plan.leader()));
    if plan.receives() {
        let group = group_of(plan.side.other());
        let membership = multicast::join(activity, path, group)?;
        lane.qps.attach_from(lane.layout.connected, group, membership.lid())?;
        lane.memberships.push(membership);
    }
    if plan.sends() {
        let (group, mut lid) = (group_of(plan.side), 0);
        // On Ethernet anyone may send to a group. On InfiniBand only a member knows its LID.
        if path.limits.link == LinkKind::InfiniBand {
            let membership = multicast::join(activity, path, group)?;
            lid = membership.lid();
            lane.memberships.push(membership);
        }
        let route = Route { lid, global: Some((path.gid.index, group)), ..path.route() };
        lane.peer.address = Some(AddressHandle::new(&agreement.chosen.domain, &route)?);
        lane.peer.qps = vec![MULTICAST_QP];
    }
    Ok(())
}

/// The client's choice stands.
fn agree_on_group(peer: &PeerLink, agreement: &Agreement, wanted: Multicast) -> Result<Ipv6Addr> {
    let path = &agreement.chosen.path;
    let own = wanted.group.unwrap_or_else(|| multicast::unused_group(&path.gid));
    let theirs = peer.swap(&Frame::new("group").with("address", own))?;
    let group = if path.side == Side::Client { own } else { theirs.get("address")? };
    let address = group.to_canonical();
    if address.is_multicast() && address.is_ipv4() == path.gid.ip().is_ipv4() {
        return Ok(group);
    }
    let cause = format!("--mgid {address} is no multicast group of the family of {}", path.gid);
    Err(Failure::could_not_start(cause).remedy("give one that is, or choose another GID with -x"))
}
