//! Curves: one or more figures over size, time or any other column.

use std::collections::HashMap;

use common::text::join;
use common::{Failure, Result};

use crate::axis::Axis;
use crate::table::Table;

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
    pub(crate) points: Vec<(f64, f64)>,
}

/// `columns` are x, then each y.
pub(crate) fn new(columns: &[String], table: &Table) -> Result<Curves> {
    let mut series = Vec::new();
    for (label, rows) in table.labels.iter().zip(runs(table)) {
        for (run, rows_of_run) in rows.iter().enumerate() {
            for (y, name) in columns.iter().enumerate().skip(1) {
                let run = (rows.len() > 1).then(|| format!("run {}", run + 1));
                let words = [Some(label.clone()), run, (columns.len() > 2).then(|| name.clone())];
                let mut points: Vec<_> =
                    rows_of_run.iter().filter_map(|values| values[0].zip(values[y])).collect();
                points.sort_by(|a, b| a.0.total_cmp(&b.0));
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
    let title = table.title(&format!("{} over {}", columns[1..].join(", "), columns[0]));
    Ok(Curves { title, x_name: columns[0].clone(), y_name: columns[1].clone(), series })
}

type Run<'a> = Vec<&'a [Option<f64>]>;

/// The rows of each series, run by run. A new run begins where an x comes again, or where time,
/// which never quite repeats, goes back.
fn runs(table: &Table) -> Vec<Vec<Run<'_>>> {
    let mut runs: Vec<Vec<Run>> = vec![Vec::new(); table.labels.len()];
    let mut seen = HashMap::new();
    for (series, values) in &table.rows {
        let Some(x) = values[0] else { continue };
        let runs = &mut runs[*series];
        let run = match runs.last().and_then(|run| run.last()) {
            Some(last) if table.timed => runs.len() - usize::from(last[0] < Some(x)),
            _ => *seen.entry((series, x.to_bits())).and_modify(|run| *run += 1).or_insert(0),
        };
        runs.resize_with(runs.len().max(run + 1), Vec::new);
        runs[run].push(values);
    }
    runs
}

impl Curves {
    /// The axes, with about `steps` steps upwards.
    pub(crate) fn axes(&self, steps: usize) -> (Axis, Axis) {
        let points = || self.series.iter().flat_map(|series| &series.points);
        (
            Axis::across(&self.x_name, points().map(|point| point.0)),
            Axis::upwards(&self.y_name, points().map(|point| point.1), steps),
        )
    }
}
