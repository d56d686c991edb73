//! Cuts: two sets of hosts, each sound within and bad with the other, as when uplinks have failed.
//!
//! The candidates are the groups that the flows show. Where few pairs were run, as in a bisection,
//! the flows show too little, and the topology's leaves are tried. Of groups that are all bad with
//! each other, the largest is taken for the healthy rest of the fabric.

use super::comparison::Comparison;
use super::criteria::Criteria;
use super::flows::Flow;
use super::groups::{self, Groups, Matrix};
use super::hostlist::natural_order;
use super::order::sorted;
use super::rails::Rails;
use super::samples::{Health, Samples};
use super::suspect::{Kind, Suspect};
use super::topology::Switches;

/// The share of a group's flows out, or in, that must be bad. It is well below all, since a flow
/// is sound in a round in which few others cross the cut.
const MOST: f32 = 0.6;
/// The same for a leaf that the flows did not show by themselves.
const NEARLY_ALL: f32 = 0.75;
/// The other direction of a cut is bad too from this share on.
const SOME: f32 = 0.25;
/// The most that may be bad within a side.
const FEW: f32 = 0.34;
/// Groups whose flows reach this share of the best group's are as good as that one.
const ALIKE: f32 = 0.85;

#[derive(Clone, Copy, Default)]
struct Tally {
    all: f32,
    bad: f32,
    shares: f32,
}

impl Tally {
    /// NaN if there are no flows.
    fn bad_share(self) -> f32 {
        self.bad / self.all
    }

    fn plus(self, other: Self) -> Self {
        Self {
            all: self.all + other.all,
            bad: self.bad + other.bad,
            shares: self.shares + other.shares,
        }
    }
}

/// One rail's flows between groups.
struct Traffic<'a> {
    samples: &'a Samples,
    criteria: &'a Criteria,
    groups: Groups,
    members: Vec<Vec<usize>>,
    /// From each group to each.
    tallies: Vec<Vec<Tally>>,
}

/// The cuts among the `flows` of the rail `device`. It marks the flows that they explain.
pub(super) fn find(
    flows: &mut [Flow],
    device: &str,
    samples: &Samples,
    rails: &Rails,
    criteria: &Criteria,
) -> Vec<Suspect> {
    let mut devices = vec![""; samples.hosts.len()];
    for port in flows.iter().flat_map(|flow| flow.ports).map(|port| &samples.ports[port as usize]) {
        devices[port.host] = &port.device;
    }
    let switches = criteria.topology.switches(&samples.hosts, &devices);
    let leaves = Some(switches.leaves()).filter(|leaves| groups::count(leaves) > 1);
    let mut matrix = Matrix::of(flows, samples);
    let is_dense = matrix.is_dense();
    if criteria.oversubscription > 1.0 {
        let leaves = leaves.clone().or_else(|| is_dense.then(|| matrix.groups(samples)));
        excuse_by_design(flows, leaves.as_ref(), samples, rails, criteria);
        matrix = Matrix::of(flows, samples);
    }
    let leaves = leaves.filter(|_| !is_dense);
    let (least, partners) = if leaves.is_some() { (NEARLY_ALL, 0) } else { (MOST, 2) };
    let mut groups = leaves.unwrap_or_else(|| matrix.groups(samples));
    if groups::count(&groups) < 2 {
        return Vec::new();
    }
    let mut traffic = Traffic::new(flows, groups.clone(), samples, criteria);
    let is_cut_off = |group| traffic.is_cut_off(group, &matrix, least, partners);
    let mut named: Vec<_> = (0..traffic.members.len()).map(is_cut_off).collect();
    traffic.spare_the_rest(&mut named);
    if !named.contains(&true) {
        return Vec::new();
    }
    groups::place_the_rest(&mut groups, flows, samples, criteria.comparison);
    traffic.groups = groups;
    let cuts = (0..named.len()).filter(|&group| named[group]);
    cuts.map(|group| traffic.cut(group, &named, flows, device, &switches)).collect()
}

/// Clears the slow flows between leaves that get what the uplinks are designed to give. That is a
/// share of what flows within a leaf reach or, if none ran, of the link. Where the leaves are not
/// known, any flow may be between two.
fn excuse_by_design(
    flows: &mut [Flow],
    leaves: Option<&Groups>,
    samples: &Samples,
    rails: &Rails,
    criteria: &Criteria,
) {
    let leaves_of =
        |flow: &Flow| leaves.map(|leaves| samples.hosts_of(flow.ports).map(|host| leaves[host]));
    let has_flows_within = flows.iter().any(|flow| {
        let had_first_try = flow.tries == flow.last_try;
        had_first_try && matches!(leaves_of(flow), Some([Some(from), Some(to)]) if from == to)
    });
    let directions = if samples.both_ways { 2.0 } else { 1.0 };
    for flow in flows.iter_mut().filter(|flow| flow.health == Health::Slow) {
        let crosses =
            leaves_of(flow).is_none_or(|ends| matches!(ends, [Some(from), Some(to)] if from != to));
        let full =
            if has_flows_within { flow.healthy } else { rails.link(flow.ports) * directions };
        if crosses
            && full > 0.0
            && !criteria.comparison.is_slow(flow.value, full / criteria.oversubscription)
        {
            (flow.health, flow.first_health, flow.explained) = (Health::Sound, Health::Sound, true);
        }
    }
}

impl<'a> Traffic<'a> {
    fn new(flows: &[Flow], groups: Groups, samples: &'a Samples, criteria: &'a Criteria) -> Self {
        let count = groups::count(&groups);
        let (mut members, mut tallies) =
            (vec![Vec::new(); count], vec![vec![Tally::default(); count]; count]);
        for host in
            sorted(groups.len(), &|a, b| natural_order(&samples.hosts[a], &samples.hosts[b]))
        {
            if let Some(group) = groups[host] {
                members[group].push(host);
            }
        }
        for flow in flows {
            if let [Some(from), Some(to)] = samples.hosts_of(flow.ports).map(|host| groups[host]) {
                let one = Tally {
                    all: 1.0,
                    bad: f32::from(flow.is_bad()),
                    shares: flow.share(criteria.comparison),
                };
                tallies[from][to] = tallies[from][to].plus(one);
            }
        }
        Self { samples, criteria, groups, members, tallies }
    }

    /// The groups that `group` had flows with.
    fn neighbours(&self, group: usize) -> Vec<usize> {
        let met =
            |other: usize| self.tallies[group][other].all + self.tallies[other][group].all > 0.0;
        (0..self.members.len()).filter(|&other| other != group && met(other)).collect()
    }

    /// The flows from a group to some others, and those back.
    fn with(&self, group: usize, others: &[usize]) -> [Tally; 2] {
        let mut sums = [Tally::default(); 2];
        for &other in others {
            sums = [
                sums[0].plus(self.tallies[group][other]),
                sums[1].plus(self.tallies[other][group]),
            ];
        }
        if self.samples.both_ways { [sums[0].plus(sums[1]); 2] } else { sums }
    }

    /// `least` is the share of its flows that must be bad, and most members must be bad with as
    /// many `partners`. Without that, any two bad links of a ring would be a cut.
    fn is_cut_off(&self, group: usize, matrix: &Matrix, least: f32, partners: usize) -> bool {
        let is_outside = |host: usize| self.groups[host].is_some_and(|other| other != group);
        let bad_partners = |&host: &usize| {
            matrix
                .row(host)
                .iter()
                .enumerate()
                .filter(|&(other, &cell)| cell < 0 && is_outside(other))
                .count()
        };
        let counts: Vec<_> = self.members[group].iter().map(bad_partners).collect();
        let with_at_least = |least| counts.iter().filter(|&&count| count >= least).count();
        let within = self.tallies[group][group];
        self.with(group, &self.neighbours(group)).iter().any(|way| way.bad_share() >= least)
            && within.bad <= FEW * within.all
            && with_at_least(1) >= 2
            && 4 * with_at_least(partners) >= 3 * counts.len()
    }

    /// Takes off `named` the groups that are bad only because the others are.
    fn spare_the_rest(&self, named: &mut [bool]) {
        let count = named.len();
        let size = |group: usize| self.members[group].len();
        let name = |group: usize| {
            self.members[group].first().map_or("", |&host| &self.samples.hosts[host])
        };
        let order =
            sorted(count, &|a, b| size(b).cmp(&size(a)).then(natural_order(name(b), name(a))));
        let level = |group: usize| {
            let mean = |other| {
                self.with(group, &[other])
                    .into_iter()
                    .reduce(Tally::plus)
                    .map_or(0.0, |it| it.shares / it.all)
            };
            self.neighbours(group).into_iter().map(mean).fold(0.0, f32::max)
        };
        let levels: Vec<_> = (0..count).map(level).collect();
        let best = levels.iter().copied().fold(0.0, f32::max);
        let soundest: Vec<_> =
            order.iter().copied().filter(|&it| levels[it] >= ALIKE * best).collect();
        if let Some(&largest) = soundest.first() {
            // Among three or more that are alike, none can be singled out as the healthy one.
            let has_rivals =
                soundest.get(2).is_some_and(|&third| 3 * size(third) > 2 * size(largest));
            if !has_rivals && self.neighbours(largest).len() == count - 1 {
                named[largest] = false;
            }
        }
        for group in order {
            if self
                .neighbours(group)
                .iter()
                .all(|&other| named[other] && self.neighbours(other) == [group])
            {
                named[group] = false;
            }
        }
    }

    fn cut(
        &self,
        group: usize,
        named: &[bool],
        flows: &mut [Flow],
        device: &str,
        switches: &Switches,
    ) -> Suspect {
        let (samples, comparison) = (self.samples, self.criteria.comparison);
        let neighbours = self.neighbours(group);
        // Another cut would distort the evidence, so it comes from the healthy rest if there is one.
        let mut witnesses = neighbours.clone();
        if neighbours.iter().any(|&other| !named[other]) {
            witnesses.retain(|&other| !named[other]);
        }
        let is_bad_way = self.with(group, &witnesses).map(|way| way.bad_share() >= SOME);
        // The direction of a flow across the cut, if that is a bad one, and the group at its peer.
        let crossing =
            |flow: &Flow| match samples.hosts_of(flow.ports).map(|host| self.groups[host]) {
                [Some(from), Some(to)] if from == group && to != group && is_bad_way[0] => {
                    Some((0, to))
                }
                [Some(from), Some(to)] if from != group && to == group && is_bad_way[1] => {
                    Some((1, from))
                }
                _ => None,
            };
        let (mut bad, mut judged_on) = ([Vec::new(), Vec::new()], 0);
        for flow in flows.iter() {
            if let Some((way, _)) = crossing(flow).filter(|(_, other)| witnesses.contains(other)) {
                judged_on += 1;
                bad[way].extend(flow.is_bad().then_some(*flow));
            }
        }
        let floors = bad.each_ref().map(|flows| self.lower_quartile(flows));
        for flow in flows.iter_mut() {
            if let Some((way, other)) = crossing(flow) {
                let is_worse = floors[way].is_some_and(|floor| flow.is_beyond(&floor, comparison));
                flow.explained |= !is_worse || named[other] && flow.health != Health::Corrupt;
            }
        }
        let hosts_in = |groups: &[usize]| {
            let is_in = |&host: &usize| self.groups[host].is_some_and(|it| groups.contains(&it));
            (0..self.groups.len()).filter(is_in).collect::<Vec<_>>()
        };
        let mut cut = Suspect::new(Kind::Cut, ["", device, "", ""]);
        cut.sides = [hosts_in(&[group]), hosts_in(&neighbours)];
        cut.switch = switches.name_cut(&mut cut.sides, &self.groups);
        cut.with_flows([&bad[0], &bad[1]], judged_on, samples, comparison)
    }

    /// The flow that a quarter of the others are worse than.
    fn lower_quartile(&self, flows: &[Flow]) -> Option<Flow> {
        let share = |at: usize| flows[at].share(self.criteria.comparison);
        let worst_first = sorted(flows.len(), &|a, b| {
            flows[b].health.cmp(&flows[a].health).then(share(a).total_cmp(&share(b)))
        });
        worst_first.get(flows.len() / 4).map(|&at| flows[at])
    }
}

/// Gives the cuts their lists. A host that could not be placed on one rail is put where the same
/// cut has it on another.
pub(super) fn name_sides(cuts: &mut [Suspect], samples: &Samples) {
    let mut sides_of_host = Vec::new();
    for cut in cuts.iter() {
        let mut side_of = vec![None; samples.hosts.len()];
        for side in [0, 1] {
            for &host in &cut.sides[side] {
                side_of[host] = Some(side);
            }
        }
        sides_of_host.push(side_of);
    }
    for (cut, own) in cuts.iter_mut().zip(&sides_of_host) {
        let mut own = own.clone();
        for other in &sides_of_host {
            let both = || own.iter().zip(other).filter_map(|(own, other)| own.zip(*other));
            let shares_a_side = both().any(|(own, _)| own == 0);
            let is_turned = both().next().is_some_and(|(own, other)| own != other);
            if shares_a_side && both().all(|(own, other)| (own != other) == is_turned) {
                for (own, other) in own.iter_mut().zip(other) {
                    *own = own.or(other.map(|side| side ^ usize::from(is_turned)));
                }
            }
        }
        for side in [0, 1] {
            cut.sides[side] = (0..own.len()).filter(|&host| own[host] == Some(side)).collect();
            cut.names[2 * side] = samples.host_list(&cut.sides[side]);
        }
    }
}

/// A host with a bad port may have been in no group when the cuts were found. Whether the bad flows
/// of `pair` are such a host's, with a side that is cut off in their direction.
pub(super) fn explains_late(pair: &Suspect, suspects: &[Suspect], comparison: Comparison) -> bool {
    let explains = |cut: &Suspect, inside: usize| {
        let [own, other] = [inside, 1 - inside].map(|end| pair.sides[end][0]);
        let is_covered = |way: usize| match (pair.typical[way], cut.typical[way ^ inside]) {
            (Some(flow), Some(usual)) => !flow.is_beyond(&usual, comparison),
            (flow, _) => flow.is_none(),
        };
        let has_bad_port = |it: &Suspect| {
            matches!(it.kind, Kind::Host | Kind::Port) && it.ports.contains(&pair.ports[1 - inside])
        };
        cut.names[1] == pair.names[1 + 2 * inside]
            && cut.sides[0].contains(&own)
            && !cut.sides[0].contains(&other)
            && is_covered(0)
            && is_covered(1)
            && suspects.iter().any(has_bad_port)
    };
    let mut cuts = suspects.iter().filter(|suspect| suspect.kind == Kind::Cut);
    cuts.any(|cut| explains(cut, 0) || explains(cut, 1))
}
