//! The trials that went wrong, told as ranges of sizes.

use std::collections::BTreeSet;

use crate::trial::{Fault, Style, Trial};

const MOST_RANGES: usize = 8;

/// The sizes that went wrong in one way, without an immediate and with one.
struct Group {
    fault: Fault,
    style: Style,
    sizes: [BTreeSet<u32>; 2],
}

#[derive(Default)]
pub(crate) struct Faults(Vec<Group>);

impl Faults {
    pub(crate) fn add(&mut self, trial: Trial, fault: Fault) {
        let known = self.0.iter().position(|it| (it.fault, it.style) == (fault, trial.style));
        let index = known.unwrap_or_else(|| {
            self.0.push(Group { fault, style: trial.style, sizes: Default::default() });
            self.0.len() - 1
        });
        self.0[index].sizes[usize::from(trial.immediate)].insert(trial.size);
    }

    pub(crate) fn smallest(&self) -> Option<u32> {
        self.0.iter().flat_map(|group| &group.sizes).filter_map(BTreeSet::first).min().copied()
    }

    /// A phrase for each kind, such as "913-928 hung".
    pub(crate) fn describe(&self, immediates_tried: bool) -> Vec<String> {
        let mut phrases = Vec::new();
        for Group { fault, style, sizes: [plain, with] } in &self.0 {
            let parts = if plain == with || !immediates_tried {
                vec![(plain, "")]
            } else {
                vec![(plain, " without an immediate"), (with, " with an immediate")]
            };
            for (sizes, which) in parts.into_iter().filter(|(sizes, _)| !sizes.is_empty()) {
                phrases.push(format!("{} {fault}{style}{which}", ranges(sizes)));
            }
        }
        phrases
    }
}

fn ranges(sizes: &BTreeSet<u32>) -> String {
    let sizes: Vec<_> = sizes.iter().copied().collect();
    let runs: Vec<_> = sizes.chunk_by(|size, next| size + 1 == *next).collect();
    let show = |run: &&[u32]| match run {
        [low, .., high] => format!("{low}-{high}"),
        _ => run[0].to_string(),
    };
    let shown = runs.iter().take(MOST_RANGES).map(show).collect::<Vec<_>>().join(",");
    match runs.iter().skip(MOST_RANGES).map(|run| run.len()).sum() {
        0usize => shown,
        more => format!("{shown} and {more} more"),
    }
}
