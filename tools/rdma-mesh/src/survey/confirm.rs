//! Running suspects again until each has passed once or had all its tries.
//!
//! Weak uplinks carry a flow well when it is alone, so running it alone would clear them. Whatever
//! may need the load therefore runs with all that ran beside it: a cut, a rail, several bad pairs of
//! one round, and anything in a pattern whose point is the load.

use std::collections::HashMap;
use std::time::Instant;

use common::Result;
use common::blame::{Health, Kind, Suspect};

use super::runner::{Attempt, Runner, Stage};
use crate::plan::Meeting;
use crate::progress::time_left;
use crate::schedule::{self, Pattern, Schedule};

/// In a ring or a bisection a host has few partners. A suspect meets this many more.
const WITNESSES: usize = 2;

struct Confirmation {
    retries: u8,
    /// The last try of each meeting that has run again.
    tries: HashMap<Meeting, u8>,
    /// How many turns of the pattern have run.
    turns: usize,
    /// The hosts that have met their witnesses.
    witnessed: Vec<bool>,
}

pub(super) fn suspects(runner: &mut Runner, retries: u8) -> Result<()> {
    let Schedule { pattern, hosts, .. } = runner.plan.schedule;
    let mut state =
        Confirmation { retries, tries: HashMap::new(), turns: 1, witnessed: vec![false; hosts] };
    while runner.fleet.interrupted.is_none() && retries > 0 {
        let mut suspects = runner.ledger.judge().suspects;
        suspects.retain(|suspect| !suspect.to_confirm.is_empty());
        if pattern == Pattern::Bisection && state.turns == 1 && hosts >= 4 && !suspects.is_empty() {
            // One partner cannot show which end is bad, so all get others, under the same load.
            state.turns = (1 + WITNESSES).min(hosts / 2);
            for turn in 1..state.turns {
                other_partners(runner, turn)?;
            }
            continue;
        }
        let mut batches = schedule::apart(state.witnesses(runner, &suspects), |(it, _)| it.hosts);
        if batches.is_empty() {
            batches = state.again(runner, &suspects);
        }
        if batches.is_empty() {
            break;
        }
        let start = Instant::now();
        for (done, batch) in batches.iter().enumerate() {
            let text = format!(
                "running suspects again{}",
                time_left(start.elapsed(), done, batches.len())
            );
            runner.measure(batch, &Stage { round: None, text })?;
        }
    }
    Ok(())
}

fn other_partners(runner: &mut Runner, turn: usize) -> Result<()> {
    for round in 0..runner.plan.rounds() {
        for leg in runner.plan.legs(round, turn) {
            let first_tries: Vec<_> = leg.into_iter().map(|meeting| (meeting, 1)).collect();
            runner
                .measure(&first_tries, &Stage { round: None, text: "trying other peers".into() })?;
        }
    }
    Ok(())
}

impl Confirmation {
    fn next_try(&mut self, meeting: Meeting) -> Attempt {
        let last = self.tries.entry(meeting).or_insert(1);
        *last = last.saturating_add(1);
        (meeting, *last)
    }

    /// The batches in which each flow that has a try left gets it.
    fn again(&mut self, runner: &Runner, suspects: &[Suspect]) -> Vec<Vec<Attempt>> {
        let plan = &runner.plan;
        let is_loaded = !matches!(plan.schedule.pattern, Pattern::Pairs | Pattern::Ring);
        // A leg runs whole if the meetings that are due in it weigh 2 together.
        let (mut weights, mut due) = (HashMap::<Meeting, u8>::new(), Vec::new());
        for suspect in suspects {
            let weight = match suspect.kind {
                Kind::Host | Kind::Port if !is_loaded => 0,
                Kind::Pair if !is_loaded => 1,
                _ => 2,
            };
            for flow in &suspect.to_confirm {
                if flow.last_try <= self.retries && flow.health != Health::Corrupt {
                    let meeting = plan.meeting_of(flow.ports.map(|port| port as usize));
                    let known = weights.get(&meeting).copied();
                    due.extend(known.is_none().then_some(meeting));
                    weights.insert(meeting, weight.max(known.unwrap_or(0)));
                }
            }
        }
        let mut batches = Vec::new();
        for (turn, round) in
            (0..self.turns).flat_map(|turn| (0..plan.rounds()).map(move |it| (turn, it)))
        {
            for leg in plan.legs(round, turn) {
                if leg
                    .iter()
                    .filter_map(|it| weights.get(it))
                    .map(|&it| usize::from(it))
                    .sum::<usize>()
                    >= 2
                {
                    for meeting in &leg {
                        weights.remove(meeting);
                    }
                    batches.push(leg.into_iter().map(|meeting| self.next_try(meeting)).collect());
                }
            }
        }
        due.retain(|meeting| weights.contains_key(meeting));
        let alone = due.into_iter().map(|meeting| self.next_try(meeting)).collect();
        batches.extend(schedule::apart(alone, |(meeting, _)| meeting.hosts));
        batches
    }

    /// Further meetings for the hosts that are newly suspected.
    fn witnesses(&mut self, runner: &Runner, suspects: &[Suspect]) -> Vec<Attempt> {
        let Schedule { pattern, hosts, both_ways } = runner.plan.schedule;
        let mut fresh = Vec::new();
        for suspect in suspects.iter().filter(|suspect| suspect.kind != Kind::Pair) {
            for &host in &suspect.sides[0] {
                if !std::mem::replace(&mut self.witnessed[host], true) {
                    fresh.push(host);
                }
            }
        }
        let (rails, mut meetings) = (runner.plan.rails, Vec::new());
        let shift = usize::from(runner.plan.cross_rail);
        for (at, &host) in fresh.iter().enumerate() {
            let others: Vec<_> = match pattern {
                // Its two neighbours may both be bad.
                Pattern::Ring => {
                    let is_usable = |host: usize| {
                        (0..rails).any(|it| runner.fleet.obstacle(host * rails + it).is_none())
                    };
                    let strangers = (2..hosts - 1).map(|step| (host + step) % hosts);
                    strangers
                        .filter(|&other| !self.witnessed[other] && is_usable(other))
                        .take(WITNESSES)
                        .collect()
                }
                // Suspects that are sound with each other are behind one cut.
                Pattern::Bisection => fresh[at + 1..].iter().copied().take(WITNESSES).collect(),
                _ => Vec::new(),
            };
            for other in others {
                meetings.push(Meeting { hosts: [host, other], shift });
                let back = Meeting { hosts: [other, host], shift: (rails - shift) % rails };
                meetings.extend((!both_ways).then_some(back));
            }
        }
        // Only first tries say what is healthy, and a flow without a bisection's load must not.
        let attempt =
            |meeting| if pattern == Pattern::Ring { (meeting, 1) } else { self.next_try(meeting) };
        meetings.into_iter().map(attempt).collect()
    }
}
