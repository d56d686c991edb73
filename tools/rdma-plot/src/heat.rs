//! A mesh as a heat map: a row for each host that flows go from, a column for each that they go to.

use std::collections::{BTreeMap, HashMap};

use common::record::Row;
use common::text::printable;
use common::{Failure, Result};

use crate::axis::number;
use crate::gather::value;

const MAX_HOSTS: usize = 4096;
/// The least share of the median for each shade but the last two, which are the rest and failure.
const SHARES: [f32; 4] = [0.9, 0.75, 0.5, 0.25];
pub(crate) const SHADES: [&str; 6] = [">=90%", "75-90%", "50-75%", "25-50%", "<25%", "failed"];
const FAILED: usize = 5;
/// From this shade on, a row is remarked on.
const SLOW: usize = 2;

pub(crate) struct Heat {
    pub(crate) maps: Vec<Map>,
    /// What the shades are shares of.
    pub(crate) scale: String,
}

pub(crate) struct Map {
    pub(crate) title: String,
    pub(crate) hosts: Vec<String>,
    /// Row by row: the worst rail's index into [`SHADES`].
    shades: Vec<Option<u8>>,
    /// For each host, the ways in which it is bad with most others.
    remarks: Vec<String>,
}

/// A map with its hosts in groups, so that it fits.
pub(crate) struct Grid<'a> {
    map: &'a Map,
    pub(crate) group: usize,
}

impl Map {
    pub(crate) fn at_most(&self, side: usize) -> Grid<'_> {
        Grid { map: self, group: self.hosts.len().div_ceil(side) }
    }
}

impl Grid<'_> {
    /// The first host of each group.
    pub(crate) fn labels(&self) -> Vec<&str> {
        self.map.hosts.iter().step_by(self.group).map(String::as_str).collect()
    }

    fn members(&self, group: usize) -> std::ops::Range<usize> {
        group * self.group..self.map.hosts.len().min((group + 1) * self.group)
    }

    /// The worst between two groups.
    pub(crate) fn shade(&self, row: usize, column: usize) -> Option<usize> {
        let line = |from| &self.map.shades[from * self.map.hosts.len()..][self.members(column)];
        self.members(row).flat_map(line).max().copied().flatten().map(usize::from)
    }

    pub(crate) fn remarks(&self, row: usize) -> impl Iterator<Item = &str> {
        self.map.remarks[self.members(row)].iter().map(String::as_str).filter(|r| !r.is_empty())
    }

    pub(crate) fn caption(&self) -> String {
        let groups = format!("; a cell is the worst of {0} by {0} hosts", self.group);
        format!("rows: from; columns: to{}", if self.group > 1 { &groups } else { "" })
    }
}

#[derive(Clone, Copy)]
struct Flow {
    /// Indices of hosts, and of their devices' names.
    hosts: [u32; 2],
    devices: [u32; 2],
    bytes: u32,
    /// Higher is better, so a time is inverted. Negative for a failure.
    merit: f32,
}

#[derive(Default)]
struct Names(HashMap<String, u32>);

impl Names {
    fn index(&mut self, name: &str) -> u32 {
        let next = self.0.len() as u32;
        self.0.get(name).copied().unwrap_or_else(|| *self.0.entry(name.into()).or_insert(next))
    }

    fn list(&self) -> Vec<String> {
        let mut names = vec![String::new(); self.0.len()];
        self.0.iter().for_each(|(name, &index)| names[index as usize] = printable(name));
        names
    }
}

#[derive(Default)]
struct Mesh {
    file: String,
    hosts: Names,
    devices: Names,
    flows: Vec<Flow>,
}

/// The flows of each file.
pub(crate) struct Meshes {
    column: String,
    higher_is_better: bool,
    files: Vec<Mesh>,
}

impl Meshes {
    pub(crate) fn of(column: &str) -> Self {
        let higher_is_better =
            ["gbps", "mpps", "link_pct", "messages"].iter().any(|rate| column.contains(rate));
        Self { column: column.into(), higher_is_better, files: Vec::new() }
    }

    pub(crate) fn add(&mut self, file: &str, row: &Row) -> Result<()> {
        let (Some(from), Some(to)) = (row.text("from"), row.text("to")) else {
            return Err(row.wrong("a record of a mesh needs from and to"));
        };
        let failed = row.text("verdict").is_some_and(|word| word.eq_ignore_ascii_case("FAIL"));
        let merit = match value(row, &self.column)? {
            Some(value) => self.inverted_if_cost(value as f32),
            None if failed => -1.0,
            None => return Ok(()),
        };
        if self.files.last().is_none_or(|mesh| mesh.file != file) {
            self.files.push(Mesh { file: file.into(), ..Mesh::default() });
        }
        let last = self.files.len() - 1;
        let mesh = &mut self.files[last];
        let hosts = [from, to].map(|host| mesh.hosts.index(host));
        if mesh.hosts.0.len() > MAX_HOSTS {
            return Err(row.wrong(format_args!("a heat map holds at most {MAX_HOSTS} hosts")));
        }
        let devices = ["from_device", "to_device"].map(|end| row.text(end).unwrap_or(""));
        let devices = devices.map(|device| mesh.devices.index(device));
        let bytes = row.number("bytes")?.unwrap_or(0.0) as u32;
        mesh.flows.push(Flow { hosts, devices, bytes, merit });
        Ok(())
    }

    fn inverted_if_cost(&self, value: f32) -> f32 {
        if self.higher_is_better { value } else { value.recip() }
    }

    /// Several maps share the best of their medians, so that they can be compared.
    pub(crate) fn finish(mut self) -> Result<Heat> {
        let column = &self.column;
        if self.files.is_empty() {
            return Err(Failure::usage(format!("{column} is unknown in every record")));
        }
        self.files.iter_mut().for_each(Mesh::keep_best_tries);
        let median = self.files.iter().filter_map(Mesh::median).reduce(f32::max);
        let figure = |merit| number(self.inverted_if_cost(merit).into());
        let scale = match (median.map(figure), self.higher_is_better) {
            (None, _) => "every flow failed".into(),
            (Some(median), true) => format!("{column} as a share of the median, {median}"),
            (Some(median), false) => format!("the median, {median}, as a share of {column}"),
        };
        let map = |mesh: &Mesh| mesh.map(column, median.unwrap_or(0.0), &figure);
        Ok(Heat { maps: self.files.iter().map(map).collect(), scale })
    }
}

fn middle(mut flows: Vec<Flow>) -> Option<Flow> {
    flows.sort_by(|a, b| a.merit.total_cmp(&b.merit));
    flows.get(flows.len() / 2).copied()
}

fn shade(flow: &Flow, median: f32) -> usize {
    let below = SHARES.iter().filter(|&&share| flow.merit < share * median).count();
    if flow.merit < 0.0 { FAILED } else { below }
}

impl Mesh {
    /// Leaves, for each pair of hosts, the worst rail's best try at the largest size.
    fn keep_best_tries(&mut self) {
        let largest = self.flows.iter().map(|flow| flow.bytes).max().unwrap_or(0);
        self.flows.retain(|flow| flow.bytes == largest || flow.merit < 0.0);
        let key = |flow: &Flow| (flow.hosts, flow.devices);
        self.flows.sort_unstable_by(|a, b| key(a).cmp(&key(b)).then(b.merit.total_cmp(&a.merit)));
        self.flows.dedup_by_key(|flow| key(flow));
        self.flows.sort_by(|a, b| a.hosts.cmp(&b.hosts).then(a.merit.total_cmp(&b.merit)));
        let no_device = self.devices.index("");
        self.flows.dedup_by(|other, worst| {
            let same = other.hosts == worst.hosts;
            // No one device is to blame when another is about as bad.
            if same && other.merit <= worst.merit.max(0.0) / SHARES[0] {
                worst.devices = [no_device; 2];
            }
            same
        });
    }

    /// The middle flow from (`end` 0) or to (1) each host.
    fn middles(&self, end: usize) -> Vec<Option<Flow>> {
        let mut by_host = vec![Vec::new(); self.hosts.0.len()];
        self.flows.iter().for_each(|flow| by_host[flow.hosts[end] as usize].push(*flow));
        by_host.into_iter().map(middle).collect()
    }

    /// The device that most of each host's slow flows use, from (`end` 0) or to (1) it.
    fn slow_devices(&self, end: usize, median: f32) -> Vec<usize> {
        let mut counts = vec![BTreeMap::<u32, u32>::new(); self.hosts.0.len()];
        for flow in self.flows.iter().filter(|flow| shade(flow, median) >= SLOW) {
            *counts[flow.hosts[end] as usize].entry(flow.devices[end]).or_default() += 1;
        }
        let commonest = |counts: BTreeMap<_, _>| counts.into_iter().max_by_key(|entry| entry.1);
        counts
            .into_iter()
            .map(|counts| commonest(counts).map_or(0, |entry| entry.0 as usize))
            .collect()
    }

    /// The median of the rows' medians, which one bad host in three does not move.
    fn median(&self) -> Option<f32> {
        let rows = self.middles(0).into_iter().flatten().filter(|flow| flow.merit >= 0.0);
        let any = || middle(self.flows.iter().copied().filter(|flow| flow.merit >= 0.0).collect());
        middle(rows.collect()).or_else(any).map(|flow| flow.merit)
    }

    fn map(&self, column: &str, median: f32, figure: &dyn Fn(f32) -> String) -> Map {
        let (names, devices) = (self.hosts.list(), self.devices.list());
        let mut order: Vec<_> = (0..names.len()).collect();
        order.sort_by_cached_key(|&host| natural(&names[host]));
        let mut place = vec![0; names.len()];
        order.iter().enumerate().for_each(|(at, &host)| place[host] = at);
        let mut shades = vec![None; names.len() * names.len()];
        for flow in &self.flows {
            let [row, column] = flow.hosts.map(|host| place[host as usize]);
            shades[row * names.len() + column] = Some(shade(flow, median) as u8);
        }
        let middles = [self.middles(0), self.middles(1)];
        let slow_devices = [0, 1].map(|end| self.slow_devices(end, median));
        let remark = |&host: &usize| {
            let side = |(end, word)| {
                let flow = middles.get::<usize>(end)?[host].filter(|f| shade(f, median) >= SLOW)?;
                let device = &devices[slow_devices[end][host]];
                let result = if flow.merit < 0.0 { "failed".into() } else { figure(flow.merit) };
                Some(format!("{word} {} {device}", names[host]).trim().to_owned() + ": " + &result)
            };
            ["from", "to"].into_iter().enumerate().filter_map(side).collect::<Vec<_>>().join("; ")
        };
        let title = format!("{column} between {} hosts  {}", names.len(), self.file);
        Map {
            title: title.trim().into(),
            hosts: order.iter().map(|&host| names[host].clone()).collect(),
            shades,
            remarks: order.iter().map(remark).collect(),
        }
    }
}

/// Sorts `gpu9` before `gpu10`.
fn natural(name: &str) -> Vec<u8> {
    let pieces = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let padded = |piece: &[u8]| {
        let zeros = if piece[0].is_ascii_digit() { 20usize.saturating_sub(piece.len()) } else { 0 };
        [&vec![b'0'; zeros], piece].concat()
    };
    pieces.flat_map(padded).collect()
}
