//! Explaining bad flows by ports that are bad with nearly everyone, and the rest as pairs.
//!
//! A port is judged apart as a client and as a server, since a fault may be in one direction.
//! Each of those is a role. The worst roles are blamed first, and their flows then count against
//! no one else. Roles that are equally bad are judged at once, so that the order of the records
//! decides nothing.

use super::comparison::Comparison;
use super::flows::Flow;
use super::hostlist::natural_order;
use super::order::sorted;
use super::samples::Samples;
use super::suspect::Suspect;

/// A port is blamed when this share of its flows is bad, and at least two are.
const NEARLY_ALL: f64 = 0.75;

/// For each role, indices into `flows`. A port is a client (`2 * port`) and a server (the next).
/// Flows that load both directions cannot tell the two apart, and use only the first.
fn flows_by_role(flows: &[Flow], samples: &Samples) -> Vec<Vec<u32>> {
    let mut roles = vec![Vec::new(); 2 * samples.ports.len()];
    for (index, flow) in (0..).zip(flows).filter(|(_, flow)| !flow.explained) {
        let [client, server] = flow.ports.map(|port| 2 * port as usize);
        roles[client].push(index);
        roles[server + usize::from(!samples.both_ways)].push(index);
    }
    roles
}

pub(super) fn ports(flows: &mut [Flow], samples: &Samples, comparison: Comparison) -> Vec<Suspect> {
    let roles = flows_by_role(flows, samples);
    // The share of a role's flows that are bad, and then the health of the mildest of them.
    let badness = |indices: &Vec<u32>| {
        let bad = indices.iter().map(|&index| &flows[index as usize]).filter(|it| it.is_bad());
        let share = bad.clone().count() as f64 / indices.len().max(1) as f64;
        (share, bad.map(|flow| flow.health).min())
    };
    let badness: Vec<_> = roles.iter().map(badness).collect();
    let mut worst_first = sorted(roles.len(), &|a, b| {
        badness[b].0.total_cmp(&badness[a].0).then(badness[b].1.cmp(&badness[a].1))
    });
    worst_first.retain(|&role| badness[role].0 > 0.0);
    // For each role that is blamed: its bad flows, and the number that it was judged on.
    let mut blamed = vec![(Vec::new(), 0); roles.len()];
    for equals in worst_first.chunk_by(|&a, &b| badness[a] == badness[b]) {
        for &role in equals {
            let open = roles[role].iter().map(|&at| flows[at as usize]).filter(|it| !it.explained);
            let (all, bad) = (open.clone().count(), open.filter(Flow::is_bad).collect::<Vec<_>>());
            if bad.len() >= 2 && bad.len() as f64 >= NEARLY_ALL * all as f64 {
                blamed[role] = (bad, all);
            }
        }
        for &role in equals.iter().filter(|&&role| blamed[role].1 > 0) {
            for &index in &roles[role] {
                flows[index as usize].explained = true;
            }
        }
    }
    let mut suspects = Vec::new();
    for (port, roles) in (0..).zip(blamed.chunks(2)) {
        let (bad, judged_on) = ([&roles[0].0[..], &roles[1].0], roles[0].1 + roles[1].1);
        if judged_on > 0 {
            suspects.push(
                Suspect::at(samples, port, None).with_flows(bad, judged_on, samples, comparison),
            );
        }
    }
    suspects
}

/// The bad flows that nothing has explained. `flows` must be in order of ports.
pub(super) fn pairs(flows: &[Flow], samples: &Samples, comparison: Comparison) -> Vec<Suspect> {
    let is_open = |flow: &&Flow| flow.is_bad() && !flow.explained;
    let mut suspects = Vec::new();
    for flow in flows.iter().filter(is_open) {
        let [from, to] = flow.ports;
        let back = flows.binary_search_by_key(&[to, from], |flow| flow.ports).ok();
        let back = back.map(|at| &flows[at]).filter(is_open).filter(|_| from != to).copied();
        let by_name =
            |part: usize| natural_order(samples.names(from)[part], samples.names(to)[part]);
        if back.is_none() || by_name(0).then(by_name(1)).then(from.cmp(&to)).is_lt() {
            let (bad, count) = ([&[*flow], back.as_slice()], 1 + back.as_slice().len());
            suspects.push(
                Suspect::at(samples, from, Some(to)).with_flows(bad, count, samples, comparison),
            );
        }
    }
    suspects
}
