//! The records so far, as the judgement needs them. Each becomes a small sample. The reason for a
//! failure is kept only once for each pair of ports, since a large mesh has millions of records.

use std::collections::HashMap;

use common::blame::{BAD_DATA, Health, Samples};
use common::record::{Record, Value, Verdict};

use super::standard::Standard;

/// When nearly everything fails, the first reasons say it all.
const MAX_DETAILS: usize = 100_000;

pub(crate) struct Ledger {
    pub(super) standard: Standard,
    pub(super) samples: Samples,
    /// Why a pair of ports failed or missed a bound.
    pub(super) details: HashMap<[u32; 2], String>,
    pub(super) op: String,
    pub(super) dir: String,
}

fn text<'a>(record: &'a Record, column: &str) -> &'a str {
    if let Value::Text(text) = record.get(column) { text } else { "" }
}

impl Ledger {
    pub(crate) fn new(standard: Standard) -> Self {
        Self {
            standard,
            samples: Samples::default(),
            details: HashMap::new(),
            op: String::new(),
            dir: String::new(),
        }
    }

    pub(crate) fn standard(&self) -> &Standard {
        &self.standard
    }

    /// A port's number. They count from 0, in the order in which they are first named.
    pub(crate) fn port(&mut self, host: &str, device: &str) -> usize {
        self.samples.port(host, device) as usize
    }

    pub(crate) fn add(&mut self, record: &Record) -> Result<(), String> {
        let ends = [("from", "from_device"), ("to", "to_device")];
        let ends = ends.map(|(host, device)| (text(record, host), text(record, device)));
        if ends.iter().any(|(host, _)| host.is_empty()) {
            return Err("a flow needs both from and to".into());
        }
        let ports = ends.map(|(host, device)| self.samples.port(host, device));
        require_same(&mut self.op, record, "op")?;
        require_same(&mut self.dir, record, "dir")?;
        let (health, detail) = self.health(record)?;
        if health == Health::Failed && self.samples.add_if_obstructed(ports, &detail) {
            return Ok(());
        }
        if health != Health::Sound && self.details.len() < MAX_DETAILS {
            let kept = self.details.entry(ports).or_default();
            if !kept.starts_with(BAD_DATA) {
                *kept = detail;
            }
        }
        let [attempt, bytes, figure] =
            ["try", "bytes", self.standard.figure].map(|column| record.get(column).number());
        self.samples.add(ports, attempt, bytes, figure, health)
    }

    /// A bound that was missed in the run stands, unless other bounds are given now.
    fn health(&self, record: &Record) -> Result<(Health, String), String> {
        let verdict = match text(record, "verdict") {
            "" => Verdict::Pass,
            word => word.parse().map_err(|why| format!("verdict '{word}': {why}"))?,
        };
        let known = |column| *record.get(column) != Value::Unknown;
        let measured = known(self.standard.figure) || self.standard.columns().any(known);
        let detail = text(record, "detail");
        let missed = self.standard.bounds.missed(record);
        Ok(match verdict {
            _ if detail.starts_with(BAD_DATA) => (Health::Corrupt, detail.into()),
            _ if !measured && detail.is_empty() => (Health::Failed, "it has no figure".into()),
            _ if !measured => (Health::Failed, detail.into()),
            Verdict::Fail if self.standard.uses_median() => (Health::MissedBound, detail.into()),
            _ if !missed.is_empty() => (Health::MissedBound, missed.join("; ")),
            _ => (Health::Sound, String::new()),
        })
    }
}

/// Figures of different tests have no common median.
fn require_same(known: &mut String, record: &Record, column: &str) -> Result<(), String> {
    match text(record, column) {
        value if known.is_empty() => *known = value.into(),
        value if value.is_empty() || value.eq_ignore_ascii_case(known) => {}
        value => {
            return Err(format!("{column} is {value}, but was {known}; judge one test at a time"));
        }
    }
    Ok(())
}
