//! Which flows run together. A round is made only when it is needed, so a plan takes no room.

use std::collections::HashSet;
use std::str::FromStr;

/// A client's host and a server's, or their ports.
pub(crate) type Pair = [usize; 2];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Pattern {
    #[default]
    Pairs,
    Ring,
    Incast,
    Bisection,
    AllToAll,
}

impl FromStr for Pattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "pairs" | "all-pairs" => Ok(Self::Pairs),
            "ring" => Ok(Self::Ring),
            "incast" => Ok(Self::Incast),
            "bisection" => Ok(Self::Bisection),
            "all-to-all" | "alltoall" => Ok(Self::AllToAll),
            _ => Err("expected pairs, ring, incast, bisection or all-to-all"),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Schedule {
    pub(crate) pattern: Pattern,
    pub(crate) hosts: usize,
    /// Whether one flow loads both directions, so that it need not run the other way too.
    pub(crate) both_ways: bool,
}

impl Schedule {
    pub(crate) fn rounds(&self) -> usize {
        match self.pattern {
            Pattern::Pairs => self.hosts.next_multiple_of(2) - 1,
            Pattern::Bisection => 1 + self.hosts % 2,
            _ => 1,
        }
    }

    /// A round's flows in one direction, and then, apart from them, in the other. Each `turn` gives
    /// a bisection other partners.
    pub(crate) fn legs(&self, round: usize, turn: usize) -> Vec<Vec<Pair>> {
        let hosts = self.hosts;
        let out: Vec<_> = match self.pattern {
            Pattern::Ring if hosts > 2 => {
                (0..hosts).map(|host| [host, (host + 1) % hosts]).collect()
            }
            Pattern::Ring | Pattern::Pairs => self.tournament(round),
            Pattern::Bisection => self.halves(round, turn),
            Pattern::AllToAll => {
                let all = (0..hosts).flat_map(|from| (0..hosts).map(move |to| [from, to]));
                return vec![
                    all.filter(|[from, to]| from < to || from > to && !self.both_ways).collect(),
                ];
            }
            Pattern::Incast => return vec![(1..hosts).map(|host| [host, 0]).collect()],
        };
        let back = out.iter().map(|&[from, to]| [to, from]).collect();
        if self.both_ways { vec![out] } else { vec![out, back] }
    }

    /// An odd host sits out: the last in the first round, and the middle one in the second. A turn
    /// moves the partners a third of the way on, which is as a rule to another leaf.
    fn halves(&self, round: usize, turn: usize) -> Vec<Pair> {
        let half = self.hosts / 2;
        let offset = turn % 3 * (half / 3).max(1) + turn / 3;
        (0..half).map(|seat| [seat, half + round + (seat + offset) % half]).collect()
    }

    /// The circle method: one seat is fixed, and stays empty if the number of hosts is odd.
    fn tournament(&self, round: usize) -> Vec<Pair> {
        let circle = self.hosts.next_multiple_of(2) - 1;
        let across = (1..=circle / 2)
            .map(|step| [(round + step) % circle, (round + circle - step) % circle]);
        [[round, circle]].into_iter().chain(across).filter(|pair| pair[1] < self.hosts).collect()
    }
}

/// Deals `flows` into batches in which no port appears twice.
pub(crate) fn apart<T>(mut flows: Vec<T>, ports: impl Fn(&T) -> Pair) -> Vec<Vec<T>> {
    let mut batches = Vec::new();
    while !flows.is_empty() {
        let mut busy = HashSet::new();
        let is_free = |flow: &T| {
            let free = ports(flow).iter().all(|port| !busy.contains(port));
            busy.extend(ports(flow).into_iter().filter(|_| free));
            free
        };
        let (batch, rest) = flows.into_iter().partition(is_free);
        batches.push(batch);
        flows = rest;
    }
    batches
}

#[cfg(test)]
mod tests {
    use super::*;

    fn legs(pattern: Pattern, hosts: usize, both_ways: bool) -> Vec<Vec<Pair>> {
        let schedule = Schedule { pattern, hosts, both_ways };
        (0..schedule.rounds()).flat_map(|round| schedule.legs(round, 0)).collect()
    }

    fn is_disjoint(leg: &[Pair]) -> bool {
        leg.iter().flatten().collect::<HashSet<_>>().len() == 2 * leg.len()
    }

    fn sorted(mut flows: Vec<Pair>) -> Vec<Pair> {
        flows.sort_unstable();
        flows
    }

    fn pairs_where(hosts: usize, wanted: impl Fn(usize, usize) -> bool) -> Vec<Pair> {
        let all = (0..hosts).flat_map(|from| (0..hosts).map(move |to| [from, to]));
        all.filter(|&[from, to]| from != to && wanted(from, to)).collect()
    }

    #[test]
    fn all_pairs_meet_once_each_way_in_the_fewest_disjoint_rounds() {
        for hosts in (2..100).chain([1023, 1024]) {
            let each_way = legs(Pattern::Pairs, hosts, false);
            assert_eq!(each_way.len(), 2 * (hosts - 1 + hosts % 2));
            assert!(each_way.iter().all(|leg| leg.len() == hosts / 2 && is_disjoint(leg)));
            assert!(sorted(each_way.concat()) == pairs_where(hosts, |_, _| true), "{hosts}");
            let once = legs(Pattern::Pairs, hosts, true).concat();
            let once = once.into_iter().map(|[a, b]| [a.min(b), a.max(b)]).collect();
            assert!(sorted(once) == pairs_where(hosts, |from, to| from < to), "{hosts}");
        }
    }

    #[test]
    fn a_ring_joins_neighbours_and_an_incast_ends_at_the_first_host() {
        for hosts in 2..100 {
            let neighbours = pairs_where(hosts, |a, b| [1, hosts - 1].contains(&a.abs_diff(b)));
            assert_eq!(sorted(legs(Pattern::Ring, hosts, false).concat()), neighbours);
            assert_eq!(legs(Pattern::Incast, hosts, false), [pairs_where(hosts, |_, to| to == 0)]);
        }
    }

    #[test]
    fn a_bisection_loads_every_host_once_and_an_all_to_all_has_every_pair() {
        for hosts in 2..60 {
            let bisection = legs(Pattern::Bisection, hosts, false);
            assert!(bisection.iter().all(|leg| leg.len() == hosts / 2 && is_disjoint(leg)));
            let senders: HashSet<_> = bisection.concat().iter().map(|pair| pair[0]).collect();
            assert_eq!(senders.len(), hosts);
            assert!(bisection[0].iter().all(|&[from, to]| from < hosts / 2 && to >= hosts / 2));
            assert_eq!(legs(Pattern::AllToAll, hosts, false), [pairs_where(hosts, |_, _| true)]);
            assert_eq!(legs(Pattern::AllToAll, hosts, true), [pairs_where(hosts, |a, b| a < b)]);
        }
    }

    #[test]
    fn any_flows_are_dealt_apart_and_none_is_lost() {
        for seed in 0..300 {
            let flows = pairs_where(12, |a, b| {
                fastrand::Rng::with_seed(seed << 8 | (a * 12 + b) as u64).bool()
            });
            let batches = apart(flows.clone(), |flow| *flow);
            assert!(batches.iter().all(|batch| is_disjoint(batch)), "seed {seed}");
            assert_eq!(sorted(batches.concat()), flows, "seed {seed}");
        }
    }
}
