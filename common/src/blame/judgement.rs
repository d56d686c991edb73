//! The steps of the judgement in their order, and its result: obstacles, rails, cuts, ports and
//! hosts, and at last pairs.

use super::criteria::Criteria;
use super::flows::{self, Flow};
use super::hostlist::natural_order;
use super::order::{place, sorted};
use super::rail_faults::{self, RailFlows};
use super::rails::Rails;
use super::references::{Reference, References};
use super::samples::{Health, Samples};
use super::suspect::Suspect;
use super::{cuts, hosts, ports};

pub struct Judgement {
    /// The causes that explain every bad flow, by kind and name.
    pub suspects: Vec<Suspect>,
    /// What was bad once and did not come back, each as a pair.
    pub passing: Vec<Suspect>,
    /// The number of all flows, with those of ports that have an obstacle.
    pub flow_count: usize,
    /// Each rail's device, the other one's across rails, and how many flows it had.
    pub rails: Vec<([String; 2], usize)>,
    /// The largest size that has a reference, as an index into [`Samples::sizes`].
    pub largest_size: Option<u16>,
    /// The passes of a burn-in; 0 for any other run.
    pub passes: usize,
    rail_map: Rails,
    references: References,
}

/// `first` holds the references of a burn-in's first pass.
pub(super) fn judge(samples: &mut Samples, criteria: &Criteria, first: &[Reference]) -> Judgement {
    samples.list.sort_unstable_by_key(|sample| (sample.ports, sample.attempt));
    let (samples, comparison) = (&*samples, criteria.comparison);
    let rail_map = Rails::of(samples);
    let references = References::of(samples, &rail_map, criteria);
    let healthy =
        |ports, size| references.find(&rail_map, ports, size).map_or(f32::NAN, |it| it.value);
    let mut flows = flows::flows(&samples.list, &healthy, comparison);
    let flow_count = flows.len() + samples.obstructed_flows;
    let (mut suspects, obstructed) = hosts::obstacles(samples);
    flows.retain(|flow| flow.ports.iter().all(|&port| !obstructed[port as usize]));
    let rails = by_rail(&flows, &rail_map);

    let mut bad_rails = rail_faults::slower(&references.list, first, criteria);
    for rail in &rails {
        add_rail(&mut bad_rails, rail.all_bad(&mut flows, samples, comparison));
    }
    let mut in_play = vec![false; samples.ports.len()];
    for port in flows.iter().filter(|flow| !flow.explained).flat_map(|flow| flow.ports) {
        in_play[port as usize] = true;
    }
    suspects.extend(find_cuts(&mut flows, &rails, samples, &rail_map, criteria));
    let mut bad_ports = ports::ports(&mut flows, samples, comparison);
    for rail in &rails {
        add_rail(&mut bad_rails, rail.ragged(&mut flows, &mut bad_ports, samples, comparison));
    }
    rail_faults::join_across(&mut bad_rails, &rails);
    suspects.extend(bad_rails);
    suspects.extend(hosts::join(bad_ports, &in_play, samples, comparison));
    let mut pairs = ports::pairs(&flows, samples, comparison);
    pairs.retain(|pair| !cuts::explains_late(pair, &suspects, comparison));
    suspects.extend(pairs);

    let sizes = references.list.iter().map(|reference| reference.size);
    Judgement {
        suspects: in_order(suspects),
        passing: in_order(recovered(&flows, samples)),
        flow_count,
        rails: rails.into_iter().map(|rail| (rail.names, rail.indices.len())).collect(),
        largest_size: sizes
            .max_by_key(|&size| samples.sizes[usize::from(size)].map(|it| it as u64)),
        passes: 0,
        rail_map,
        references,
    }
}

impl Judgement {
    /// What healthy flows reach, for each rail, link and size.
    pub fn references(&self) -> &[Reference] {
        &self.references.list
    }

    /// What a flow between two ports is compared with at the largest size.
    pub fn reference(&self, ports: [u32; 2]) -> Option<&Reference> {
        self.references.find(&self.rail_map, ports, self.largest_size?)
    }
}

fn by_rail(flows: &[Flow], rail_map: &Rails) -> Vec<RailFlows> {
    let (mut keys, mut rails) = (Vec::new(), Vec::new());
    for (index, flow) in (0..).zip(flows) {
        let key = rail_map.of_flow(flow.ports);
        let at = place(&mut keys, |known| *known == key, key);
        if at == rails.len() {
            rails.push(RailFlows {
                names: rail_map.names(key).map(String::from),
                indices: Vec::new(),
            });
        }
        rails[at].indices.push(index);
    }
    rails
}

/// A rail is one cause, in however many ways it shows.
fn add_rail(known: &mut Vec<Suspect>, found: Option<Suspect>) {
    if let Some(found) = found.filter(|found| known.iter().all(|it| it.names != found.names)) {
        known.push(found);
    }
}

/// Each rail is searched by itself, and all the flows across rails together.
fn find_cuts(
    flows: &mut [Flow],
    rails: &[RailFlows],
    samples: &Samples,
    rail_map: &Rails,
    criteria: &Criteria,
) -> Vec<Suspect> {
    let (mut searches, mut across) = (Vec::new(), Vec::new());
    for RailFlows { names: [one, other], indices } in rails {
        if other.is_empty() {
            searches.push((one.as_str(), indices));
        } else {
            across.extend(indices);
        }
    }
    let mut found = Vec::new();
    for (device, indices) in searches.into_iter().chain([("", &across)]) {
        let open = || indices.iter().map(|&at| at as usize).filter(|&at| !flows[at].explained);
        if !open().any(|at| flows[at].is_bad()) {
            continue;
        }
        let places: Vec<_> = open().collect();
        let mut own: Vec<_> = places.iter().map(|&at| flows[at]).collect();
        found.extend(cuts::find(&mut own, device, samples, rail_map, criteria));
        for (at, flow) in places.into_iter().zip(own) {
            flows[at] = flow;
        }
    }
    cuts::name_sides(&mut found, samples);
    found
}

/// The flows that were bad at first, and sound when they ran again.
fn recovered(flows: &[Flow], samples: &Samples) -> Vec<Suspect> {
    let mut pairs = Vec::new();
    for flow in flows.iter().filter(|it| !it.is_bad() && it.first_health != Health::Sound) {
        let pair = Suspect::at(samples, flow.ports[0], Some(flow.ports[1]));
        pairs.push(Suspect { typical: [Some(*flow), None], quoted: Some(*flow), ..pair });
    }
    pairs
}

pub(super) fn in_order(suspects: Vec<Suspect>) -> Vec<Suspect> {
    let order = sorted(suspects.len(), &|a, b| {
        let (a, b) = (&suspects[a], &suspects[b]);
        let by_name = a.names.iter().zip(&b.names).map(|(a, b)| natural_order(a, b));
        by_name.fold(a.kind.cmp(&b.kind), |order, next| order.then(next))
    });
    let mut suspects: Vec<_> = suspects.into_iter().map(Some).collect();
    order.into_iter().filter_map(|at| suspects[at].take()).collect()
}
