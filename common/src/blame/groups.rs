//! Sets of hosts that are sound among themselves, found from the flows alone.
//!
//! Following sound flows from host to host would join two leaves over one flow that had the uplinks
//! to itself. So a host belongs to a group only if it is sound with more of the members than not.

use super::comparison::Comparison;
use super::flows::Flow;
use super::hostlist::natural_order;
use super::order::sorted;
use super::samples::Samples;

/// A group settles in two or three steps, unless few pairs were run and it grows host by host.
const MAX_STEPS: usize = 32;
/// A mean of several flows that is below this share of another does not differ by chance.
const CLEARLY_LESS: f32 = 0.8;

/// Each host's group, numbered from 0.
pub(super) type Groups = Vec<Option<usize>>;

/// How each pair of hosts did: 1 if it was sound, -1 if it was bad either way, 0 if it never ran.
pub(super) struct Matrix {
    hosts: usize,
    cells: Vec<i8>,
}

impl Matrix {
    pub(super) fn of(flows: &[Flow], samples: &Samples) -> Self {
        let hosts = samples.hosts.len();
        // Across rails two hosts have several flows, and most of them decide.
        let mut votes = vec![0i32; hosts * hosts];
        for flow in flows {
            let [from, to] = samples.hosts_of(flow.ports);
            let vote = &mut votes[from * hosts + to];
            *vote = vote.saturating_add(if flow.is_bad() { -1001 } else { 1000 });
        }
        let mut cells = Vec::with_capacity(votes.len());
        for from in 0..hosts {
            for to in 0..hosts {
                let (out, back) = (votes[from * hosts + to], votes[to * hosts + from]);
                cells.push(if out < 0 || back < 0 { -1 } else { i8::from(out > 0 || back > 0) });
            }
        }
        Self { hosts, cells }
    }

    pub(super) fn row(&self, host: usize) -> &[i8] {
        &self.cells[host * self.hosts..][..self.hosts]
    }

    /// Whether at least half of the pairs of the hosts that took part were run.
    pub(super) fn is_dense(&self) -> bool {
        let active =
            (0..self.hosts).filter(|&host| self.row(host).iter().any(|&it| it != 0)).count();
        2 * self.cells.iter().filter(|&&cell| cell != 0).count() > active * active.saturating_sub(1)
    }

    /// A host that is sound with no group is in none.
    pub(super) fn groups(&self, samples: &Samples) -> Groups {
        let sound = |host| self.row(host).iter().filter(|&&cell| cell > 0).count();
        let sound: Vec<_> = (0..self.hosts).map(sound).collect();
        let by_name = |a: usize, b: usize| natural_order(&samples.hosts[a], &samples.hosts[b]);
        let (mut groups, mut count) = (vec![None; self.hosts], 0);
        for first in sorted(self.hosts, &|a, b| sound[b].cmp(&sound[a]).then_with(|| by_name(a, b)))
        {
            if groups[first].is_some() || sound[first] == 0 {
                continue;
            }
            let members = self.grown_from(first, &groups);
            if members.len() > 1 {
                for host in members {
                    groups[host] = Some(count);
                }
                count += 1;
            }
        }
        groups
    }

    fn grown_from(&self, first: usize, taken: &Groups) -> Vec<usize> {
        let mut members = vec![first];
        for _ in 0..MAX_STEPS {
            let mut votes = vec![0i32; self.hosts];
            for &member in &members {
                votes[member] += 1;
                for (vote, &cell) in votes.iter_mut().zip(self.row(member)) {
                    *vote += i32::from(cell);
                }
            }
            let next: Vec<_> =
                (0..self.hosts).filter(|&it| taken[it].is_none() && votes[it] > 0).collect();
            if next == members {
                break;
            }
            members = next;
        }
        members
    }
}

pub(super) fn count(groups: &Groups) -> usize {
    groups.iter().flatten().max().map_or(0, |last| last + 1)
}

/// A host with a bad port is sound with no group, but may be clearly less bad with one, at least
/// in one direction. It is put there, so that the cut is not held against its other direction.
pub(super) fn place_the_rest(
    groups: &mut Groups,
    flows: &[Flow],
    samples: &Samples,
    comparison: Comparison,
) {
    let count = count(groups);
    // For each host and direction: the sum of the shares, and their number, with each group.
    let mut sums: Vec<Vec<(f32, f32)>> = vec![Vec::new(); 2 * groups.len()];
    for flow in flows {
        let hosts = samples.hosts_of(flow.ports);
        for way in [0, 1] {
            if let (None, Some(group)) = (groups[hosts[way]], groups[hosts[1 - way]]) {
                let sums = &mut sums[2 * hosts[way] + usize::from(way == 1 && !samples.both_ways)];
                sums.resize(count, (0.0, 0.0));
                sums[group] = (sums[group].0 + flow.share(comparison), sums[group].1 + 1.0);
            }
        }
    }
    for (role, sums) in sums.iter().enumerate().filter(|(_, sums)| sums.len() > 1) {
        let mean = |group: usize| sums[group].0 / sums[group].1;
        let is_clearly_best = |&best: &usize| {
            (0..count).all(|other| other == best || mean(other) < CLEARLY_LESS * mean(best))
        };
        groups[role / 2] = groups[role / 2].or((0..count).find(is_clearly_best));
    }
}
