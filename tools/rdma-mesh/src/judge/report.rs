//! The verdict as a whole: its findings in order, as records or as text. Both outputs are made from
//! one list of findings.

use common::blame::{Kind, Ledger};
use common::record::{Column, Record, Value, Verdict};
use common::{Status, text};

use super::finding::{Finding, Wording};
use super::next;
use super::scope::{self, Run, rounded};

pub(crate) const DEFAULTS: [&str; 5] = ["host", "device", "dir", "verdict", "detail"];

pub(crate) const COLUMNS: [Column; 9] = [
    Column::text("host", 0, "the suspect's host, or one side of a cut; unknown for a whole rail"),
    Column::text("device", 0, "its port; unknown for a whole host"),
    Column::text("dir", 0, "out if it is bad at sending, in at receiving, or both"),
    Column::text("verdict", 0, "FAIL for a suspect; NOTE for what is only worth knowing"),
    Column::text("kind", 0, "host, rail, cut, port or pair"),
    Column::text("peer", 0, "the other host of a pair, or the other side of a cut"),
    Column::text("peer_device", 0, "the other port of a pair, or the other of two rails"),
    Column::text("switch", 0, "with --topology, the switch that a cut lies at"),
    Column::text("detail", 0, "the evidence"),
];

const MAX_LINES: usize = 40;

pub(crate) struct Report {
    /// The suspects, and then the notes.
    findings: Vec<Finding>,
    suspects: usize,
    /// The next command for each suspect that is shown.
    commands: Vec<String>,
    headline: String,
    coverage: Vec<String>,
}

fn kind_name(kind: Kind) -> &'static str {
    match kind {
        Kind::Host => "host",
        Kind::Rail => "rail",
        Kind::Cut => "cut",
        Kind::Port => "port",
        Kind::Pair => "pair",
    }
}

fn headline(wording: &Wording) -> String {
    let Wording { ledger, judgement, .. } = wording;
    let mut line = match judgement.suspects.len() {
        0 => "no suspect".into(),
        1 => "1 suspect".into(),
        count => format!("{count} suspects"),
    };
    let hosts = ledger.samples.hosts.len();
    line += &format!(" in {} flows between {hosts} hosts", judgement.flow_count);
    if judgement.passes > 0 {
        line += &format!(", in {} passes", judgement.passes);
    }
    if let Some(best) = wording.best(&|_| true) {
        let (figure, at_size) = (&ledger.criteria.figure, wording.at_size(best.size));
        line +=
            &format!("; the best flows have a median {figure} of {}{at_size}", rounded(best.value));
        if hosts < 3 && ledger.criteria.comparison.judges() {
            line += "; too few for the comparison to show a slow port, so give --min or --max";
        }
    }
    line
}

impl Finding {
    fn subject(&self) -> String {
        match self.kind {
            Kind::Rail if self.names[1].is_empty() => "every rail".into(),
            Kind::Rail => format!("rail {}", self.names[1]),
            _ => self.names[..2].join(" ").trim().into(),
        }
    }
}

impl Report {
    pub(crate) fn new(ledger: &mut Ledger, run: &Run) -> Self {
        let judgement = &ledger.judge();
        let wording = Wording { ledger, judgement, run };
        let mut findings: Vec<_> =
            judgement.suspects.iter().map(|it| wording.suspect(it)).collect();
        findings.extend(wording.notes());
        findings.extend(judgement.passing.iter().map(|pair| wording.passing(pair)));
        let shown = judgement.suspects.iter().take(MAX_LINES);
        let mut coverage = run.remarks.clone();
        coverage.extend(scope::coverage(ledger, judgement, run));
        Self {
            findings,
            suspects: judgement.suspects.len(),
            commands: shown.map(|suspect| next::command(suspect, ledger, run)).collect(),
            headline: headline(&wording),
            coverage,
        }
    }

    pub(crate) fn status(&self) -> Status {
        if self.suspects > 0 { Status::No } else { Status::Yes }
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = Record> {
        self.findings.iter().map(|Finding { verdict, kind, names, switch, dir, detail }| {
            let mut record =
                Record::default().with("dir", *dir).with("verdict", Value::text(verdict));
            for (column, name) in ["host", "device", "peer", "peer_device"].into_iter().zip(names) {
                record = record.with(column, &**name);
            }
            record
                .with("kind", kind_name(*kind))
                .with("switch", &**switch)
                .with("detail", &**detail)
        })
    }

    /// The summary that follows the findings' records.
    pub(crate) fn say_summary(&self) {
        let commands = self.findings.iter().zip(&self.commands);
        self.say(
            commands
                .map(|(finding, next)| format!("next, for {}: {next}", finding.subject()))
                .collect(),
        );
    }

    /// Says it all, except that flows which recovered are only counted.
    pub(crate) fn say_all(&self) {
        let is_passing = |it: &&Finding| it.verdict == Verdict::Note && it.kind == Kind::Pair;
        let passing = self.findings.iter().filter(is_passing).count();
        let (listed, mut lines) = (&self.findings[..self.findings.len() - passing], Vec::new());
        for (at, finding) in listed.iter().enumerate().take(MAX_LINES) {
            let way = match finding.dir {
                "out" => ", sending",
                "in" => ", receiving",
                _ => "",
            };
            lines.push(format!(
                "{} {}{way}: {}",
                finding.verdict,
                finding.subject(),
                finding.detail
            ));
            lines.extend(self.commands.get(at).map(|next| format!("  next: {next}")));
        }
        if listed.len() > MAX_LINES {
            lines.push(format!(
                "and {} more; rdma-mesh --suspects lists all",
                listed.len() - MAX_LINES
            ));
        }
        if passing > 0 {
            lines.push(format!(
                "NOTE flows that were bad once, but sound when run again: {passing}"
            ));
        }
        self.say(lines);
    }

    fn say(&self, lines: Vec<String>) {
        let lines =
            lines.iter().chain(&self.coverage).map(|line| format!("\n  {}", text::printable(line)));
        text::say(format_args!("{}{}", self.headline, lines.collect::<String>()));
    }
}
