//! Refusing files that have nothing to compare, which must not pass for files that agree.

use common::{Failure, Result};

use crate::columns::{Criteria, Kind};
use crate::compare::Comparer;
use crate::matching::Test;

/// The tests of one kind.
type Part<'a> = (Comparer<'a>, Vec<Test>);

pub(crate) fn require(parts: &[Part], criteria: &Criteria, files: [&str; 2]) -> Result<()> {
    let [before, after] = files;
    let shared: Vec<_> = parts.iter().filter(|part| is_shared(part)).collect();
    if shared.is_empty() {
        return Err(no_test_in_common(parts, files));
    }
    let Some(chosen) = &criteria.chosen else {
        if shared.into_iter().all(has_a_figure) {
            return Ok(());
        }
        return Err(Failure::usage(format!("{before} and {after} have no main figure in common"))
            .remedy("print both runs with the same --columns, or with --format json"));
    };
    for name in chosen {
        let compares = |(comparer, tests): &&Part| {
            let mut findings = matched(tests).flat_map(|test| comparer.findings(test));
            findings.any(|finding| finding.figure == name)
        };
        if !shared.iter().any(compares) {
            let cause =
                format!("--figures: {before} and {after} do not both have a value of {name}");
            return Err(Failure::usage(cause));
        }
    }
    Ok(())
}

fn matched(tests: &[Test]) -> impl Iterator<Item = &Test> {
    tests.iter().filter(|test| test.is_matched())
}

/// Two lists of suspects need share none.
fn is_shared((comparer, tests): &Part) -> bool {
    let are_lists = comparer.tables.sides.iter().all(|table| table.records > 0);
    comparer.kind == Kind::Suspects && are_lists || matched(tests).next().is_some()
}

fn has_a_figure((comparer, tests): &Part) -> bool {
    matches!(comparer.kind, Kind::Gids | Kind::Flows | Kind::Suspects)
        || !comparer.loses_its_speed() && matched(tests).any(|test| comparer.has_values(test))
}

fn no_test_in_common(parts: &[Part], files: [&str; 2]) -> Failure {
    let mut failure =
        Failure::usage(format!("{} and {} have no test in common", files[0], files[1]));
    for (side, file) in files.into_iter().enumerate() {
        let first = parts.iter().find_map(|(comparer, tests)| {
            let test = tests.iter().find(|test| !test.records[side].is_empty())?;
            Some((comparer.kind, comparer.tables.name(test, |_| true)))
        });
        if let Some((kind, name)) = first {
            failure = failure.evidence(format!("{file} has {}: {name}", kind.subject()));
        }
    }
    failure
}
