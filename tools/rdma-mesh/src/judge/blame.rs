//! Explaining the bad flows: by ports that are bad with nearly everyone, and the rest as pairs.

use std::collections::BTreeMap;

use super::weigh::Flow;

/// A port is blamed when this share of its flows is bad, and at least two are.
const NEARLY_ALL: f64 = 0.75;

pub(super) struct Suspect {
    pub(super) port: u32,
    /// The other port, when only the pair is at fault.
    pub(super) peer: Option<u32>,
    /// The bad flows from the port, and to it.
    pub(super) flows: [Vec<Flow>; 2],
    /// How many flows it was judged on, in the directions that are bad.
    pub(super) judged_on: usize,
}

/// A side is a port as the client (`2 * port`) or as the server (`2 * port + 1`). Flows that load
/// both directions cannot tell the two apart, and use only the first.
fn sides(flow: &Flow, both_ways: bool) -> [usize; 2] {
    [2 * flow.ports[0] as usize, 2 * flow.ports[1] as usize + usize::from(!both_ways)]
}

/// The worst sides are blamed first, and their flows then count against no one else. Sides that
/// are equally bad are judged at once, so that the order of the records decides nothing.
pub(super) fn suspects(flows: &[Flow], ports: usize, both_ways: bool) -> Vec<Suspect> {
    let mut members = vec![Vec::new(); 2 * ports];
    for (index, flow) in (0u32..).zip(flows) {
        sides(flow, both_ways).into_iter().for_each(|side| members[side].push(index));
    }
    let flows_of = |side: usize| members[side].iter().map(|&index| &flows[index as usize]);
    let share = |side| {
        flows_of(side).filter(|flow| flow.is_bad()).count() as f64 / members[side].len() as f64
    };
    let mut order: Vec<_> =
        (0..2 * ports).map(|side| (share(side), side)).filter(|(share, _)| *share > 0.0).collect();
    order.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut blamed = vec![false; 2 * ports];
    let is_open =
        |flow: &Flow, blamed: &[bool]| sides(flow, both_ways).iter().all(|&side| !blamed[side]);
    let mut found = BTreeMap::new();
    for equals in order.chunk_by(|a, b| a.0 == b.0) {
        let mut guilty = Vec::new();
        for &(_, side) in equals {
            let open = || flows_of(side).filter(|flow| is_open(flow, &blamed));
            let (all, bad) = (open().count(), open().filter(|flow| flow.is_bad()));
            let bad: Vec<_> = bad.copied().collect();
            if bad.len() >= 2 && bad.len() as f64 >= NEARLY_ALL * all as f64 {
                let suspect = entry(&mut found, side as u32 / 2, None);
                (suspect.flows[side % 2], suspect.judged_on) = (bad, suspect.judged_on + all);
                guilty.push(side);
            }
        }
        guilty.into_iter().for_each(|side| blamed[side] = true);
    }
    for flow in flows.iter().filter(|flow| flow.is_bad() && is_open(flow, &blamed)) {
        let [from, to] = flow.ports;
        let is_return = found.contains_key(&(Some(from), to));
        let suspect = if is_return {
            entry(&mut found, to, Some(from))
        } else {
            entry(&mut found, from, Some(to))
        };
        suspect.flows[usize::from(is_return)].push(*flow);
        suspect.judged_on += 1;
    }
    found.into_values().collect()
}

/// Keyed so that ports come before pairs.
fn entry(
    found: &mut BTreeMap<(Option<u32>, u32), Suspect>,
    port: u32,
    peer: Option<u32>,
) -> &mut Suspect {
    let new = || Suspect { port, peer, flows: Default::default(), judged_on: 0 };
    found.entry((peer, port)).or_insert_with(new)
}
