//! The passes of a burn-in, summed up. It keeps one entry for each thing that was ever a suspect.
//!
//! A port that is bad for a moment spoils only a few flows of a pass, which then look like bad
//! pairs. So at the end a pair is put down to a wider suspect that covers it, or to a port that it
//! shares with another pair.

use std::collections::HashMap;

use super::judgement::{Judgement, in_order};
use super::references::Reference;
use super::samples::{Health, Samples};
use super::suspect::{Kind, Recurrence, Suspect};

/// Beyond this many entries, new pairs add nothing but size.
const MAX_ENTRIES: usize = 50_000;

#[derive(Clone, Default)]
pub(super) struct History {
    passes: usize,
    flow_count: usize,
    first: Vec<Reference>,
    suspects: Vec<Suspect>,
    /// By kind and names, an index into `suspects`.
    places: HashMap<String, usize>,
    /// When each port was a suspect, or an end of a pair that was.
    ports: Vec<Recurrence>,
}

impl Recurrence {
    fn note(&mut self, pass: usize, seconds: [f64; 2], flows: usize) {
        if self.passes == 0 {
            (self.span[0], self.seconds[0]) = (pass, seconds[0]);
        }
        self.passes += usize::from(self.span[1] != pass);
        (self.span[1], self.seconds[1]) = (pass, seconds[1]);
        self.flows += flows;
    }
}

impl Suspect {
    fn health(&self) -> Health {
        self.quoted.map_or(Health::Failed, |flow| flow.health)
    }

    /// Takes the evidence of another sighting, if that is graver.
    fn absorb(&mut self, other: &Suspect) {
        if other.health() > self.health() {
            (self.quoted, self.obstacle) = (other.quoted, other.obstacle);
            self.reason.clone_from(&other.reason);
        }
        let is_turned = other.kind == Kind::Pair && self.ports.first() == other.ports.last();
        for (way, own) in self.typical.iter_mut().enumerate() {
            *own = own.or(other.typical[way ^ usize::from(is_turned)]);
        }
    }

    fn covers(&self, pair: &Suspect) -> bool {
        let has = |side: usize, end: usize| self.sides[side].contains(&pair.sides[end][0]);
        let is_on_rail = self.names[1] == pair.names[1] || self.names[1] == pair.names[3];
        match self.kind {
            Kind::Host | Kind::Port => pair.ports.iter().any(|port| self.ports.contains(port)),
            Kind::Cut => is_on_rail && (has(0, 0) && has(1, 1) || has(0, 1) && has(1, 0)),
            Kind::Rail | Kind::Pair => false,
        }
    }
}

impl History {
    /// What healthy flows reached in the first pass; empty until that has ended.
    pub(super) fn first(&self) -> &[Reference] {
        &self.first
    }

    pub(super) fn add(&mut self, pass: &Judgement, samples: &Samples, seconds: [f64; 2]) {
        self.passes += 1;
        self.flow_count += pass.flow_count;
        if self.first.is_empty() {
            self.first = pass.references().to_vec();
        }
        self.ports.resize(samples.ports.len(), Recurrence::default());
        for suspect in &pass.suspects {
            for &port in &suspect.ports {
                self.ports[port as usize].note(self.passes, seconds, suspect.bad_flows);
            }
            let key = match suspect.ports[..] {
                [one, other] if suspect.kind == Kind::Pair => {
                    format!("{} {}", one.min(other), one.max(other))
                }
                _ => format!(
                    "{:?}\n{}\n{}\n{}",
                    suspect.kind, suspect.names[0], suspect.names[1], suspect.names[3]
                ),
            };
            if suspect.kind == Kind::Pair
                && self.suspects.len() >= MAX_ENTRIES
                && !self.places.contains_key(&key)
            {
                continue;
            }
            let at = *self.places.entry(key).or_insert(self.suspects.len());
            if at == self.suspects.len() {
                self.suspects.push(Suspect { to_confirm: Vec::new(), ..suspect.clone() });
            }
            let known = &mut self.suspects[at];
            known.absorb(suspect);
            known.recurrence.get_or_insert_default().note(self.passes, seconds, suspect.bad_flows);
        }
    }

    /// Puts the suspects of all the passes in place of those of the last.
    pub(super) fn sum_up(self, last: &mut Judgement, samples: &Samples) {
        let (mut pairs, mut wider): (Vec<_>, Vec<_>) =
            self.suspects.into_iter().partition(|it| it.kind == Kind::Pair);
        let mut next = 0;
        loop {
            if next == wider.len() {
                let Some(port) = most_shared(&pairs, self.ports.len()) else { break };
                wider.push(Suspect::at(samples, port, None));
            }
            let suspect = &mut wider[next];
            for pair in &pairs {
                if suspect.covers(pair) {
                    if suspect.quoted.is_none() && suspect.obstacle.is_none() {
                        (suspect.quoted, suspect.reason) = (pair.quoted, pair.reason.clone());
                    }
                    if suspect.kind == Kind::Port && suspect.recurrence.is_none() {
                        suspect.absorb(pair);
                    }
                }
            }
            pairs.retain(|pair| !suspect.covers(pair));
            if suspect.kind == Kind::Port {
                suspect.recurrence = Some(self.ports[suspect.ports[0] as usize]);
            }
            next += 1;
        }
        let was_slow_once = |pair: &Suspect| {
            self.passes > 1
                && pair.health() == Health::Slow
                && pair.recurrence.is_some_and(|it| it.passes == 1)
        };
        let (passing, pairs): (Vec<_>, Vec<_>) = pairs.into_iter().partition(was_slow_once);
        wider.extend(pairs);
        (last.suspects, last.passing) = (in_order(wider), in_order(passing));
        (last.passes, last.flow_count) = (self.passes, self.flow_count);
    }
}

/// The port that most of the pairs have, if two or more have one.
fn most_shared(pairs: &[Suspect], ports: usize) -> Option<u32> {
    let mut counts = vec![0; ports];
    for &port in pairs.iter().flat_map(|pair| &pair.ports) {
        counts[port as usize] += 1;
    }
    (0..ports)
        .filter(|&port| counts[port] >= 2)
        .max_by_key(|&port| counts[port])
        .map(|port| port as u32)
}
