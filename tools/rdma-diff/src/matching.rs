//! Finding the tests in two tables of one kind.
//!
//! Records are one test if they agree in what was tested. A setting parts them further only where
//! it varies within a file. So a run with `-l 1` is compared with a later one with `-l 32`, while
//! two files that each hold both are compared like with like.

use common::text::join;
use common::{Failure, Result};

use crate::columns::Role;
use crate::run::Table;
use crate::words::{UNKNOWN, Word, Words};

/// These read well without their columns' names.
const SELF_EXPLAINING: [&str; 9] =
    ["host", "device", "from_device", "to_device", "probe", "transport", "op", "dir", "type"];

pub(crate) struct Test {
    /// Its records in the table from before, and in the one from after.
    pub(crate) records: [Vec<u32>; 2],
    /// A bit for each label that tells it from other tests.
    pub(crate) keys: u128,
}

impl Test {
    /// Whether both files have it.
    pub(crate) fn is_matched(&self) -> bool {
        !self.records.iter().any(Vec::is_empty)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Tables<'a> {
    pub(crate) sides: [&'a Table; 2],
    pub(crate) files: [&'a str; 2],
    pub(crate) words: &'a Words,
}

impl Tables<'_> {
    /// In the order in which they first appear.
    pub(crate) fn tests(&self) -> Result<Vec<Test>> {
        let records = self.sides.map(|table| (0..table.records).collect());
        let mut tests = vec![Test { records, keys: 0 }];
        for (at, cells) in self.sides[0].labels.iter().enumerate() {
            let role = cells.column.role;
            if role == Role::Circumstance || self.sides.iter().all(|it| !it.labels[at].is_in_any())
            {
                continue;
            }
            let is_shared = self.is_shared(at);
            for test in std::mem::take(&mut tests) {
                let varies = (0..2).any(|side| self.varies(&test, side, at, is_shared));
                if is_shared && (varies || role == Role::Test) {
                    self.split(test, at, &mut tests);
                } else if varies || role == Role::Test && self.disagrees(&test, at) {
                    return Err(self.ambiguity(at));
                } else {
                    tests.push(test);
                }
            }
        }
        tests.sort_by_key(|test| {
            test.records.each_ref().map(|it| it.first().map_or(u32::MAX, |&it| it))
        });
        Ok(tests)
    }

    /// Whether every record has the label's column.
    fn is_shared(&self, at: usize) -> bool {
        self.sides.iter().all(|table| table.labels[at].is_in_all)
    }

    /// Where some records lack the column, an unknown value differs from none.
    fn varies(&self, test: &Test, side: usize, at: usize, is_shared: bool) -> bool {
        let cells = &self.sides[side].labels[at];
        let words = test.records[side].iter().map(|&record| cells.word(record));
        let mut words = words.filter(|&word| is_shared || word != UNKNOWN);
        words.next().is_some_and(|first| words.any(|word| word != first))
    }

    /// Whether both files know the label, and give it different words.
    fn disagrees(&self, test: &Test, at: usize) -> bool {
        let known = [0, 1].map(|side| {
            let words = test.records[side].iter().map(|&it| self.sides[side].labels[at].word(it));
            words.max().filter(|&word| word != UNKNOWN)
        });
        matches!(known, [Some(before), Some(after)] if before != after)
    }

    fn ambiguity(&self, at: usize) -> Failure {
        let name = self.sides[0].labels[at].column.name;
        let lacking = self.files[usize::from(self.sides[0].labels[at].is_in_all)];
        Failure::usage(format!(
            "some tests differ only in {name}, and records in {lacking} lack that column"
        ))
        .remedy(format!("print both runs with --columns +{name}, or with --format json"))
    }

    fn split(&self, test: Test, at: usize, tests: &mut Vec<Test>) {
        let mut all = Vec::new();
        for (side, records) in test.records.iter().enumerate() {
            all.extend(records.iter().map(|&it| (self.sides[side].labels[at].word(it), side, it)));
        }
        all.sort_unstable();
        for part in all.chunk_by(|one, other| one.0 == other.0) {
            let of = |side| part.iter().filter(|it| it.1 == side).map(|it| it.2).collect();
            tests.push(Test { records: [of(0), of(1)], keys: test.keys | 1 << at });
        }
    }

    /// A label's word in the test's first record.
    pub(crate) fn word(&self, test: &Test, at: usize) -> Word {
        let side = usize::from(test.records[0].is_empty());
        self.sides[side].labels[at].word(test.records[side][0])
    }

    /// The labels that name a test: those that tell it apart.
    pub(crate) fn keys(&self, test: &Test) -> impl Iterator<Item = usize> {
        let keys = test.keys;
        (0..self.sides[0].labels.len()).filter(move |at| keys >> at & 1 == 1)
    }

    /// The label `device`, if it is no key and yet the same before and after.
    fn one_device(&self, test: &Test) -> Option<usize> {
        let at = self.sides[0].labels.iter().position(|it| it.column.name == "device")?;
        let is_same = |&record: &u32| self.sides[1].labels[at].word(record) == self.word(test, at);
        (test.keys >> at & 1 == 0 && test.records[1].first().is_none_or(is_same)).then_some(at)
    }

    /// As in `mlx5_0:1,write,out,bytes=64`, of those of its keys that `is_wanted`.
    pub(crate) fn name(&self, test: &Test, is_wanted: impl Fn(usize) -> bool) -> String {
        let column = |at: usize| self.sides[0].labels[at].column.name;
        let mut keys: Vec<_> = self.keys(test).chain(self.one_device(test)).collect();
        keys.retain(|&at| is_wanted(at));
        keys.retain(|&at| self.word(test, at) != UNKNOWN);
        keys.sort_by_key(|&at| !["host", "device"].contains(&column(at)));
        let part = |at| match (column(at), self.words.text(self.word(test, at))) {
            (column, text) if SELF_EXPLAINING.contains(&column) => text.to_owned(),
            (column, text) => format!("{column}={text}"),
        };
        join(keys.into_iter().map(part), ",")
    }
}
