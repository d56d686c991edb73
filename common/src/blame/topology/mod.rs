//! Which switch each host hangs on. `read` takes that from a file, and this matches it to a mesh.
//!
//! A host may have a leaf for each rail, so the switches are worked out for one rail at a time.

mod read;

use std::collections::HashMap;

use super::groups::Groups;
use super::order::sorted;
use crate::Result;
use read::Switch;

#[derive(Clone, Default)]
pub struct Topology {
    switches: Vec<Switch>,
}

/// The switches of one rail. Each has its name and the mesh's hosts beneath it, and the leaves are
/// first.
pub(super) struct Switches {
    list: Vec<(String, Vec<usize>)>,
    leaf_count: usize,
    host_count: usize,
}

/// A file often has `gpu01` for the mesh's `GPU01.example.org`, or the other way round.
fn short(name: &str) -> String {
    let is_address = name.parse::<std::net::IpAddr>().is_ok();
    name.split('.').next().filter(|_| !is_address).unwrap_or(name).to_ascii_lowercase()
}

impl Topology {
    /// Reads Slurm's topology.conf, the output of ibnetdiscover, or columns of host and switch.
    pub fn read(path: &str) -> Result<Self> {
        Ok(Self { switches: read::switches(path)? })
    }

    pub fn is_empty(&self) -> bool {
        self.switches.is_empty()
    }

    /// Each host's leaf, numbered from 0. A host that has several gets the first.
    pub fn leaves(&self, hosts: &[String]) -> Vec<Option<usize>> {
        self.switches(hosts, &vec![""; hosts.len()]).leaves()
    }

    /// `devices` has each host's device on the rail. An empty one stands for any.
    pub(super) fn switches(&self, hosts: &[String], devices: &[&str]) -> Switches {
        let mut numbers = HashMap::new();
        for (number, host) in hosts.iter().enumerate() {
            numbers.insert(host.to_ascii_lowercase(), number);
        }
        for (number, host) in hosts.iter().enumerate() {
            numbers.entry(short(host)).or_insert(number);
        }
        let number = |name: &str| {
            let by_short = || {
                numbers
                    .get(&short(name))
                    .filter(|&&it| !name.contains('.') || !hosts[it].contains('.'))
            };
            numbers.get(&name.to_ascii_lowercase()).or_else(by_short).copied()
        };
        let is_on_rail = |host: usize, device: &str| {
            device.is_empty()
                || devices[host].is_empty()
                || devices[host].split(':').next() == Some(device)
        };
        let mut cabled = Vec::new();
        for switch in &self.switches {
            let own = switch
                .hosts
                .iter()
                .filter_map(|(name, device)| number(name).filter(|&it| is_on_rail(it, device)));
            cabled.push(own.collect::<Vec<_>>());
        }
        let mut switches = Switches { list: Vec::new(), leaf_count: 0, host_count: hosts.len() };
        for (switch, own) in self.switches.iter().zip(&cabled) {
            switches.add(&switch.name, own, true);
        }
        switches.leaf_count = switches.list.len();
        for (at, switch) in
            self.switches.iter().enumerate().filter(|(_, it)| !it.children.is_empty())
        {
            let beneath = self.beneath(at).into_iter().flat_map(|at| &cabled[at]);
            switches.add(&switch.name, &beneath.copied().collect::<Vec<_>>(), false);
        }
        switches
    }

    /// A switch and all those beneath it, each once.
    fn beneath(&self, top: usize) -> Vec<usize> {
        let (mut found, mut next) = (vec![top], 0);
        while let Some(&at) = found.get(next) {
            for child in &self.switches[at].children {
                if !found.contains(child) {
                    found.push(*child);
                }
            }
            next += 1;
        }
        found
    }
}

impl Switches {
    /// Leaves with the same hosts are those of several rails, if the file does not say which.
    fn add(&mut self, name: &str, hosts: &[usize], is_leaf: bool) {
        let mut hosts: Vec<_> = sorted(hosts.len(), &|a, b| hosts[a].cmp(&hosts[b]))
            .iter()
            .map(|&at| hosts[at])
            .collect();
        hosts.dedup();
        match self.list.iter_mut().find(|(_, known)| *known == hosts) {
            Some((known, _)) if is_leaf => *known += &format!("|{name}"),
            None if !hosts.is_empty() => self.list.push((name.into(), hosts)),
            _ => {}
        }
    }

    pub(super) fn leaves(&self) -> Groups {
        let (mut leaves, mut count) = (vec![None; self.host_count], 0);
        for (_, hosts) in &self.list[..self.leaf_count] {
            let is_used = hosts.iter().any(|&host| leaves[host].is_none());
            for &host in hosts {
                leaves[host].get_or_insert(count);
            }
            count += usize::from(is_used);
        }
        leaves
    }

    /// The fewest switches that have just the hosts of `side`, but for some that are in no group.
    fn covering(&self, side: &[usize], groups: &Groups) -> Vec<usize> {
        let mut is_wanted = vec![false; self.host_count];
        for &host in side {
            is_wanted[host] = true;
        }
        let mut chosen = Vec::new();
        for at in sorted(self.list.len(), &|a, b| self.list[b].1.len().cmp(&self.list[a].1.len())) {
            let hosts = &self.list[at].1;
            let fits = hosts.iter().all(|&host| is_wanted[host] || groups[host].is_none());
            if fits && hosts.iter().any(|&host| is_wanted[host]) {
                for &host in hosts {
                    is_wanted[host] = false;
                }
                chosen.push(at);
            }
        }
        chosen
    }

    /// The switches of a cut's own side, and the other side's too if the fault may as well be
    /// there. The sides gain the hosts of their switches that the flows could not place.
    pub(super) fn name_cut(&self, sides: &mut [Vec<usize>; 2], groups: &Groups) -> String {
        let covers = sides.each_ref().map(|side| self.covering(side, groups));
        for (side, cover) in sides.iter_mut().zip(&covers) {
            side.extend(
                cover.iter().flat_map(|&at| &self.list[at].1).filter(|&&it| groups[it].is_none()),
            );
        }
        let is_leaf = |at: usize| at < self.leaf_count;
        let is_rival = match (&covers[0][..], &covers[1][..]) {
            ([own], [other]) => is_leaf(*own) == is_leaf(*other),
            (own, others) => !own.is_empty() && others.len() == 1,
        };
        let named = covers[0].iter().chain(covers[1].iter().filter(|_| is_rival));
        named.map(|&at| self.list[at].0.as_str()).collect::<Vec<_>>().join(",")
    }
}
