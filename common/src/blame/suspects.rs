//! Explaining the bad flows: by ports that are bad with nearly everyone, and the rest as pairs.
//!
//! A port is judged apart as a client and as a server, since a fault may be in one direction.
//! Each of those is a role. The worst roles are blamed first, and their flows then count against
//! no one else. Roles that are equally bad are judged at once, so that the order of the records
//! decides nothing.

use std::collections::BTreeMap;

use super::flows::Flow;

/// A port is blamed when this share of its flows is bad, and at least two are.
const NEARLY_ALL: f64 = 0.75;

/// A bad port, or a pair of ports that are bad only with each other.
#[derive(Debug)]
#[non_exhaustive]
pub struct Suspect {
    pub port: u32,
    /// The other port, when only the pair is at fault.
    pub peer: Option<u32>,
    /// The bad flows from the port, and to it. A port has flows that load both directions all in
    /// the first.
    pub flows: [Vec<Flow>; 2],
    /// How many flows it was judged on, in the directions that are bad.
    pub judged_on: usize,
}

/// By peer and port, so that ports come before pairs.
type Found = BTreeMap<(Option<u32>, u32), Suspect>;

/// A port has two roles: client (`2 * port`) and server (`2 * port + 1`).
struct Roles<'a> {
    flows: &'a [Flow],
    /// Flows that load both directions cannot tell the two roles apart, and use only the first.
    both_ways: bool,
    /// For each role, indices into `flows`.
    flow_indices: Vec<Vec<u32>>,
    blamed: Vec<bool>,
}

impl<'a> Roles<'a> {
    fn new(flows: &'a [Flow], ports: usize, both_ways: bool) -> Self {
        let (flow_indices, blamed) = (vec![Vec::new(); 2 * ports], vec![false; 2 * ports]);
        let mut roles = Self { flows, both_ways, flow_indices, blamed };
        for (index, flow) in (0..).zip(flows) {
            for role in roles.of(flow) {
                roles.flow_indices[role].push(index);
            }
        }
        roles
    }

    fn of(&self, flow: &Flow) -> [usize; 2] {
        let [client, server] = flow.ports.map(|port| 2 * port as usize);
        [client, server + usize::from(!self.both_ways)]
    }

    fn flows_of(&self, role: usize) -> impl Iterator<Item = &Flow> {
        self.flow_indices[role].iter().map(|&index| &self.flows[index as usize])
    }

    fn is_explained(&self, flow: &Flow) -> bool {
        self.of(flow).iter().any(|&role| self.blamed[role])
    }

    /// The roles that have a bad flow, each after the share of its flows that are bad.
    fn worst_first(&self) -> Vec<(f64, usize)> {
        let mut order = Vec::new();
        for (role, indices) in self.flow_indices.iter().enumerate() {
            let bad = self.flows_of(role).filter(|flow| flow.is_bad()).count();
            if bad > 0 {
                order.push((bad as f64 / indices.len() as f64, role));
            }
        }
        order.sort_by(|a, b| b.0.total_cmp(&a.0));
        order
    }
}

pub(super) fn suspects(flows: &[Flow], ports: usize, both_ways: bool) -> Vec<Suspect> {
    let mut roles = Roles::new(flows, ports, both_ways);
    let mut found = Found::new();
    blame_ports(&mut roles, &mut found);
    blame_pairs(&roles, &mut found);
    found.into_values().collect()
}

fn blame_ports(roles: &mut Roles, found: &mut Found) {
    for equals in roles.worst_first().chunk_by(|a, b| a.0 == b.0) {
        let mut newly_blamed = Vec::new();
        for &(_, role) in equals {
            let unexplained = || roles.flows_of(role).filter(|flow| !roles.is_explained(flow));
            let all = unexplained().count();
            let bad: Vec<_> = unexplained().filter(|flow| flow.is_bad()).copied().collect();
            if bad.len() >= 2 && bad.len() as f64 >= NEARLY_ALL * all as f64 {
                let suspect = entry(found, role as u32 / 2, None);
                suspect.flows[role % 2] = bad;
                suspect.judged_on += all;
                newly_blamed.push(role);
            }
        }
        for role in newly_blamed {
            roles.blamed[role] = true;
        }
    }
}

fn blame_pairs(roles: &Roles, found: &mut Found) {
    for flow in roles.flows {
        if !flow.is_bad() || roles.is_explained(flow) {
            continue;
        }
        let [from, to] = flow.ports;
        let is_return = found.contains_key(&(Some(from), to));
        let (port, peer) = if is_return { (to, from) } else { (from, to) };
        let suspect = entry(found, port, Some(peer));
        suspect.flows[usize::from(is_return)].push(*flow);
        suspect.judged_on += 1;
    }
}

fn entry(found: &mut Found, port: u32, peer: Option<u32>) -> &mut Suspect {
    let new = || Suspect { port, peer, flows: [Vec::new(), Vec::new()], judged_on: 0 };
    found.entry((peer, port)).or_insert_with(new)
}
