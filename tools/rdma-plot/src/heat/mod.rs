//! A mesh as a heat map: a row for each host that flows go from, a column for each that they go to.
//!
//! `mesh` gathers each file's records, `cells` shades them, and `marks` names the suspects. The
//! medians and the suspects are those of `common::blame`, as in rdma-mesh. `map` is the result,
//! which the terminal and SVG both draw.

mod cells;
mod map;
mod marks;
mod mesh;

use std::collections::HashMap;

use common::blame::{Criteria, Judgement, Reference, Topology};
use common::record::Row;
use common::{Failure, Result};

pub(crate) use map::{Grid, Heat, Map, SHADES};
use mesh::{Figure, Mesh};

use crate::axis::number;

/// What the user says of the fabric, as to rdma-mesh.
#[derive(Clone, Default)]
pub(crate) struct Fabric {
    pub(crate) topology: Topology,
    pub(crate) oversubscription: Option<f32>,
}

/// A rail's names, and the bits of a link's speed.
type Class<'a> = (&'a [String; 2], u32);

fn class(reference: &Reference) -> Class<'_> {
    (&reference.rail, reference.link.round().to_bits())
}

/// The records of each file.
pub(crate) struct Meshes {
    figure: Figure,
    fabric: Fabric,
    files: Vec<Mesh>,
}

impl Meshes {
    pub(crate) fn of(column: &str, fabric: &Fabric) -> Self {
        Self { figure: Figure::of(column), fabric: fabric.clone(), files: Vec::new() }
    }

    pub(crate) fn add(&mut self, file: &str, row: &Row) -> Result<()> {
        if self.files.last().is_none_or(|mesh| mesh.file != file) {
            let mut criteria = Criteria::new(&self.figure.column, self.figure.higher_is_better);
            criteria.topology = self.fabric.topology.clone();
            criteria.oversubscription = self.fabric.oversubscription.unwrap_or(1.0);
            self.files.push(Mesh::new(file, criteria));
        }
        let last = self.files.len() - 1;
        self.files[last].add(row, &self.figure)
    }

    pub(crate) fn finish(mut self) -> Result<Heat> {
        let figure = &self.figure;
        self.files.retain(|mesh| !mesh.measurements.is_empty());
        if self.files.is_empty() {
            return Err(Failure::usage(format!("{} is unknown in every record", figure.column)));
        }
        let judgements: Vec<_> = self.files.iter_mut().map(|mesh| mesh.ledger.judge()).collect();
        let medians = best_medians(&judgements, figure);
        let scale = self.scale(&medians);
        let mut maps = Vec::new();
        for (mesh, judgement) in self.files.iter_mut().zip(&judgements) {
            let median_of = |ports| medians.get(&class(judgement.reference(ports)?)).copied();
            let shades = cells::shades(mesh, figure, median_of);
            let (marks, hosts) =
                (marks::marks(&mesh.ledger.samples, judgement), &mesh.ledger.samples.hosts);
            let title = format!("{} between {} hosts  {}", figure.column, hosts.len(), mesh.file);
            let mut map = Map::new(title.trim(), hosts, &shades, &marks.remarks, &marks.blocks);
            map.footnotes = marks.footnotes;
            maps.push(map);
        }
        Ok(Heat { maps, scale })
    }

    /// What the shades are shares of, in words.
    fn scale(&self, medians: &HashMap<Class, f32>) -> String {
        let mut medians: Vec<_> = medians.values().copied().collect();
        medians.sort_by(f32::total_cmp);
        let mut texts: Vec<_> = medians.into_iter().map(|median| number(median.into())).collect();
        texts.dedup();
        let mut measurements = self.files.iter().flat_map(|mesh| &mesh.measurements);
        let median = match &texts[..] {
            [] if measurements.all(|it| it.value.is_nan()) => return "every flow failed".into(),
            [] => return "no first try has a figure, so there is no median".into(),
            [only] => format!("the median, {only}"),
            [least, .., greatest] => format!("the rail's median, {least} to {greatest}"),
        };
        let column = &self.figure.column;
        if self.figure.higher_is_better {
            format!("{column} as a share of {median}")
        } else {
            format!("{median}, as a share of {column}")
        }
    }
}

/// Several maps share each rail's best median, so that they can be compared.
fn best_medians<'a>(judgements: &'a [Judgement], figure: &Figure) -> HashMap<Class<'a>, f32> {
    let mut medians = HashMap::new();
    for judgement in judgements {
        for reference in
            judgement.references().iter().filter(|it| Some(it.size) == judgement.largest_size)
        {
            let best = medians.entry(class(reference)).or_insert(reference.value);
            if figure.comparison().is_better(reference.value, *best) {
                *best = reference.value;
            }
        }
    }
    medians
}
