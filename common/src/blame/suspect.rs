//! One cause of bad flows, with as much of its evidence as is needed to word it. It holds no list
//! of its flows, since a cut in a large mesh has hundreds of thousands.

use super::comparison::Comparison;
use super::flows::Flow;
use super::order::sorted;
use super::samples::{Health, Obstacle, Samples};

/// A suspect's bad flows are many. This many in each direction are enough to confirm it.
const FLOWS_TO_CONFIRM: usize = 3;

/// In the order in which they are reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Host,
    Rail,
    Cut,
    Port,
    Pair,
}

/// When something was bad, in a burn-in.
#[derive(Clone, Copy, Debug, Default)]
pub struct Recurrence {
    /// In how many passes.
    pub passes: usize,
    /// The first of them and the last, counted from 1.
    pub span: [usize; 2],
    /// When the first began and the last ended; NaN if the records do not say.
    pub seconds: [f64; 2],
    pub flows: usize,
}

#[derive(Clone, Debug)]
pub struct Suspect {
    pub kind: Kind,
    /// Its host and device, and then its peer's. Each is empty if it has none, and a cut has lists.
    pub names: [String; 4],
    /// Its port; a pair's two; or all of a host's.
    pub ports: Vec<u32>,
    /// Its hosts, and its peer's, as indices into [`Samples::hosts`].
    pub sides: [Vec<usize>; 2],
    /// The switches that a cut lies at, if they are known.
    pub switch: String,
    /// A typical bad flow from it, and one to it. A port has flows that load both directions all
    /// in the first.
    pub typical: [Option<Flow>; 2],
    /// The flow to quote: one with bad data, or else the middle one of all.
    pub quoted: Option<Flow>,
    /// What the record of that flow, or of the obstacle, gave as its detail.
    pub reason: String,
    pub obstacle: Option<Obstacle>,
    pub bad_flows: usize,
    /// How many flows it was judged on, in the directions that are bad. It is 0 for a rail that is
    /// judged as a whole.
    pub judged_on: usize,
    /// The flows that should run again before it is blamed.
    pub to_confirm: Vec<Flow>,
    pub recurrence: Option<Recurrence>,
}

impl Suspect {
    pub(super) fn new(kind: Kind, names: [&str; 4]) -> Self {
        Self {
            kind,
            names: names.map(String::from),
            ports: Vec::new(),
            sides: [Vec::new(), Vec::new()],
            switch: String::new(),
            typical: [None, None],
            quoted: None,
            reason: String::new(),
            obstacle: None,
            bad_flows: 0,
            judged_on: 0,
            to_confirm: Vec::new(),
            recurrence: None,
        }
    }

    /// A port, or with a peer a pair.
    pub(super) fn at(samples: &Samples, port: u32, peer: Option<u32>) -> Self {
        let ([host, device], [other, its_device]) =
            (samples.names(port), peer.map_or([""; 2], |it| samples.names(it)));
        let kind = if peer.is_some() { Kind::Pair } else { Kind::Port };
        let mut suspect = Self::new(kind, [host, device, other, its_device]);
        suspect.ports = [port].into_iter().chain(peer).collect();
        for (side, &port) in suspect.sides.iter_mut().zip(&suspect.ports) {
            side.push(samples.ports[port as usize].host);
        }
        suspect
    }

    /// Takes its evidence from the bad flows from it and to it.
    pub(super) fn with_flows(
        mut self,
        bad: [&[Flow]; 2],
        judged_on: usize,
        samples: &Samples,
        comparison: Comparison,
    ) -> Self {
        self.typical = bad.map(|flows| typical(flows, samples, comparison));
        self.quoted = typical(&bad.concat(), samples, comparison);
        self.reason =
            self.quoted.map(|flow| samples.detail(flow.ports, flow.health)).unwrap_or_default();
        (self.bad_flows, self.judged_on) = (bad[0].len() + bad[1].len(), judged_on);
        for flows in bad {
            let most_tried = sorted(flows.len(), &|a, b| flows[b].tries.cmp(&flows[a].tries));
            self.to_confirm.extend(most_tried.iter().take(FLOWS_TO_CONFIRM).map(|&at| flows[at]));
        }
        self
    }
}

/// One with bad data, or else the one in the middle. Equals go by their names, because a run and
/// its saved records number the ports differently.
pub(super) fn typical(flows: &[Flow], samples: &Samples, comparison: Comparison) -> Option<Flow> {
    let names = |flow: &Flow| flow.ports.map(|port| samples.names(port));
    let best_first = sorted(flows.len(), &|a, b| {
        let (a, b) = (&flows[a], &flows[b]);
        let by_figure = a.health.cmp(&b.health).then(comparison.rank(b.value, a.value));
        by_figure.then_with(|| names(a).cmp(&names(b)))
    });
    let worst = flows[*best_first.last()?];
    Some(if worst.health == Health::Corrupt {
        worst
    } else {
        flows[best_first[(flows.len() - 1) / 2]]
    })
}
