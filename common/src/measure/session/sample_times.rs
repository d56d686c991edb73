//! When, in the course of a burst, a sample is due.
//!
//! That is at the end of each interval, or at the two margins. Margins leave both ends of a timed
//! burst out, so that flows which a script starts one after another are measured only while all of
//! them run.

use std::time::Duration;

use crate::measure::spec::{Amount, Burst, Plan};

/// The time at each end of `burst` that does not count, if there is any.
pub(super) fn margin(plan: &Plan, burst: &Burst) -> Option<Duration> {
    let is_timed = matches!(burst.amount, Amount::Time(_)) && !burst.is_warmup;
    plan.spec.margin.filter(|margin| is_timed && !margin.is_zero())
}

pub(super) enum SampleTimes {
    None,
    Intervals {
        every: Duration,
        passed: u32,
        end: Duration,
    },
    /// The times that are still to come, the next one last.
    Margins(Vec<Duration>),
}

impl SampleTimes {
    pub(super) fn new(plan: &Plan, burst: &Burst) -> Self {
        let end = if let Amount::Time(time) = burst.amount { time } else { Duration::MAX };
        match (margin(plan, burst), plan.interval()) {
            _ if !plan.keeps_time() || burst.is_warmup => Self::None,
            (Some(margin), _) => Self::Margins(vec![end.saturating_sub(margin), margin]),
            // A latency loop hands its intervals over itself, between two round trips.
            (None, Some(every)) if !plan.spec.is_latency => {
                Self::Intervals { every, passed: 0, end }
            }
            _ => Self::None,
        }
    }

    /// Whether a sample is to be taken now. Intervals that were missed are joined into one.
    pub(super) fn take_due(&mut self, elapsed: Duration) -> bool {
        match self {
            Self::None => false,
            Self::Intervals { every, passed, end } => {
                let now_passed = (elapsed.as_nanos() / every.as_nanos()) as u32;
                // The last interval ends with the burst, so that nothing is left over.
                let is_near_the_end = end.saturating_sub(elapsed) <= *every / 2;
                now_passed > std::mem::replace(passed, now_passed) && !is_near_the_end
            }
            Self::Margins(due) => {
                due.last().is_some_and(|&due| due <= elapsed) && due.pop().is_some()
            }
        }
    }

    pub(super) fn until_next(&self, elapsed: Duration) -> Duration {
        let next = match self {
            Self::None => None,
            Self::Intervals { every, passed, .. } => Some(*every * (passed + 1)),
            Self::Margins(due) => due.last().copied(),
        };
        next.map_or(Duration::MAX, |next| next.saturating_sub(elapsed))
    }
}

/// Puts a sample off until the next message completes. Where messages are few, a part that began
/// or ended between two of them would give a false rate, or none.
#[derive(Default)]
pub(super) struct Edge {
    /// The messages that were done at the last sample, and when the next fell due.
    at_last_sample: u64,
    when_due: Option<u64>,
}

impl Edge {
    /// With this many in a part, a completion more or less does not show.
    const MANY: u64 = 10_000;
    const LOOK_EVERY: Duration = Duration::from_millis(1);

    /// Whether to take a sample, now that `done` messages have completed.
    pub(super) fn is_reached(&mut self, falls_due: bool, done: u64) -> bool {
        if falls_due {
            self.when_due.get_or_insert(done);
        }
        let are_many = done.saturating_sub(self.at_last_sample) >= Self::MANY;
        let is_reached = self.when_due.is_some_and(|then| done != then || are_many);
        if is_reached {
            *self = Self { at_last_sample: done, when_due: None };
        }
        is_reached
    }

    pub(super) fn until_look(&self) -> Duration {
        if self.when_due.is_some() { Self::LOOK_EVERY } else { Duration::MAX }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::control::Side;
    use crate::measure::spec::{Length, PeerAbilities, TestSpec};
    use crate::verbs::Op;

    const fn ms(milliseconds: u64) -> Duration {
        Duration::from_millis(milliseconds)
    }

    /// The milliseconds at which each burst has a sample taken, if the thread wakes `late` each time.
    fn taken(spec: TestSpec, side: Side, late: u64) -> Vec<Vec<u128>> {
        let plan = Plan::on_roce(spec, side, PeerAbilities::FULL).unwrap();
        let play = |burst: Burst| {
            let (mut times, mut now, mut taken) =
                (SampleTimes::new(&plan, &burst), ms(0), Vec::new());
            while Amount::Time(now) != burst.amount && now < ms(2000) {
                if times.take_due(now) {
                    taken.push(now.as_millis());
                }
                now = now.saturating_add(times.until_next(now)).saturating_add(ms(late));
            }
            taken
        };
        plan.bursts().map(play).collect()
    }

    #[test]
    fn the_leader_cuts_intervals_and_leaves_no_short_one_at_the_end() {
        let spec = TestSpec { interval: Some(ms(300)), ..TestSpec::plain(Op::Write) };
        assert_eq!(taken(spec.clone(), Side::Client, 0), [vec![], vec![300, 600]]);
        assert_eq!(taken(spec.clone(), Side::Client, 350), [vec![], vec![650]]);
        assert!(taken(spec, Side::Server, 0).concat().is_empty());
    }

    #[test]
    fn margins_give_two_samples_of_the_measurement_alone() {
        let length = Length::Time(ms(2000));
        let spec = TestSpec { margin: Some(ms(50)), length, ..TestSpec::plain(Op::Send) };
        assert_eq!(taken(spec, Side::Client, 0), [vec![], vec![50, 1950]]);
    }
}
