//! What the judgement keeps of a mesh's records. A large mesh has millions of them, so ports and
//! sizes are numbered and a sample takes 16 bytes.

use std::collections::HashMap;

use super::hostlist::{self, MAX_HOSTS};

const MAX_SIZES: usize = 4096;
const MAX_PORTS: usize = 256;
/// When nearly everything fails, the first reasons say it all.
const MAX_DETAILS: usize = 100_000;
/// Links that differ by less than this factor are of one speed. A worked-out speed is not exact.
pub(super) const SAME_LINK: f32 = 1.15;

/// Begins the detail of a record whose data did not verify. No later try excuses that.
pub const BAD_DATA: &str = "bad data: ";

/// How a try went, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Health {
    Sound,
    /// Worse than healthy by more than the tolerance. The judgement finds this out.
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

pub struct Port {
    /// An index into [`Samples::hosts`].
    pub host: usize,
    pub device: String,
    /// Its link in Gb/s; 0 if unknown.
    pub link: f32,
    /// Whether a record gave the link. If not, it is the fastest that any of its flows had.
    link_is_stated: bool,
    /// With the reason.
    pub(super) obstacle: Option<(Obstacle, String)>,
}

/// The records of one test between many ports, in any order.
#[derive(Default)]
pub struct Samples {
    pub hosts: Vec<String>,
    pub ports: Vec<Port>,
    /// The message sizes in bytes. `None` is that of records that have none.
    pub sizes: Vec<Option<f64>>,
    /// Whether each flow loaded both directions.
    pub both_ways: bool,
    host_numbers: HashMap<String, usize>,
    /// Each host's indices into `ports`.
    pub(super) ports_of_host: Vec<Vec<u32>>,
    pub(super) list: Vec<Sample>,
    /// Why a pair of ports failed or missed a bound: the last reason for each way of going wrong.
    details: HashMap<([u32; 2], Health), String>,
    /// The flows that an obstacle stopped say nothing more, and are only counted.
    pub(super) obstructed_flows: usize,
}

impl Samples {
    /// A port's number. They count from 0, in the order in which they are first named.
    pub(super) fn port(&mut self, name: &str, device: &str) -> Result<u32, String> {
        let host = match self.host_numbers.get(name) {
            Some(&host) => host,
            None if self.hosts.len() == MAX_HOSTS => return Err(hostlist::too_many()),
            None => {
                self.host_numbers.insert(name.into(), self.hosts.len());
                self.hosts.push(name.into());
                self.ports_of_host.push(Vec::new());
                self.hosts.len() - 1
            }
        };
        let known = &mut self.ports_of_host[host];
        if let Some(&port) = known.iter().find(|&&it| self.ports[it as usize].device == device) {
            return Ok(port);
        }
        if known.len() == MAX_PORTS {
            return Err(format!("a host has at most {MAX_PORTS} ports"));
        }
        known.push(self.ports.len() as u32);
        let device = device.into();
        self.ports.push(Port { host, device, link: 0.0, link_is_stated: false, obstacle: None });
        Ok(self.ports.len() as u32 - 1)
    }

    /// A port's host and device.
    pub fn names(&self, port: u32) -> [&str; 2] {
        let port = &self.ports[port as usize];
        [&self.hosts[port.host], &port.device]
    }

    pub fn hosts_of(&self, ports: [u32; 2]) -> [usize; 2] {
        ports.map(|port| self.ports[port as usize].host)
    }

    /// Some hosts as Slurm would list them.
    pub fn host_list(&self, hosts: &[usize]) -> String {
        hostlist::compress(&hosts.iter().map(|&host| &*self.hosts[host]).collect::<Vec<_>>())
    }

    /// `stated` is the port's own link, and `shared` the slower of a flow's two.
    pub(super) fn note_link(&mut self, port: u32, stated: Option<f64>, shared: Option<f64>) {
        let port = &mut self.ports[port as usize];
        let usable = |link: Option<f64>| link.map(|it| it as f32).filter(|it| it.is_normal());
        if let Some(link) = usable(stated) {
            let before = if port.link_is_stated { port.link } else { 0.0 };
            (port.link, port.link_is_stated) = (link.max(before), true);
        } else if let Some(link) = usable(shared) {
            if !port.link_is_stated && link > port.link * SAME_LINK {
                port.link = link;
            }
        }
    }

    /// Takes the detail of a record that failed, and says whether it names an obstacle at either
    /// port. If it does, the record is counted, and is not to be added.
    pub(super) fn add_if_obstructed(&mut self, ports: [u32; 2], detail: &str) -> bool {
        for port in ports {
            let [host, device] = self.names(port);
            for obstacle in [Obstacle::Host, Obstacle::Port] {
                if let Some(why) = detail.strip_prefix(&obstacle.prefix(host, device)) {
                    let known = &mut self.ports[port as usize].obstacle;
                    known.get_or_insert_with(|| (obstacle, why.into()));
                    self.obstructed_flows += 1;
                    return true;
                }
            }
        }
        false
    }

    pub(super) fn note_detail(&mut self, ports: [u32; 2], health: Health, detail: String) {
        if self.details.len() < MAX_DETAILS {
            let kept = self.details.entry((ports, health)).or_default();
            if !kept.starts_with(BAD_DATA) {
                *kept = detail;
            }
        }
    }

    /// Why a try between these ports went that way; empty if no record said.
    pub(super) fn detail(&self, ports: [u32; 2], health: Health) -> String {
        self.details.get(&(ports, health)).cloned().unwrap_or_default()
    }

    /// Forgets the flows, and keeps the numbers of the hosts, ports and sizes.
    pub(super) fn clear(&mut self) {
        self.list.clear();
        self.details.clear();
        self.obstructed_flows = 0;
        for port in &mut self.ports {
            port.obstacle = None;
        }
    }

    /// Adds a record from the client's port to the server's, by its `try`, its `bytes` and its
    /// figure. The error says what is wrong with the record.
    pub(super) fn add(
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
