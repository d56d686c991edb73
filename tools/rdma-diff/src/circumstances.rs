//! What else differed between the matched tests: firmware, kernel, MTU and settings.

use std::collections::HashMap;

use common::text::join;

use crate::finding::{Finding, Outcome};
use crate::matching::{Tables, Test};
use crate::words::Word;

/// Addresses differ in as many ways as there are hosts.
const MOST_FOR_A_COLUMN: usize = 8;

/// A finding for each way in which a label differs, with the name of its test if it has only one.
pub(crate) fn differences(tables: &Tables, tests: &[Test]) -> Vec<(String, Finding)> {
    let matched: Vec<_> = tests.iter().filter(|it| it.is_matched()).collect();
    let mut found = Vec::new();
    for (at, cells) in tables.sides[0].labels.iter().enumerate() {
        if !tables.sides.iter().all(|table| table.labels[at].is_in_all) {
            continue;
        }
        let ways = ways(tables, &matched, at);
        for (words, tests) in ways.iter().take(MOST_FOR_A_COLUMN) {
            let texts =
                words.each_ref().map(|all| join(all.iter().map(|&it| tables.words.text(it)), "/"));
            let finding =
                Finding::plain(cells.column.name, Outcome::Differs, texts.map(Into::into));
            let mut detail = format!("in {} of {} tests", tests.len(), matched.len());
            if ways.len() > MOST_FOR_A_COLUMN {
                detail += &format!("; it differs in {} ways", ways.len());
            }
            let name =
                if let [test] = tests[..] { tables.name(test, |_| true) } else { String::new() };
            found.push((name, finding.saying(detail)));
        }
    }
    found
}

type Way<'a> = ([Vec<Word>; 2], Vec<&'a Test>);

/// Each pair of unequal sets of values, with the tests that have it, in the order of the tests.
fn ways<'a>(tables: &Tables, tests: &[&'a Test], at: usize) -> Vec<Way<'a>> {
    let (mut places, mut ways) = (HashMap::new(), Vec::<Way>::new());
    for &test in tests.iter().filter(|test| test.keys >> at & 1 == 0) {
        let words = [0, 1].map(|side| {
            let cells = &tables.sides[side].labels[at];
            let mut words: Vec<_> = test.records[side].iter().map(|&it| cells.word(it)).collect();
            words.sort_unstable();
            words.dedup();
            words
        });
        if words[0] != words[1] {
            let place = *places.entry(words.clone()).or_insert(ways.len());
            if place == ways.len() {
                ways.push((words, Vec::new()));
            }
            ways[place].1.push(test);
        }
    }
    ways
}
