//! The judgement as a whole: its findings in order, as records or as text, and the flows that
//! should run again before anyone is blamed. Both outputs are made from one list of findings.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use common::blame::{self, Flow, Health};
use common::record::{Column, Record, Value, Verdict};
use common::{Status, text};

use super::finding::{Finding, Wording};
use super::ledger::Ledger;
use crate::schedule::Pair;

pub(crate) const DEFAULTS: [&str; 5] = ["host", "device", "dir", "verdict", "detail"];

pub(crate) const COLUMNS: [Column; 8] = [
    Column::text("host", 0, "the suspect's host; unknown for a whole rail"),
    Column::text("device", 0, "its port; unknown for a whole host"),
    Column::text("dir", 0, "out if it is bad at sending, in at receiving, or both"),
    Column::text("verdict", 0, "FAIL for a suspect; NOTE for what is only worth knowing"),
    Column::text("kind", 0, "host, port, pair or rail"),
    Column::text("peer", 0, "the other host of a pair"),
    Column::text("peer_device", 0, "its port"),
    Column::text("detail", 0, "the evidence"),
];

/// A port's bad flows are many. This many in each direction are enough to confirm it.
const FLOWS_TO_CONFIRM: usize = 3;
const MAX_LINES: usize = 40;

pub(crate) struct Judgement {
    findings: Vec<Finding>,
    /// The flows that the suspicions rest on.
    to_confirm: Vec<Flow>,
    suspect_ports: BTreeSet<usize>,
    scope: String,
}

impl Ledger {
    pub(crate) fn judge(&mut self) -> Judgement {
        let judgement =
            blame::judge(&mut self.samples, self.standard.comparison, self.dir == "both");
        let wording = Wording { ledger: self, judgement: &judgement };
        let mut findings = Vec::new();
        for (port, obstacle, why) in &judgement.obstacles {
            findings.push(wording.obstacle(*port, *obstacle, why));
        }
        let (mut to_confirm, mut suspect_ports) = (Vec::new(), BTreeSet::new());
        for suspect in &judgement.suspects {
            for mut flows in suspect.flows.clone() {
                flows.sort_by_key(|flow| Reverse(flow.tries));
                to_confirm.extend(flows.iter().take(FLOWS_TO_CONFIRM));
            }
            if suspect.peer.is_none() {
                suspect_ports.insert(suspect.port as usize);
            }
            findings.push(wording.suspect(suspect));
        }
        for flow in &judgement.flows {
            if flow.health == Health::Sound && flow.first_health != Health::Sound {
                findings.push(wording.recovered_flow(flow));
            }
        }
        findings.extend(wording.slow_rails());
        let rank = |finding: &Finding| {
            let kind =
                ["host", "rail", "port", "pair"].iter().position(|kind| *kind == finding.kind);
            (finding.verdict != Verdict::Fail, kind)
        };
        findings.sort_by(|a, b| rank(a).cmp(&rank(b)).then_with(|| a.names.cmp(&b.names)));
        Judgement { findings, to_confirm, suspect_ports, scope: wording.scope() }
    }
}

impl Judgement {
    /// The pairs of ports that have a try left, each with the number of that try.
    pub(crate) fn to_run_again(&self, retries: u8) -> Vec<(Pair, u8)> {
        let due = |flow: &&Flow| flow.last_try <= retries && flow.health != Health::Corrupt;
        let next = |flow: &Flow| (flow.ports.map(|port| port as usize), flow.last_try + 1);
        self.to_confirm.iter().filter(due).map(next).collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub(crate) fn suspect_ports(&self) -> &BTreeSet<usize> {
        &self.suspect_ports
    }

    fn suspects(&self) -> usize {
        self.findings.iter().filter(|finding| finding.verdict == Verdict::Fail).count()
    }

    pub(crate) fn status(&self) -> Status {
        if self.suspects() > 0 { Status::No } else { Status::Yes }
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = Record> {
        self.findings.iter().map(|Finding { verdict, kind, names, dir, detail }| {
            let columns = ["host", "device", "peer", "peer_device"].into_iter().zip(names);
            let record = columns
                .fold(Record::default(), |record, (column, name)| record.with(column, &**name));
            let record = record.with("dir", *dir).with("verdict", Value::text(verdict));
            record.with("kind", *kind).with("detail", &**detail)
        })
    }

    pub(crate) fn summary(&self) -> String {
        match self.suspects() {
            0 => format!("no suspect in {}", self.scope),
            1 => format!("1 suspect in {}", self.scope),
            count => format!("{count} suspects in {}", self.scope),
        }
    }

    /// Says it all on standard error, except that flows which recovered are only counted.
    pub(crate) fn report(&self) {
        let (recovered, listed): (Vec<_>, Vec<_>) =
            self.findings.iter().partition(|f| f.verdict == Verdict::Note && f.kind == "pair");
        let mut lines = vec![self.summary()];
        for Finding { verdict, names, dir, detail, .. } in listed.iter().take(MAX_LINES) {
            let way = match *dir {
                "out" => ", sending",
                "in" => ", receiving",
                _ => "",
            };
            lines.push(text::printable(&format!(
                "  {verdict} {}{way}: {detail}",
                names[..2].join(" ").trim()
            )));
        }
        if listed.len() > MAX_LINES {
            lines.push(format!(
                "  and {} more; rdma-mesh --suspects lists all",
                listed.len() - MAX_LINES
            ));
        }
        if !recovered.is_empty() {
            lines.push(format!(
                "  NOTE flows that were bad at first, but sound when run again: {}",
                recovered.len()
            ));
        }
        text::say(lines.join("\n"));
    }
}
