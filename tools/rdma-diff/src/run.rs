//! One file's records, as a table for each kind.

use std::collections::{BTreeMap, HashSet};

use common::Result;
use common::record::{self, Lines, Row};
use common::text::warn;

use crate::columns::{self, Criteria, Figure, Kind, Label, Nature, VERDICTS};
use crate::histogram::Histogram;
use crate::words::{UNKNOWN, Word, Words};

pub(crate) struct Run {
    pub(crate) name: String,
    pub(crate) tables: BTreeMap<Kind, Table>,
    /// The causes of the failures that JSON reported.
    pub(crate) failures: Vec<String>,
}

/// A column of a table, with a value for each record.
pub(crate) struct Cells<C, V> {
    pub(crate) column: C,
    values: Vec<V>,
    /// Whether the header that is being read has it, and whether all headers so far had.
    is_in_header: bool,
    pub(crate) is_in_all: bool,
}

impl<C, V: Copy> Cells<C, V> {
    fn new(column: C) -> Self {
        Self { column, values: Vec::new(), is_in_header: false, is_in_all: true }
    }

    fn note_header(&mut self, has_it: bool) {
        self.is_in_header = has_it;
        self.is_in_all &= has_it;
    }

    /// `None` for a record whose header lacked the column.
    fn get(&self, record: u32) -> Option<V> {
        self.values.get(record as usize).copied()
    }

    /// Whether any record has it.
    pub(crate) fn is_in_any(&self) -> bool {
        !self.values.is_empty()
    }

    fn set(&mut self, record: u32, value: V, lacking: V) {
        self.values.resize(record as usize, lacking);
        self.values.push(value);
    }
}

impl Cells<Label, Word> {
    pub(crate) fn word(&self, record: u32) -> Word {
        self.get(record).unwrap_or(UNKNOWN)
    }
}

/// Stands for a figure that a record has no column for, as NaN does for one that is unknown.
const LACKING: f64 = f64::INFINITY;

impl Cells<Figure, f64> {
    pub(crate) fn is_ever_above_zero(&self) -> bool {
        self.values.iter().any(|value| value.is_finite() && *value > 0.0)
    }

    /// The figure of those of the `records` that have its column. A word is its place in its list.
    pub(crate) fn samples(&self, records: &[u32]) -> Vec<f64> {
        records.iter().filter_map(|&record| self.get(record)).filter(|&it| it != LACKING).collect()
    }
}

pub(crate) struct Table {
    pub(crate) records: u32,
    pub(crate) labels: Vec<Cells<Label, Word>>,
    pub(crate) figures: Vec<Cells<Figure, f64>>,
    /// The reasons for the verdicts other than PASS, by record.
    pub(crate) details: BTreeMap<u32, Word>,
    /// The records of a mesh's suspects that were run again.
    pub(crate) retries: HashSet<u32>,
    /// That of the last record, if it is a histogram.
    histogram: Option<Histogram>,
}

impl Run {
    pub(crate) fn read(path: &str, criteria: &Criteria, words: &mut Words) -> Result<Self> {
        let name = if path == "-" { "standard input" } else { path };
        let (mut tables, mut failures) = (BTreeMap::new(), Vec::new());
        let (mut header, mut kinds, mut strangers) = (Vec::new(), Vec::new(), HashSet::new());
        let each = |row: &Row| {
            if row.columns() != header {
                header = row.columns().to_vec();
                kinds = begin_header(row, &mut tables, criteria)?;
                for column in header.iter().filter(|it| !it.is_empty() && !columns::is_known(it)) {
                    if strangers.insert(column.clone()) {
                        warn(format_args!("{name}: the column '{column}' is not known; left out"));
                    }
                }
            }
            for (&kind, table) in tables.iter_mut().filter(|(kind, _)| kinds.contains(*kind)) {
                table.add(kind, row, words)?;
            }
            Ok(())
        };
        record::read_with_failures(Lines::open(path)?, each, |cause| failures.push(cause.into()))?;
        for table in tables.values_mut() {
            table.end_histogram();
        }
        Ok(Self { name: name.into(), tables, failures })
    }
}

/// Gives the kinds of the tables that records with this header go into.
fn begin_header(
    row: &Row,
    tables: &mut BTreeMap<Kind, Table>,
    criteria: &Criteria,
) -> Result<Vec<Kind>> {
    let kind = Kind::of(row)?;
    let kinds = if kind.is_of_a_mesh() { vec![Kind::Flows, kind] } else { vec![kind] };
    for &kind in &kinds {
        let table = tables.entry(kind).or_insert_with(|| Table::new(kind, criteria));
        for cells in &mut table.labels {
            cells.note_header(row.has(cells.column.name));
        }
        for cells in &mut table.figures {
            cells.note_header(row.has(cells.column.name));
        }
    }
    Ok(kinds)
}

impl Table {
    /// Tables of one kind have the same columns, in the same order.
    pub(crate) fn new(kind: Kind, criteria: &Criteria) -> Self {
        let figures = columns::figures(kind).into_iter().filter(|figure| criteria.allows(figure));
        Self {
            records: 0,
            labels: columns::labels(kind).into_iter().map(Cells::new).collect(),
            figures: figures.map(Cells::new).collect(),
            details: BTreeMap::new(),
            retries: HashSet::new(),
            histogram: None,
        }
    }

    fn add(&mut self, kind: Kind, row: &Row, words: &mut Words) -> Result<()> {
        let verdict = row.text("verdict");
        let is_failure = verdict.is_some_and(|verdict| verdict.eq_ignore_ascii_case("FAIL"));
        let has_figure = || {
            ["gbps", "mpps", "p50_us", "mean_us", "bytes"].iter().any(|it| row.text(it).is_some())
        };
        if kind.is_of_a_mesh() && kind != Kind::Flows && is_failure && !has_figure() {
            return Ok(());
        }
        let record = self.records;
        for cells in self.labels.iter_mut().filter(|cells| cells.is_in_header) {
            cells.set(record, label(row, cells.column, words)?, UNKNOWN);
        }
        if self.continues_histogram(row)? {
            return Ok(());
        }
        self.records += 1;
        for cells in self.figures.iter_mut().filter(|cells| cells.is_in_header) {
            cells.set(record, figure(row, cells.column)?, LACKING);
        }
        if let Some(detail) = row.text("detail").filter(|_| verdict != Some("PASS")) {
            self.details.insert(record, words.add(detail));
        }
        if kind.is_of_a_mesh() && row.number("try")? > Some(1.0) {
            self.retries.insert(record);
        }
        Ok(())
    }

    /// A histogram's buckets make one record. The labels of `row` lie just beyond the last one.
    fn continues_histogram(&mut self, row: &Row) -> Result<bool> {
        let Some(bucket) = Histogram::bucket(row)? else {
            self.end_histogram();
            return Ok(false);
        };
        let record = self.records;
        let is_same_test = |cells: &Cells<_, _>| cells.word(record) == cells.word(record - 1);
        let continues = self.histogram.as_ref().is_some_and(|it| it.goes_on_with(bucket))
            && self.labels.iter().all(is_same_test);
        if continues {
            for cells in &mut self.labels {
                cells.values.truncate(record as usize);
            }
        } else {
            self.end_histogram();
        }
        self.histogram.get_or_insert_default().add(bucket);
        Ok(continues)
    }

    /// Gives the last record those of its histogram's percentiles that it has no value for.
    fn end_histogram(&mut self) {
        let Some(histogram) = self.histogram.take() else { return };
        let record = self.records - 1;
        for cells in
            self.figures.iter_mut().filter(|it| !it.get(record).is_some_and(f64::is_finite))
        {
            if let Some(value) = histogram.figure(cells.column.name) {
                cells.set(record, value, LACKING);
            }
        }
    }
}

/// The same in every format: a table has `_` for a space. The tools' own words have one case.
fn label(row: &Row, label: Label, words: &mut Words) -> Result<Word> {
    let Some(text) = row.text(label.name).map(str::trim) else { return Ok(UNKNOWN) };
    let is_plain =
        text == "0" || !text.starts_with('0') && text.bytes().all(|it| it.is_ascii_digit());
    Ok(if label.is_number && !is_plain {
        words.add(&row.number(label.name)?.unwrap_or_default().to_string())
    } else if label.name == "transport" {
        words.add(&text.to_ascii_uppercase())
    } else if ["op", "dir", "probe", "type", "kind"].contains(&label.name) {
        words.add(&text.to_ascii_lowercase())
    } else if text.contains(' ') {
        words.add(&text.replace(' ', "_"))
    } else {
        words.add(text)
    })
}

fn figure(row: &Row, Figure { name, nature, .. }: Figure) -> Result<f64> {
    let choices = match nature {
        Nature::Word(choices) => choices,
        Nature::Verdict => &VERDICTS,
        _ => {
            return match row.number(name)? {
                Some(value) if (0.0..1e20).contains(&value) => Ok(value),
                Some(value) => {
                    Err(row.wrong(format!("{name} is {value:e}; a figure is from 0 to 1e20")))
                }
                None => Ok(f64::NAN),
            };
        }
    };
    let Some(text) = row.text(name) else { return Ok(f64::NAN) };
    let place = choices.iter().position(|choice| choice.eq_ignore_ascii_case(text));
    let wrong = || row.wrong(format!("{name} '{text}' is none of {}", choices.join(", ")));
    place.map(|place| place as f64).ok_or_else(wrong)
}
