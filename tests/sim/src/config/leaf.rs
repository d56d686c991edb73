//! Leaf switches, whose hosts share the uplinks to all the others.

use super::host::parse_number;
use super::values::{Outcome, rate};

#[derive(Clone, Hash)]
pub(crate) struct Leaf {
    pub hosts: Vec<u32>,
    /// What the uplinks of each rail carry in each direction, in bits a second; 0 is unpaced.
    pub rate: u64,
}

/// Reads what follows `leaf`, as in `1-8,12 uplinks=0.1`.
pub(super) fn add(leaves: &mut Vec<Leaf>, words: &[&str]) -> Outcome {
    const FORM: &str = "expected leaf HOSTS uplinks=GBPS";
    let [list, limit] = words else { return Err(FORM.into()) };
    let mut hosts = Vec::new();
    for range in list.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        hosts.extend(parse_number(first)?..=parse_number(last)?);
    }
    if let Some(host) = hosts.iter().find(|host| leaves.iter().any(|it| it.hosts.contains(host))) {
        return Err(format!("host {host} is already on a leaf"));
    }
    if hosts.is_empty() {
        return Err(format!("{list} is not a rising range"));
    }
    leaves.push(Leaf { hosts, rate: rate(limit.strip_prefix("uplinks=").ok_or(FORM)?)? });
    Ok(())
}
