//! The best rate over a short part of a counted burst, which perftest's table has a column for.
//!
//! The sender reads the clock only when it asks the pacer. So it is made to ask once for each step
//! of the burst, and the peak comes from those readings.

/// A burst has this many steps, unless the queues hold more than one of them.
const STEPS: u64 = 20;

#[derive(Clone, Copy, Debug)]
pub(super) struct Peak {
    step: u64,
    /// The messages that the send queues hold.
    capacity: u64,
    /// The most that can have crossed, and not yet be counted, on the queues that were not the
    /// last to complete.
    uncounted: u64,
    /// When this step began, and what had completed by then.
    since: (u64, u64),
    /// In messages a nanosecond: the last step's rate, and the best that two in a row reached.
    last: f64,
    best: f64,
}

impl Peak {
    pub(super) fn new(messages: u64, queues: u64, depth: u64, signal_every: u64) -> Self {
        let (capacity, uncounted) = (queues * depth, (queues - 1) * (signal_every - 1));
        let step = (messages / STEPS).max(capacity);
        Self { step, capacity, uncounted, since: (0, 0), last: 0.0, best: 0.0 }
    }

    /// Takes a reading, and gives how many messages may be posted in all before the next. That
    /// always leaves the queues full.
    pub(super) fn observe(&mut self, elapsed_ns: u64, completed: u64) -> u64 {
        let (time, messages) = (elapsed_ns - self.since.0, completed - self.since.1);
        if messages >= self.step && time > 0 {
            let rate = messages.saturating_sub(self.uncounted) as f64 / time as f64;
            // A thread that was kept off the CPU sees old completions all at once, which makes one
            // step look faster than the link. It cannot make the next look so too.
            self.best = self.best.max(rate.min(self.last));
            (self.since, self.last) = ((elapsed_ns, completed), rate);
        }
        self.since.1.saturating_add(self.step).saturating_add(2 * self.capacity)
    }

    /// Messages a second; 0 if the burst was too short to have two steps.
    pub(super) fn per_second(&self) -> f64 {
        self.best * 1e9
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The peak of a burst whose steps of 100 messages end at these microseconds.
    fn peak(ends_us: &[u64]) -> f64 {
        let mut peak = Peak::new(2000, 1, 16, 1);
        for (step, us) in (1..).zip(ends_us) {
            assert!(peak.observe(us * 1000, step * 100) >= step * 100 + 16);
        }
        peak.per_second().round()
    }

    #[test]
    fn a_fast_stretch_is_the_peak_and_a_late_look_is_not() {
        assert_eq!(peak(&[100, 200, 250, 300, 400]), 2e6);
        assert_eq!(peak(&[100, 200, 390, 400, 500]), 1e6);
        assert_eq!(peak(&[100]), 0.0);
    }
}
