//! What the judgement needs of each record, in 16 bytes.

use std::collections::{BTreeMap, HashMap};

use common::record::{Record, Value, Verdict};

use super::{BAD_DATA, Obstacle, Standard};

const MAX_SIZES: usize = 4096;
/// When nearly everything fails, the first reasons say it all.
const MAX_DETAILS: usize = 100_000;

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Health {
    Sound,
    Slow,
    Missed,
    Failed,
    Corrupt,
}

#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub(super) ports: [u32; 2],
    /// NaN if unknown.
    pub(super) value: f32,
    /// An index into the sizes.
    pub(super) size: u16,
    pub(super) attempt: u8,
    pub(super) health: Health,
}

pub(super) struct Port {
    pub(super) host: String,
    pub(super) device: String,
}

pub(crate) struct Ledger {
    pub(super) standard: Standard,
    pub(super) ports: Vec<Port>,
    numbers: HashMap<String, u32>,
    pub(super) sizes: Vec<Option<f64>>,
    pub(super) samples: Vec<Sample>,
    /// Why a pair of ports failed or missed a bound.
    pub(super) details: HashMap<[u32; 2], String>,
    /// By port. The flows that an obstacle stopped say nothing more, and are only counted.
    pub(super) obstacles: BTreeMap<u32, (Obstacle, String)>,
    pub(super) obstructed: usize,
    pub(super) op: String,
    pub(super) dir: String,
}

fn text<'a>(record: &'a Record, column: &str) -> &'a str {
    if let Value::Text(text) = record.get(column) { text } else { "" }
}

impl Ledger {
    pub(crate) fn new(standard: Standard) -> Self {
        let (ports, numbers, sizes, samples, details, obstacles, op, dir) = Default::default();
        Self {
            standard,
            ports,
            numbers,
            sizes,
            samples,
            details,
            obstacles,
            obstructed: 0,
            op,
            dir,
        }
    }

    pub(crate) fn standard(&self) -> &Standard {
        &self.standard
    }

    /// A port's number. They count from 0, in the order in which they are first named.
    pub(crate) fn port(&mut self, host: &str, device: &str) -> usize {
        *self.numbers.entry([host, "\n", device].concat()).or_insert_with(|| {
            self.ports.push(Port { host: host.into(), device: device.into() });
            self.ports.len() as u32 - 1
        }) as usize
    }

    pub(crate) fn add(&mut self, record: &Record) -> Result<(), String> {
        let ends = [("from", "from_device"), ("to", "to_device")];
        let ends = ends.map(|(host, device)| (text(record, host), text(record, device)));
        if ends.iter().any(|(host, _)| host.is_empty()) {
            return Err("a flow needs both from and to".into());
        }
        let ports = ends.map(|(host, device)| self.port(host, device) as u32);
        same(&mut self.op, record, "op")?;
        same(&mut self.dir, record, "dir")?;
        let (health, detail) = self.health(record)?;
        if health == Health::Failed && self.obstruct(ports, &detail) {
            return Ok(());
        }
        if health != Health::Sound && self.details.len() < MAX_DETAILS {
            let kept = self.details.entry(ports).or_default();
            if !kept.starts_with(BAD_DATA) {
                *kept = detail;
            }
        }
        let attempt = record.get("try").number().unwrap_or(1.0);
        if !(1.0..=255.0).contains(&attempt) || attempt.fract() != 0.0 {
            return Err(format!("try is {attempt}; expected a whole number from 1 to 255"));
        }
        let value =
            record.get(self.standard.figure).number().map_or(f32::NAN, |value| value as f32);
        let size = self.size(record.get("bytes").number())?;
        self.samples.push(Sample { ports, value, size, attempt: attempt as u8, health });
        Ok(())
    }

    /// A bound that was missed in the run stands, unless other bounds are given now.
    fn health(&self, record: &Record) -> Result<(Health, String), String> {
        let verdict = match text(record, "verdict") {
            "" => Verdict::Pass,
            word => word.parse().map_err(|why| format!("verdict '{word}': {why}"))?,
        };
        let known = |column| *record.get(column) != Value::Unknown;
        let measured = known(self.standard.figure) || self.standard.columns().any(known);
        let detail = text(record, "detail");
        let missed = self.standard.bounds.missed(record);
        Ok(match verdict {
            _ if detail.starts_with(BAD_DATA) => (Health::Corrupt, detail.into()),
            _ if !measured && detail.is_empty() => (Health::Failed, "it has no figure".into()),
            _ if !measured => (Health::Failed, detail.into()),
            Verdict::Fail if self.standard.tolerance.is_some() => (Health::Missed, detail.into()),
            _ if !missed.is_empty() => (Health::Missed, missed.join("; ")),
            _ => (Health::Sound, String::new()),
        })
    }

    /// Says whether `detail` names an obstacle at either port.
    fn obstruct(&mut self, ports: [u32; 2], detail: &str) -> bool {
        for (number, obstacle) in
            ports.into_iter().flat_map(|n| [(n, Obstacle::Host), (n, Obstacle::Port)])
        {
            let Port { host, device } = &self.ports[number as usize];
            if let Some(why) = detail.strip_prefix(&obstacle.prefix(host, device)) {
                self.obstacles.entry(number).or_insert_with(|| (obstacle, why.into()));
                self.obstructed += 1;
                return true;
            }
        }
        false
    }

    fn size(&mut self, bytes: Option<f64>) -> Result<u16, String> {
        let known = self.sizes.iter().position(|size| *size == bytes);
        let index = known.unwrap_or(self.sizes.len());
        if index > MAX_SIZES {
            return Err(format!("a run has at most {MAX_SIZES} sizes"));
        }
        self.sizes.extend(known.is_none().then_some(bytes));
        Ok(index as u16)
    }
}

/// Figures of different tests have no common median.
fn same(known: &mut String, record: &Record, column: &str) -> Result<(), String> {
    match text(record, column) {
        value if known.is_empty() => *known = value.into(),
        value if value.is_empty() || value.eq_ignore_ascii_case(known) => {}
        value => {
            return Err(format!("{column} is {value}, but was {known}; judge one test at a time"));
        }
    }
    Ok(())
}
