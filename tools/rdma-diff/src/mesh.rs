//! A mesh's findings, by port.
//!
//! A flow mostly has one sample, but a port has many flows. They are its samples, and the scatter
//! of all the flows shows the noise. A flow gets a line of its own only if neither of its ports
//! has the same result.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::columns::{ENDS, Kind};
use crate::compare::Comparer;
use crate::finding::{Evidence, Finding, Outcome};
use crate::matching::{Tables, Test};
use crate::spread::{Change, Levels, median, robust_deviation};
use crate::words::Word;

/// Fewer flows say too little of the noise.
const LEAST_FLOWS: usize = 30;
/// A median of normal samples scatters this much more than their mean.
const MEDIAN_ERROR: f64 = 1.25;

/// A flow's two hosts and devices, which are a mesh's first labels.
pub(crate) type Ends = [Word; ENDS.len()];

struct Flow<'a> {
    test: &'a Test,
    ends: Ends,
    finding: Finding,
}

/// A host and a device, and 0 for the clients' end or 1 for the servers'.
type PortName = (Word, Word, usize);

fn ports_of(ends: Ends) -> [PortName; 2] {
    [(ends[0], ends[1], 0), (ends[2], ends[3], 1)]
}

struct Port {
    end: usize,
    /// The places of those of its flows that have a finding, which a count of 0 has not.
    flows: Vec<usize>,
    all_flows: usize,
}

/// The findings of all flows for one test and figure.
pub(crate) struct Layer<'a> {
    tables: Tables<'a>,
    flows: Vec<Flow<'a>>,
    ports: Vec<Port>,
    /// Of one flow's change, with its degrees of freedom.
    noise: Option<(f64, usize)>,
}

/// `explained` gathers the flows that failed, were mended, came or went as a whole. It is no news
/// that one of those lacks a figure.
pub(crate) fn layers<'a>(
    comparer: &Comparer<'a>,
    tests: &'a [Test],
    explained: &mut HashSet<Ends>,
) -> Vec<Layer<'a>> {
    let tables = comparer.tables;
    // A number for each test without its ends; and by that, the flows of each port and figure.
    let (mut numbers, mut totals) = (HashMap::new(), HashMap::new());
    let mut layers = Vec::<Vec<(&str, Vec<Flow>)>>::new();
    for test in tests {
        let ends = std::array::from_fn(|at| tables.word(test, at));
        if !test.is_matched() && comparer.kind != Kind::Flows && explained.contains(&ends) {
            continue;
        }
        let rest = tables.keys(test).skip_while(|&at| at < ENDS.len());
        let rest: Vec<_> = rest.map(|at| (at, tables.word(test, at))).collect();
        let number = *numbers.entry(rest).or_insert(layers.len());
        layers.resize_with(numbers.len(), Vec::new);
        for port in ports_of(ends) {
            *totals.entry((number, port)).or_insert(0) += 1;
        }
        for finding in comparer.findings(test) {
            let is_as_before =
                matches!(finding.outcome(Levels::ALONE), Outcome::Same | Outcome::Known);
            if comparer.kind == Kind::Flows && !is_as_before {
                explained.insert(ends);
            }
            let (figure, flow) = (finding.figure, Flow { test, ends, finding });
            match layers[number].iter_mut().find(|(known, _)| *known == figure) {
                Some((_, flows)) => flows.push(flow),
                None => layers[number].push((figure, vec![flow])),
            }
        }
    }
    let mut all = Vec::new();
    for (number, figures) in layers.into_iter().enumerate() {
        let total = |port| totals[&(number, port)];
        all.extend(figures.into_iter().map(|(_, flows)| Layer::new(tables, flows, total)));
    }
    all
}

/// The flows' changes scatter by the noise and by what really changed. Their values before scatter
/// by the noise and by how they really differ. So the smaller of the two is nearer the noise.
fn noise(flows: &[Flow]) -> Option<(f64, usize)> {
    let changes: Vec<_> = flows.iter().filter_map(|flow| Some(flow.finding.speed()?.0)).collect();
    if changes.len() < LEAST_FLOWS {
        return None;
    }
    let ratios: Vec<_> = changes.iter().map(|change| change.after / change.before).collect();
    let before: Vec<_> = changes.iter().map(|change| change.before.ln()).collect();
    let noise = robust_deviation(&ratios).min(2f64.sqrt() * robust_deviation(&before));
    // A median deviation is as sure as a standard one of a third of the samples.
    Some((noise, changes.len() / 3))
}

impl<'a> Layer<'a> {
    fn new(
        tables: Tables<'a>,
        mut flows: Vec<Flow<'a>>,
        total: impl Fn(PortName) -> usize,
    ) -> Self {
        let noise = noise(&flows);
        let mut ports = BTreeMap::<_, Vec<usize>>::new();
        for (at, flow) in flows.iter_mut().enumerate() {
            for port in ports_of(flow.ends) {
                ports.entry(port).or_default().push(at);
            }
            if let (Some((change, nature)), Some((share, degrees))) = (flow.finding.speed(), noise)
            {
                flow.finding.evidence = Evidence::Change(change.with_error(share, degrees), nature);
            }
        }
        let port =
            |(name, flows): (PortName, _)| Port { end: name.2, flows, all_flows: total(name) };
        let ports = ports.into_iter().map(port).collect();
        Self { tables, flows, ports, noise }
    }

    pub(crate) fn changes_of_flows(&self) -> impl Iterator<Item = Change> {
        self.flows.iter().filter_map(|flow| flow.finding.change())
    }

    pub(crate) fn changes_of_ports(&self) -> impl Iterator<Item = Change> {
        self.ports.iter().filter_map(|port| self.speed_of_port(&port.flows)?.change())
    }

    /// The change that more than half of the flows have at least.
    fn speed_of_port(&self, flows: &[usize]) -> Option<Finding> {
        let speeds: Vec<_> =
            flows.iter().filter_map(|&at| self.flows[at].finding.speed()).collect();
        let &(first, nature) = speeds.first()?;
        let mut ratios: Vec<_> = speeds.iter().map(|(it, _)| it.after / it.before).collect();
        ratios.sort_by(f64::total_cmp);
        let ratio = 1f64.clamp(ratios[(ratios.len() - 1) / 2], ratios[ratios.len() / 2]);
        let before = median(speeds.iter().map(|(change, _)| change.before).collect());
        let mut change = Change::exact(before, before * ratio, first.tolerance);
        if let Some((share, degrees)) = self.noise {
            let error = share * (MEDIAN_ERROR / (speeds.len() as f64).sqrt()).min(1.0);
            change = change.with_error(error, degrees);
        }
        Some(Finding {
            figure: self.flows[0].finding.figure,
            evidence: Evidence::Change(change, nature),
            samples: [speeds.len(); 2],
            detail: format!("the median of {} flows", speeds.len()),
        })
    }

    /// The result that more than half of the flows have, if they are several.
    fn majority(&self, port: &Port, outcomes: &[Outcome]) -> Option<(Outcome, Finding)> {
        let Port { flows, all_flows, .. } = port;
        let mut sorted = flows.to_vec();
        sorted.sort_by_key(|&at| outcomes[at]);
        let typical = sorted[sorted.len() / 2];
        let (finding, outcome) = (&self.flows[typical].finding, outcomes[typical]);
        let count = flows.iter().filter(|&&at| outcomes[at] == outcome).count();
        let example = if finding.detail.is_empty() { "" } else { "; for one: " };
        let detail = format!("{count} of {all_flows} flows{example}{}", finding.detail);
        let finding = Finding { samples: [*all_flows; 2], ..finding.clone().saying(detail) };
        (count > 1 && 2 * count > *all_flows).then_some((outcome, finding))
    }

    /// Gives `each` the ports' lines, and then those of the flows that no port explains.
    pub(crate) fn lines(
        &self,
        [of_flows, of_ports]: [Levels; 2],
        mut each: impl FnMut(String, &Finding, Outcome),
    ) {
        let outcomes: Vec<_> = self.flows.iter().map(|it| it.finding.outcome(of_flows)).collect();
        let mut is_told = vec![false; self.flows.len()];
        for port @ Port { end, flows, .. } in &self.ports {
            let found = match self.speed_of_port(flows) {
                Some(finding) => Some((finding.outcome(of_ports), finding)),
                None => self.majority(port, &outcomes),
            };
            let Some((outcome, finding)) = found else { continue };
            for &at in flows {
                is_told[at] |= outcomes[at] == outcome;
            }
            if outcome != Outcome::Same || finding.figure != "verdict" {
                let is_wanted = |at: usize| at >= ENDS.len() || at / 2 == *end;
                each(self.tables.name(self.flows[flows[0]].test, is_wanted), &finding, outcome);
            }
        }
        for (at, flow) in self.flows.iter().enumerate() {
            if !is_told[at] && !matches!(outcomes[at], Outcome::Same | Outcome::Noise) {
                each(self.tables.name(flow.test, |_| true), &flow.finding, outcomes[at]);
            }
        }
    }
}
