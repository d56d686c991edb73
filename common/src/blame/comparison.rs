//! How one figure is compared with another. A rate is better when it is higher and a latency when
//! it is lower, and only this file knows the difference.

use std::cmp::Ordering;

/// Which way a figure is better, and how much worse than the median is slow.
#[derive(Clone, Copy, Debug)]
pub struct Comparison {
    higher_is_better: bool,
    tolerance: Option<f32>,
}

impl Comparison {
    /// With the default tolerance: 15% for a rate, and 50% for a latency.
    pub fn new(higher_is_better: bool) -> Self {
        Self { higher_is_better, tolerance: Some(if higher_is_better { 0.15 } else { 0.5 }) }
    }

    /// Sets the share of the median by which a figure may be worse. With `None`, nothing is slow.
    pub fn with_tolerance(self, tolerance: Option<f32>) -> Self {
        Self { tolerance, ..self }
    }

    /// False if either figure is NaN.
    pub fn is_slow(self, value: f32, median: f32) -> bool {
        match self.tolerance {
            None => false,
            Some(share) if self.higher_is_better => value < median * (1.0 - share),
            Some(share) => value > median * (1.0 + share),
        }
    }

    /// Orders figures from worst to best.
    pub fn rank(self, a: f32, b: f32) -> Ordering {
        if self.higher_is_better { a.total_cmp(&b) } else { b.total_cmp(&a) }
    }
}
