//! Noticing a provider whose extended post calls are much dearer than its classic ones.
//!
//! The extended calls are the default, since adapters' providers do less work in them. Timing cannot
//! show that lead of a tenth or so: a batch's time also holds its doorbell and its cache misses. It
//! can show a provider for which the calls themselves are most of the cost. So batches are timed
//! in pairs, one with each kind of call, and the classic calls must win most of them by far. Only
//! the last pairs count, since the first find the requests and the queues out of the caches.
//!
//! Only a warm-up is timed. A record says which calls were used, so they never change within it.

const USUAL_PAIRS: u32 = 1024;
/// Queue pairs take turns, and the first few batches on each find it out of the caches.
const PAIRS_FOR_A_QUEUE: u32 = 8;
const DECIDING_PAIRS: u32 = u8::BITS;
/// A short warm-up still decides, if it has this many.
const FEWEST_PAIRS: u32 = 3;

pub(super) struct PostCallTuner {
    most_pairs: u32,
    /// The first half of a pair.
    first_ns: Option<u64>,
    pairs: u32,
    /// A bit for each of the deciding pairs.
    classic_wins: u8,
}

impl PostCallTuner {
    /// A latency test has few requests to bring into the caches, and needs the rest of its short
    /// warm-up for the loop that it will measure with.
    pub(super) fn new(is_latency: bool, queues: u32) -> Self {
        let to_warm_all = USUAL_PAIRS.max(PAIRS_FOR_A_QUEUE * queues);
        let most_pairs = if is_latency { DECIDING_PAIRS } else { to_warm_all };
        Self { most_pairs, first_ns: None, pairs: 0, classic_wins: 0 }
    }

    /// Each kind goes first in every other pair, since the second finds the caches warmer.
    pub(super) fn extended_is_next(&self) -> bool {
        self.first_ns.is_some() == (self.pairs % 2 == 0)
    }

    /// Takes the time of a batch that was posted as [`Self::extended_is_next`] said.
    pub(super) fn record(&mut self, ns: u64) {
        let was_extended = self.extended_is_next();
        let Some(first_ns) = self.first_ns.take() else {
            self.first_ns = Some(ns);
            return;
        };
        let (classic_ns, extended_ns) = if was_extended { (first_ns, ns) } else { (ns, first_ns) };
        self.pairs += 1;
        self.classic_wins = self.classic_wins << 1 | u8::from(3 * classic_ns < 2 * extended_ns);
    }

    pub(super) fn has_enough(&self) -> bool {
        self.pairs >= self.most_pairs
    }

    pub(super) fn prefers_extended(&self) -> bool {
        self.pairs < FEWEST_PAIRS
            || 2 * self.classic_wins.count_ones() <= self.pairs.min(DECIDING_PAIRS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prefers_extended(pairs: impl IntoIterator<Item = (u64, u64)>) -> bool {
        let mut tuner = PostCallTuner::new(false, 1);
        for (classic, extended) in pairs {
            for _ in 0..2 {
                tuner.record(if tuner.extended_is_next() { extended } else { classic });
            }
        }
        tuner.prefers_extended()
    }

    #[test]
    fn only_a_wide_and_steady_lead_chooses_the_classic_calls() {
        let (wide, narrow) = ((100, 200), (100, 140));
        assert!(!prefers_extended([narrow, wide, wide, wide]));
        assert!(prefers_extended([narrow; 8]));
        assert!(prefers_extended([wide, narrow].repeat(4)));
        assert!(prefers_extended([wide; 2]));
    }

    #[test]
    fn cold_batches_are_forgotten() {
        let (cold, warm) = ((900, 1000), (100, 200));
        assert!(!prefers_extended([[cold; 16].as_slice(), &[warm; 8]].concat()));
    }

    #[test]
    fn many_queue_pairs_are_timed_until_each_is_warm() {
        let (queues, cold_visits) = (1024, 4);
        let (mut tuner, mut batches) = (PostCallTuner::new(false, queues), 0);
        while !tuner.has_enough() {
            let misses_ns = if batches < cold_visits * queues { 800 } else { 0 };
            tuner.record(misses_ns + if tuner.extended_is_next() { 200 } else { 100 });
            batches += 1;
        }
        assert!(!tuner.prefers_extended());
    }

    #[test]
    fn one_interrupted_batch_changes_no_choice() {
        let (wide, narrow) = ((100, 200), (100, 140));
        assert!(prefers_extended([narrow, (100, 9000), narrow, narrow]));
        assert!(!prefers_extended([wide, (9000, 200), wide, wide]));
    }
}
