//! What a healthy flow reaches, for each rail, link and size.
//!
//! The median of all flows would do only while most are sound, and the best flow may be luck. So
//! it is the median of the best group whose members bear each other out. Only first tries count,
//! since only suspects run again.

use std::collections::HashMap;

use super::comparison::Comparison;
use super::criteria::Criteria;
use super::rails::Rails;
use super::samples::{Sample, Samples};

/// A path through more switches takes longer by design, but less than this many times as long.
const LONGER_PATH: f32 = 1.9;
/// How often the middle of the best group is looked for again, starting from its top.
const RECENTRINGS: usize = 3;

#[derive(Clone, Debug)]
pub struct Reference {
    /// The rail's device, and the other one's across rails.
    pub rail: [String; 2],
    /// In Gb/s; 0 if unknown.
    pub link: f32,
    /// An index into [`Samples::sizes`].
    pub size: u16,
    pub value: f32,
    /// The ports of one of its flows.
    pub(super) ports: [u32; 2],
}

/// A flow's two rails, the bits of its link, and its size.
type Key = [u32; 4];

#[derive(Default)]
pub(super) struct References {
    pub(super) list: Vec<Reference>,
    places: HashMap<Key, usize>,
}

fn key(rails: &Rails, ports: [u32; 2], size: u16) -> Key {
    let [one, other] = rails.of_flow(ports);
    [one as u32, other as u32, rails.link(ports).to_bits(), size.into()]
}

impl References {
    /// The samples must be in order of ports and try.
    pub(super) fn of(samples: &Samples, rails: &Rails, criteria: &Criteria) -> Self {
        let mut references = Self::default();
        let mut members: Vec<Vec<Sample>> = Vec::new();
        for sample in samples.list.iter().filter(|it| it.attempt == 1 && !it.value.is_nan()) {
            let Sample { ports, size, .. } = *sample;
            let at = *references.places.entry(key(rails, ports, size)).or_insert(members.len());
            if at == members.len() {
                let (rail, link) =
                    (rails.names(rails.of_flow(ports)).map(String::from), rails.link(ports));
                references.list.push(Reference { rail, link, size, value: f32::NAN, ports });
                members.push(Vec::new());
            }
            members[at].push(*sample);
        }
        for (reference, flows) in references.list.iter_mut().zip(members) {
            reference.value = healthy(&flows, samples.ports.len(), criteria.comparison);
        }
        for at in 0..references.list.len() {
            let own = &references.list[at];
            let on_rail = references.list.iter().filter(|other| other.rail == own.rail);
            references.list[at].value = own.best_beside(&mut on_rail.into_iter(), criteria);
        }
        references
    }

    pub(super) fn find(&self, rails: &Rails, ports: [u32; 2], size: u16) -> Option<&Reference> {
        Some(&self.list[*self.places.get(&key(rails, ports, size))?])
    }
}

impl Reference {
    /// The best of its own value and what others show that it could be. An equal link should reach
    /// the same figure. A slower link should reach the share that a faster one does, but not the
    /// other way round, since a host may be unable to fill a fast link.
    pub(super) fn best_beside(
        &self,
        others: &mut dyn Iterator<Item = &Self>,
        criteria: &Criteria,
    ) -> f32 {
        let grows_with_link = ["gbps", "mpps"].contains(&criteria.figure.as_str());
        let mut best = self.value;
        for other in others.filter(|other| other.size == self.size && self.link > 0.0) {
            let value = other.value * self.link / other.link;
            let is_comparable =
                other.link == self.link || other.link > self.link && grows_with_link;
            if is_comparable && criteria.comparison.is_better(value, best) {
                best = value;
            }
        }
        best
    }
}

/// `flows` are the first tries of one rail, link and size, in order of ports.
fn healthy(flows: &[Sample], ports: usize, comparison: Comparison) -> f32 {
    let median = median_of_ports(flows, ports, comparison);
    let top = top_of_best_group(flows, ports, comparison);
    if !comparison.is_better(top, median) {
        return median;
    }
    let mut middle = top;
    for _ in 0..RECENTRINGS {
        let limit = comparison.limit(middle);
        let near =
            flows.iter().map(|flow| flow.value).filter(|&it| !comparison.is_better(limit, it));
        middle = comparison.median(&mut near.collect::<Vec<_>>());
    }
    let is_only_nearer = !comparison.higher_is_better && median < middle * LONGER_PATH;
    if is_only_nearer || comparison.is_better(median, middle) { median } else { middle }
}

/// One bad port in three spoils two flows in three, but does not move the median of the ports' own
/// medians. It serves where there are too few ports for a group.
fn median_of_ports(flows: &[Sample], ports: usize, comparison: Comparison) -> f32 {
    let mut by_port = vec![Vec::new(); ports];
    for flow in flows {
        for port in flow.ports {
            by_port[port as usize].push(flow.value);
        }
    }
    by_port.retain(|values| !values.is_empty());
    let medians = by_port.iter_mut().map(|values| comparison.median(values));
    comparison.median(&mut medians.collect::<Vec<_>>())
}

/// A port's two best partners, each after the worse of their two directions.
type BestPartners = Vec<(f32, u32)>;

/// The best figure that three ports each reach with two partners, or that half of the ports reach
/// with one. NaN if there are too few.
fn top_of_best_group(flows: &[Sample], ports: usize, comparison: Comparison) -> f32 {
    let mut best: Vec<BestPartners> = vec![Vec::new(); ports];
    let improves = |known: &BestPartners, value: f32| {
        known.get(1).is_none_or(|second| comparison.is_better(value, second.0))
    };
    for &Sample { ports: [from, to], mut value, .. } in flows {
        if !improves(&best[from as usize], value) && !improves(&best[to as usize], value) {
            continue;
        }
        if let Ok(back) = flows.binary_search_by_key(&[to, from], |flow| flow.ports) {
            if comparison.is_better(value, flows[back].value) {
                value = flows[back].value;
            }
        }
        for (port, partner) in [(from, to), (to, from)] {
            let known = &mut best[port as usize];
            if improves(known, value) && known.iter().all(|it| it.1 != partner) {
                let at = known.iter().filter(|it| !comparison.is_better(value, it.0)).count();
                known.insert(at, (value, partner));
                known.truncate(2);
            }
        }
    }
    let mut firsts: Vec<_> = best.iter().filter_map(|known| Some(known.first()?.0)).collect();
    let mut seconds: Vec<_> = best.iter().filter_map(|known| Some(known.last()?.0)).collect();
    let half = firsts.len().div_ceil(2).max(4);
    let (with_one, with_two) =
        (comparison.nth_best(&mut firsts, half - 1), comparison.nth_best(&mut seconds, 2));
    if comparison.is_better(with_one, with_two) { with_one } else { with_two }
}
