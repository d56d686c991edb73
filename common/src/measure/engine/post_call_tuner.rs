//! Finding out in a warm-up which post calls are cheaper.
//!
//! Whole batches are timed in pairs, one with each kind of call. A time is only a few ticks of the
//! clock, so no single one decides: the extended calls must win most of the pairs.

const LEAST_PAIRS: u64 = 4;

#[derive(Default)]
pub(super) struct PostCallTuner {
    pub(super) is_running: bool,
    /// The first half of a pair.
    first_ns: Option<u64>,
    pairs: u64,
    extended_wins: u64,
}

impl PostCallTuner {
    pub(super) fn new(is_running: bool) -> Self {
        Self { is_running, ..Self::default() }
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
        self.extended_wins += u64::from(100 * extended_ns < 95 * classic_ns);
    }

    pub(super) fn extended_won(&self) -> bool {
        self.pairs >= LEAST_PAIRS && 4 * self.extended_wins >= 3 * self.pairs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn extended_wins(pairs: &[(u64, u64)]) -> bool {
        let mut tuner = PostCallTuner::new(true);
        for &(classic, extended) in pairs {
            for _ in 0..2 {
                tuner.record(if tuner.extended_is_next() { extended } else { classic });
            }
        }
        tuner.extended_won()
    }

    #[test]
    fn only_a_steady_lead_wins() {
        assert!(extended_wins(&[(100, 80), (100, 9000), (110, 80), (100, 90)]));
        assert!(!extended_wins(&[(30, 20), (30, 30), (30, 40), (30, 30)]), "one lucky tick");
        assert!(!extended_wins(&[(100, 97); 8]), "too close");
        assert!(!extended_wins(&[(100, 50); 3]), "too few");
    }
}
