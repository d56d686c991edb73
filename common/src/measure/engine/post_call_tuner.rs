//! Noticing a provider whose extended post calls are much dearer than its classic ones.
//!
//! The extended calls are the default, since adapters' providers do less work in them. Timing cannot
//! show that lead of a tenth or so: a batch's time also holds its doorbell and its cache misses. It
//! can show a provider for which the calls themselves are most of the cost. So the first batches are
//! timed in pairs, one with each kind of call, and the classic calls must win most of them by far.
//!
//! Only a warm-up is timed. A record says which calls were used, so they never change within it.

const PAIRS: u32 = 8;
/// A short warm-up still decides, if it has this many.
const FEWEST_PAIRS: u32 = 3;

#[derive(Default)]
pub(super) struct PostCallTuner {
    /// The first half of a pair.
    first_ns: Option<u64>,
    pairs: u32,
    classic_wins: u32,
}

impl PostCallTuner {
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
        self.classic_wins += u32::from(3 * classic_ns < 2 * extended_ns);
    }

    pub(super) fn has_enough(&self) -> bool {
        self.pairs >= PAIRS
    }

    pub(super) fn prefers_extended(&self) -> bool {
        self.pairs < FEWEST_PAIRS || 2 * self.classic_wins <= self.pairs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prefers_extended(pairs: impl IntoIterator<Item = (u64, u64)>) -> bool {
        let mut tuner = PostCallTuner::default();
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
}
