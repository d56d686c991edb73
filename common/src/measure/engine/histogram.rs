//! Every latency sample, in constant memory: 128 buckets for each doubling.

const PRECISION: u32 = 7;
const BUCKETS: usize = ((u64::BITS - PRECISION + 1) as usize) << PRECISION;

/// Times in nanoseconds. The least, the greatest and the sum are exact.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Histogram {
    counts: Box<[u64; BUCKETS]>,
    pub(crate) min: u64,
    pub(crate) max: u64,
    pub(crate) sum: u64,
}

impl Default for Histogram {
    fn default() -> Self {
        Self { counts: Box::new([0; BUCKETS]), min: u64::MAX, max: 0, sum: 0 }
    }
}

impl Histogram {
    #[inline]
    pub(crate) fn record(&mut self, ns: u64) {
        let shift = (ns | 1 << PRECISION).ilog2() - PRECISION;
        self.counts[((shift as usize) << PRECISION) + usize::from((ns >> shift) as u8)] += 1;
        if ns < self.min {
            self.min = ns;
        }
        if ns > self.max {
            self.max = ns;
        }
        self.sum = self.sum.wrapping_add(ns);
    }

    /// Sets a bucket's count, and says whether there is such a bucket.
    pub(crate) fn restore(&mut self, bucket: usize, count: u64) -> bool {
        self.counts.get_mut(bucket).map(|place| *place = count).is_some()
    }

    pub(crate) fn samples(&self) -> u64 {
        self.counts.iter().fold(0, |sum, &count| sum.saturating_add(count))
    }

    /// The buckets that are not empty, with their counts.
    pub(crate) fn filled(&self) -> impl Iterator<Item = (usize, u64)> {
        self.counts.iter().copied().enumerate().filter(|&(_, count)| count > 0)
    }

    /// A bucket's least time, and the next bucket's.
    pub(crate) fn bounds(bucket: usize) -> (f64, f64) {
        let shift = (bucket >> PRECISION).saturating_sub(1);
        let (steps, step) = ((bucket - (shift << PRECISION)) as f64, (1u64 << shift) as f64);
        (steps * step, (steps + 1.0) * step)
    }

    /// The standard deviation, with each sample taken at the middle of its bucket.
    pub(crate) fn deviation(&self) -> f64 {
        let samples = self.samples() as f64;
        let mean = self.sum as f64 / samples;
        let squares =
            self.filled().map(|(at, count)| (self.middle(at) - mean).powi(2) * count as f64);
        (squares.sum::<f64>() / samples).sqrt()
    }

    fn middle(&self, bucket: usize) -> f64 {
        let (from, to) = Self::bounds(bucket);
        ((from + to - 1.0) / 2.0).max(self.min as f64).min(self.max as f64)
    }

    /// The sample with `thousandths` of all samples at or below it, to within 0.4%.
    pub(crate) fn percentile(&self, thousandths: u64) -> Option<f64> {
        let rank = (u128::from(self.samples()) * u128::from(thousandths)).div_ceil(1000).max(1);
        let mut seen = 0;
        let (bucket, _) = self.filled().find(|&(_, count)| {
            seen += u128::from(count);
            seen >= rank
        })?;
        Some(self.middle(bucket))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_within_half_a_percent_of_the_sorted_samples() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let count = random.usize(1..3000);
            let mut samples: Vec<u64> =
                (0..count).map(|_| random.u64(..) >> random.u32(..64)).collect();
            let mut histogram = Histogram::default();
            samples.iter().for_each(|&ns| histogram.record(ns));
            samples.sort_unstable();
            assert_eq!((histogram.min, histogram.max), (samples[0], samples[count - 1]));
            assert_eq!(histogram.samples(), count as u64);
            for thousandths in [1, 500, 990, 999, 1000] {
                let exact = samples[(count * thousandths).div_ceil(1000) - 1] as f64;
                let found = histogram.percentile(thousandths as u64).unwrap();
                assert!((found - exact).abs() <= exact * 0.004, "seed {seed}: {found} for {exact}");
            }
        }
    }
}
