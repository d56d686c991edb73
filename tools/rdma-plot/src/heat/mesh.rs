//! One file's records of a mesh. Each is kept twice: as a measurement, for its cell, and as a
//! sample, for the judgement. A record is read as `rdma-mesh --suspects` reads it with no options.

use std::collections::HashMap;

use common::Result;
use common::blame::{self, BAD_DATA, Comparison, Health, Judgement, Samples};
use common::record::Row;

use crate::table::value;

const MAX_HOSTS: usize = 4096;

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
}

#[derive(Default)]
pub(super) struct Mesh {
    pub(super) file: String,
    pub(super) hosts: Vec<String>,
    host_numbers: HashMap<String, usize>,
    /// Each port's index into `hosts`.
    pub(super) host_of_port: Vec<usize>,
    pub(super) measurements: Vec<Measurement>,
    pub(super) samples: Samples,
    /// Whether the flows load both directions.
    pub(super) both_ways: bool,
}

impl Mesh {
    pub(super) fn new(file: &str) -> Self {
        Self { file: file.into(), ..Self::default() }
    }

    pub(super) fn add(&mut self, row: &Row, figure: &Figure) -> Result<()> {
        let ports = [self.port(row, "from", "from_device")?, self.port(row, "to", "to_device")?];
        let failed = row.text("verdict").is_some_and(|word| word.eq_ignore_ascii_case("FAIL"));
        let (value, bytes) = (value(row, &figure.column)?, row.number("bytes")?);
        if value.is_none() && !failed && !figure.is_always_known() {
            return Ok(());
        }
        if value.is_some() || failed {
            let (bytes, value) = (bytes.unwrap_or(0.0) as u32, value.unwrap_or(f64::NAN) as f32);
            self.measurements.push(Measurement { ports, bytes, value });
        }
        self.both_ways |= row.text("dir") == Some("both");
        let detail = row.text("detail").unwrap_or("");
        let health = if detail.starts_with(BAD_DATA) {
            Health::Corrupt
        } else if value.is_none() {
            Health::Failed
        } else if failed {
            Health::MissedBound
        } else {
            Health::Sound
        };
        if health == Health::Failed && self.samples.add_if_obstructed(ports, detail) {
            return Ok(());
        }
        let attempt = row.number("try")?;
        self.samples.add(ports, attempt, bytes, value, health).map_err(|why| row.wrong(why))
    }

    /// The number of the port that two columns of a record name.
    fn port(&mut self, row: &Row, host_column: &str, device_column: &str) -> Result<u32> {
        let Some(host) = row.text(host_column) else {
            return Err(row.wrong("a record of a mesh needs from and to"));
        };
        let port = self.samples.port(host, row.text(device_column).unwrap_or(""));
        if port as usize == self.host_of_port.len() {
            let number = *self.host_numbers.entry(host.into()).or_insert(self.hosts.len());
            if number == self.hosts.len() {
                self.hosts.push(host.into());
            }
            self.host_of_port.push(number);
        }
        if self.hosts.len() > MAX_HOSTS {
            return Err(row.wrong(format_args!("a heat map holds at most {MAX_HOSTS} hosts")));
        }
        Ok(port)
    }

    pub(super) fn judge(&mut self, figure: &Figure) -> Judgement {
        blame::judge(&mut self.samples, figure.comparison(), self.both_ways)
    }
}
