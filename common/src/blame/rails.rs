//! Which rail each flow is on, and how fast its link is meant to be.
//!
//! Records do not name a rail. Ports that flows join are on one, whatever their devices are called,
//! and it takes their commonest name. Only when most flows join two devices that nearly every host
//! has is the run one across rails, and then names alone decide.

use std::collections::HashMap;

use super::order::place;
use super::samples::{SAME_LINK, Samples};

#[derive(Default)]
pub(super) struct Rails {
    /// Each rail's device. The first is empty, for the ports that are on no rail.
    devices: Vec<String>,
    /// Each port's index into `devices`.
    of_port: Vec<usize>,
    /// The link that each port is held to, in Gb/s; 0 if unknown.
    links: Vec<f32>,
}

impl Rails {
    pub(super) fn of(samples: &Samples) -> Self {
        let (names, name_of_port) = numbered_names(samples);
        let mut hosts_with = vec![0; names.len()];
        for &name in &name_of_port {
            hosts_with[name] += 1;
        }
        let is_common = |name: usize| 2 * hosts_with[name] > samples.hosts.len();
        let joins_rails = |ports: [u32; 2]| {
            let [from, to] = ports.map(|port| name_of_port[port as usize]);
            from != to && is_common(from) && is_common(to)
        };
        let across = samples.list.iter().filter(|sample| joins_rails(sample.ports)).count();
        let chosen = if samples.ports.len() == samples.hosts.len() {
            let commonest = (0..names.len()).max_by_key(|&name| (hosts_with[name], names[name]));
            vec![commonest.unwrap_or(0); name_of_port.len()]
        } else if 2 * across > samples.list.len() || joins_own_ports(samples) {
            name_of_port
        } else {
            commonest_in_company(samples, &name_of_port, &hosts_with)
        };
        let mut rails = Self { devices: vec![String::new()], ..Self::default() };
        for name in chosen {
            let is_rail = hosts_with[name] > 1 && hosts_with[name] * 4 > samples.hosts.len();
            let device = if is_rail { names[name] } else { "" };
            rails.of_port.push(place(&mut rails.devices, |it| it == device, device.into()));
        }
        rails.links = rails.designed_links(samples);
        rails
    }

    /// A flow's two rails, which differ only across rails. A port on no rail takes its partner's.
    pub(super) fn of_flow(&self, ports: [u32; 2]) -> [usize; 2] {
        match ports.map(|port| self.of_port[port as usize]) {
            [0, only] | [only, 0] => [only, only],
            [from, to] if from != to && self.devices[from] > self.devices[to] => [to, from],
            rails => rails,
        }
    }

    /// The names of a flow's rails. The second is empty unless it is another.
    pub(super) fn names(&self, [one, other]: [usize; 2]) -> [&str; 2] {
        [&self.devices[one], if one == other { "" } else { &self.devices[other] }]
    }

    /// The slower of a flow's two links; 0 if neither is known.
    pub(super) fn link(&self, ports: [u32; 2]) -> f32 {
        let [from, to] = ports.map(|port| self.links[port as usize]);
        if from == 0.0 || to == 0.0 { from.max(to) } else { from.min(to) }
    }

    /// A link that has trained down must not excuse itself. So a port is held to the commonest
    /// link of its rail, unless it is one of a group: a quarter of the rail, or two hosts that have
    /// that link on all of their several ports.
    fn designed_links(&self, samples: &Samples) -> Vec<f32> {
        let mut speeds = vec![0.0];
        let mut speed_of_port = Vec::new();
        for port in &samples.ports {
            let is_same = |it: &f32| port.link <= it * SAME_LINK && *it <= port.link * SAME_LINK;
            speed_of_port.push(place(&mut speeds, is_same, port.link));
        }
        let mut links = vec![0.0; samples.ports.len()];
        for rail in 0..self.devices.len() {
            let ports = || (0..samples.ports.len()).filter(|&port| self.of_port[port] == rail);
            let (mut count, mut whole_hosts) = (vec![0; speeds.len()], vec![0; speeds.len()]);
            for port in ports() {
                let (speed, all) =
                    (speed_of_port[port], &samples.ports_of_host[samples.ports[port].host]);
                let is_whole = all.iter().all(|&other| speed_of_port[other as usize] == speed);
                count[speed] += 1;
                whole_hosts[speed] += usize::from(all.len() > 1 && is_whole);
            }
            let by_count = |a: &usize, b: &usize| {
                count[*a].cmp(&count[*b]).then(speeds[*a].total_cmp(&speeds[*b]))
            };
            let usual =
                (1..speeds.len()).filter(|&speed| count[speed] > 0).max_by(by_count).unwrap_or(0);
            let all: usize = count[1..].iter().sum();
            for port in ports() {
                let own = speed_of_port[port];
                let is_group = count[own] >= 2 && 4 * count[own] >= all || whole_hosts[own] >= 2;
                let stands = own != 0 && (is_group || speeds[own] > speeds[usual]);
                links[port] = speeds[if stands { own } else { usual }];
            }
        }
        links
    }
}

/// The devices' names, and each port's index into them.
fn numbered_names(samples: &Samples) -> (Vec<&str>, Vec<usize>) {
    let (mut names, mut numbers, mut of_port) = (Vec::new(), HashMap::new(), Vec::new());
    for port in &samples.ports {
        let number = *numbers.entry(port.device.clone()).or_insert(names.len());
        if number == names.len() {
            names.push(port.device.as_str());
        }
        of_port.push(number);
    }
    (names, of_port)
}

/// For each port, one of those that flows join it to. It is the same one for them all.
fn companies(samples: &Samples) -> Vec<usize> {
    fn root(parents: &mut [usize], mut port: usize) -> usize {
        while parents[port] != port {
            parents[port] = parents[parents[port]];
            port = parents[port];
        }
        port
    }
    let mut parents: Vec<_> = (0..samples.ports.len()).collect();
    for sample in &samples.list {
        let [from, to] = sample.ports.map(|port| root(&mut parents, port as usize));
        parents[from.max(to)] = from.min(to);
    }
    (0..parents.len()).map(|port| root(&mut parents, port)).collect()
}

/// Whether flows lead from one port of a host to another, as they do only across rails.
fn joins_own_ports(samples: &Samples) -> bool {
    let companies = companies(samples);
    samples.ports_of_host.iter().any(|ports| {
        let company = |at: usize| companies[ports[at] as usize];
        (1..ports.len()).any(|at| (0..at).any(|before| company(before) == company(at)))
    })
}

/// For each port, the name that most of the ports joined to it have.
fn commonest_in_company(samples: &Samples, names: &[usize], hosts_with: &[usize]) -> Vec<usize> {
    let companies = companies(samples);
    let mut tallies: Vec<Vec<(usize, usize)>> = vec![Vec::new(); names.len()];
    for (&company, &name) in companies.iter().zip(names) {
        let at = place(&mut tallies[company], |it| it.0 == name, (name, 0));
        tallies[company][at].1 += 1;
    }
    let commonest = |company: usize| {
        let best = tallies[company].iter().max_by_key(|(name, count)| (count, hosts_with[*name]));
        best.map_or(0, |(name, _)| *name)
    };
    companies.into_iter().map(commonest).collect()
}
