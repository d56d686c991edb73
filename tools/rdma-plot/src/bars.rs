//! Bars: a histogram, or one figure for each series.

use common::{Failure, Result};

use crate::axis::number;
use crate::curves::MAX_SERIES;
use crate::table::{OF_REPEATS, Repeats, Table};

pub(crate) struct Bars {
    pub(crate) title: String,
    /// Empty unless the bars are of several series.
    pub(crate) legend: Vec<String>,
    pub(crate) bars: Vec<Bar>,
}

pub(crate) struct Bar {
    pub(crate) label: String,
    pub(crate) series: usize,
    pub(crate) value: f64,
    pub(crate) note: String,
}

impl Bars {
    /// A bar's length as a share of the longest's.
    pub(crate) fn shares(&self) -> impl Iterator<Item = (&Bar, f64)> {
        let longest = self.bars.iter().map(|bar| bar.value).fold(f64::MIN_POSITIVE, f64::max);
        self.bars.iter().map(move |bar| (bar, bar.value / longest))
    }
}

/// A bar for each series and each of `columns`, which are the last of the table's.
pub(crate) fn one_each(columns: &[String], table: &Table) -> Bars {
    let mut rows = vec![Vec::new(); table.labels.len()];
    for (series, values) in &table.rows {
        rows[*series].push(&values[values.len() - columns.len()..]);
    }
    let (mut bars, mut has_repeats) = (Vec::new(), false);
    for (label, rows) in table.labels.iter().zip(rows) {
        for series in 0..columns.len() {
            let repeats = Repeats::of(rows.iter().filter_map(|values| values[series]));
            has_repeats |= repeats.is_some_and(|it| it.range.is_some());
            let (value, note) = repeats.map_or((0.0, "-".into()), |it| (it.median, it.words()));
            let label = if series == 0 { label.clone() } else { String::new() };
            bars.push(Bar { label, series, value, note });
        }
    }
    let subject = columns.join(", ") + if has_repeats { OF_REPEATS } else { "" };
    let legend = if columns.len() > 1 { columns.to_vec() } else { Vec::new() };
    Bars { title: table.title(&subject), legend, bars }
}

#[derive(Clone, Copy)]
struct Bucket {
    series: usize,
    from: f64,
    to: f64,
    samples: f64,
}

/// Joins the buckets into at most `rows` ranges, with a bar in each for each series.
pub(crate) fn histogram(table: &Table, rows: usize) -> Result<Bars> {
    let bucket = |(series, values): &(usize, Vec<Option<f64>>)| {
        Some(Bucket { series: *series, from: values[0]?, to: values[1]?, samples: values[2]? })
    };
    let mut buckets: Vec<_> = table.rows.iter().filter_map(bucket).collect();
    buckets.retain(|bucket| bucket.samples > 0.0);
    buckets.sort_by(|a, b| a.from.total_cmp(&b.from));
    let count = table.labels.len();
    if buckets.is_empty() || count > MAX_SERIES {
        let cause = format!("a chart holds 1 to {MAX_SERIES} histograms, each with some samples");
        return Err(Failure::usage(cause));
    }
    let sum = |buckets: &[Bucket], series| {
        buckets.iter().filter(|bucket| bucket.series == series).fold(0.0, |sum, b| sum + b.samples)
    };
    let totals: Vec<_> = (0..count).map(|series| sum(&buckets, series).max(1.0)).collect();
    let mut bars = Vec::new();
    for range in edges(&buckets, &totals, rows).windows(2) {
        let at = |edge| buckets.partition_point(|bucket| bucket.from < edge);
        let mut label = format!("{} - {}", number(range[0]), number(range[1]));
        for (series, total) in totals.iter().enumerate() {
            let samples = sum(&buckets[at(range[0])..at(range[1])], series);
            let value = 100.0 * samples / total;
            let note = if samples > 0.0 { format!("{samples} ({value:.2}%)") } else { "0".into() };
            bars.push(Bar { label: std::mem::take(&mut label), series, value, note });
        }
    }
    let legend = if count > 1 { table.labels.clone() } else { Vec::new() };
    Ok(Bars { title: table.title("samples by latency in us"), legend, bars })
}

/// Edges of buckets, so that none is split, at about equal ratios. The slowest 1% gets at most a
/// quarter of the rows, or one outlier would squeeze the rest into a single bar.
fn edges(buckets: &[Bucket], totals: &[f64], rows: usize) -> Vec<f64> {
    let top = |bucket: &Bucket| bucket.to.max(bucket.from * (1.0 + 1e-9) + 1e-9);
    let mut known: Vec<_> = buckets.iter().flat_map(|bucket| [bucket.from, top(bucket)]).collect();
    known.sort_by(f64::total_cmp);
    let (low, high) = (known[0], known[known.len() - 1]);
    let mut above = vec![0.0; totals.len()];
    let in_body = |bucket: &&Bucket| {
        above[bucket.series] += bucket.samples;
        above[bucket.series] > 0.01 * totals[bucket.series]
    };
    let knee = buckets.iter().rev().find(in_body).map_or(high, top);
    let start = known.iter().copied().find(|&edge| edge > 0.0).unwrap_or(high);
    let tail_share = (high / knee).ln() / (high / start).ln();
    let tail_rows = ((tail_share * rows as f64).ceil() as usize).min(rows / 4);
    // Rounding each step up gives neighbours the same number of buckets; rounding to the nearest
    // edge would draw a comb. In a gap between buckets any edge will do.
    let round_up = |edge: f64| {
        let split = buckets.iter().filter(|bucket| bucket.from < edge && edge < top(bucket));
        split.map(top).fold(edge, f64::max)
    };
    let (mut edges, mut last) = (vec![low], low);
    while last < high {
        let ratio = match last < knee {
            true => (knee / start).powf(1.0 / (rows - tail_rows) as f64),
            false => (high / knee).powf(1.0 / tail_rows.max(1) as f64),
        };
        last = round_up(last.max(start) * ratio * (1.0 + 1e-9)).min(high);
        edges.push(last);
    }
    edges
}
