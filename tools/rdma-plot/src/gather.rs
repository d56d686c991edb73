//! Reading the files, and choosing the chart from their columns.

use common::record::{self, Lines, Row};
use common::text::{join, printable};
use common::{Failure, Result};

use crate::chart::Chart;
use crate::heat::{Fabric, Meshes};
use crate::series::{Descriptions, Grouping};
use crate::table::{Table, value};
use crate::{axis, bars, curves};

/// The first of these that the records have is drawn, unless `--columns` says otherwise.
const FIGURES: [&str; 7] = ["gbps", "p50_us", "mpps", "mean_us", "link_pct", "p99_us", "verified"];
/// The two directions in the records of rdma-counters. Soft-RoCE counts only packets.
const TRAFFIC: [[&str; 2]; 2] = [["tx_gbps", "rx_gbps"], ["tx_mpps", "rx_mpps"]];
const BUCKET: [&str; 3] = ["from_us", "to_us", "samples"];

enum Gathered {
    Mesh(Meshes),
    Histogram(Numbers),
    /// The first column is x.
    Curves(Numbers),
    Bars(Numbers),
}

pub(crate) fn chart(
    files: &[String],
    chosen: &[String],
    height: usize,
    fabric: &Fabric,
) -> Result<Chart> {
    let mut gathered = None;
    for file in files {
        let name = if files.len() > 1 { printable(file) } else { String::new() };
        record::read(Lines::open(file)?, |row| {
            let gathered = match &mut gathered {
                Some(gathered) => gathered,
                none => none.insert(Gathered::for_records_like(row, chosen, fabric)?),
            };
            match gathered {
                Gathered::Mesh(meshes) => meshes.add(&name, row),
                Gathered::Histogram(numbers)
                | Gathered::Curves(numbers)
                | Gathered::Bars(numbers) => numbers.add(&name, row),
            }
        })?;
    }
    gathered.ok_or_else(|| Failure::usage("there are no records"))?.chart(height)
}

impl Gathered {
    fn for_records_like(row: &Row, chosen: &[String], fabric: &Fabric) -> Result<Self> {
        let numbers = |columns: &[&str]| Numbers::of(columns.iter().map(|&name| name.into()));
        // JSON has every column of its tool, and null in those that do not apply.
        let knows = |column| row.text(column).is_some();
        let traffic = TRAFFIC.into_iter().find(|both| both.iter().all(|&column| knows(column)));
        let ys = match (chosen, &traffic) {
            ([], _) if BUCKET.into_iter().all(knows) => {
                return Ok(Self::Histogram(numbers(&BUCKET)));
            }
            ([], Some(both)) => both.to_vec(),
            ([], None) => {
                vec![FIGURES.into_iter().find(|column| row.has(column)).ok_or_else(|| {
                    let columns = join(row.columns(), ", ");
                    row.wrong(format!(
                        "no figure to draw among {columns}; choose one with --columns"
                    ))
                })?]
            }
            ([y], _) => vec![y.as_str()],
            _ => return Ok(Self::Curves(Numbers::of(chosen.iter().cloned()))),
        };
        Ok(match ["at_s", "bytes"].into_iter().find(|&x| knows(x) && x != ys[0]) {
            _ if row.has("from") && row.has("to") => Self::Mesh(Meshes::of(ys[0], fabric)),
            Some(x) => {
                Self::Curves(Numbers { x_is_a_guess: true, ..numbers(&[&[x], &ys[..]].concat()) })
            }
            None => Self::Bars(numbers(&ys)),
        })
    }

    fn chart(self, height: usize) -> Result<Chart> {
        Ok(match self {
            Self::Mesh(meshes) => Chart::Heat(meshes.finish()?),
            Self::Histogram(numbers) => Chart::Bars(bars::histogram(&numbers.table()?, height)?),
            Self::Curves(numbers) if numbers.x_is_a_guess && numbers.has_one_x() => {
                Chart::Bars(bars::one_each(&numbers.columns[1..], &numbers.table()?))
            }
            Self::Curves(numbers) => {
                Chart::Curves(curves::new(&numbers.columns, &numbers.table()?)?)
            }
            Self::Bars(numbers) => Chart::Bars(bars::one_each(&numbers.columns, &numbers.table()?)),
        })
    }
}

#[derive(Default)]
struct Numbers {
    columns: Vec<String>,
    x_is_a_guess: bool,
    descriptions: Descriptions,
    /// The number of each record's description, and its values.
    rows: Vec<(usize, Vec<Option<f64>>)>,
}

impl Numbers {
    fn of(columns: impl Iterator<Item = String>) -> Self {
        Self { columns: columns.collect(), ..Self::default() }
    }

    fn add(&mut self, file: &str, row: &Row) -> Result<()> {
        let description = self.descriptions.add(file, row, &self.columns)?;
        let values = self.columns.iter().map(|column| value(row, column));
        self.rows.push((description, values.collect::<Result<_>>()?));
        Ok(())
    }

    fn has_one_x(&self) -> bool {
        self.rows.windows(2).all(|pair| pair[0].1[0] == pair[1].1[0])
    }

    fn table(&self) -> Result<Table> {
        let unknown = |&(at, _): &(usize, _)| self.rows.iter().all(|row| row.1[at].is_none());
        if let Some((_, column)) = self.columns.iter().enumerate().find(unknown) {
            return Err(Failure::usage(format!("{column} is unknown in every record")));
        }
        // Only with the size may a setting change along a curve.
        let size = |values: &[Option<f64>]| values[0].filter(|_| self.columns[0] == "bytes");
        let places =
            self.rows.iter().map(|(it, values)| (*it, size(values).map_or(0, f64::to_bits)));
        let Grouping { series, labels, mut shared } = self.descriptions.group(&places.collect());
        if let Some(x) = self.rows[0].1[0].filter(|_| self.x_is_a_guess && self.has_one_x()) {
            shared += &format!(" {}={}", self.columns[0], axis::size(x));
        }
        Ok(Table {
            shared: shared.trim().into(),
            labels,
            timed: self.columns[0] == "at_s",
            rows: self.rows.iter().map(|(it, values)| (series[*it], values.clone())).collect(),
        })
    }
}
