//! Rails that are bad as a whole.
//!
//! A flow is compared with its own rail, and the rail with its equals. That is how a bad port on a
//! slow rail is still found. A rail is also the simplest explanation when none of its flows is
//! sound, or when the bad ones are many and follow no pattern.

use super::comparison::Comparison;
use super::criteria::Criteria;
use super::flows::Flow;
use super::references::Reference;
use super::samples::{Health, Samples};
use super::suspect::{Kind, Suspect};

/// The flows of one rail, or between one pair of rails.
pub(super) struct RailFlows {
    pub(super) names: [String; 2],
    pub(super) indices: Vec<u32>,
}

fn suspect([one, other]: &[String; 2]) -> Suspect {
    Suspect::new(Kind::Rail, ["", one, "", other])
}

/// The rails that are slower than their equals, or than they were in the `first` pass.
pub(super) fn slower(
    references: &[Reference],
    first: &[Reference],
    criteria: &Criteria,
) -> Vec<Suspect> {
    let comparison = criteria.comparison;
    let mut suspects: Vec<Suspect> = Vec::new();
    for own in references {
        let mut healthy = own.best_beside(&mut references.iter(), criteria);
        for before in first.iter().filter(|it| it.rail == own.rail && it.size == own.size) {
            if before.link == own.link && comparison.is_better(before.value, healthy) {
                healthy = before.value;
            }
        }
        let is_fastest = references.iter().all(|it| it.rail != own.rail || it.link <= own.link);
        if !is_fastest || !comparison.is_slow(own.value, healthy) {
            continue;
        }
        let Reference { ports, size, value, .. } = *own;
        let (health, first_health) = (Health::Slow, Health::Slow);
        let flow = Flow {
            ports,
            size,
            value,
            healthy,
            health,
            first_health,
            tries: 1,
            last_try: 1,
            explained: true,
        };
        let found = Suspect { typical: [Some(flow); 2], quoted: Some(flow), ..suspect(&own.rail) };
        let share = |it: &Suspect| it.quoted.map(|flow| flow.share(comparison));
        match suspects.iter_mut().find(|known| known.names == found.names) {
            Some(known) if share(&found) < share(known) => *known = found,
            Some(_) => {}
            None => suspects.push(found),
        }
    }
    suspects
}

impl RailFlows {
    fn of<'a>(&'a self, flows: &'a [Flow]) -> impl Iterator<Item = &'a Flow> + Clone {
        self.indices.iter().map(|&at| &flows[at as usize])
    }

    fn blamed_for(&self, bad: &[Flow], samples: &Samples, comparison: Comparison) -> Suspect {
        let mut rail =
            suspect(&self.names).with_flows([bad, &[]], self.indices.len(), samples, comparison);
        rail.typical[1] = rail.typical[0];
        rail
    }

    /// Blames the rail if no flow is sound, unless one port has a part in them all. The fault that
    /// they share is then taken off the flows, so that whatever is worse still shows.
    pub(super) fn all_bad(
        &self,
        flows: &mut [Flow],
        samples: &Samples,
        comparison: Comparison,
    ) -> Option<Suspect> {
        let shared = self.of(flows).map(|flow| flow.health).min()?;
        let is_in_all = |port: &u32| self.of(flows).all(|flow| flow.ports.contains(port));
        if shared == Health::Sound || self.of(flows).next()?.ports.iter().any(is_in_all) {
            return None;
        }
        let bad: Vec<_> = self.of(flows).filter(|flow| flow.health == shared).copied().collect();
        for &at in &self.indices {
            let flow = &mut flows[at as usize];
            if flow.health == shared {
                let is_slow = comparison.is_slow(flow.value, flow.healthy);
                flow.health = if is_slow { Health::Slow } else { Health::Sound };
                (flow.first_health, flow.explained) = (flow.health, shared >= Health::Failed);
            }
        }
        Some(self.blamed_for(&bad, samples, comparison))
    }

    /// Blames the rail in place of a crowd: more than two bad pairs for each port, or most of its
    /// ports although they have sound flows too. Its ports are then taken out of `ports`.
    pub(super) fn ragged(
        &self,
        flows: &mut [Flow],
        ports: &mut Vec<Suspect>,
        samples: &Samples,
        comparison: Comparison,
    ) -> Option<Suspect> {
        let mut is_on_rail = vec![false; samples.ports.len()];
        for port in self.of(flows).flat_map(|flow| flow.ports) {
            is_on_rail[port as usize] = true;
        }
        let count = is_on_rail.iter().filter(|&&is| is).count();
        let is_own = |port: &Suspect| is_on_rail[port.ports[0] as usize];
        let in_part = ports.iter().filter(|it| is_own(it) && it.bad_flows < it.judged_on).count();
        let are_ports_ragged = count >= 8 && 2 * in_part > count;
        let is_open = |flow: &Flow| flow.is_bad() && (are_ports_ragged || !flow.explained);
        let bad: Vec<_> = self.of(flows).filter(|flow| is_open(flow)).copied().collect();
        let flows_a_pair = if samples.both_ways { 1 } else { 2 };
        if bad.is_empty() || !are_ports_ragged && bad.len() <= 2 * flows_a_pair * count {
            return None;
        }
        if are_ports_ragged {
            ports.retain(|port| !is_own(port));
        }
        for &at in &self.indices {
            flows[at as usize].explained = true;
        }
        // Each may be a passing disturbance of its own, so a few cannot stand for the rest.
        let rail = self.blamed_for(&bad, samples, comparison);
        Some(Suspect { to_confirm: bad, ..rail })
    }
}

/// Across rails, one suspect stands for a rail that is bad with every other, or for them all.
pub(super) fn join_across(suspects: &mut Vec<Suspect>, rails: &[RailFlows]) {
    let across = rails.iter().map(|rail| &rail.names).filter(|names| !names[1].is_empty());
    let is_bad = |[one, other]: &[String; 2]| {
        suspects.iter().any(|it| it.names[1] == *one && it.names[3] == *other)
    };
    let mut wholes: Vec<&str> = Vec::new();
    if across.clone().count() > 1 && across.clone().all(is_bad) {
        wholes.push("");
    } else {
        for name in across.clone().flatten() {
            let mut own = across.clone().filter(|names| names.contains(name));
            if own.clone().count() > 1 && own.all(is_bad) && !wholes.contains(&name.as_str()) {
                wholes.push(name);
            }
        }
    }
    for name in wholes {
        let is_part = |it: &Suspect| {
            !it.names[3].is_empty()
                && (name.is_empty() || it.names[1] == name || it.names[3] == name)
        };
        let mut parts = suspects.iter().filter(|it| is_part(it));
        let Some(mut whole) = parts.next().cloned() else { continue };
        for part in parts {
            whole.bad_flows += part.bad_flows;
            whole.judged_on += part.judged_on;
        }
        whole.names = ["", name, "", ""].map(String::from);
        suspects.retain(|it| !is_part(it));
        suspects.push(whole);
    }
}
