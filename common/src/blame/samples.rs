//! What the judgement keeps of a mesh's records. A large mesh has millions of them, so ports and
//! sizes are numbered and a sample takes 16 bytes.

use std::collections::{BTreeMap, HashMap};

const MAX_SIZES: usize = 4096;

/// Begins the detail of a record whose data did not verify. No later try excuses that.
pub const BAD_DATA: &str = "bad data: ";

/// How a try went, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Health {
    Sound,
    /// Worse than the median by more than the tolerance. The judgement finds this out.
    Slow,
    MissedBound,
    /// It gave no figure.
    Failed,
    /// Its data did not verify.
    Corrupt,
}

/// What kept flows from running at all. A record's detail begins by naming it, which is how the
/// other end of the flow escapes blame.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Obstacle {
    Host,
    Port,
}

impl Obstacle {
    /// How such a detail begins. Saved records hold these words, so they never change.
    pub fn prefix(self, host: &str, device: &str) -> String {
        match self {
            Self::Host => format!("{host} is unreachable: "),
            Self::Port if device.is_empty() => format!("{host} is unusable: "),
            Self::Port => format!("{host} {device} is unusable: "),
        }
    }
}

/// One size of one try from one port to another.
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

/// The records of one test between many ports, in any order.
#[derive(Default)]
pub struct Samples {
    ports: Vec<(String, String)>,
    port_numbers: HashMap<String, u32>,
    sizes: Vec<Option<f64>>,
    pub(super) list: Vec<Sample>,
    /// By port, with the reason.
    pub(super) obstacles: BTreeMap<u32, (Obstacle, String)>,
    /// The flows that an obstacle stopped say nothing more, and are only counted.
    pub(super) obstructed_flows: usize,
}

impl Samples {
    /// A port's number. They count from 0, in the order in which they are first named.
    pub fn port(&mut self, host: &str, device: &str) -> u32 {
        *self.port_numbers.entry([host, "\n", device].concat()).or_insert_with(|| {
            self.ports.push((host.into(), device.into()));
            self.ports.len() as u32 - 1
        })
    }

    /// Each port's host and device, by its number.
    pub fn ports(&self) -> &[(String, String)] {
        &self.ports
    }

    /// The message sizes in bytes, by their numbers. `None` is that of records that have none.
    pub fn sizes(&self) -> &[Option<f64>] {
        &self.sizes
    }

    /// Takes the detail of a record that failed, and says whether it names an obstacle at either
    /// port. If it does, the record is counted, and is not to be added.
    pub fn add_if_obstructed(&mut self, ports: [u32; 2], detail: &str) -> bool {
        for port in ports {
            let (host, device) = &self.ports[port as usize];
            for obstacle in [Obstacle::Host, Obstacle::Port] {
                if let Some(why) = detail.strip_prefix(&obstacle.prefix(host, device)) {
                    self.obstacles.entry(port).or_insert_with(|| (obstacle, why.into()));
                    self.obstructed_flows += 1;
                    return true;
                }
            }
        }
        false
    }

    /// Adds a record from the client's port to the server's, by its `try`, its `bytes` and its
    /// figure. The error says what is wrong with the record.
    pub fn add(
        &mut self,
        ports: [u32; 2],
        attempt: Option<f64>,
        bytes: Option<f64>,
        figure: Option<f64>,
        health: Health,
    ) -> Result<(), String> {
        let attempt = attempt.unwrap_or(1.0);
        if !(1.0..=255.0).contains(&attempt) || attempt.fract() != 0.0 {
            return Err(format!("try is {attempt}; expected a whole number from 1 to 255"));
        }
        let value = figure.map_or(f32::NAN, |figure| figure as f32);
        let size = self.size_number(bytes)?;
        self.list.push(Sample { ports, value, size, attempt: attempt as u8, health });
        Ok(())
    }

    fn size_number(&mut self, bytes: Option<f64>) -> Result<u16, String> {
        if let Some(known) = self.sizes.iter().position(|size| *size == bytes) {
            return Ok(known as u16);
        }
        if self.sizes.len() > MAX_SIZES {
            return Err(format!("a run has at most {MAX_SIZES} sizes"));
        }
        self.sizes.push(bytes);
        Ok(self.sizes.len() as u16 - 1)
    }
}
