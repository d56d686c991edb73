//! Which ports to watch, and one look at all of them.
//!
//! The ports are listed anew for each look, since devices come and go. What a look reads follows
//! from the columns that are printed or judged.

use std::collections::BTreeMap;
use std::time::Instant;

use common::host::counters::{CountedPort, Reading};
use common::text::join;
use common::{Failure, Result};

/// One port at one moment.
pub(crate) struct Sample {
    pub(crate) taken: Instant,
    pub(crate) reading: Reading,
    pub(crate) gbps: Option<f64>,
    pub(crate) state: Option<String>,
    pub(crate) firmware: Option<String>,
}

impl Sample {
    /// That of a port which is not there.
    pub(crate) fn absent() -> Self {
        let (taken, reading) = (Instant::now(), Reading::default());
        Self { taken, reading, gbps: None, state: None, firmware: None }
    }
}

/// By the port's name.
pub(crate) type Samples = BTreeMap<String, Sample>;

#[derive(Clone)]
pub(crate) struct Sampler {
    /// `None` for all the ports that there are at the time.
    pub(crate) ports: Option<Vec<String>>,
    /// The tool's columns that are printed or judged.
    pub(crate) columns: Vec<&'static str>,
    /// The counts that those need.
    pub(crate) counts: Vec<&'static str>,
    pub(crate) is_raw: bool,
}

impl Sampler {
    pub(crate) fn sample(&self) -> Samples {
        let mut samples = Samples::new();
        for port in CountedPort::all() {
            let name = port.to_string();
            if self.ports.as_ref().is_none_or(|names| names.contains(&name)) {
                samples.insert(name, self.sample_one(&port));
            }
        }
        samples
    }

    fn sample_one(&self, port: &CountedPort) -> Sample {
        let wants = |column| self.columns.contains(&column);
        Sample {
            taken: Instant::now(),
            reading: if self.is_raw { port.read_all() } else { port.read(&self.counts) },
            gbps: (wants("link_pct") || wants("link_gbps")).then(|| port.gbps()).flatten(),
            state: wants("state").then(|| port.state()).flatten(),
            firmware: wants("firmware").then(|| port.firmware()).flatten(),
        }
    }
}

/// The ports that `names` stand for now. Each name must have one.
pub(crate) fn select(names: Option<&[String]>) -> Result<Option<Vec<String>>> {
    let all = CountedPort::all();
    if all.is_empty() {
        // With no device in sysfs, this opens none and only finds the reason.
        common::host::all_ports(&[])?;
        return Err(Failure::could_not_start("sysfs shows no RDMA port").remedy("mount /sys"));
    }
    let Some(names) = names else { return Ok(None) };
    let mut ports = Vec::new();
    for name in names {
        let earlier = ports.len();
        ports.extend(all.iter().filter(|port| port.is_called(name)).map(CountedPort::to_string));
        if ports.len() == earlier {
            let cause = format!("no RDMA device, port or netdev is called '{name}'");
            let remedy = format!("use one of {}", join(&all, ", "));
            return Err(Failure::could_not_start(cause).remedy(remedy));
        }
    }
    Ok(Some(ports))
}
