//! What a healthy flow reaches, for each rail and size.
//!
//! It is the median of the ports' own medians. One bad port in three spoils two flows in three,
//! which would move the median of the flows, but does not move this. Only first tries count, since
//! only suspects run again.

use std::collections::{HashMap, HashSet};

use super::comparison::Comparison;
use super::samples::Samples;

/// The index of the rail of the ports that have none of their own. Its name is empty.
const SHARED_RAIL: usize = 0;

pub(super) struct Rail {
    pub(super) device: String,
    /// For each size; NaN where no flow has a figure.
    pub(super) medians: Vec<f32>,
}

pub(super) struct Medians {
    pub(super) rails: Vec<Rail>,
    /// Each port's index into `rails`.
    rail_of_port: Vec<usize>,
}

impl Medians {
    pub(super) fn of(samples: &Samples, comparison: Comparison) -> Self {
        let names = rail_names(samples.ports());
        let mut rail_of_port = Vec::new();
        for (_, device) in samples.ports() {
            rail_of_port.push(names.binary_search(&device.as_str()).unwrap_or(SHARED_RAIL));
        }
        let new_rail = |&name: &&str| Rail { device: name.into(), medians: Vec::new() };
        let mut rails: Vec<_> = names.iter().map(new_rail).collect();
        for size in 0..samples.sizes().len() {
            let mut by_rail = vec![Vec::new(); rails.len()];
            for (values, &rail) in figures_by_port(samples, size).iter_mut().zip(&rail_of_port) {
                if !values.is_empty() {
                    by_rail[rail].push(median(comparison, values));
                }
            }
            for (rail, values) in rails.iter_mut().zip(&mut by_rail) {
                rail.medians.push(median(comparison, values));
            }
        }
        Self { rails, rail_of_port }
    }

    /// The rail that a flow is compared with. An oddly named port takes its partner's.
    pub(super) fn rail(&self, ports: [u32; 2]) -> &Rail {
        let [from, to] = ports.map(|port| self.rail_of_port[port as usize]);
        &self.rails[if from == SHARED_RAIL { to } else { from }]
    }

    pub(super) fn at(&self, ports: [u32; 2], size: u16) -> f32 {
        self.rail(ports).medians[usize::from(size)]
    }
}

/// Rails may differ in speed, so a device that most hosts have is compared only with its like.
/// Where each host has one port, its name means nothing. The names are sorted.
fn rail_names(ports: &[(String, String)]) -> Vec<&str> {
    let mut hosts = HashSet::new();
    let mut hosts_with: HashMap<&str, usize> = HashMap::new();
    for (host, device) in ports {
        hosts.insert(host);
        *hosts_with.entry(device).or_default() += 1;
    }
    let mut names = vec![""];
    for (device, count) in hosts_with {
        if ports.len() > hosts.len() && 2 * count > hosts.len() && !device.is_empty() {
            names.push(device);
        }
    }
    names.sort_unstable();
    names
}

fn figures_by_port(samples: &Samples, size: usize) -> Vec<Vec<f32>> {
    let mut by_port = vec![Vec::new(); samples.ports().len()];
    for sample in &samples.list {
        if usize::from(sample.size) == size && sample.attempt == 1 && !sample.value.is_nan() {
            for port in sample.ports {
                by_port[port as usize].push(sample.value);
            }
        }
    }
    by_port
}

/// The better of the two in the middle, so that half may be bad.
fn median(comparison: Comparison, values: &mut [f32]) -> f32 {
    match values.len() {
        0 => f32::NAN,
        count => *values.select_nth_unstable_by(count / 2, |a, b| comparison.rank(*a, *b)).1,
    }
}
