//! From pairs of samples, one from each end, to the measurements of one burst.
//!
//! Samples count from the start of the burst. A record covers all of it, or the time since the
//! last pair, or the time between the margins.

use super::output::Results;
use super::sample_times::margin;
use crate::Result;
use crate::measure::engine::{QueueSettings, Sample};
use crate::measure::report::{Measurement, RunContext, caveats};
use crate::measure::spec::Burst;
use crate::supervise::Supervisor;

/// This end's sample and the peer's, of the same moment.
type SamplePair = (Sample, Sample);

/// The pairs at the edges of the part of a burst that counts.
#[derive(Default)]
struct Margins(Vec<SamplePair>);

impl Margins {
    fn note(&mut self, pair: SamplePair) {
        self.0.truncate(1);
        self.0.push(pair);
    }

    /// What each end counted between the margins, unless the burst was cut short or is too slow
    /// to have moved in that time.
    fn between(self) -> Option<SamplePair> {
        let [first, second] = &self.0[..] else { return None };
        let (own, peer) = (second.0.since(&first.0), second.1.since(&first.1));
        (own.sent > 0 || peer.sent > 0).then_some((own, peer))
    }
}

pub(crate) struct Publisher<'a> {
    pub(crate) context: &'a RunContext<'a>,
    supervisor: &'a Supervisor,
    burst: Burst,
    queues: QueueSettings,
    results: &'a mut Results,
    /// The pair at the end of the last interval.
    previous: SamplePair,
    /// The round trips in the intervals so far.
    timed: u64,
    margins: Option<Margins>,
}

impl<'a> Publisher<'a> {
    pub(super) fn begin(
        supervisor: &'a Supervisor,
        context: &'a RunContext<'a>,
        burst: Burst,
        queues: QueueSettings,
        results: &'a mut Results,
    ) -> Result<Self> {
        if !burst.is_warmup {
            let (size, own, peer) = (burst.size, Sample::default(), Sample::default());
            let coming = Measurement { context, size, queues, own, peer, at_ns: None };
            results.begin(&supervisor.activity, &coming)?;
        }
        let previous = (Sample::zero(), Sample::zero());
        let margins = margin(context.plan, &burst).map(|_| Margins::default());
        Ok(Self { context, supervisor, burst, queues, results, previous, timed: 0, margins })
    }

    /// Both ends' samples for the part between the margins, if only that counts. It gives them once.
    pub(crate) fn between_margins(&mut self) -> Option<SamplePair> {
        self.margins.take()?.between()
    }

    /// Takes the next pair, which is of messages of `size` bytes.
    pub(crate) fn publish(&mut self, size: u32, own: Sample, peer: Sample) -> Result<()> {
        let Self { context, supervisor, queues, .. } = *self;
        if let (Some(margins), false) = (&mut self.margins, own.is_last) {
            margins.note((own, peer));
            return Ok(());
        }
        if self.burst.is_warmup {
            return Ok(());
        }
        let at_ns = Some(if context.plan.leads() { own.window_ns } else { peer.window_ns });
        let whole = Measurement { context, size, queues, own, peer, at_ns: None };
        let mut warnings = Vec::new();
        // A signal may have ended the burst before its first message.
        let is_cut_off = supervisor.is_stopping() && whole.counted() + self.timed == 0;
        if whole.own.is_last && !is_cut_off {
            warnings = whole.judge(self.timed)?;
            warnings.extend(caveats::of_a_long_path(&whole));
        }
        let now = (whole.own.clone(), whole.peer.clone());
        let part = match self.between_margins() {
            None if context.plan.interval().is_some() => {
                Some((now.0.since(&self.previous.0), now.1.since(&self.previous.1)))
            }
            part => part,
        };
        let measurement = match part {
            Some((own, peer)) => Measurement { own, peer, at_ns, ..whole },
            None => whole,
        };
        // An interval without a message is no result, and joins the next.
        if measurement.counted() > 0 {
            self.previous = now;
            if context.plan.spec.is_latency {
                self.timed += measurement.counted();
            }
            self.results.add(&supervisor.activity, &measurement)?;
            warnings.extend(caveats::pauses(&measurement));
        }
        for warning in warnings {
            supervisor.warn(warning);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn between(sent_at_each_edge: &[u64]) -> Option<(u64, u64)> {
        let mut margins = Margins::default();
        for (edge, &sent) in (1..).zip(sent_at_each_edge) {
            margins
                .note((Sample { sent, window_ns: 100 * edge, ..Sample::zero() }, Sample::zero()));
        }
        margins.between().map(|(own, _)| (own.sent, own.window_ns))
    }

    #[test]
    fn only_what_moved_between_both_margins_counts() {
        assert_eq!(between(&[10, 45]), Some((35, 100)));
        assert_eq!(between(&[10]), None, "the burst was cut short");
        assert_eq!(between(&[10, 10]), None, "nothing moved");
    }
}
