//! What the records of rdma-counters say of each port.
//!
//! Those records have no verdict, so the audit judges them. A count that could not be followed is
//! a fault, since a counter sticks at its maximum on just the ports that had errors.

use common::blame::Fields;
use common::record::{Bounds, Record};

use super::failures::Failures;

pub(super) const DEFAULTS: [&str; 12] = [
    "host",
    "device",
    "state",
    "tx_gbps",
    "rx_gbps",
    "errors",
    "discards",
    "flaps",
    "retransmits",
    "rnr",
    "sequence_errors",
    "congestion",
];
const TEXTS: [&str; 5] = ["device", "time", "state", "firmware", "detail"];

/// They point to the port or its link.
const FAULTS: [&str; 3] = ["errors", "discards", "flaps"];
/// They point to anywhere on the path.
const NOTES: [&str; 2] = ["retransmits", "sequence_errors"];

pub(super) fn is_number(column: &str) -> bool {
    !TEXTS.contains(&column)
}

/// A column that has a bound is left to that bound.
pub(super) fn judge(port: &Record, bounds: &Bounds, faults: &mut Failures, notes: &mut Failures) {
    let (host, device, detail) = (port.word("host"), port.word("device"), port.word("detail"));
    if port.get("seconds").number().is_none() {
        return faults.add(host, device, "", detail);
    }
    let is_unbounded = |column: &&str| bounds.columns().all(|bounded| bounded != *column);
    let mut uncounted = Vec::new();
    for column in FAULTS.into_iter().filter(is_unbounded) {
        let loss = detail.split("; ").find(|loss| loss.split(' ').next() == Some(column));
        match (port.get(column).number(), loss) {
            (Some(0.0), _) => {}
            (Some(count), _) => faults.add(host, device, "", &format!("{column} rose by {count}")),
            (None, Some(loss)) => faults.add(host, device, "", loss),
            (None, None) => uncounted.push(column),
        }
    }
    if !uncounted.is_empty() {
        let group = if uncounted == FAULTS { &mut *faults } else { &mut *notes };
        group.add(host, device, "", &format!("its driver counts no {}", uncounted.join(" or ")));
    }
    for column in NOTES.into_iter().filter(is_unbounded) {
        if let Some(count) = port.get(column).number().filter(|&count| count > 0.0) {
            notes.add(host, device, "", &format!("{column} rose by {count}"));
        }
    }
    if !matches!(port.word("state"), "active" | "") {
        notes.add(host, device, "", &format!("its state is {}", port.word("state")));
    }
}
