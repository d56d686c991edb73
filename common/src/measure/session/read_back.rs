//! Asking a connected queue pair which of the path's settings took effect.

use crate::connect::Path;
use crate::measure::engine::Lane;
use crate::measure::report::InForce;
use crate::measure::spec::Plan;
use crate::verbs::Link;
use crate::{Failure, Result};

/// The two lowest bits of the traffic class are ECN's, which a driver may set itself.
const DSCP_BITS: u8 = !3;

pub(super) fn read_back(plan: &Plan, path: &Path, lanes: &[Lane]) -> Result<InForce> {
    let pairs = lanes.iter().flat_map(|lane| lane.qps.iter().zip(&lane.peer.qps));
    let qp_numbers = pairs.map(|(qp, &peer)| (qp.number(), peer)).collect();
    if path.limits.link == Link::Iwarp {
        return Ok(InForce { qp_numbers, ..InForce::default() });
    }
    // Such a message's path is in its address handle, which cannot be queried.
    if plan.spec.transport.is_addressed() {
        return Ok(InForce { mtu: Some(path.mtu), qp_numbers, ..InForce::default() });
    }
    let found = lanes[0].qps[0].query()?;
    let (service_level, traffic_class) = (Some(found.service_level), found.traffic_class);
    check("--sl", path.request.service_level, service_level, u8::MAX)?;
    check("--tclass", path.request.traffic_class, traffic_class, DSCP_BITS)?;
    Ok(InForce { mtu: Some(found.mtu), service_level, traffic_class, qp_numbers })
}

fn check(option: &str, asked: Option<u8>, found: Option<u8>, bits: u8) -> Result<()> {
    let Some(asked) = asked.filter(|asked| found.unwrap_or(0) & bits != asked & bits) else {
        return Ok(());
    };
    let found = found.map_or("none".into(), |found| found.to_string());
    let cause = format!("{option} {asked} did not take effect: the queue pair reports {found}");
    Err(Failure::could_not_start(cause)
        .remedy("leave it out, or check what the driver or the fabric imposes"))
}
