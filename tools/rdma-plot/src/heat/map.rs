//! A finished heat map. It knows no figures, only shades and remarks, and can group its hosts to
//! fit a width.

use common::blame::hostlist::natural_order;
use common::text::printable;

pub(crate) const SHADES: [&str; 6] = [">=90%", "75-90%", "50-75%", "25-50%", "<25%", "failed"];
pub(super) const FAILED: u8 = 5;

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
    /// For each host, the lines that name what is bad there.
    remarks: Vec<Vec<String>>,
    /// The lines that name what belongs to no host.
    pub(crate) footnotes: Vec<String>,
}

/// A map with its hosts in groups, so that it fits.
pub(crate) struct Grid<'a> {
    map: &'a Map,
    pub(crate) group: usize,
}

impl Map {
    /// `shades`, `remarks` and `blocks` are in the order of `hosts`. The map sorts the hosts by their
    /// block, and then by name.
    pub(super) fn new(
        title: &str,
        hosts: &[String],
        shades: &[Option<u8>],
        remarks: &[Vec<String>],
        blocks: &[Vec<bool>],
    ) -> Self {
        let names: Vec<_> = hosts.iter().map(|host| printable(host)).collect();
        let mut order: Vec<_> = (0..hosts.len()).collect();
        order.sort_by(|&a, &b| {
            blocks[b].cmp(&blocks[a]).then_with(|| natural_order(&names[a], &names[b]))
        });
        let mut map = Self {
            title: title.into(),
            hosts: Vec::new(),
            shades: Vec::new(),
            remarks: Vec::new(),
            footnotes: Vec::new(),
        };
        for &from in &order {
            map.hosts.push(names[from].clone());
            map.shades.extend(order.iter().map(|&to| shades[from * hosts.len() + to]));
            map.remarks.push(remarks[from].clone());
        }
        map
    }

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
        self.map.remarks[self.members(row)].iter().flatten().map(String::as_str)
    }

    pub(crate) fn caption(&self) -> String {
        let groups = format!("; a cell is the worst of {0} by {0} hosts", self.group);
        format!("rows: from; columns: to{}", if self.group > 1 { &groups } else { "" })
    }
}
