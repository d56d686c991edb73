//! Imports point one way: down the layers that ARCHITECTURE.md lists, and nowhere in a circle.

mod imports;

use std::collections::{BTreeMap, BTreeSet};

use harness::repository;
use imports::{Crate, Module};

/// What a module must not use although it lies beneath it.
const KEPT_APART: [(&str, &[&str]); 5] = [
    ("verbs", &["record", "cli"]),
    ("control", &["verbs", "host"]),
    ("measure::spec", &["cli", "record", "control::frame"]),
    (
        "measure::engine",
        &["cli", "record", "control::frame", "supervise::supervisor", "supervise::peer_link"],
    ),
    ("measure::report", &["cli", "os", "control::frame", "supervise"]),
];

fn common() -> Crate {
    Crate::read(&repository().join("common/src"))
}

/// The first column of the tables under "The layers", from the bottom up.
fn documented_layers() -> Vec<String> {
    let page = std::fs::read_to_string(repository().join("ARCHITECTURE.md")).unwrap();
    let section = page.split("\n## The layers\n").nth(1).unwrap().split("\n## ").next().unwrap();
    let cells = section.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next());
    cells.map(str::to_owned).collect()
}

fn is_within(module: &Module, name: &str) -> bool {
    format!("{}::", module.join("::")).starts_with(&format!("{name}::"))
}

fn wrong_way(source: &Crate, layers: &[impl AsRef<str>]) -> Vec<String> {
    let layer = |module| layers.iter().position(|layer| is_within(module, layer.as_ref()));
    let (mut wrong, uses) = (Vec::new(), source.uses());
    for file in source.files.keys() {
        let holds_layers = layers
            .iter()
            .any(|layer| layer.as_ref().starts_with(&format!("{}::", file.join("::"))));
        if !file.is_empty() && !holds_layers && layer(file).is_none() {
            wrong.push(format!("{} is in no layer", file.join("::")));
        }
    }
    for (file, used) in &uses {
        let is_kept_apart = KEPT_APART.iter().any(|(module, others)| {
            is_within(file, module) && others.iter().any(|other| is_within(used, other))
        });
        if layer(used).is_none_or(|used| Some(used) > layer(file)) || is_kept_apart {
            wrong.push(format!("{} uses {}", file.join("::"), used.join("::")));
        }
    }
    wrong
}

/// The modules that lie on a circle, or lead to one. Each folder is judged by itself, with all that
/// is inside a subfolder counted as one module.
fn in_circles(source: &Crate) -> Vec<String> {
    let mut graph: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for (file, used) in source.uses() {
        let shared = file.iter().zip(&used).take_while(|(one, other)| one == other).count();
        // A folder's own code is one more module beside its children.
        let name = |module: &Module| match module.get(..=shared) {
            Some(child) => child.join("::"),
            None => format!("{}::self", module.join("::")),
        };
        graph.entry(name(&file)).or_default().insert(name(&used));
    }
    loop {
        let left = graph.clone();
        graph.retain(|_, used| used.iter().any(|module| left.contains_key(module)));
        if graph.len() == left.len() {
            return graph.into_keys().collect();
        }
    }
}

#[test]
fn common_imports_only_from_the_layers_beneath() {
    assert_eq!(wrong_way(&common(), &documented_layers()), [""; 0]);
}

#[test]
fn no_module_is_in_a_circle() {
    assert_eq!(in_circles(&common()), [""; 0]);
    for tool in crate::install::tools() {
        let source = repository().join("tools").join(&tool).join("src");
        assert_eq!(in_circles(&Crate::read(&source)), [""; 0], "{tool}");
    }
}

#[test]
fn only_its_own_module_and_the_command_line_know_of_perftest() {
    let mut knowing = BTreeSet::new();
    for (file, words) in common().files {
        if words.iter().any(|word| word.to_lowercase().contains("perftest")) {
            knowing.insert(file[..file.len().min(2)].join("::"));
        }
    }
    // `measure` only declares the module.
    assert_eq!(Vec::from_iter(knowing), ["measure", "measure::cli", "measure::perftest"]);
}

#[test]
fn every_way_to_write_a_wrong_import_is_caught() {
    let with = |text: &'static str| {
        Crate::of(&[
            ("", "mod low; mod high; pub use high::Item;"),
            ("low", "mod one; mod other; pub(crate) use other::Other;"),
            ("low::one", text),
            ("low::other", "use super::one::One;"),
            ("high", "use crate::low::Other;"),
        ])
    };
    let sound = with("// crate::high::Item\npub(crate) fn f(high: u8) -> &str { \"crate::high\" }");
    assert_eq!((wrong_way(&sound, &["low", "high"]), in_circles(&sound)), (vec![], vec![]));
    assert_eq!(wrong_way(&sound, &["low"]), ["high is in no layer", "high uses low::other"]);
    for text in [
        "use crate::high::Item;",
        "use crate::{low, high::{self, Item as Renamed}};",
        "use super::super::high::*;",
        "use crate::Item;",
        "pub fn f() { println!(\"{}\", crate::high::name::<u8>()) }",
        "macro_rules! m { () => { $crate::high::Item } }",
        "mod tests { use super::super::super::high; }",
        "pub use crate::high::Item;",
    ] {
        assert_eq!(wrong_way(&with(text), &["low", "high"]), ["low::one uses high"], "{text}");
    }
    assert_eq!(in_circles(&with("use super::Other;")), ["low::one", "low::other"]);
}
