//! Up to three causes of any kind, planted at random with noise, are named, and nothing else is.
//!
//! Causes can be told apart if they have different hosts, each side of a cut keeps three sound
//! ones, the healthy rest is larger than what is cut off, and a slow rail has a sound equal.

use std::collections::BTreeSet;

use fastrand::Rng;
use harness::Host;

use super::{judge_on, with_links};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    Port { host: usize, rail: usize },
    Host(usize),
    Pair { hosts: [usize; 2], rail: usize },
    Rail(usize),
    Cut { side: BTreeSet<usize>, rail: usize },
}

/// A cause, whether it slows what leaves it and what enters it, and to what share.
type Fault = (Cause, [bool; 2], f64);

struct Fabric {
    hosts: usize,
    /// Each rail's link. The first two are equal.
    links: Vec<f64>,
    faults: Vec<Fault>,
    /// Whether faults in one path multiply, or the worst one counts.
    multiply: bool,
    noise: f64,
}

impl Fabric {
    fn random(random: &mut Rng, most_hosts: usize) -> Self {
        let hosts = random.usize(8..=most_hosts);
        let links = [400.0, 400.0, random.choice([100.0, 200.0, 400.0]).unwrap()];
        let links = links[..random.usize(1..=3)].to_vec();
        let (multiply, noise) = (random.bool(), 0.07 * random.f64());
        let mut fabric = Self { hosts, links, faults: Vec::new(), multiply, noise };
        let mut free: Vec<_> = (1..=hosts).collect();
        random.shuffle(&mut free);
        for _ in 0..random.usize(..=3) {
            fabric.plant(random, &mut free);
        }
        fabric
    }

    fn plant(&mut self, random: &mut Rng, free: &mut Vec<usize>) {
        let (rails, rail) = (self.links.len(), random.usize(1..=self.links.len()));
        let mut ways = random.choice([[true, true], [true, false], [false, true]]).unwrap();
        let cut_off = self
            .faults
            .iter()
            .map(|(it, ..)| if let Cause::Cut { side, .. } = it { side.len() } else { 0 });
        let must_stay = (2 * cut_off.max().unwrap_or(0)).max(3);
        let spare = free.len().saturating_sub(must_stay);
        let causes = match random.u8(..5) {
            0 if spare >= 1 => vec![Cause::Port { host: free.pop().unwrap(), rail }],
            1 if spare >= 1 && rails > 1 => vec![Cause::Host(free.pop().unwrap())],
            2 if spare >= 2 => {
                let mut hosts = [free.pop().unwrap(), free.pop().unwrap()];
                hosts.sort_unstable();
                ways = [true; 2];
                vec![Cause::Pair { hosts, rail }]
            }
            3 if rail > 1 => {
                ways = [true; 2];
                vec![Cause::Rail(rail)]
            }
            4 if spare >= 3 && free.len() >= 8 => {
                let most =
                    if must_stay > 3 { (free.len() / 3).min(spare) } else { (free.len() - 1) / 2 };
                let side =
                    BTreeSet::from_iter(free.split_off(free.len() - random.usize(3..=most.max(3))));
                let on = if random.bool() { rail..=rail } else { 1..=rails };
                on.map(|rail| Cause::Cut { side: side.clone(), rail }).collect()
            }
            _ => Vec::new(),
        };
        let share = 0.1 + 0.6 * random.f64();
        for cause in causes {
            if self.faults.iter().all(|(known, ..)| *known != cause) {
                self.faults.push((cause, ways, share));
            }
        }
    }

    fn share(&self, from: usize, to: usize, on: usize) -> f64 {
        let (mut share, mut of_rail) = (1.0f64, 1.0);
        for (cause, [out, into], slowed) in &self.faults {
            let (leaves, enters) = match cause {
                Cause::Port { host, rail } if *rail == on => (from == *host, to == *host),
                Cause::Host(host) => (from == *host, to == *host),
                Cause::Pair { hosts, rail } if *rail == on => {
                    ([from, to] == *hosts, [to, from] == *hosts)
                }
                Cause::Cut { side, rail }
                    if *rail == on && side.contains(&from) != side.contains(&to) =>
                {
                    (side.contains(&from), side.contains(&to))
                }
                Cause::Rail(rail) if *rail == on => {
                    of_rail = *slowed;
                    continue;
                }
                _ => continue,
            };
            if leaves && *out || enters && *into {
                share = if self.multiply { share * slowed } else { share.min(*slowed) };
            }
        }
        share * of_rail
    }

    /// The hosts whose flows on a rail cannot be trusted to show their side of a cut.
    fn is_faulty(&self, host: usize, on: usize) -> bool {
        let causes = [Cause::Host(host), Cause::Port { host, rail: on }];
        self.faults.iter().any(|(cause, ..)| causes.contains(cause))
    }

    fn named(&self, record: &harness::Record) -> (Cause, [bool; 2]) {
        let number = |text: &str| text.trim_matches(['n', 'd']).parse::<usize>().unwrap();
        let hosts = |column| {
            let ranges = record.text(column).trim_matches(['n', '[', ']']).split(',');
            let ranges = ranges.map(|range| range.split_once('-').unwrap_or((range, range)));
            BTreeSet::from_iter(ranges.flat_map(|(first, last)| number(first)..=number(last)))
        };
        let (host, rail) = (|| number(record.text("host")), || number(&record.text("device")[..2]));
        let cause = match record.text("kind") {
            "port" => Cause::Port { host: host(), rail: rail() },
            "host" => Cause::Host(host()),
            "pair" => Cause::Pair { hosts: [host(), number(record.text("peer"))], rail: rail() },
            "rail" => Cause::Rail(rail()),
            _ => {
                let (side, peer) = (hosts("host"), hosts("peer"));
                for host in (1..=self.hosts).filter(|&host| !self.is_faulty(host, rail())) {
                    assert_ne!(side.contains(&host), peer.contains(&host), "n{host}");
                }
                Cause::Cut { side, rail: rail() }
            }
        };
        (cause, [record.text("dir") != "in", record.text("dir") != "out"])
    }
}

fn check(seeds: impl Iterator<Item = u64>, most_hosts: usize) {
    let (mut kinds, mut healthy) = (BTreeSet::new(), 0);
    for seed in seeds {
        let fabric = Fabric::random(&mut Rng::with_seed(seed), most_hosts);
        let share = |from, to, rail| {
            let noise = Rng::with_seed(seed << 24 | (from << 14 | to << 4 | rail) as u64).f64();
            fabric.share(from, to, rail) * (1.0 - 2.0 * fabric.noise * noise)
        };
        let records =
            with_links(fabric.hosts, fabric.links.len(), |_, rail| fabric.links[rail - 1], share);
        let judged = judge_on(&Host::plain(), "", &records);
        let records = judged.exits((!fabric.faults.is_empty()).into()).records();
        let found = BTreeSet::from_iter(records.iter().map(|record| fabric.named(record)));
        let planted = BTreeSet::from_iter(
            fabric.faults.iter().map(|(cause, ways, _)| (cause.clone(), *ways)),
        );
        assert_eq!(found, planted, "seed {seed}, {} hosts, {:?}", fabric.hosts, fabric.faults);
        kinds.extend(records.iter().map(|record| record.text("kind").to_owned()));
        healthy += usize::from(planted.is_empty());
    }
    assert!(kinds.len() == 5 && healthy > 0, "{kinds:?}, and {healthy} healthy");
}

#[test]
fn planted_causes_come_back_in_small_fabrics() {
    check(0..250, 24);
    // In 3020 a host that receives slowly is on no side of two cuts.
    check(3000..3040, 20);
}

#[test]
fn planted_causes_come_back_in_fabrics_of_up_to_128_hosts() {
    check(1000..1030, 128);
}

mod full {
    #[test]
    #[ignore = "slow: scripts/test --full"]
    fn planted_causes_come_back_in_thousands_of_fabrics() {
        super::check(2000..5000, 20);
    }

    #[test]
    #[ignore = "slow: scripts/test --full"]
    fn planted_causes_come_back_in_hundreds_of_large_fabrics() {
        super::check(6000..6300, 128);
    }
}
