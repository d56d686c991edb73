//! Telling a change from noise.
//!
//! A change must pass the tolerance, and then Student's t-test. Many comparisons give chance many
//! tries, so they share the test's level by Benjamini and Hochberg's rule. That is strict with a
//! change that stands alone, and mild with one that many tests have. Only the noisy comparisons
//! take a share: a quiet one cannot pass the tolerance by chance.

use std::f64::consts::PI;

/// The chance of a false alarm, in all the comparisons together.
const LEVEL: f64 = 0.025;
/// A standard error below this share of the tolerance is quiet.
const QUIET: f64 = 0.25;
/// More would make the test hardly any sharper, and slower.
const MOST_DEGREES: usize = 200;

/// A difference, with its standard error.
#[derive(Clone, Copy)]
struct Estimate {
    difference: f64,
    error: f64,
    degrees: usize,
}

/// A figure before and after, and how far that can be trusted.
#[derive(Clone, Copy)]
pub(crate) struct Change {
    pub(crate) before: f64,
    pub(crate) after: f64,
    /// As a share of `before`.
    pub(crate) tolerance: f64,
    /// `None` where the tolerance alone decides.
    spread: Option<Estimate>,
    /// The gap between the mean before and the nearest sample after, if all lie on one side.
    gap: Option<Estimate>,
}

pub(crate) fn mean(samples: &[f64]) -> f64 {
    samples.iter().sum::<f64>() / samples.len() as f64
}

/// Of an even number it is the mean of the middle two.
pub(crate) fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    (samples[(samples.len() - 1) / 2] + samples[samples.len() / 2]) / 2.0
}

/// The standard deviation that normal samples with this median deviation would have.
pub(crate) fn robust_deviation(samples: &[f64]) -> f64 {
    let middle = median(samples.to_vec());
    1.4826 * median(samples.iter().map(|sample| (sample - middle).abs()).collect())
}

impl Change {
    pub(crate) fn exact(before: f64, after: f64, tolerance: f64) -> Self {
        Self { before, after, tolerance, spread: None, gap: None }
    }

    /// With a standard error that is known from elsewhere, as a share of `before`.
    pub(crate) fn with_error(self, share: f64, degrees: usize) -> Self {
        let (difference, error) = (self.after - self.before, share * self.before);
        Self { spread: Some(Estimate { difference, error, degrees }), ..self }
    }

    pub(crate) fn of_samples(earlier: &[f64], later: &[f64], tolerance: f64) -> Self {
        let change = Self::exact(mean(earlier), mean(later), tolerance);
        // The spread of two or three samples is too unsure to stand for the other side's too.
        if earlier.len().min(later.len()) < 2 && earlier.len() + later.len() < 5 {
            return change;
        }
        let Self { before, after, .. } = change;
        let squares =
            |all: &[f64], mean: f64| all.iter().map(|it| (it - mean).powi(2)).sum::<f64>();
        let (n, m) = (earlier.len() as f64, later.len() as f64);
        let pooled = (squares(earlier, before) + squares(later, after)) / (n + m - 2.0);
        let spread = Estimate {
            difference: after - before,
            error: (pooled * (1.0 / n + 1.0 / m)).sqrt(),
            degrees: earlier.len() + later.len() - 2,
        };
        // One wild sample after a change widens the spread, and must not hide that change.
        let sign = (after - before).signum();
        let nearest = later.iter().map(|it| sign * (it - before)).fold(f64::INFINITY, f64::min);
        let gap = (nearest > tolerance * before && n > 1.0).then(|| Estimate {
            difference: nearest,
            error: (squares(earlier, before) / (n - 1.0) * (1.0 + 1.0 / n)).sqrt(),
            degrees: earlier.len() - 1,
        });
        Self { spread: Some(spread), gap, ..change }
    }

    /// A count of random events scatters at least by its square root, however few the `samples`.
    pub(crate) fn of_events(self, samples: [usize; 2]) -> Self {
        let at_least = |estimate: Option<Estimate>, difference, variance: f64| match estimate {
            Some(estimate) if estimate.error > variance.sqrt() => estimate,
            _ => Estimate { difference, error: variance.sqrt(), degrees: MOST_DEGREES },
        };
        let (before, after) = (self.before / samples[0] as f64, self.after / samples[1] as f64);
        let spread = at_least(self.spread, self.after - self.before, before + after);
        let of_gap =
            |it: Estimate| at_least(Some(it), it.difference, before + self.before + it.difference);
        Self { spread: Some(spread), gap: self.gap.map(of_gap), ..self }
    }

    pub(crate) fn has_spread(&self) -> bool {
        self.spread.is_some()
    }

    /// The standard error, as a share of `before`.
    pub(crate) fn noise(&self) -> Option<f64> {
        self.spread.map(|spread| spread.error / self.before)
    }

    fn is_noisy(&self) -> bool {
        self.noise().is_some_and(|noise| noise > QUIET * self.tolerance)
    }

    /// A change of exactly the tolerance does not, however the figures round.
    pub(crate) fn passes_tolerance(&self) -> bool {
        (self.after - self.before).abs() > (self.tolerance + 1e-9) * self.before
    }

    /// The chance that noise alone makes so large a change in this direction.
    fn chance(&self) -> f64 {
        let chance = |it: Estimate| tail(it.difference.abs() / it.error, it.degrees);
        self.spread.map_or(0.0, chance).min(self.gap.map_or(1.0, chance))
    }

    fn direction(&self) -> usize {
        usize::from(self.after > self.before)
    }
}

/// The greatest chance at which a fall, and a rise, is taken to be real.
#[derive(Clone, Copy)]
pub(crate) struct Levels([f64; 2]);

impl Levels {
    /// For a comparison that shares the level with none.
    pub(crate) const ALONE: Self = Self([LEVEL; 2]);

    /// For `changes` that have this `share` of the level between them.
    pub(crate) fn of(changes: impl Iterator<Item = Change>, share: f64) -> Self {
        let (mut noisy, mut chances) = (0, [Vec::new(), Vec::new()]);
        for change in changes.filter(Change::is_noisy) {
            noisy += 1;
            if change.passes_tolerance() {
                chances[change.direction()].push(change.chance());
            }
        }
        let step = LEVEL * share / f64::from(noisy.max(1));
        Self(chances.map(|mut chances| {
            chances.sort_by(f64::total_cmp);
            let rank = (1..=chances.len()).rfind(|&rank| chances[rank - 1] <= rank as f64 * step);
            rank.unwrap_or(1) as f64 * step
        }))
    }

    /// The same, where real changes must not make it easier for others to pass. The flows of one
    /// bad port would otherwise have some sound flows named beside it.
    pub(crate) fn strict(changes: impl Iterator<Item = Change>, share: f64) -> Self {
        Self([LEVEL * share / changes.filter(Change::is_noisy).count().max(1) as f64; 2])
    }

    pub(crate) fn are_passed_by(self, change: &Change) -> bool {
        change.chance() <= self.0[change.direction()]
    }
}

/// The chance that Student's t is above `t`, by the finite series for whole degrees of freedom.
fn tail(t: f64, degrees: usize) -> f64 {
    let degrees = degrees.min(MOST_DEGREES);
    let angle = (t / (degrees as f64).sqrt()).atan();
    let (sine, cosine) = angle.sin_cos();
    let is_odd = degrees % 2 == 1;
    let (mut sum, mut term) = (0.0, if is_odd { cosine } else { 1.0 });
    for power in (degrees % 2..degrees - 1).step_by(2) {
        sum += term;
        term *= cosine * cosine * (power + 1) as f64 / (power + 2) as f64;
    }
    let within = if is_odd { (angle + sine * sum) * 2.0 / PI } else { sine * sum };
    (1.0 - within) / 2.0
}

#[cfg(test)]
mod tests {
    use super::tail;

    #[test]
    fn the_tail_agrees_with_the_printed_tables() {
        for (degrees, t, chance) in [
            (1, 12.706, 0.025),
            (2, 4.303, 0.025),
            (3, 5.841, 0.005),
            (4, 2.776, 0.025),
            (9, 4.297, 0.001),
            (120, 3.373, 0.0005),
        ] {
            assert!((tail(t, degrees) / chance - 1.0).abs() < 0.003, "{degrees} degrees");
        }
    }
}
