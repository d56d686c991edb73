//! Asking a connected queue pair which of the path's settings took effect.
//!
//! Drivers answer poorly. irdma leaves the whole address vector blank, mlx5 on RoCE gives a service
//! level of 0, and bnxt_re has given the class shifted by two bits, all of them after applying the
//! request. So such an answer means "unknown", and no answer ever stops a test.

use crate::Result;
use crate::connect::Path;
use crate::measure::engine::Lane;
use crate::measure::report::InForce;
use crate::measure::spec::Plan;
use crate::supervise::Supervisor;
use crate::verbs::{LinkKind, Transport};

/// The two lowest bits of the traffic class are ECN's, which a driver may set itself.
const ECN_BITS: u32 = 2;

pub(super) fn read_back(
    supervisor: &Supervisor,
    plan: &Plan,
    path: &Path,
    lanes: &[Lane],
) -> Result<InForce> {
    let pairs = lanes.iter().flat_map(|lane| lane.qps.iter().zip(&lane.peer.qps));
    let qp_numbers = pairs.map(|(qp, &peer)| (qp.number(), peer)).collect();
    // TCP and SRD choose their own packets.
    if path.limits.link == LinkKind::Iwarp || plan.spec.transport == Transport::Srd {
        return Ok(InForce { qp_numbers, ..InForce::default() });
    }
    // Such a message's path is in its address handle, which cannot be queried.
    if plan.spec.transport.is_addressed() {
        return Ok(InForce { mtu: Some(path.mtu), qp_numbers, ..InForce::default() });
    }
    let found = match lanes[0].qps[0].query() {
        Err(error) if error.is_unsupported() => {
            return Ok(InForce { qp_numbers, ..InForce::default() });
        }
        found => found?,
    };
    let believed = |option, asked, found, spare_bits| match Answer::to(asked, found, spare_bits) {
        Answer::Blank => None,
        Answer::AsAsked => found,
        Answer::Other { asked, found } => {
            supervisor.warn_both(format_args!(
                "{option} {asked} did not take effect: the queue pair reports {found}"
            ));
            Some(found)
        }
    };
    Ok(InForce {
        mtu: found.mtu,
        service_level: believed("--sl", path.request.service_level, Some(found.service_level), 0),
        traffic_class: believed(
            "--tclass",
            path.request.traffic_class,
            found.traffic_class,
            ECN_BITS,
        ),
        qp_numbers,
    })
}

#[derive(Debug, PartialEq)]
enum Answer {
    AsAsked,
    Blank,
    Other { asked: u8, found: u8 },
}

impl Answer {
    /// The lowest `spare_bits` are the driver's to set or to drop.
    fn to(asked: Option<u8>, found: Option<u8>, spare_bits: u32) -> Self {
        match (asked, found) {
            (_, None) => Self::Blank,
            (None, _) => Self::AsAsked,
            (Some(asked), Some(found)) if asked >> spare_bits == found >> spare_bits => {
                Self::AsAsked
            }
            (Some(asked), Some(found)) if found == 0 || found == asked >> spare_bits => Self::Blank,
            (Some(asked), Some(found)) => Self::Other { asked, found },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_different_value_contradicts_a_request() {
        let answer = |found| Answer::to(Some(106), found, ECN_BITS);
        assert_eq!(answer(Some(104)), Answer::AsAsked);
        for blank in [None, Some(0), Some(26)] {
            assert_eq!(answer(blank), Answer::Blank);
        }
        assert_eq!(answer(Some(160)), Answer::Other { asked: 106, found: 160 });
        assert_eq!(Answer::to(Some(3), Some(2), 0), Answer::Other { asked: 3, found: 2 });
    }
}
