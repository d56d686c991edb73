//! Leaving both ends of a timed burst out, as perftest does. Flows that a script starts one after
//! another are then measured only while all of them run.

use std::time::Duration;

use crate::measure::plan::Amount;
use crate::measure::report::Sample;
use crate::measure::run::Run;

#[derive(Default)]
pub(super) struct Margins {
    /// When the samples that have yet to be taken are due, the next one last.
    due: Vec<Duration>,
    /// This end's sample and the far end's, at each edge of the part that counts.
    edges: Vec<(Sample, Sample)>,
}

impl Margins {
    /// `None` for a burst that counts as a whole.
    pub(super) fn of(Run { plan, burst, side, .. }: &Run<'_>) -> Option<Self> {
        let margin = plan.given.margin.filter(|margin| !margin.is_zero() && !burst.warmup)?;
        let Amount::Time(time) = burst.amount else { return None };
        let keeps_time = *side == plan.leader || plan.foreign;
        let due = if keeps_time { vec![time.saturating_sub(margin), margin] } else { Vec::new() };
        Some(Self { due, edges: Vec::new() })
    }

    /// Whether a sample is to be taken now.
    pub(super) fn take_due(&mut self, elapsed: Duration) -> bool {
        let is_due = self.due.last().is_some_and(|&due| due <= elapsed);
        is_due && self.due.pop().is_some()
    }

    pub(super) fn until_due(&self, elapsed: Duration) -> Duration {
        self.due.last().map_or(Duration::MAX, |due| due.saturating_sub(elapsed))
    }

    pub(super) fn note(&mut self, own: Sample, far: Sample) {
        self.edges.truncate(1);
        self.edges.push((own, far));
    }

    /// What each end counted between the margins, unless the burst was cut short or is too slow
    /// to have moved in that time.
    pub(super) fn between(self) -> Option<(Sample, Sample)> {
        let [first, second] = &self.edges[..] else { return None };
        let (own, far) = (second.0.since(&first.0), second.1.since(&first.1));
        (own.sent > 0 || far.sent > 0).then_some((own, far))
    }
}
