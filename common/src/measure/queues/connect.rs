//! Connecting the lanes to the far end's, and reading back what took effect.

use std::sync::Arc;

use super::lane::target_access;
use super::{FarLane, Lane, multicast};
use crate::measure::agree::{Agreement, join};
use crate::measure::peer::Frame;
use crate::measure::plan::stride;
use crate::measure::watch::Control;
use crate::verbs::{Access, AddressHandle, Connection, Link, Remote, Transport};
use crate::{Failure, Result};

/// The path's settings as the queue pair reports them; unknown where it reports none.
#[derive(Clone, Debug, Default)]
pub(crate) struct InForce {
    pub(crate) mtu: Option<u32>,
    pub(crate) service_level: Option<u8>,
    pub(crate) traffic_class: Option<u8>,
    pub(crate) thread_domain: bool,
    /// Each queue pair's number, and the far one's.
    pub(crate) numbers: Vec<(u32, u32)>,
}

pub(crate) fn connect(
    control: &Control,
    agreement: &Agreement,
    lanes: &mut [Lane],
) -> Result<InForce> {
    control.watch.step("connecting the queue pairs");
    let Agreement { plan, path, .. } = agreement;
    let how = path.connection(plan, target_access(plan, path.side));
    let address = datagram_address(agreement, &how)?;
    for lane in lanes.iter_mut() {
        let (connected, members) = lane.qps.split_at(lane.layout.connected);
        let joined = join(control, path, &how, &Vec::from_iter(connected))??;
        members.iter().try_for_each(|member| member.connect(&how, 0))?;
        lane.connections = joined.connections;
        if let Some(credits) = &lane.credits {
            let joined = join(
                control,
                path,
                &path.service_connection(plan, Access::SOURCE),
                &[&credits.qp],
            )??;
            lane.connections.extend(joined.connections);
        }
        lane.far = FarLane { qps: joined.far_qps, ..swap_buffers(control, agreement, lane)? };
        lane.address = address.clone();
    }
    if let Some(wanted) = plan.multicast {
        multicast::join(control, agreement, wanted, &mut lanes[0])?;
    }
    read_back(agreement, lanes)
}

/// Where this end's datagrams go, if it sends any to one port.
pub(crate) fn datagram_address(
    Agreement { plan, path, domain, .. }: &Agreement,
    how: &Connection,
) -> Result<Option<Arc<AddressHandle>>> {
    let datagrams =
        plan.transport == Transport::Ud && plan.multicast.is_none() && plan.sends(path.side);
    Ok(datagrams.then(|| AddressHandle::new(domain, &how.route)).transpose()?)
}

fn swap_buffers(
    control: &Control,
    Agreement { plan, path, layout, .. }: &Agreement,
    lane: &Lane,
) -> Result<FarLane> {
    let target = lane.offered(plan, path.side);
    let own = Frame::new("lane").with("address", target.address).with("key", target.key);
    let far = control
        .swap(&own.with("bytes", lane.layout.target_bytes).with("rx-depth", layout.rx_depth))?;
    let target_bytes = far.get("bytes")?;
    if plan.sends(path.side) && target_bytes < stride(plan.largest()) {
        return Err(far.bad("bytes"));
    }
    let target = Remote { address: far.get("address")?, key: far.get("key")? };
    Ok(FarLane { qps: Vec::new(), target, target_bytes, rx_depth: far.get("rx-depth")? })
}

pub(crate) fn read_back(
    Agreement { plan, path, .. }: &Agreement,
    lanes: &[Lane],
) -> Result<InForce> {
    let pairs = lanes.iter().flat_map(|lane| lane.qps.iter().zip(&lane.far.qps));
    let (lane, numbers) = (&lanes[0], pairs.map(|(qp, &far)| (qp.number(), far)).collect());
    let mut in_force = InForce { thread_domain: lane.thread_domain, numbers, ..InForce::default() };
    if path.ends.link == Link::Iwarp {
        return Ok(in_force);
    }
    // A datagram's path is in its address handle, which cannot be queried.
    if plan.transport == Transport::Ud {
        return Ok(InForce { mtu: Some(path.mtu), ..in_force });
    }
    let found = lane.qps[0].query()?;
    (in_force.mtu, in_force.service_level, in_force.traffic_class) =
        (Some(found.mtu), Some(found.service_level), found.traffic_class);
    let settings = [
        ("--sl", plan.given.sl, in_force.service_level),
        ("--tclass", plan.traffic_class, found.traffic_class),
    ];
    for (option, asked, found) in settings {
        // The two lowest bits of the class are ECN's, which a driver may set itself.
        let mask = if option == "--tclass" { !3 } else { !0 };
        if let Some(asked) = asked.filter(|asked| found.unwrap_or(0) & mask != asked & mask) {
            let found = found.map_or("none".into(), |found| found.to_string());
            let cause =
                format!("{option} {asked} did not take effect: the queue pair reports {found}");
            return Err(Failure::could_not_start(cause)
                .remedy("leave it out, or check what the driver or the fabric imposes"));
        }
    }
    Ok(in_force)
}
