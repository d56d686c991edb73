//! A schedule laid over real hosts and rails.
//!
//! The schedule deals in seats. Here the hosts take them, leaf by leaf for a bisection, and each
//! meeting of two hosts becomes a flow on every rail.

use common::{Failure, Result};

use crate::schedule::{Pair, Pattern, Schedule};

/// Each flow is two processes, and its set-up passes through the controller.
const MAX_FLOWS_AT_ONCE: usize = 4096;
const MAX_ENDS_ON_A_HOST: usize = 256;

/// Two hosts, the client first, that run a flow from each of the client's rails at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Meeting {
    pub(crate) hosts: Pair,
    /// How many rails further on the server's port is.
    pub(crate) shift: usize,
}

pub(crate) struct Plan {
    pub(crate) schedule: Schedule,
    pub(crate) rails: usize,
    pub(crate) cross_rail: bool,
    /// Each host's leaf, if that is known.
    leaves: Vec<Option<usize>>,
    /// The host in each seat.
    seats: Vec<usize>,
}

impl Plan {
    /// It has one rail until [`Plan::set_rails`].
    pub(crate) fn new(schedule: Schedule, cross_rail: bool, leaves: Vec<Option<usize>>) -> Self {
        let mut seats: Vec<_> = (0..schedule.hosts).collect();
        if schedule.pattern == Pattern::Bisection {
            let in_order = (0..schedule.hosts).map(Some).chain([None]);
            seats = in_order
                .flat_map(|leaf| {
                    seats.iter().filter(|&&host| leaves[host] == leaf).copied().collect::<Vec<_>>()
                })
                .collect();
        }
        Self { schedule, rails: 1, cross_rail, leaves, seats }
    }

    /// Refuses what cannot be done on so many rails with at most `flows_at_once`.
    pub(crate) fn set_rails(&mut self, rails: usize, flows_at_once: usize) -> Result<()> {
        self.rails = rails;
        if self.cross_rail && rails < 2 {
            return Err(Failure::usage("--cross-rail needs two rails or more, and there is one")
                .remedy("name them with -d, or give -d all"));
        }
        let Schedule { pattern, hosts, both_ways } = self.schedule;
        let (name, meetings) = match pattern {
            Pattern::AllToAll => {
                ("all-to-all", hosts * (hosts - 1) / if both_ways { 2 } else { 1 })
            }
            Pattern::Bisection => ("bisection", hosts / 2),
            _ => return Ok(()),
        };
        let (flows, ends) = (meetings * rails, 2 * meetings * rails / hosts);
        if pattern == Pattern::AllToAll && (flows > MAX_FLOWS_AT_ONCE || ends > MAX_ENDS_ON_A_HOST)
        {
            let cause = format!(
                "--pattern all-to-all would run {flows} flows at once, with {ends} ends on each \
                 host; the limits are {MAX_FLOWS_AT_ONCE} and {MAX_ENDS_ON_A_HOST}"
            );
            return Err(Failure::usage(cause).remedy("name fewer hosts or rails, or use bisection"));
        }
        if flows > flows_at_once {
            let cause =
                format!("--pattern {name} runs its {flows} flows at once, which --flows forbids");
            return Err(Failure::usage(cause));
        }
        Ok(())
    }

    /// Across rails there are enough rounds for every rail to meet every other.
    pub(crate) fn rounds(&self) -> usize {
        let (own, shifts) =
            (self.schedule.rounds(), if self.cross_rail { self.rails - 1 } else { 1 });
        if self.schedule.pattern == Pattern::Pairs { own.max(shifts) } else { own * shifts }
    }

    /// What runs together in a round. Each `turn` gives a bisection other partners.
    pub(crate) fn legs(&self, round: usize, turn: usize) -> Vec<Vec<Meeting>> {
        let own = self.schedule.rounds();
        let step = if self.schedule.pattern == Pattern::Pairs { round } else { round / own };
        let shift = if self.cross_rail { 1 + step % (self.rails - 1) } else { 0 };
        let mut legs = Vec::new();
        for leg in self.schedule.legs(round % own, turn) {
            let shift = if legs.is_empty() { shift } else { (self.rails - shift) % self.rails };
            let meeting =
                |seats: Pair| Meeting { hosts: seats.map(|seat| self.seats[seat]), shift };
            legs.push(leg.into_iter().map(meeting).collect());
        }
        legs
    }

    /// A meeting's pairs of ports. A port's number is its host's times the rails, plus its rail's.
    pub(crate) fn flows(
        &self,
        Meeting { hosts: [from, to], shift }: Meeting,
    ) -> impl Iterator<Item = Pair> + use<> {
        let rails = self.rails;
        (0..rails).map(move |rail| [from * rails + rail, to * rails + (rail + shift) % rails])
    }

    pub(crate) fn meeting_of(&self, [from, to]: Pair) -> Meeting {
        let rails = self.rails;
        Meeting {
            hosts: [from / rails, to / rails],
            shift: (to % rails + rails - from % rails) % rails,
        }
    }

    /// Whether the hosts are known to be on more than one leaf.
    pub(crate) fn has_leaves(&self) -> bool {
        self.leaves.iter().flatten().any(|&leaf| leaf > 0)
    }

    pub(crate) fn stays_in_a_leaf(&self, ports: Pair) -> bool {
        let [from, to] = ports.map(|port| self.leaves[port / self.rails]);
        self.has_leaves() && from.is_some() && from == to
    }
}
