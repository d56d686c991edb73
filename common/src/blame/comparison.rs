//! How one figure is compared with another. A rate is better when it is higher and a latency when
//! it is lower, and only this file knows the difference.

use std::cmp::Ordering;

/// Which way a figure is better, and how much worse than healthy is slow.
#[derive(Clone, Copy, Debug)]
pub struct Comparison {
    pub(super) higher_is_better: bool,
    tolerance: f32,
    /// Whether a figure that is beyond the tolerance is a fault.
    judges: bool,
}

impl Comparison {
    /// With the default tolerance: 15% for a rate, and 50% for a latency.
    pub fn new(higher_is_better: bool) -> Self {
        Self {
            higher_is_better,
            tolerance: if higher_is_better { 0.15 } else { 0.5 },
            judges: true,
        }
    }

    /// Sets the share by which a figure may be worse than healthy. With `None`, nothing is slow.
    pub fn with_tolerance(self, tolerance: Option<f32>) -> Self {
        Self { tolerance: tolerance.unwrap_or(self.tolerance), judges: tolerance.is_some(), ..self }
    }

    /// Whether anything can be slow.
    pub fn judges(self) -> bool {
        self.judges
    }

    /// The worst figure that is within the tolerance of `healthy`.
    pub fn limit(self, healthy: f32) -> f32 {
        healthy * if self.higher_is_better { 1.0 - self.tolerance } else { 1.0 + self.tolerance }
    }

    /// False if either figure is NaN.
    pub(super) fn is_slow(self, value: f32, healthy: f32) -> bool {
        self.judges && self.is_better(self.limit(healthy), value)
    }

    /// Slow even beside a figure that is itself at the limit. Noise does not get that far.
    pub(super) fn is_far_slower(self, value: f32, other: f32) -> bool {
        self.is_slow(value, self.limit(other))
    }

    /// False if either figure is NaN.
    pub fn is_better(self, value: f32, other: f32) -> bool {
        if self.higher_is_better { value > other } else { value < other }
    }

    /// How good a figure is beside another: 1 if they are equal, and less if it is worse.
    pub(super) fn share(self, value: f32, other: f32) -> f32 {
        if self.higher_is_better { value / other } else { other / value }
    }

    /// Orders figures from worst to best.
    pub(super) fn rank(self, a: f32, b: f32) -> Ordering {
        if self.higher_is_better { a.total_cmp(&b) } else { b.total_cmp(&a) }
    }

    /// The figure that `better` of the others beat. NaN if there are too few.
    pub(super) fn nth_best(self, values: &mut [f32], better: usize) -> f32 {
        if better >= values.len() {
            return f32::NAN;
        }
        *values.select_nth_unstable_by(better, |a, b| self.rank(*b, *a)).1
    }

    /// The better of the two in the middle, so that half may be bad.
    pub(super) fn median(self, values: &mut [f32]) -> f32 {
        self.nth_best(values, values.len().saturating_sub(1) / 2)
    }
}
