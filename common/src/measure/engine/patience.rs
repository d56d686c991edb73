//! When to give up on an answer that may be lost, and what to make of one that comes after all.
//!
//! A message that is given up too soon is a false loss, and its answer disturbs the next round trip.
//! So the wait follows from how long this size has been seen to take, and it is generous until the
//! path has lost something. A late answer is still timed, from its own message.

use std::collections::VecDeque;
use std::time::Duration;

/// Added until the first loss, so that a busy host at either end does not pass for one.
pub(crate) const BENEFIT_OF_THE_DOUBT: Duration = Duration::from_millis(500);
/// Far fewer than a one-byte number can tell apart.
const REMEMBERED: usize = 64;

/// A message that was given up.
struct Unanswered {
    number: u8,
    /// `None` if it was not to be timed.
    sent_ns: Option<u64>,
}

pub(super) struct Patience {
    least_ns: u64,
    /// The last round trip, and what a slow link would make of one.
    round_trip_ns: Option<u64>,
    slowest_round_trip_ns: u64,
    /// The oldest first.
    unanswered: VecDeque<Unanswered>,
    has_given_up: bool,
}

impl Patience {
    pub(super) fn new(least: Duration, crossing_time: Duration) -> Self {
        Self {
            least_ns: least.as_nanos() as u64,
            round_trip_ns: None,
            slowest_round_trip_ns: 2 * crossing_time.as_nanos() as u64,
            unanswered: VecDeque::with_capacity(REMEMBERED),
            has_given_up: false,
        }
    }

    /// How long to wait once a message has left, which took `leaving_ns`.
    pub(super) fn wait_ns(&self, leaving_ns: u64) -> u64 {
        let doubt = if self.has_given_up { 0 } else { BENEFIT_OF_THE_DOUBT.as_nanos() as u64 };
        let seen = self.round_trip_ns.map_or(self.slowest_round_trip_ns, |ns| 2 * ns);
        self.least_ns + doubt + seen.max(2 * leaving_ns)
    }

    pub(super) fn note_round_trip(&mut self, ns: u64) {
        self.round_trip_ns = Some(ns);
    }

    pub(super) fn give_up(&mut self, number: u8, sent_ns: Option<u64>) {
        if self.unanswered.len() == REMEMBERED {
            self.unanswered.pop_front();
        }
        self.unanswered.push_back(Unanswered { number, sent_ns });
        self.has_given_up = true;
    }

    pub(super) fn has_given_up(&self) -> bool {
        self.has_given_up
    }

    /// When the message was sent that a late answer belongs to, if it is to be timed.
    ///
    /// Messages that wait in a receive queue share one buffer, so the answers to them all carry the
    /// number of the last. An answer whose number is spent therefore stands for the one before.
    pub(super) fn take_late(&mut self, number: u8) -> Option<u64> {
        let own = self.unanswered.iter().rposition(|message| message.number == number);
        let place = own.or(self.unanswered.len().checked_sub(1))?;
        self.unanswered.remove(place)?.sent_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_answer_is_timed_once_and_from_its_own_message() {
        let mut patience = Patience::new(Duration::ZERO, Duration::ZERO);
        for (number, sent_ns) in [(1, Some(10)), (2, Some(20)), (3, Some(30)), (4, None)] {
            patience.give_up(number, sent_ns);
        }
        let taken = [2, 4, 4, 4, 4].map(|number| patience.take_late(number));
        assert_eq!(taken, [Some(20), None, Some(30), Some(10), None]);
    }
}
