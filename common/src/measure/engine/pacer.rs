//! Deciding how peer a sender may run ahead, so that a timed run ends on time on any link.
//!
//! The sender asks again only when it has posted all that it was allowed, which on a fast link is
//! some twenty times a second. That is the only time that it reads the clock.

use crate::measure::spec::Amount;

/// How much traffic to have in flight, as the time that it takes.
const HORIZON_NS: u64 = 50_000_000;

/// The messages to have in flight before anything is known of the link.
pub(crate) fn first_window(size: u32) -> u64 {
    u64::from(((64 << 10) / size).clamp(1, 128))
}

#[derive(Clone, Debug, Default)]
pub(super) struct Pacer {
    duration_ns: Option<u64>,
    /// Messages a nanosecond under a rate limit.
    rate_limit: Option<f64>,
    least: u64,
    horizon_ns: Option<u64>,
}

impl Pacer {
    pub(super) fn new(amount: Amount, size: u32, gbps: Option<f64>) -> Self {
        let duration_ns = match amount {
            Amount::Time(time) => Some(time.as_nanos() as u64),
            Amount::Count(_) => None,
        };
        let rate_limit = gbps.map(|gbps| gbps / 8.0 / f64::from(size));
        Self { duration_ns, rate_limit, least: first_window(size), horizon_ns: None }
    }

    /// Whether the passing of time alone can raise the limit.
    pub(super) fn is_rate_limited(&self) -> bool {
        self.rate_limit.is_some()
    }

    /// How many messages may have been posted in all; `None` once the time is up.
    pub(super) fn limit(&mut self, elapsed_ns: u64, completed: u64) -> Option<u64> {
        let left =
            self.duration_ns.map_or(u64::MAX, |duration| duration.saturating_sub(elapsed_ns));
        // However short the time, one message is measured.
        if left == 0 && completed > 0 {
            return None;
        }
        let mut window = self.least;
        if completed > 0 {
            // A long path needs several round trips' worth in flight, or the rate never grows.
            let horizon = *self.horizon_ns.get_or_insert(HORIZON_NS.max(4 * elapsed_ns));
            let rate = completed as f64 / elapsed_ns.max(1) as f64;
            window = window.max((rate * horizon.min(left) as f64) as u64 + 1);
        }
        let due = self.rate_limit.map_or(u64::MAX, |rate| (rate * elapsed_ns as f64) as u64);
        Some(completed.saturating_add(window).min(due))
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
    fn a_timed_run_ends_within_a_message_or_two_of_its_time() {
        for each_ns in [10_000, 2_000_000, 270_000_000] {
            let mut pacer = Pacer::new(Amount::Time(Duration::from_secs(1)), 8 << 20, None);
            let end = finish(&mut pacer, each_ns);
            assert!(
                (1_000_000_000..=1_000_000_000 + 2 * each_ns).contains(&end),
                "{end} at {each_ns}"
            );
        }
    }
}
