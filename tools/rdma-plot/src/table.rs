//! Records as the numbers that a chart is made of.

use common::Result;
use common::record::Row;
use common::text::join;

use crate::axis::number;

const LARGEST: f64 = 1e20;

/// Records as numbers, each with the series that it belongs to.
pub(crate) struct Table {
    /// What all the records have in common, such as `sim0:1 write`.
    pub(crate) shared: String,
    pub(crate) labels: Vec<String>,
    /// Whether the first column is the time since the run began.
    pub(crate) timed: bool,
    /// An index into `labels`, and a value for each column that was asked for.
    pub(crate) rows: Vec<(usize, Vec<Option<f64>>)>,
}

impl Table {
    pub(crate) fn title(&self, subject: &str) -> String {
        if self.shared.is_empty() { subject.into() } else { format!("{subject}: {}", self.shared) }
    }
}

/// Added to the subject of a chart that has repeats.
pub(crate) const OF_REPEATS: &str = ", median and range";

/// A figure of one or more records of the same test.
#[derive(Clone, Copy)]
pub(crate) struct Repeats {
    pub(crate) median: f64,
    /// The least and the greatest, if there are several.
    pub(crate) range: Option<(f64, f64)>,
}

impl Repeats {
    pub(crate) fn of(values: impl Iterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<_> = values.collect();
        values.sort_by(f64::total_cmp);
        let last = values.len().checked_sub(1)?;
        let median = (values[last / 2] + values[values.len() / 2]) / 2.0;
        Some(Self { median, range: (last > 0).then_some((values[0], values[last])) })
    }

    /// As in `391 (390 - 392)`.
    pub(crate) fn words(&self) -> String {
        let range = |(low, high)| format!(" ({} - {})", number(low), number(high));
        number(self.median) + &self.range.map_or(String::new(), range)
    }
}

/// The value of a column that the chart needs.
pub(crate) fn value(row: &Row, column: &str) -> Result<Option<f64>> {
    if !row.has(column) {
        let columns = join(row.columns(), ", ");
        return Err(row.wrong(format!("no column {column} to draw; this record has {columns}")));
    }
    match row.number(column)? {
        Some(value) if value != 0.0 && !(1.0 / LARGEST..LARGEST).contains(&value) => {
            Err(row.wrong(format!("{column} is {value:e}; a figure is 0, or from 1e-20 to 1e20")))
        }
        value => Ok(value),
    }
}
