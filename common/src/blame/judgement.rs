//! The steps of the judgement in their order, and its result. An obstacle comes first: a port that
//! is known to be unusable explains all its flows, so they count against no one.

use std::collections::HashSet;

use super::comparison::Comparison;
use super::flows::{self, Flow};
use super::medians::Medians;
use super::samples::{Obstacle, Samples};
use super::suspects::{self, Suspect};

/// What [`judge`] found.
pub struct Judgement {
    /// What kept flows from running: a port, its obstacle and the reason. A host is here once,
    /// under one of its ports.
    pub obstacles: Vec<(u32, Obstacle, String)>,
    /// The ports, and then the pairs, that explain every bad flow.
    pub suspects: Vec<Suspect>,
    /// The flows between ports that have no obstacle.
    pub flows: Vec<Flow>,
    /// The number of all flows, with those of ports that have an obstacle.
    pub flow_count: usize,
    /// The largest size that has a median, as an index into [`Samples::sizes`].
    pub largest_size: Option<u16>,
    medians: Medians,
}

/// Judges the samples so far. `both_ways` says that each flow loaded both directions.
pub fn judge(samples: &mut Samples, comparison: Comparison, both_ways: bool) -> Judgement {
    samples.list.sort_unstable_by_key(|sample| (sample.ports, sample.attempt));
    let medians = Medians::of(samples, comparison);
    let mut flows = flows::flows(&samples.list, &medians, comparison);
    let flow_count = flows.len() + samples.obstructed_flows;
    let (obstacles, obstructed) = obstacles(samples);
    flows.retain(|flow| flow.ports.iter().all(|&port| !obstructed[port as usize]));
    let suspects = suspects::suspects(&flows, samples.ports().len(), both_ways);
    let largest_size = largest_size(samples, &medians);
    Judgement { obstacles, suspects, flows, flow_count, largest_size, medians }
}

impl Judgement {
    /// The median that a flow was compared with.
    pub fn median(&self, flow: &Flow) -> f32 {
        self.medians.at(flow.ports, flow.size)
    }

    /// Each rail that has a median at the largest size: its device, and that median. The ports
    /// that are on no rail share one whose name is empty.
    pub fn rails(&self) -> Vec<(&str, f32)> {
        let Some(size) = self.largest_size else { return Vec::new() };
        let mut rails = Vec::new();
        for rail in &self.medians.rails {
            let median = rail.medians[usize::from(size)];
            if !median.is_nan() {
                rails.push((rail.device.as_str(), median));
            }
        }
        rails
    }

    /// The name of the rail that a flow between two ports is compared with.
    pub fn rail_of(&self, ports: [u32; 2]) -> &str {
        &self.medians.rail(ports).device
    }
}

/// The obstacles, and for each port whether one of them covers it.
fn obstacles(samples: &Samples) -> (Vec<(u32, Obstacle, String)>, Vec<bool>) {
    let (mut obstacles, mut lost_hosts) = (Vec::new(), HashSet::new());
    for kind in [Obstacle::Host, Obstacle::Port] {
        for (&port, (obstacle, why)) in &samples.obstacles {
            let (host, _) = &samples.ports()[port as usize];
            if *obstacle != kind || lost_hosts.contains(host) {
                continue;
            }
            if kind == Obstacle::Host {
                lost_hosts.insert(host);
            }
            obstacles.push((port, kind, why.clone()));
        }
    }
    let mut obstructed = Vec::new();
    for (port, (host, _)) in (0..).zip(samples.ports()) {
        obstructed.push(lost_hosts.contains(host) || samples.obstacles.contains_key(&port));
    }
    (obstacles, obstructed)
}

fn largest_size(samples: &Samples, medians: &Medians) -> Option<u16> {
    let sizes = samples.sizes();
    let has_median = |&size: &usize| medians.rails.iter().any(|rail| !rail.medians[size].is_nan());
    let bytes = |&size: &usize| sizes[size].map(|bytes| bytes as u64);
    Some((0..sizes.len()).filter(has_median).max_by_key(bytes)? as u16)
}
