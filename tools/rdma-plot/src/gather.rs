//! Reading the files, and choosing the chart from their columns.

use std::collections::HashMap;

use common::record::{self, Lines, Row};
use common::text::{join, printable};
use common::{Failure, Result};

use crate::chart::Chart;
use crate::heat::{Fabric, Meshes};
use crate::table::{Table, value};
use crate::{axis, bars, curves};

/// The columns that say what was measured. Records that differ in one belong to different series.
const KEYS: [&str; 11] = [
    "host",
    "from",
    "from_device",
    "to",
    "device",
    "transport",
    "op",
    "dir",
    "bytes",
    "qps",
    "mtu",
];
/// The first of these that the records have is drawn, unless `--columns` says otherwise.
const FIGURES: [&str; 7] = ["gbps", "p50_us", "mpps", "mean_us", "link_pct", "p99_us", "verified"];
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
        let y = match chosen {
            [] if BUCKET.into_iter().all(knows) => {
                return Ok(Self::Histogram(numbers(&BUCKET)));
            }
            [] => FIGURES.into_iter().find(|column| row.has(column)).ok_or_else(|| {
                let columns = join(row.columns(), ", ");
                row.wrong(format!("no figure to draw among {columns}; choose one with --columns"))
            })?,
            [y] => y,
            _ => return Ok(Self::Curves(Numbers::of(chosen.iter().cloned()))),
        };
        Ok(match ["at_s", "bytes"].into_iter().find(|&x| knows(x) && x != y) {
            _ if row.has("from") && row.has("to") => Self::Mesh(Meshes::of(y, fabric)),
            Some(x) => Self::Curves(Numbers { x_is_a_guess: true, ..numbers(&[x, y]) }),
            None => Self::Bars(numbers(&[y])),
        })
    }

    fn chart(self, height: usize) -> Result<Chart> {
        Ok(match self {
            Self::Mesh(meshes) => Chart::Heat(meshes.finish()?),
            Self::Histogram(numbers) => Chart::Bars(bars::histogram(&numbers.table()?, height)?),
            Self::Curves(numbers) if numbers.x_is_a_guess && numbers.has_one_x() => {
                Chart::Bars(bars::one_each(&numbers.columns[1], &numbers.table()?))
            }
            Self::Curves(numbers) => {
                Chart::Curves(curves::new(&numbers.columns, &numbers.table()?)?)
            }
            Self::Bars(numbers) => {
                Chart::Bars(bars::one_each(&numbers.columns[0], &numbers.table()?))
            }
        })
    }
}

#[derive(Default)]
struct Numbers {
    columns: Vec<String>,
    x_is_a_guess: bool,
    /// Each series' file and [`KEYS`] in words, and its index.
    series: HashMap<Vec<String>, usize>,
    rows: Vec<(usize, Vec<Option<f64>>)>,
}

impl Numbers {
    fn of(columns: impl Iterator<Item = String>) -> Self {
        Self { columns: columns.collect(), ..Self::default() }
    }

    fn add(&mut self, file: &str, row: &Row) -> Result<()> {
        let mut key = vec![file.to_owned()];
        for column in KEYS {
            let drawn = self.columns.iter().any(|name| name == column);
            key.push(match row.text(column).filter(|_| !drawn) {
                None => String::new(),
                Some(_) if ["bytes", "qps", "mtu"].contains(&column) => {
                    format!("{column}={}", axis::size(row.number(column)?.unwrap_or_default()))
                }
                Some(text) => printable(text),
            });
        }
        let next = self.series.len();
        let series = *self.series.entry(key).or_insert(next);
        let values = self.columns.iter().map(|column| value(row, column));
        self.rows.push((series, values.collect::<Result<_>>()?));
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
        let mut keys: Vec<_> = self.series.iter().collect();
        keys.sort_by_key(|&(_, index)| index);
        let varies = |part: usize| {
            let mut known = keys.iter().map(|(key, _)| &key[part]).filter(|word| !word.is_empty());
            known.next().is_some_and(|first| known.any(|word| word != first))
        };
        let varies: Vec<_> = (0..=KEYS.len()).map(varies).collect();
        let words = |key: &[String], varying| {
            let parts = key.iter().zip(&varies).filter(|(_, varies)| **varies == varying);
            join(parts.map(|(word, _)| word).filter(|word| !word.is_empty()), " ")
        };
        let labels = keys.iter().map(|(key, _)| words(key, true)).collect();
        let mut shared = words(keys[0].0, false);
        if let Some(x) = self.rows[0].1[0].filter(|_| self.x_is_a_guess && self.has_one_x()) {
            shared += &format!(" {}={}", self.columns[0], axis::size(x));
        }
        Ok(Table {
            shared: shared.trim().into(),
            labels,
            timed: self.columns[0] == "at_s",
            rows: self.rows.clone(),
        })
    }
}
