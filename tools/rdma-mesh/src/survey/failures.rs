//! Giving up on a port that nothing gets through, since it would cost a timeout in every round.
//!
//! The ports of a leaf that is cut off fail with nearly everyone too. So before a port is given up,
//! it is tried with those most likely to be on its side. These trials leave no record.

use crate::remote::{self, Fleet, FlowResult};
use crate::schedule::Pair;
use crate::test::Test;

/// With this many sound partners in a row.
const FAILURES_IN_A_ROW: usize = 3;

#[derive(Clone, Default)]
struct History {
    last_passed_with: Option<usize>,
    /// The partners that it has failed with since.
    failing_with: Vec<usize>,
    /// Whether a trial has shown that it works with some.
    is_spared: bool,
}

#[derive(Default)]
pub(super) struct Failures {
    ports: Vec<History>,
    /// The ports that seem dead, each with the reason.
    doubted: Vec<(usize, String)>,
}

impl Failures {
    pub(super) fn note(&mut self, fleet: &Fleet, pair: Pair, outcome: &FlowResult) {
        if !fleet.can_run(pair) {
            return;
        }
        self.ports.resize(fleet.ports(), History::default());
        for (port, partner) in [(pair[0], pair[1]), (pair[1], pair[0])] {
            let own = &mut self.ports[port];
            let Some(why) = outcome.failure.as_ref().filter(|_| outcome.records.is_empty()) else {
                own.last_passed_with = Some(partner);
                own.failing_with.clear();
                continue;
            };
            if !own.failing_with.contains(&partner) {
                own.failing_with.push(partner);
            }
            let is_sound = |partner: &&usize| {
                let History { last_passed_with, failing_with, .. } = &self.ports[**partner];
                last_passed_with.is_some() && failing_with.iter().all(|&other| other == port)
            };
            let sound = self.ports[port].failing_with.iter().filter(is_sound).count();
            if sound >= FAILURES_IN_A_ROW {
                self.doubted.push((port, format!("it failed with {sound} peers in a row: {why}")));
            }
        }
    }

    pub(super) fn give_up_on_dead_ports(&mut self, fleet: &mut Fleet, test: &Test) {
        for (port, why) in std::mem::take(&mut self.doubted) {
            if self.ports[port].is_spared || fleet.obstacle(port).is_some() {
                continue;
            }
            let trials: Vec<_> =
                self.fellows(port, fleet).into_iter().map(|other| [port, other]).collect();
            let outcomes = remote::run_together(fleet, test, &trials).unwrap_or_default();
            if outcomes.iter().any(|outcome| outcome.failure.is_none()) {
                self.ports[port].is_spared = true;
            } else {
                fleet.give_up(port, why);
            }
        }
    }

    /// The last port that it passed with, and the two of its rail that fail most like it.
    fn fellows(&self, port: usize, fleet: &Fleet) -> Vec<usize> {
        let own = &self.ports[port];
        let mut fellows = Vec::from_iter(own.last_passed_with);
        let likeness = |&other: &usize| {
            let History { failing_with, is_spared, .. } = &self.ports[other];
            failing_with.len() + usize::from(*is_spared)
        };
        for _ in 0..2 {
            let rail = (port % fleet.rails()..fleet.ports()).step_by(fleet.rails());
            let new = rail.filter(|it| {
                *it != port && !fellows.contains(it) && !own.failing_with.contains(it)
            });
            let failing = new.filter(|it| likeness(it) > 0 && fleet.obstacle(*it).is_none());
            fellows.extend(failing.max_by_key(likeness));
        }
        fellows
    }
}
