//! Which flows are bad. A try is as bad as its worst size, and a flow is as good as its best try,
//! because a passing disturbance spoils only one. Data that did not verify is never excused.

use super::comparison::Comparison;
use super::samples::{Health, Sample};

/// All the tries from one port to another, told by the worst size of the best try.
#[derive(Clone, Copy, Debug)]
pub struct Flow {
    /// The numbers of the client's port and the server's.
    pub ports: [u32; 2],
    /// An index into [`Samples::sizes`](super::Samples::sizes).
    pub size: u16,
    /// Its figure; NaN if it has none.
    pub value: f32,
    /// What it was compared with; NaN if there was nothing.
    pub healthy: f32,
    pub health: Health,
    /// How many tries it had.
    pub tries: u8,
    /// The number of its last try.
    pub last_try: u8,
    /// How its first try went.
    pub first_health: Health,
    /// Whether a cause, or the fabric's design, accounts for it, so that it is no more evidence.
    pub(super) explained: bool,
}

impl Flow {
    pub(super) fn is_bad(&self) -> bool {
        self.health != Health::Sound
    }

    /// Its figure as a share of healthy; 0 if it is bad in a way that a figure does not show.
    pub(super) fn share(&self, comparison: Comparison) -> f32 {
        let share = comparison.share(self.value, self.healthy);
        if self.health > Health::Slow || !share.is_finite() { 0.0 } else { share }
    }

    /// Whether it is so much worse than `other` that the same cause will not do for both.
    pub(super) fn is_beyond(&self, other: &Flow, comparison: Comparison) -> bool {
        self.health >= Health::Failed && self.health > other.health
            || comparison.is_far_slower(self.value / self.healthy, other.value / other.healthy)
    }
}

/// What a healthy flow between two ports reaches at a size.
pub(super) type Healthy<'a> = &'a dyn Fn([u32; 2], u16) -> f32;

/// The samples must be in order of ports and try.
pub(super) fn flows(samples: &[Sample], healthy: Healthy, comparison: Comparison) -> Vec<Flow> {
    let flows = samples.chunk_by(|a, b| a.ports == b.ports);
    flows.filter_map(|samples| flow(samples, healthy, comparison)).collect()
}

fn flow(samples: &[Sample], healthy: Healthy, comparison: Comparison) -> Option<Flow> {
    let median = |sample: &Sample| healthy(sample.ports, sample.size);
    let marked_if_slow = |sample: &Sample| {
        let mut sample = *sample;
        if comparison.is_slow(sample.value, median(&sample)) {
            sample.health = sample.health.max(Health::Slow);
        }
        sample
    };
    let by_badness = |a: &Sample, b: &Sample| {
        let by_share = || comparison.rank(b.value / median(b), a.value / median(a));
        a.health.cmp(&b.health).then_with(by_share)
    };
    let tries = samples.chunk_by(|a, b| a.attempt == b.attempt);
    let mut tries = tries.filter_map(|sizes| sizes.iter().map(marked_if_slow).max_by(by_badness));
    let first = tries.next()?;
    let (mut best, mut count) = (first, 1);
    for later in tries {
        let replaces = later.health == Health::Corrupt || by_badness(&later, &best).is_lt();
        if replaces && best.health != Health::Corrupt {
            best = later;
        }
        count = u8::saturating_add(count, 1);
    }
    Some(Flow {
        ports: best.ports,
        size: best.size,
        value: best.value,
        healthy: median(&best),
        health: best.health,
        tries: count,
        last_try: samples.last()?.attempt,
        first_health: first.health,
        explained: false,
    })
}
