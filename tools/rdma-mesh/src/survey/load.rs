//! What a bisection or an all-to-all carried in all, beside what its ports could have.

use common::blame::Samples;

use crate::plan::Plan;
use crate::remote::FlowResult;
use crate::schedule::{Pair, Pattern};

#[derive(Clone, Copy)]
struct Sum {
    gbps: f64,
    /// The total of the sending ports' links; 0 if they are unknown.
    links: f64,
    flows: usize,
}

/// The least sum of each leg, out and back.
#[derive(Default)]
pub(super) struct Load([Option<Sum>; 2]);

/// At the largest size.
fn gbps(outcome: &FlowResult) -> Option<f64> {
    let largest =
        outcome.records.iter().max_by_key(|it| it.get("bytes").number().map(|it| it as u64));
    largest?.get("gbps").number()
}

impl Load {
    pub(super) fn add(
        &mut self,
        leg: usize,
        pairs: &[Pair],
        outcomes: &[FlowResult],
        plan: &Plan,
        samples: &Samples,
    ) {
        let pattern = plan.schedule.pattern;
        let is_loaded = matches!(pattern, Pattern::Bisection | Pattern::AllToAll);
        if !is_loaded || outcomes.iter().all(|outcome| gbps(outcome).is_none()) {
            return;
        }
        let (mut sum, mut sends) =
            (Sum { gbps: 0.0, links: 0.0, flows: 0 }, vec![false; samples.ports.len()]);
        for (&[from, to], outcome) in pairs.iter().zip(outcomes) {
            if pattern == Pattern::AllToAll || !plan.stays_in_a_leaf([from, to]) {
                sum.gbps += gbps(outcome).unwrap_or(0.0);
                sum.flows += 1;
                sends[from] = true;
                sends[to] |= plan.schedule.both_ways;
            }
        }
        // A port that is down has no link, but should have had one like the others.
        let fastest = samples.ports.iter().map(|port| port.link).fold(0.0, f32::max);
        for (port, _) in samples.ports.iter().zip(sends).filter(|(_, sends)| *sends) {
            sum.links += f64::from(if port.link > 0.0 { port.link } else { fastest });
        }
        if self.0[leg].is_none_or(|least| sum.gbps < least.gbps) {
            self.0[leg] = Some(sum);
        }
    }

    pub(super) fn summary(&self, plan: &Plan) -> Option<String> {
        let mut parts = Vec::new();
        let ways = if self.0[1].is_some() { [" one way", " the other"] } else { [""; 2] };
        for (sum, way) in self.0.iter().zip(ways) {
            let Some(Sum { gbps, links, flows }) = *sum else { continue };
            let mut part =
                format!("{} Gb/s in {flows} flows{way}", common::record::Value::from(gbps));
            if links > 0.0 {
                part += &format!(", {:.1}% of the ports' {links:.0}", 100.0 * gbps / links);
            }
            parts.push(part);
        }
        let name = match plan.schedule.pattern {
            Pattern::AllToAll => "all-to-all",
            _ if plan.has_leaves() => "bisection across the leaves",
            _ => "bisection between the halves of the list",
        };
        (!parts.is_empty()).then(|| format!("{name}: {}", parts.join("; ")))
    }
}
