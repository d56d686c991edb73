//! Telling a table from names that are parted by spaces, where no single line shows which it is.
//!
//! Hosts' names differ in their numbers, so a list has names of one pattern in every column. A
//! table has another pattern in each: `gpu01 rack1`, `gpu02 rack2`.

use std::collections::HashMap;

/// The columns that are looked at.
const WIDTH: usize = 8;

#[derive(Default)]
pub(super) struct Columns([Column; WIDTH]);

/// How often each pattern stands in a column, and a word that has it.
#[derive(Default)]
struct Column(HashMap<String, (usize, String)>);

impl Column {
    /// A word of the pattern that most of the column has, if that is on several lines.
    fn usual(&self) -> Option<&str> {
        let lines: usize = self.0.values().map(|(count, _)| count).sum();
        let usual = self.0.values().find(|(count, _)| *count > 1 && 2 * count > lines);
        usual.map(|(_, word)| word.as_str())
    }
}

impl Columns {
    pub(super) fn add(&mut self, words: &[&str]) {
        if words.len() < 2 {
            return;
        }
        for (column, word) in self.0.iter_mut().zip(words) {
            let pattern = word.replace(|c: char| c.is_ascii_digit() || "[],-".contains(c), "");
            column.0.entry(pattern).or_insert_with(|| (0, word.to_string())).0 += 1;
        }
    }

    /// The number of a column that holds another kind of word than the first, and such a word.
    pub(super) fn stranger(&self) -> Option<(usize, &str)> {
        let [first, others @ ..] = &self.0;
        (2..).zip(others).find_map(|(number, column)| {
            let is_apart = column.0.keys().all(|pattern| !first.0.contains_key(pattern));
            let any = column.0.values().map(|(_, word)| word.as_str()).min();
            let is_full = column.0.values().map(|(count, _)| count).sum::<usize>() > 1;
            let word = column.usual().or(any.filter(|_| is_full && first.usual().is_some()));
            word.filter(|_| is_apart).map(|word| (number, word))
        })
    }
}
