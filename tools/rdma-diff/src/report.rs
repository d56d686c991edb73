//! The whole comparison: its records, its summary and its status.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use common::record::{Printer, Value, Verdict};
use common::text::{self, join};
use common::{Result, Status};

use crate::columns::{Criteria, Nature};
use crate::compare::Comparer;
use crate::finding::{Evidence, Finding, Outcome};
use crate::matching::{Tables, Test};
use crate::mesh::Layer;
use crate::run::{Run, Table};
use crate::spread::Levels;
use crate::words::Words;
use crate::{circumstances, common_ground, mesh};

pub(crate) struct Report {
    /// The name of a test, a finding and its outcome.
    lines: Vec<(String, Finding, Outcome)>,
    /// For each file, the figures that only it has.
    left_out: [(String, Vec<&'static str>); 2],
}

impl Report {
    pub(crate) fn new(runs: &[Run; 2], words: &Words, criteria: &Criteria) -> Result<Self> {
        let kinds = BTreeSet::from_iter(runs.iter().flat_map(|run| run.tables.keys().copied()));
        let empty =
            Vec::from_iter(kinds.into_iter().map(|kind| (kind, Table::new(kind, criteria))));
        let files = runs.each_ref().map(|run| run.name.as_str());
        let mut parts = Vec::new();
        for (kind, empty) in &empty {
            let sides = runs.each_ref().map(|run| run.tables.get(kind).unwrap_or(empty));
            let tables = Tables { sides, files, words };
            parts.push((Comparer::new(*kind, tables, criteria), tables.tests()?));
        }
        common_ground::require(&parts, criteria, files)?;
        let only_in = |side| parts.iter().flat_map(move |(it, _)| it.figures_only_in(side));
        let left_out = [0, 1].map(|side| (files[side].into(), only_in(side).collect()));
        let mut report = Self { lines: Vec::new(), left_out };
        report.add_tests(&parts);
        if let Some(cause) = runs[1].failures.get(runs[0].failures.len()) {
            let counts = runs.each_ref().map(|run| Value::from(run.failures.len() as u64));
            let finding = Finding::plain("failed_runs", Outcome::Worse, counts).saying(cause);
            report.lines.push((String::new(), finding, Outcome::Worse));
        }
        for (comparer, tests) in &parts {
            for (name, finding) in circumstances::differences(&comparer.tables, tests) {
                report.lines.push((name, finding, Outcome::Differs));
            }
        }
        Ok(report)
    }

    fn add_tests(&mut self, parts: &[(Comparer, Vec<Test>)]) {
        let (mut layers, mut explained) = (Vec::new(), HashSet::new());
        for (comparer, tests) in parts {
            if comparer.kind.is_of_a_mesh() {
                layers.extend(mesh::layers(comparer, tests, &mut explained));
                continue;
            }
            for test in tests {
                let name = comparer.tables.name(test, |_| true);
                let findings = comparer.findings(test).into_iter();
                self.lines.extend(findings.map(|finding| (name.clone(), finding, Outcome::Same)));
            }
        }
        // A mesh's flows are so many that they get half of the level for themselves.
        let share = if layers.is_empty() { 1.0 } else { 0.5 };
        let of_flows = Levels::strict(layers.iter().flat_map(Layer::changes_of_flows), share);
        let changes = self.lines.iter().filter_map(|(_, finding, _)| finding.change());
        let levels =
            Levels::of(changes.chain(layers.iter().flat_map(Layer::changes_of_ports)), share);
        for (_, finding, outcome) in &mut self.lines {
            *outcome = finding.outcome(levels);
        }
        for layer in &layers {
            let add = |name, finding: &Finding, outcome| {
                self.lines.push((name, finding.clone(), outcome))
            };
            layer.lines([of_flows, levels], add);
        }
    }

    pub(crate) fn print(&self, printer: &mut Printer) -> Result<Status> {
        let records =
            || self.lines.iter().map(|(name, finding, outcome)| finding.record(name, *outcome));
        for record in records() {
            printer.make_room(&record);
        }
        records().try_for_each(|record| printer.print(&record))?;
        text::say(self.summary());
        let is_worse = self.lines.iter().any(|(.., outcome)| outcome.verdict() == Verdict::Fail);
        Ok(if is_worse { Status::No } else { Status::Yes })
    }

    fn summary(&self) -> String {
        let mut counts = BTreeMap::from([(Outcome::Worse, 0)]);
        let (mut alone, mut differing) = (0, Vec::new());
        for (_, finding, outcome) in &self.lines {
            *counts.entry(*outcome).or_insert(0) += 1;
            if let Evidence::Change(change, nature) = &finding.evidence {
                alone += usize::from(*nature != Nature::Limit && !change.has_spread());
            }
            let is_named = !["", "verdict"].contains(&finding.figure);
            if *outcome == Outcome::Differs && is_named && !differing.contains(&finding.figure) {
                differing.push(finding.figure);
            }
        }
        let has_noise = counts.contains_key(&Outcome::Noise);
        counts.remove(&Outcome::Differs);
        let mut summary =
            join(counts.iter().map(|(it, count)| format!("{count} {}", it.word())), ", ");
        if !differing.is_empty() {
            summary += &format!("\n  the runs also differ in {}", differing.join(", "));
        }
        for (file, figures) in self.left_out.iter().filter(|(_, figures)| !figures.is_empty()) {
            summary +=
                &format!("\n  not compared, since only {file} has them: {}", figures.join(", "));
        }
        if alone > 0 {
            summary += &format!(
                "\n  with one sample on a side, the tolerance alone decided {alone} of these; \
                 --repeat gives more"
            );
        }
        if has_noise {
            summary += "\n  noise can hide a change; more repeats or longer runs would show it";
        }
        summary
    }
}
