//! The findings of one test.

use common::record::Value;

use crate::columns::{CONDITIONAL, Criteria, Figure, Kind, Nature, VERDICTS};
use crate::finding::{Evidence, Finding, Outcome, shown};
use crate::matching::{Tables, Test};
use crate::spread::{Change, mean, median};

pub(crate) struct Comparer<'a> {
    pub(crate) kind: Kind,
    pub(crate) tables: Tables<'a>,
    criteria: &'a Criteria,
    /// The places of the figures that both files have, and that are judged.
    judged: Vec<usize>,
    /// The speeds that stand in for a test whose main ones are unknown or 0, as Soft-RoCE's bytes
    /// and those of empty messages are.
    spare: Vec<usize>,
}

impl<'a> Comparer<'a> {
    pub(crate) fn new(kind: Kind, tables: Tables<'a>, criteria: &'a Criteria) -> Self {
        let figure = |at: &usize| tables.sides[0].figures[*at].column;
        let is_shared = |at: &usize| tables.sides.iter().all(|it| it.figures[*at].is_in_any());
        let shared = (0..tables.sides[0].figures.len()).filter(is_shared);
        let (mut judged, mut spare): (Vec<_>, Vec<_>) =
            shared.partition(|at| criteria.chosen.is_some() || figure(at).is_main);
        if judged.is_empty() {
            judged = std::mem::take(&mut spare);
        }
        spare.retain(|at| figure(at).nature.is_speed());
        Self { kind, tables, criteria, judged, spare }
    }

    fn figure(&self, at: usize) -> Figure {
        self.tables.sides[0].figures[at].column
    }

    fn judges_a_speed(&self) -> bool {
        !self.spare.is_empty() || self.judged.iter().any(|&at| self.figure(at).nature.is_speed())
    }

    /// Whether a file has measured a rate or a latency, and yet none is compared.
    pub(crate) fn loses_its_speed(&self) -> bool {
        let mut all = self.tables.sides.iter().flat_map(|table| &table.figures);
        let has_one = all.any(|it| it.column.nature.is_speed() && it.is_in_any());
        has_one && !self.judges_a_speed() && self.kind != Kind::Counters
    }

    /// The main figures that say something in one file, and that the other has no column for.
    pub(crate) fn figures_only_in(&self, side: usize) -> impl Iterator<Item = &'static str> {
        let (own, other) = (self.tables.sides[side], self.tables.sides[1 - side]);
        let pairs = own.figures.iter().zip(&other.figures).filter(move |(own, cells)| {
            other.records > 0
                && !cells.is_in_any()
                && own.column.is_main
                && own.is_ever_above_zero()
        });
        pairs.map(|(own, _)| own.column.name)
    }

    /// Whether a test that both files have had a value to compare with.
    pub(crate) fn has_values(&self, test: &Test) -> bool {
        let has_one = |&at: &usize| self.samples(test, 0, at).iter().any(|it| !it.is_nan());
        self.judged.iter().chain(&self.spare).any(has_one)
    }

    pub(crate) fn findings(&self, test: &Test) -> Vec<Finding> {
        if !test.is_matched() {
            return Vec::from_iter(self.one_sided(test));
        }
        let mut findings = Vec::from_iter(self.judged.iter().filter_map(|&at| self.of(test, at)));
        if !findings.iter().any(|finding| finding.speed().is_some()) {
            let was_above_zero =
                |&&at: &&usize| self.samples(test, 0, at).iter().any(|&it| it > 0.0);
            let spare = self.spare.iter().filter(was_above_zero);
            findings.extend(spare.filter_map(|&at| self.of(test, at)));
        }
        if findings.is_empty() && self.kind == Kind::Gids {
            findings.push(Finding::plain("", Outcome::Same, [Value::Unknown, Value::Unknown]));
        }
        findings
    }

    fn of(&self, test: &Test, at: usize) -> Option<Finding> {
        let (figure, samples) = (self.figure(at), [0, 1].map(|side| self.samples(test, side, at)));
        let counts = samples.each_ref().map(Vec::len);
        let finding = match figure.nature {
            Nature::Verdict => self.of_verdicts(test),
            // A file may mix tables, which lack the counts, with JSON.
            nature if counts.contains(&0) && !nature.is_speed() => return None,
            _ => self.of_samples(figure, samples)?,
        };
        Some(Finding { samples: counts, ..finding })
    }

    fn samples(&self, test: &Test, side: usize, at: usize) -> Vec<f64> {
        self.tables.sides[side].figures[at].samples(&test.records[side])
    }

    /// The gravest of one side's verdicts, with its reason.
    fn verdict(&self, test: &Test, side: usize) -> (Option<&'static str>, &str) {
        let table = self.tables.sides[side];
        let cells = table.figures.iter().find(|cells| cells.column.nature == Nature::Verdict);
        let place = |record: u32| cells?.samples(&[record]).pop().filter(|it| !it.is_nan());
        let places = test.records[side].iter().filter_map(|&it| Some((place(it)? as usize, it)));
        let Some((place, record)) = places.max() else { return (None, "") };
        let detail = table.details.get(&record).map_or("", |&word| self.tables.words.text(word));
        (Some(VERDICTS[place]), detail)
    }

    fn of_verdicts(&self, test: &Test) -> Finding {
        let [(before, earlier), (after, later)] = [0, 1].map(|side| self.verdict(test, side));
        let (outcome, detail) = match (before, after) {
            (Some("FAIL"), Some("FAIL")) => (Outcome::Known, later),
            (_, Some("FAIL")) => (Outcome::Worse, later),
            _ if before == after => (Outcome::Same, ""),
            (Some("PASS" | "NOTE" | "FAIL"), Some("SKIP") | None) => (Outcome::Gone, later),
            (Some("FAIL"), _) => (Outcome::Mended, earlier),
            (Some("SKIP") | None, _) => (Outcome::New, later),
            _ => (Outcome::Differs, later),
        };
        Finding::plain("verdict", outcome, [before.into(), after.into()]).saying(detail)
    }

    fn one_sided(&self, test: &Test) -> Option<Finding> {
        let side = usize::from(test.records[0].is_empty());
        let (verdict, detail) = self.verdict(test, side);
        // Which of a mesh's flows are run again depends on its suspects.
        let is_a_retry =
            test.records[side].iter().all(|it| self.tables.sides[side].retries.contains(it));
        let outcome = match (side, verdict) {
            (1, Some("FAIL")) => Outcome::Worse,
            _ if is_a_retry => return None,
            (1, _) => Outcome::New,
            (_, Some("FAIL")) if self.kind == Kind::Suspects => Outcome::Mended,
            _ if self.kind == Kind::Suspects => Outcome::Differs,
            (_, Some("SKIP")) => Outcome::Differs,
            // A port that was never found keeps the name that it was given, until it is mended.
            (_, Some("FAIL")) if self.kind == Kind::Flows && self.lacks_a_port(test) => {
                Outcome::Differs
            }
            _ => Outcome::Gone,
        };
        let mut values = [Value::Unknown, Value::Unknown];
        values[side] = verdict.into();
        let only = format!("only in {}", self.tables.files[side]);
        let detail = if detail.is_empty() { only } else { format!("{only}: {detail}") };
        let finding = Finding::plain(verdict.map_or("", |_| "verdict"), outcome, values);
        Some(Finding { samples: test.records.each_ref().map(Vec::len), ..finding.saying(detail) })
    }

    /// Whether a flow names a device without its port.
    fn lacks_a_port(&self, flow: &Test) -> bool {
        [1, 3].iter().any(|&at| !self.tables.words.text(self.tables.word(flow, at)).contains(':'))
    }

    /// `None` where there is nothing to say: no value on either side, or counts of 0 on both.
    fn of_samples(&self, figure: Figure, mut samples: [Vec<f64>; 2]) -> Option<Finding> {
        let Figure { name, nature, .. } = figure;
        let has_unknown = samples.each_ref().map(|all| all.iter().any(|it| it.is_nan()));
        for all in &mut samples {
            all.retain(|sample| !sample.is_nan());
        }
        let typical =
            samples.each_ref().map(|all| (!all.is_empty()).then(|| self.typical(all, nature)));
        let values = typical.map(|value| match (value, nature) {
            (Some(place), Nature::Word(choices)) => choices[place as usize].into(),
            (value, _) => value.map_or(Value::Unknown, |value| shown(value, nature)),
        });
        let plain = |outcome| Finding::plain(name, outcome, values.clone());
        let (before, after) = match typical {
            [None, None] => return None,
            [None, Some(count)] if nature == Nature::Fault && count > 0.0 => {
                return Some(plain(Outcome::Worse).saying("it was unknown before"));
            }
            [None, Some(_)] => return Some(plain(Outcome::New).saying("it was unknown before")),
            [Some(before), Some(after)] if has_unknown != [false, true] => (before, after),
            [_, None] if CONDITIONAL.contains(&name) => return Some(plain(Outcome::Differs)),
            _ => return Some(plain(Outcome::Gone).saying("it has become unknown")),
        };
        let tolerance = self.criteria.tolerance(nature);
        let change = match nature {
            Nature::Word(_) if after > before => return Some(plain(Outcome::Worse)),
            Nature::Word(_) if after < before => return Some(plain(Outcome::Better)),
            Nature::Word(_) => return Some(plain(Outcome::Same)),
            Nature::Count | Nature::Fault if before + after == 0.0 && !self.shows_zeroes() => {
                return None;
            }
            Nature::Limit => Change::exact(before, after, tolerance),
            Nature::Rate | Nature::Latency if self.kind.is_of_a_mesh() => {
                Change::exact(before, after, tolerance)
            }
            Nature::Count | Nature::Fault => {
                Change::of_samples(&samples[0], &samples[1], tolerance)
                    .of_events(samples.each_ref().map(Vec::len))
            }
            _ => Change::of_samples(&samples[0], &samples[1], tolerance),
        };
        Some(Finding { evidence: Evidence::Change(change, nature), ..plain(Outcome::Same) })
    }

    /// Counts of 0 would crowd out the speeds, unless they are what the records are about.
    fn shows_zeroes(&self) -> bool {
        self.criteria.chosen.is_some() || !self.judges_a_speed()
    }

    fn typical(&self, samples: &[f64], nature: Nature) -> f64 {
        match nature {
            Nature::Word(_) => samples.iter().copied().fold(0.0, f64::max),
            Nature::Limit => samples.iter().copied().fold(f64::INFINITY, f64::min),
            // A flow that was slow once and then sound twice is sound.
            Nature::Rate | Nature::Latency if self.kind.is_of_a_mesh() => median(samples.to_vec()),
            _ => mean(samples),
        }
    }
}
