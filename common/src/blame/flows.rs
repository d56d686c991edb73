//! Which flows are bad. A try is as bad as its worst size, and a flow is as good as its best try,
//! because a passing disturbance spoils only one. Data that did not verify is never excused.

use super::comparison::Comparison;
use super::medians::Medians;
use super::samples::{Health, Sample};

/// All the tries from one port to another, told by the worst size of the best try.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Flow {
    /// The numbers of the client's port and the server's.
    pub ports: [u32; 2],
    /// An index into [`Samples::sizes`](super::Samples::sizes).
    pub size: u16,
    /// Its figure; NaN if it has none.
    pub value: f32,
    pub health: Health,
    /// How many tries it had.
    pub tries: u8,
    /// The number of its last try.
    pub last_try: u8,
    /// How its first try went.
    pub first_health: Health,
}

impl Flow {
    pub(super) fn is_bad(&self) -> bool {
        self.health != Health::Sound
    }
}

/// The samples must be in order of ports and try.
pub(super) fn flows(samples: &[Sample], medians: &Medians, comparison: Comparison) -> Vec<Flow> {
    let flows = samples.chunk_by(|a, b| a.ports == b.ports);
    flows.filter_map(|samples| flow(samples, medians, comparison)).collect()
}

fn flow(samples: &[Sample], medians: &Medians, comparison: Comparison) -> Option<Flow> {
    let median = |sample: &Sample| medians.at(sample.ports, sample.size);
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
        count += 1;
    }
    Some(Flow {
        ports: best.ports,
        size: best.size,
        value: best.value,
        health: best.health,
        tries: count,
        last_try: samples.last()?.attempt,
        first_health: first.health,
    })
}
