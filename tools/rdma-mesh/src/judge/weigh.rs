//! Which flows are bad: those whose every try failed, missed a bound or fell short of the median.

use std::collections::{HashMap, HashSet};

use super::Standard;
use super::ledger::{Health, Ledger, Sample};

/// The rail of the ports that have none of their own.
pub(super) const SHARED_RAIL: &str = "";

/// All the tries from one port to another.
#[derive(Clone, Copy)]
pub(super) struct Flow {
    pub(super) ports: [u32; 2],
    /// The worst size of the best try, and its figure.
    pub(super) size: u16,
    pub(super) value: f32,
    pub(super) health: Health,
    pub(super) tries: u8,
    pub(super) last_try: u8,
    pub(super) first_health: Health,
}

pub(super) struct Medians {
    /// Each port's index into `rails`.
    rail_of: Vec<usize>,
    /// Each rail's device, and its median for each size.
    pub(super) rails: Vec<(String, Vec<f32>)>,
}

/// The better of the two in the middle, so that half may be bad.
pub(super) fn median(standard: &Standard, values: &mut [f32]) -> f32 {
    match values.len() {
        0 => f32::NAN,
        count => *values.select_nth_unstable_by(count / 2, |a, b| standard.rank(*a, *b)).1,
    }
}

impl Medians {
    /// The median of the ports' medians. One bad port in three spoils two flows in three, which
    /// would move the median of the flows, but not this.
    pub(super) fn of(ledger: &Ledger) -> Self {
        let mut medians = Self::with_rails(ledger);
        for size in 0..ledger.sizes.len() {
            let mut by_port = vec![Vec::new(); ledger.ports.len()];
            let counts =
                |s: &&Sample| usize::from(s.size) == size && s.attempt == 1 && !s.value.is_nan();
            for sample in ledger.samples.iter().filter(counts) {
                sample.ports.iter().for_each(|&port| by_port[port as usize].push(sample.value));
            }
            let mut by_rail = vec![Vec::new(); medians.rails.len()];
            for (values, &rail) in by_port.iter_mut().zip(&medians.rail_of) {
                by_rail[rail]
                    .extend((!values.is_empty()).then(|| median(&ledger.standard, values)));
            }
            for ((_, sizes), values) in medians.rails.iter_mut().zip(&mut by_rail) {
                sizes.push(median(&ledger.standard, values));
            }
        }
        medians
    }

    /// Rails may differ in speed, so a device that most hosts have is compared only with its like.
    /// Where each host has one port, its name means nothing.
    fn with_rails(ledger: &Ledger) -> Self {
        let hosts = ledger.ports.iter().map(|port| &port.host).collect::<HashSet<_>>().len();
        let mut users: HashMap<&str, usize> = HashMap::new();
        ledger.ports.iter().for_each(|port| *users.entry(&port.device).or_default() += 1);
        let is_rail = |(_, users): &(&str, usize)| ledger.ports.len() > hosts && 2 * users > hosts;
        let mut names: Vec<_> = users.into_iter().filter(is_rail).map(|(name, _)| name).collect();
        names.push(SHARED_RAIL);
        names.sort_unstable();
        names.dedup();
        let rail_of =
            ledger.ports.iter().map(|port| names.binary_search(&&*port.device).unwrap_or(0));
        Self {
            rail_of: rail_of.collect(),
            rails: names.iter().map(|&name| (name.into(), Vec::new())).collect(),
        }
    }

    /// An oddly named port is compared with its partner's rail.
    pub(super) fn at(&self, ports: [u32; 2], size: u16) -> f32 {
        let [from, to] = ports.map(|port| self.rail_of[port as usize]);
        self.rails[if from == 0 { to } else { from }].1[usize::from(size)]
    }
}

/// The samples must be in order of ports and try.
pub(super) fn flows(ledger: &Ledger, medians: &Medians) -> Vec<Flow> {
    let standard = &ledger.standard;
    let weighed = |sample: &Sample| {
        let slow = standard.is_slow(sample.value, medians.at(sample.ports, sample.size));
        Sample {
            health: sample.health.max(if slow { Health::Slow } else { Health::Sound }),
            ..*sample
        }
    };
    let share = |sample: &Sample| sample.value / medians.at(sample.ports, sample.size);
    let badness = |a: &Sample, b: &Sample| {
        a.health.cmp(&b.health).then_with(|| standard.rank(share(b), share(a)))
    };
    let flow = |samples: &[Sample]| {
        let tries = samples.chunk_by(|a, b| a.attempt == b.attempt);
        let mut tries = tries.filter_map(|sizes| sizes.iter().map(weighed).max_by(badness));
        let first = tries.next()?;
        let (mut best, mut count) = (first, 1);
        for later in tries {
            let corrupt = [best, later].map(|sample| sample.health == Health::Corrupt);
            if !corrupt[0] && (corrupt[1] || badness(&later, &best).is_lt()) {
                best = later;
            }
            count += 1;
        }
        let Sample { ports, size, value, health, .. } = best;
        let last_try = samples.last()?.attempt;
        Some(Flow {
            ports,
            size,
            value,
            health,
            tries: count,
            last_try,
            first_health: first.health,
        })
    };
    ledger.samples.chunk_by(|a, b| a.ports == b.ports).filter_map(flow).collect()
}

impl Flow {
    pub(super) fn is_bad(&self) -> bool {
        self.health != Health::Sound
    }
}
