//! Noticing a provider whose extended post calls are much dearer than its classic ones.
//!
//! The extended calls are the default, since adapters' providers do less work in them. Timing cannot
//! show that lead of a tenth or so: a batch's time also holds its doorbell and its cache misses. It
//! can show a provider for which the calls themselves are most of the cost. So the first batches are
//! timed in pairs, one with each kind of call, and the classic calls must win nearly all by far.

/// A warm-up has this many pairs of the largest batches.
const PAIRS: u32 = 8;
/// The first pairs find the caches cold.
const CLASSIC_WINS_NEEDED: u32 = 5;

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

    /// The choice, once there is one.
    pub(super) fn prefers_extended(&self) -> Option<bool> {
        (self.pairs >= PAIRS).then_some(self.classic_wins < CLASSIC_WINS_NEEDED)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prefers_extended(pairs: impl IntoIterator<Item = (u64, u64)>) -> Option<bool> {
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
        let after_two = |odd: (u64, u64), usual| [odd; 2].into_iter().chain([usual; 6]);
        assert_eq!(prefers_extended(after_two((9000, 80), (50, 100))), Some(false));
        assert_eq!(prefers_extended(after_two((80, 9000), (100, 100))), Some(true), "two pauses");
        assert_eq!(prefers_extended([(80, 100); 8]), Some(true), "too close");
        assert_eq!(prefers_extended([(50, 100); 7]), None, "too few");
    }
}
