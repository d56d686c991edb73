//! One line of the answer: a figure of a test, and what became of it.

use common::record::{Column, Record, Value, Verdict};

use crate::columns::Nature;
use crate::spread::{Change, Levels};

pub(crate) const DEFAULTS: [&str; 8] =
    ["test", "figure", "before", "after", "change_pct", "result", "verdict", "detail"];

pub(crate) const COLUMNS: [Column; 12] = [
    Column::text("test", 0, "what was tested"),
    Column::text("figure", 0, "the input's column that is compared"),
    Column::number("before", 0, "its value in the first file; of several samples, the mean"),
    Column::number("after", 0, "the same in the second file"),
    Column::number("change_pct", 0, "the change, in percent of before"),
    Column::text("result", 0, "worse, gone, same, noise, better, mended, known, new or differs"),
    Column::text("verdict", 0, "FAIL for worse and gone, PASS for same, and NOTE for the rest"),
    Column::number("before_samples", 0, "the records in the first file; for a mesh's port, flows"),
    Column::number("after_samples", 0, "the same in the second file"),
    Column::number("noise_pct", 0, "the standard error of change_pct"),
    Column::number("tolerance_pct", 0, "the least change_pct that counts"),
    Column::text("detail", 0, "what else there is to say"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Outcome {
    Worse,
    Gone,
    Better,
    Mended,
    /// A FAIL in both.
    Known,
    New,
    /// The spread could explain the change, or hide one.
    Noise,
    Same,
    /// In something that is neither better nor worse.
    Differs,
}

impl Outcome {
    pub(crate) fn word(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub(crate) fn verdict(self) -> Verdict {
        match self {
            Self::Worse | Self::Gone => Verdict::Fail,
            Self::Same => Verdict::Pass,
            _ => Verdict::Note,
        }
    }
}

#[derive(Clone)]
pub(crate) enum Evidence {
    /// Its outcome depends on how many other comparisons there are.
    Change(Change, Nature),
    Plain(Outcome, [Value; 2]),
}

#[derive(Clone)]
pub(crate) struct Finding {
    /// Empty for the test as a whole.
    pub(crate) figure: &'static str,
    pub(crate) evidence: Evidence,
    pub(crate) samples: [usize; 2],
    pub(crate) detail: String,
}

impl Finding {
    pub(crate) fn plain(figure: &'static str, outcome: Outcome, values: [Value; 2]) -> Self {
        let evidence = Evidence::Plain(outcome, values);
        Self { figure, evidence, samples: [0; 2], detail: String::new() }
    }

    pub(crate) fn saying(self, detail: impl Into<String>) -> Self {
        Self { detail: detail.into(), ..self }
    }

    pub(crate) fn change(&self) -> Option<Change> {
        if let Evidence::Change(change, _) = self.evidence { Some(change) } else { None }
    }

    /// Its change, if that is of a rate or a latency that was not 0.
    pub(crate) fn speed(&self) -> Option<(Change, Nature)> {
        match self.evidence {
            Evidence::Change(change, nature) if nature.is_speed() && change.before > 0.0 => {
                Some((change, nature))
            }
            _ => None,
        }
    }

    pub(crate) fn outcome(&self, levels: Levels) -> Outcome {
        let (change, nature) = match &self.evidence {
            Evidence::Plain(outcome, _) => return *outcome,
            Evidence::Change(change, nature) => (change, *nature),
        };
        if !change.passes_tolerance() {
            let could_hide_one = nature.is_speed() && change.noise() > Some(change.tolerance);
            return if could_hide_one { Outcome::Noise } else { Outcome::Same };
        }
        let is_a_first_fault = nature == Nature::Fault && change.before == 0.0;
        if !is_a_first_fault && !levels.are_passed_by(change) {
            return Outcome::Noise;
        }
        let is_more_better = matches!(nature, Nature::Rate | Nature::Limit);
        if (change.after > change.before) == is_more_better {
            Outcome::Better
        } else {
            Outcome::Worse
        }
    }

    pub(crate) fn record(&self, test: &str, outcome: Outcome) -> Record {
        let count = |side: usize| (self.samples[side] > 0).then_some(self.samples[side] as u64);
        let record = Record::default()
            .with("test", test)
            .with("figure", self.figure)
            .with("result", outcome.word())
            .with("verdict", Value::text(outcome.verdict()))
            .with("before_samples", count(0))
            .with("after_samples", count(1))
            .with("detail", self.detail.as_str());
        match &self.evidence {
            Evidence::Plain(_, [before, after]) => {
                record.with("before", before.clone()).with("after", after.clone())
            }
            Evidence::Change(change, nature) => record
                .with("before", shown(change.before, *nature))
                .with("after", shown(change.after, *nature))
                .with("change_pct", percent((change.after - change.before) / change.before))
                .with("noise_pct", change.noise().map(percent))
                .with("tolerance_pct", percent(change.tolerance)),
        }
    }
}

/// Rounded, or the error of a subtraction would show as a change of 0.000000000000014211.
fn percent(share: f64) -> f64 {
    (share * 1e6).round() / 1e4
}

pub(crate) fn shown(value: f64, nature: Nature) -> Value {
    let is_whole = value.fract() == 0.0 && !nature.is_speed();
    if is_whole { Value::Integer(value as u64) } else { value.into() }
}
