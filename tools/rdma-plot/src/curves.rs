//! Curves: one or more figures over size, time or any other column.

use common::text::join;
use common::{Failure, Result};

use crate::axis::Axis;
use crate::table::{OF_REPEATS, Repeats, Table};

pub(crate) const MAX_SERIES: usize = 26;

pub(crate) struct Curves {
    pub(crate) title: String,
    pub(crate) x_name: String,
    y_name: String,
    pub(crate) series: Vec<Series>,
}

pub(crate) struct Series {
    pub(crate) label: String,
    /// In order of x.
    pub(crate) points: Vec<(f64, Repeats)>,
}

/// `columns` are x, then each y.
pub(crate) fn new(columns: &[String], table: &Table) -> Result<Curves> {
    let mut series = Vec::new();
    for (label, rows) in table.labels.iter().zip(runs(table)) {
        for (run, rows_of_run) in rows.iter().enumerate() {
            for (y, name) in columns.iter().enumerate().skip(1) {
                let run = (rows.len() > 1).then(|| format!("run {}", run + 1));
                let words = [Some(label.clone()), run, (columns.len() > 2).then(|| name.clone())];
                let points = points(rows_of_run, y);
                let label = join(words.into_iter().flatten(), " ").trim().to_owned();
                series.extend((!points.is_empty()).then_some(Series { label, points }));
            }
        }
    }
    if !(1..=MAX_SERIES).contains(&series.len()) {
        let count = series.len();
        let cause = format!("these records make {count} curves; a chart holds 1 to {MAX_SERIES}");
        return Err(Failure::usage(cause).remedy("pick the records of fewer runs, as with grep"));
    }
    let has_repeats = series.iter().flat_map(|it| &it.points).any(|(_, y)| y.range.is_some());
    let note = if has_repeats { OF_REPEATS } else { "" };
    let title = table.title(&format!("{} over {}{note}", columns[1..].join(", "), columns[0]));
    Ok(Curves { title, x_name: columns[0].clone(), y_name: columns[1].clone(), series })
}

type Run<'a> = Vec<&'a [Option<f64>]>;

/// The records with one x are repeats, and make one point.
fn points(run: &Run, y: usize) -> Vec<(f64, Repeats)> {
    let mut pairs: Vec<_> = run.iter().filter_map(|values| values[0].zip(values[y])).collect();
    pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
    let point = |same: &[(f64, f64)]| Some((same[0].0, Repeats::of(same.iter().map(|it| it.1))?));
    pairs.chunk_by(|a, b| a.0 == b.0).filter_map(point).collect()
}

/// The rows of each series, run by run. Time never quite repeats, so a new run begins where it
/// goes back.
fn runs(table: &Table) -> Vec<Vec<Run<'_>>> {
    let mut runs: Vec<Vec<Run>> = vec![Vec::new(); table.labels.len()];
    for (series, values) in table.rows.iter().filter(|(_, values)| values[0].is_some()) {
        let runs = &mut runs[*series];
        let goes_on = |run: &&mut Run| !table.timed || run[run.len() - 1][0] < values[0];
        match runs.last_mut().filter(goes_on) {
            Some(run) => run.push(values),
            None => runs.push(vec![values]),
        }
    }
    runs
}

impl Curves {
    /// The axes, with about `steps` steps upwards.
    pub(crate) fn axes(&self, steps: usize) -> (Axis, Axis) {
        let points = || self.series.iter().flat_map(|series| &series.points);
        let extremes = |(_, y): &(f64, Repeats)| y.range.map_or([y.median; 2], <[f64; 2]>::from);
        (
            Axis::across(&self.x_name, points().map(|point| point.0)),
            Axis::upwards(&self.y_name, points().flat_map(extremes), steps),
        )
    }
}
