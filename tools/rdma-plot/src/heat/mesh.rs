//! One file's records of a mesh. Each is kept twice: as a measurement, for its cell, and as a
//! sample, for the judgement. A record is read as `rdma-mesh --suspects` reads it with no bounds.

use common::Result;
use common::blame::{Comparison, Criteria, Ledger};
use common::record::Row;

use crate::table::value;

/// The column that is drawn.
pub(super) struct Figure {
    pub(super) column: String,
    pub(super) higher_is_better: bool,
}

impl Figure {
    pub(super) fn of(column: &str) -> Self {
        let higher_is_better =
            ["gbps", "mpps", "link_pct", "messages"].iter().any(|rate| column.contains(rate));
        Self { column: column.into(), higher_is_better }
    }

    pub(super) fn comparison(&self) -> Comparison {
        Comparison::new(self.higher_is_better)
    }

    /// Whether every flow that ran has it. Other columns may be unknown with nothing wrong.
    fn is_always_known(&self) -> bool {
        ["gbps", "p50_us"].contains(&self.column.as_str())
    }
}

#[derive(Clone, Copy)]
pub(super) struct Measurement {
    pub(super) ports: [u32; 2],
    pub(super) bytes: u32,
    /// NaN for a failure.
    pub(super) value: f32,
    /// 0 outside a burn-in.
    pub(super) pass: u32,
}

pub(super) struct Mesh {
    pub(super) file: String,
    pub(super) measurements: Vec<Measurement>,
    pub(super) ledger: Ledger,
}

impl Mesh {
    pub(super) fn new(file: &str, criteria: Criteria) -> Self {
        Self { file: file.into(), measurements: Vec::new(), ledger: Ledger::new(criteria) }
    }

    pub(super) fn add(&mut self, row: &Row, figure: &Figure) -> Result<()> {
        let ports = self.ledger.ports(row)?;
        let failed = row.text("verdict").is_some_and(|word| word.eq_ignore_ascii_case("FAIL"));
        let (value, bytes) = (value(row, &figure.column)?, row.number("bytes")?);
        if value.is_none() && !failed && !figure.is_always_known() {
            return Ok(());
        }
        if value.is_some() || failed {
            let (bytes, value) = (bytes.unwrap_or(0.0) as u32, value.unwrap_or(f64::NAN) as f32);
            let pass = row.number("pass")?.unwrap_or(0.0) as u32;
            self.measurements.push(Measurement { ports, bytes, value, pass });
        }
        self.ledger.add(row)
    }
}
