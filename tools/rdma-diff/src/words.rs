//! The texts of both files as small numbers, so that a million records fit in memory and compare
//! quickly.

use std::collections::HashMap;
use std::rc::Rc;

/// The number of a text.
pub(crate) type Word = u32;
pub(crate) const UNKNOWN: Word = 0;

#[derive(Default)]
pub(crate) struct Words {
    numbers: HashMap<Rc<str>, Word>,
    /// That of word 1 comes first.
    texts: Vec<Rc<str>>,
}

impl Words {
    pub(crate) fn add(&mut self, text: &str) -> Word {
        if let Some(&word) = self.numbers.get(text) {
            return word;
        }
        let text: Rc<str> = text.into();
        self.texts.push(text.clone());
        self.numbers.insert(text, self.texts.len() as Word);
        self.texts.len() as Word
    }

    pub(crate) fn text(&self, word: Word) -> &str {
        if word == UNKNOWN { "-" } else { &self.texts[word as usize - 1] }
    }
}
