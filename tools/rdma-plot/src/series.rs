//! Which records make one series, and what each series is called.
//!
//! Records that differ in what was measured are always apart. A setting parts them only where two
//! records for one x differ in it, because the tools change some settings with the size. A label
//! has only as many settings as tell the series apart, since one often follows from another.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use common::Result;
use common::record::Row;
use common::text::{join, printable};

use crate::axis;

/// The columns that say what was measured.
const KEYS: &str = "host from from_device to device counter transport op dir bytes qps mtu";
/// Those that others follow from come first.
const SETTINGS: &str = "peer_host peer_device threads gpu peer_gpu odp rdma_cm events imm srq \
    verify mcg_qps rate_limit sl tclass outs post_list cq_mod inline tx_depth rx_depth gid_index \
    gpu_path peer_gpu_path firmware peer_firmware post_calls";
const SIZES: [&str; 3] = ["bytes", "qps", "mtu"];

/// All that a record says of itself, in words.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Description {
    file: String,
    /// Empty where unknown.
    keys: Vec<String>,
    /// `None` where the record has no such column.
    settings: Vec<Option<String>>,
}

/// The descriptions so far, each with its number.
#[derive(Default)]
pub(crate) struct Descriptions(HashMap<Description, usize>);

pub(crate) struct Grouping {
    /// The series of each description.
    pub(crate) series: Vec<usize>,
    pub(crate) labels: Vec<String>,
    /// What all the series have in common.
    pub(crate) shared: String,
}

impl Descriptions {
    /// Gives the number of the record's description. The `drawn` columns are no part of it.
    pub(crate) fn add(&mut self, file: &str, row: &Row, drawn: &[String]) -> Result<usize> {
        let describes = |column| row.has(column) && drawn.iter().all(|name| name != column);
        let mut keys = Vec::new();
        for column in KEYS.split(' ') {
            keys.push(match row.text(column).filter(|_| describes(column)) {
                None => String::new(),
                Some(_) if SIZES.contains(&column) => {
                    format!("{column}={}", axis::size(row.number(column)?.unwrap_or_default()))
                }
                Some(text) => printable(text),
            });
        }
        let setting = |column| {
            let word = || format!("{column}={}", printable(row.text(column).unwrap_or("-")));
            describes(column).then(word)
        };
        let settings = SETTINGS.split(' ').map(setting).collect();
        let next = self.0.len();
        Ok(*self.0.entry(Description { file: file.into(), keys, settings }).or_insert(next))
    }

    /// `places` has each description's number with each x that it occurs at.
    pub(crate) fn group(&self, places: &HashSet<(usize, u64)>) -> Grouping {
        let mut all = Vec::from_iter(&self.0);
        all.sort_by_key(|&(_, number)| number);
        let all = Vec::from_iter(all.into_iter().map(|(description, _)| description));
        let mut series = numbered(all.iter().map(|it| (&it.file, &it.keys)));
        for at in 0..SETTINGS.split(' ').count() {
            let setting = |number: usize| all[number].settings[at].as_ref();
            if parts(places.iter().map(|&(number, x)| ((series[number], x), setting(number)))) {
                series = numbered((0..all.len()).map(|number| (series[number], setting(number))));
            }
        }
        let mut whole = Vec::<Description>::new();
        for (&description, &series) in all.iter().zip(&series) {
            match whole.get_mut(series) {
                Some(known) => known.keep_what_is_shared_with(description),
                None => whole.push(description.clone()),
            }
        }
        let (labels, shared) = labels(&whole);
        Grouping { series, labels, shared }
    }
}

impl Description {
    /// A setting that varies becomes empty.
    fn keep_what_is_shared_with(&mut self, other: &Self) {
        for (own, other) in self.settings.iter_mut().zip(&other.settings) {
            if own != other {
                *own = Some(String::new());
            }
        }
    }
}

/// A number for each item, from 0 in the order of first appearance. Equal items share one.
fn numbered<T: Eq + Hash>(items: impl Iterator<Item = T>) -> Vec<usize> {
    let mut numbers = HashMap::new();
    let number = |item| {
        let next = numbers.len();
        *numbers.entry(item).or_insert(next)
    };
    items.map(number).collect()
}

/// Whether two members of some group have different values.
fn parts<'a, G: Eq + Hash>(members: impl Iterator<Item = (G, Option<&'a String>)>) -> bool {
    let mut first = HashMap::new();
    let mut known = members.filter_map(|(group, value)| Some((group, value?)));
    known.any(|(group, value)| *first.entry(group).or_insert(value) != value)
}

/// The label of each series, and what they all share.
fn labels(series: &[Description]) -> (Vec<String>, String) {
    let varies = |at: usize| {
        parts(series.iter().map(|it| ((), Some(&it.keys[at]).filter(|word| !word.is_empty()))))
    };
    let (varying, shared): (Vec<_>, Vec<_>) = (0..series[0].keys.len()).partition(|&at| varies(at));
    let keys = |of: &Description, chosen: &[usize]| spaced(chosen.iter().map(|&at| &of.keys[at]));
    let mut labels = Vec::from_iter(series.iter().map(|it| keys(it, &varying)));
    let mut has_setting = vec![false; series.len()];
    for at in 0..series[0].settings.len() {
        if parts(labels.iter().zip(series).map(|(label, it)| (label, it.settings[at].as_ref()))) {
            for (number, description) in series.iter().enumerate() {
                let word = description.settings[at].clone().unwrap_or_default();
                has_setting[number] |= !word.is_empty();
                labels[number] = spaced([&labels[number], &word].into_iter());
            }
        }
    }
    let are_distinct = HashSet::<_>::from_iter(&labels).len() == labels.len();
    let needs_files = !are_distinct || has_setting.contains(&false);
    if needs_files && series.iter().any(|it| it.file != series[0].file) {
        for (label, description) in labels.iter_mut().zip(series) {
            *label = spaced([&description.file, &*label].into_iter());
        }
    }
    (labels, keys(&series[0], &shared))
}

fn spaced<'a>(words: impl Iterator<Item = &'a String>) -> String {
    join(words.filter(|word| !word.is_empty()), " ")
}
