//! Deciding how far a sender may run ahead, so that a timed run ends on time on any link.
//!
//! The sender asks again only when it has posted all that it was allowed, which on a fast link is
//! some twenty times a second. That is the only time that it reads the clock.
//!
//! The allowance grows with the rate that is seen. On a long path that takes many round trips, so
//! there a measurement starts from the rate that its warm-up reached.

use crate::measure::spec::{Amount, Burst, LongPath};

/// How much traffic to have in flight, as the time that it takes.
const HORIZON_NS: u64 = 50_000_000;

/// The messages to have in flight before anything is known of the link.
pub(crate) fn first_window(size: u32) -> u64 {
    u64::from(((64 << 10) / size).clamp(1, 128))
}

/// Each message has a period of its own. A window of whole periods shows the limit exactly, however
/// few messages it holds.
#[derive(Clone, Copy, Debug)]
pub(super) struct RateLimit {
    period_ns: f64,
    /// Intervals end at a completion, so for them a message ends its period. Otherwise it begins
    /// it, and the time that the last one takes to cross adds nothing to the window.
    sends_at_the_end: bool,
}

impl RateLimit {
    pub(super) fn new(gbps: f64, size: u32, has_intervals: bool) -> Self {
        Self { period_ns: 8.0 * f64::from(size) / gbps, sends_at_the_end: has_intervals }
    }

    fn due(self, elapsed_ns: u64) -> u64 {
        let ended = (elapsed_ns as f64 / self.period_ns) as u64;
        ended.saturating_add((!self.sends_at_the_end).into())
    }
}

/// The rate of completions over about the time that a message is in flight.
#[derive(Clone, Copy, Debug, Default)]
struct RecentRate {
    per_ns: f64,
    since_ns: u64,
    completed_then: u64,
}

impl RecentRate {
    fn update(&mut self, elapsed_ns: u64, completed: u64, least_span_ns: u64) {
        let span = elapsed_ns.saturating_sub(self.since_ns);
        if completed > self.completed_then && span >= least_span_ns {
            let per_ns = (completed - self.completed_then) as f64 / span as f64;
            *self = Self { per_ns, since_ns: elapsed_ns, completed_then: completed };
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Pacer {
    size: u32,
    duration_ns: Option<u64>,
    rate_limit: Option<RateLimit>,
    /// 0 unless the path is long.
    round_trip_ns: u64,
    first_completion_ns: Option<u64>,
    recent: RecentRate,
    /// Messages a nanosecond, as the last burst of this size ended.
    earlier_rate: f64,
}

impl Pacer {
    /// The pacer for the burst that follows this one's.
    pub(super) fn next(
        &self,
        burst: &Burst,
        rate_limit: Option<RateLimit>,
        path: Option<LongPath>,
    ) -> Self {
        Self {
            size: burst.size,
            duration_ns: match burst.amount {
                Amount::Time(time) => Some(time.as_nanos() as u64),
                Amount::Count(_) => None,
            },
            rate_limit,
            round_trip_ns: path.map_or(0, |path| path.round_trip.as_nanos() as u64),
            earlier_rate: if self.size == burst.size { self.recent.per_ns } else { 0.0 },
            ..Self::default()
        }
    }

    /// Whether the passing of time alone can raise the limit.
    pub(super) fn is_rate_limited(&self) -> bool {
        self.rate_limit.is_some()
    }

    /// The messages that a rate limit leaves room for in a timed burst.
    pub(super) fn most_messages(&self) -> u64 {
        let (Some(limit), Some(duration)) = (self.rate_limit, self.duration_ns) else {
            return u64::MAX;
        };
        ((duration as f64 / limit.period_ns).round() as u64).max(1)
    }

    /// How long a rate limit has `messages` take.
    pub(super) fn least_ns_for(&self, messages: u64) -> u64 {
        self.rate_limit.map_or(0, |limit| (limit.period_ns * messages as f64) as u64)
    }

    /// How many messages may have been posted in all; `None` once the time is up.
    pub(super) fn limit(&mut self, elapsed_ns: u64, completed: u64) -> Option<u64> {
        // A message that ends the last period is due only as the time runs out.
        let grace = self.least_ns_for(1);
        let end = self.duration_ns.map_or(u64::MAX, |duration| duration.saturating_add(grace));
        let left = end.saturating_sub(elapsed_ns);
        // However short the time, one message is measured.
        if left == 0 && completed > 0 {
            return None;
        }
        let window = first_window(self.size).max(self.window(elapsed_ns, completed, left));
        let due = self.rate_limit.map_or(u64::MAX, |limit| limit.due(elapsed_ns));
        Some(completed.saturating_add(window).min(due))
    }

    fn window(&mut self, elapsed_ns: u64, completed: u64, left_ns: u64) -> u64 {
        let trip = self.round_trip_ns;
        let flight = match completed {
            0 => trip,
            _ => *self.first_completion_ns.get_or_insert(elapsed_ns),
        };
        // A long path needs several round trips' worth in flight, or the rate never grows.
        let horizon = HORIZON_NS.max(4 * flight);
        let mut rate = completed as f64 / elapsed_ns.max(1) as f64;
        if trip > 0 {
            // Queue pairs that share a link finish their messages together. Over less than a
            // message's flight, such a bunch looks like a much faster link.
            self.recent.update(elapsed_ns, completed, flight.max(trip));
            let earlier = if elapsed_ns < horizon { self.earlier_rate } else { 0.0 };
            rate = rate.max(self.recent.per_ns).max(earlier);
        }
        // The window shrinks towards the end, but never so far that the path runs empty.
        let ahead_ns = horizon.min(left_ns).max(2 * trip);
        (rate * ahead_ns as f64) as u64 + 1 + u64::from(trip > 0)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// When the last message completes on a link that takes `each_ns` a message.
    fn finish(pacer: &mut Pacer, each_ns: u64) -> u64 {
        let (mut posted, mut completed) = (0, 0);
        while let Some(limit) = pacer.limit(completed * each_ns, completed) {
            posted = limit.max(posted);
            assert!(posted > completed, "the link went idle");
            completed += 1;
        }
        posted * each_ns
    }

    #[test]
    fn completions_that_come_in_a_bunch_do_not_pass_for_a_fast_link() {
        const MS: u64 = 1_000_000;
        let amount = Amount::Time(Duration::from_secs(1));
        let burst = Burst { size: 1 << 20, amount, is_warmup: false };
        let path = LongPath { round_trip: Duration::from_millis(4) };
        let mut pacer = Pacer::default().next(&burst, None, Some(path));
        assert_eq!(pacer.limit(0, 0), Some(2));
        pacer.limit(66 * MS, 1);
        // The link carries 28 of them in the whole second.
        assert!(pacer.limit(70 * MS, 2) < Some(28));
    }

    #[test]
    fn a_timed_run_ends_within_a_message_or_two_of_its_time() {
        for each_ns in [10_000, 2_000_000, 270_000_000] {
            let amount = Amount::Time(Duration::from_secs(1));
            let burst = Burst { size: 8 << 20, amount, is_warmup: false };
            let mut pacer = Pacer::default().next(&burst, None, None);
            let end = finish(&mut pacer, each_ns);
            assert!(
                (1_000_000_000..=1_000_000_000 + 2 * each_ns).contains(&end),
                "{end} at {each_ns}"
            );
        }
    }
}
