//! Records into samples. A run's own records and saved ones take this one way in, so they get the
//! same judgement.
//!
//! The records of a burn-in have a `pass`. Each pass is judged when the next begins, and only its
//! suspects are kept, so memory does not grow with time.

use super::counted::{Counted, ERROR_COLUMNS};
use super::criteria::Criteria;
use super::history::History;
use super::judgement::{Judgement, judge};
use super::samples::{BAD_DATA, Health, Samples};
use crate::record::{Record, Row, Value, Verdict};
use crate::{Failure, Result};

/// A record, whether it was just made or is being read.
pub trait Fields {
    /// Empty if unknown.
    fn word(&self, column: &str) -> &str;
    fn figure(&self, column: &str) -> Result<Option<f64>>;
    fn complaint(&self, why: String) -> Failure;
}

impl Fields for Row<'_> {
    fn word(&self, column: &str) -> &str {
        self.text(column).unwrap_or("")
    }

    fn figure(&self, column: &str) -> Result<Option<f64>> {
        self.number(column)
    }

    fn complaint(&self, why: String) -> Failure {
        self.wrong(why)
    }
}

impl Fields for Record {
    fn word(&self, column: &str) -> &str {
        if let Value::Text(text) = self.get(column) { text } else { "" }
    }

    fn figure(&self, column: &str) -> Result<Option<f64>> {
        Ok(self.get(column).number())
    }

    fn complaint(&self, why: String) -> Failure {
        Failure::broke(why)
    }
}

pub struct Ledger {
    pub criteria: Criteria,
    pub samples: Samples,
    /// The pass that `samples` holds, in a burn-in.
    pass: Option<f64>,
    /// When its first record was made, and its last.
    seconds: [f64; 2],
    counted: Counted,
    history: History,
}

impl Ledger {
    pub fn new(criteria: Criteria) -> Self {
        let (samples, history) = (Samples::default(), History::default());
        Self {
            criteria,
            samples,
            pass: None,
            seconds: [0.0; 2],
            counted: Counted::default(),
            history,
        }
    }

    /// A port's number. They count from 0, in the order in which they are first named.
    pub fn port(&mut self, host: &str, device: &str) -> Result<u32, String> {
        self.samples.port(host, device)
    }

    /// The numbers of a record's two ports.
    pub fn ports(&mut self, record: &dyn Fields) -> Result<[u32; 2]> {
        let mut port = |host, device| match record.word(host) {
            "" => Err(record.complaint("a flow needs both from and to".into())),
            host => self.port(host, record.word(device)).map_err(|why| record.complaint(why)),
        };
        Ok([port("from", "from_device")?, port("to", "to_device")?])
    }

    pub fn add(&mut self, record: &dyn Fields) -> Result<()> {
        self.note_pass(record)?;
        let ports = self.ports(record)?;
        self.samples.both_ways |= record.word("dir") == "both";
        let figure = record.figure(&self.criteria.figure)?;
        let (health, detail) = self.health(record, figure)?;
        if health == Health::Failed && self.samples.add_if_obstructed(ports, &detail) {
            return Ok(());
        }
        if health != Health::Sound {
            self.samples.note_detail(ports, health, detail);
        }
        self.note_links(record, ports, figure)?;
        let (attempt, bytes) = (record.figure("try")?, record.figure("bytes")?);
        let added = self.samples.add(ports, attempt, bytes, figure, health);
        added.map_err(|why| record.complaint(why))?;
        if self.pass.is_some() {
            self.counted.note(self.samples.list.len() - 1, self.error_counts(record)?);
        }
        Ok(())
    }

    /// Judges the records so far. More may be added afterwards.
    pub fn judge(&mut self) -> Judgement {
        let mut judgement = self.judge_pass();
        if self.pass.is_some() {
            let mut history = self.history.clone();
            history.add(&judgement, &self.samples, self.seconds);
            history.sum_up(&mut judgement, &self.samples);
        }
        judgement
    }

    fn judge_pass(&mut self) -> Judgement {
        std::mem::take(&mut self.counted).mark(&mut self.samples);
        judge(&mut self.samples, &self.criteria, self.history.first())
    }

    fn note_pass(&mut self, record: &dyn Fields) -> Result<()> {
        let Some(pass) = record.figure("pass")? else { return Ok(()) };
        let now = record.figure("at_s")?.unwrap_or(f64::NAN);
        if self.pass != Some(pass) {
            let began = if self.pass.is_some() { self.seconds[1].min(now) } else { now.min(0.0) };
            if self.pass.is_some() {
                let judgement = self.judge_pass();
                self.history.add(&judgement, &self.samples, self.seconds);
                self.samples.clear();
            }
            (self.pass, self.seconds[0]) = (Some(pass), began);
        }
        self.seconds[1] = now;
        Ok(())
    }

    /// The default columns do not state the links, but `link_pct` gives the slower one away.
    fn note_links(
        &mut self,
        record: &dyn Fields,
        ports: [u32; 2],
        figure: Option<f64>,
    ) -> Result<()> {
        let gbps = if self.criteria.figure == "gbps" { figure } else { record.figure("gbps")? };
        let directions = if self.samples.both_ways { 2.0 } else { 1.0 };
        let shared = gbps.zip(record.figure("link_pct")?);
        let shared = shared.map(|(gbps, percent)| 100.0 * gbps / percent / directions);
        for (port, column) in ports.into_iter().zip(["link_gbps", "peer_link_gbps"]) {
            self.samples.note_link(port, record.figure(column)?, shared);
        }
        Ok(())
    }

    /// A bound that was missed in the run stands, unless other bounds are given now.
    fn health(&self, record: &dyn Fields, figure: Option<f64>) -> Result<(Health, String)> {
        let verdict = match record.word("verdict") {
            "" => Verdict::Pass,
            word => {
                word.parse().map_err(|why| record.complaint(format!("verdict '{word}': {why}")))?
            }
        };
        let Criteria { bounds, comparison, .. } = &self.criteria;
        let (mut bounded, mut measured) = (Record::default(), figure.is_some());
        for column in bounds.columns() {
            let value = record.figure(column)?;
            measured |= value.is_some() && !comparison.judges();
            bounded = bounded.with(column, as_printed(value));
        }
        let missed = bounds.missed(&bounded);
        let (detail, has_bounds) = (record.word("detail"), bounds.columns().next().is_some());
        Ok(match verdict {
            _ if detail.starts_with(BAD_DATA) => (Health::Corrupt, detail.into()),
            _ if !measured && detail.is_empty() => (Health::Failed, "it has no figure".into()),
            _ if !measured => (Health::Failed, detail.into()),
            Verdict::Fail if !has_bounds => (Health::MissedBound, detail.into()),
            _ if !missed.is_empty() => (Health::MissedBound, missed.join("; ")),
            _ => (Health::Sound, String::new()),
        })
    }

    /// A counter that has a bound is left to that bound.
    fn error_counts(&self, record: &dyn Fields) -> Result<[u32; 4]> {
        let mut counts = [0; 4];
        for (count, column) in counts.iter_mut().zip(ERROR_COLUMNS) {
            if self.criteria.bounds.columns().all(|bounded| bounded != column) {
                *count = record.figure(column)?.unwrap_or(0.0) as u32;
            }
        }
        Ok(counts)
    }
}

/// A count is quoted without decimals.
fn as_printed(value: Option<f64>) -> Value {
    match value {
        Some(count) if count as u64 as f64 == count => Value::Integer(count as u64),
        other => other.into(),
    }
}
