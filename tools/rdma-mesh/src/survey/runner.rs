//! Runs meetings, and turns what comes of each flow into a record that is printed and judged.

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use common::blame::{Fields, Ledger};
use common::record::{Printer, Record, Value, Verdict};
use common::{Result, os, text};

use super::failures::Failures;
use super::load::Load;
use crate::judge::Run;
use crate::plan::{Meeting, Plan};
use crate::progress::Progress;
use crate::remote::{self, Fleet, FlowResult};
use crate::schedule::Pair;
use crate::test::Test;

const MAX_WARNINGS: usize = 20;

/// A meeting, and which try of its flows this is.
pub(super) type Attempt = (Meeting, u8);

pub(super) struct Stage {
    /// The round of the pattern and its leg, both from 0; none when suspects run again.
    pub(super) round: Option<(usize, usize)>,
    /// For the line of progress.
    pub(super) text: String,
}

pub(super) struct Runner {
    pub(super) fleet: Fleet,
    pub(super) plan: Plan,
    pub(super) printer: Printer,
    pub(super) ledger: Ledger,
    pub(super) progress: Progress,
    pub(super) run: Run,
    pub(super) load: Load,
    pub(super) flows_at_once: usize,
    /// Whether any flow of this pass had two usable ports.
    pub(super) has_run_a_flow: bool,
    test: Test,
    failures: Failures,
    /// In a burn-in: the number of the pass, and when the first began.
    pass: Option<(usize, Instant)>,
    warned: Vec<String>,
    failed: usize,
}

impl Runner {
    pub(super) fn new(
        fleet: Fleet,
        plan: Plan,
        test: Test,
        printer: Printer,
        ledger: Ledger,
    ) -> Self {
        Self {
            fleet,
            plan,
            printer,
            ledger,
            progress: Progress::default(),
            run: Run { tool: test.words.clone(), ..Run::default() },
            load: Load::default(),
            flows_at_once: usize::MAX,
            has_run_a_flow: false,
            test,
            failures: Failures::default(),
            pass: None,
            warned: Vec::new(),
            failed: 0,
        }
    }

    /// `record` with the names of a flow's two ends.
    fn named(&self, record: Record, [from, to]: Pair) -> Record {
        let fleet = &self.fleet;
        let record = record.with("from", fleet.host(from)).with("from_device", fleet.device(from));
        record.with("to", fleet.host(to)).with("to_device", fleet.device(to))
    }

    pub(super) fn make_room(&mut self) {
        for port in 0..self.fleet.ports() {
            self.printer.make_room(&self.named(Record::default(), [port, port]));
        }
    }

    /// Prints the flows that would run.
    pub(super) fn list(&mut self) -> Result<()> {
        self.make_room();
        for round in 0..self.plan.rounds() {
            for meeting in self.plan.legs(round, 0).concat() {
                for pair in self.plan.flows(meeting) {
                    let record = self.named(Record::default(), pair);
                    self.printer.print(&record.with("round", round as u64 + 1))?;
                }
            }
        }
        Ok(())
    }

    /// A port that was given up gets another chance, since it may only have flapped.
    pub(super) fn begin_pass(&mut self, pass: usize, start: Instant) {
        (self.pass, self.has_run_a_flow) = (Some((pass, start)), false);
        self.failures = Failures::default();
        self.fleet.take_back();
    }

    /// Runs the meetings at once, or in as few batches as `--flows` allows.
    pub(super) fn measure(&mut self, meetings: &[Attempt], stage: &Stage) -> Result<()> {
        let mut flows = Vec::new();
        for &(meeting, attempt) in meetings {
            flows.extend(self.plan.flows(meeting).map(|pair| (pair, attempt)));
        }
        for batch in flows.chunks(self.flows_at_once) {
            if self.fleet.interrupted.is_some() {
                break;
            }
            self.progress.show(&format!("{}, {} failed", stage.text, self.failed));
            let pairs: Vec<_> = batch.iter().map(|(pair, _)| *pair).collect();
            self.has_run_a_flow |= pairs.iter().any(|pair| self.fleet.can_run(*pair));
            let outcomes =
                remote::run_together(&mut self.fleet, &self.test, &pairs).unwrap_or_default();
            self.progress.clear();
            for (&(pair, attempt), outcome) in batch.iter().zip(&outcomes) {
                self.pass_on_warnings(outcome);
                self.failures.note(&self.fleet, pair, outcome);
                for record in self.records(outcome) {
                    let round = stage.round.map(|(round, _)| round as u64 + 1);
                    self.keep(self.named(record, pair).with("try", attempt).with("round", round))?;
                }
            }
            if let Some((_, leg)) = stage.round {
                self.load.add(leg, &pairs, &outcomes, &self.plan, &self.ledger.samples);
            }
            self.failures.give_up_on_dead_ports(&mut self.fleet, &self.test);
        }
        Ok(())
    }

    fn records(&self, outcome: &FlowResult) -> Vec<Record> {
        let judged = |record: Record, detail: String| {
            let verdict = if detail.is_empty() { Verdict::Pass } else { Verdict::Fail };
            let record = record.with("verdict", Value::text(verdict)).with("detail", detail);
            match self.pass {
                Some((pass, start)) => {
                    record.with("pass", pass as u64).with("at_s", start.elapsed().as_secs_f64())
                }
                None => record,
            }
        };
        let bounds = &self.ledger.criteria.bounds;
        let measured =
            outcome.records.iter().map(|it| judged(it.clone(), bounds.missed(it).join("; ")));
        let blank = Record::default().with("dir", self.plan.schedule.both_ways.then_some("both"));
        measured.chain(outcome.failure.clone().map(|why| judged(blank, why))).collect()
    }

    fn keep(&mut self, record: Record) -> Result<()> {
        // While a reader such as less holds the output up, the hosts must still hear from us.
        while !os::wait_writable(io::stdout().as_fd(), Duration::ZERO) {
            if self.fleet.interrupted.is_some() {
                return Ok(());
            }
            self.fleet.idle();
        }
        self.failed += usize::from(*record.get("detail") != Value::Unknown);
        if self.run.op.is_empty() {
            (self.run.op, self.run.dir) = (record.word("op").into(), record.word("dir").into());
        }
        self.printer.print(&record)?;
        self.ledger.add(&record)
    }

    /// Each only once.
    fn pass_on_warnings(&mut self, outcome: &FlowResult) {
        for (port, warning) in &outcome.warnings {
            let warning = format!("{}: {warning}", self.fleet.host(*port));
            if self.warned.len() < MAX_WARNINGS && !self.warned.contains(&warning) {
                text::warn(&warning);
                self.warned.push(warning);
            }
        }
    }
}
