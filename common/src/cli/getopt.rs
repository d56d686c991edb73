//! Splitting a command line in any of getopt's spellings: `-s64`, `--size=64`, `-ab`.
//!
//! lexopt finds the words. This adds what the toolkit allows beyond it: `_` for `-`, either case,
//! and under perftest's names any unambiguous beginning of a long name.

use lexopt::{Arg, Parser};

use super::hints;
use crate::text::join;
use crate::{Failure, Result};

const TYPOGRAPHIC_DASHES: [char; 5] = ['\u{2010}', '\u{2011}', '\u{2013}', '\u{2014}', '\u{2212}'];

#[derive(Clone, Copy, Debug)]
pub(crate) struct Flag {
    /// Without the dashes before it. It matches in either case, and with `_` for `-`.
    pub(crate) long: &'static str,
    pub(crate) short: Option<char>,
    pub(crate) takes_value: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Word {
    /// An option by its long name, and its value.
    Option(&'static str, Option<String>),
    Operand(String),
}

/// The options of one command line.
pub(crate) struct Syntax<'a> {
    pub(crate) flags: &'a [Flag],
    /// Whether any unambiguous beginning of a long name stands for it.
    pub(crate) allows_prefixes: bool,
    /// A better refusal of an unknown option, which it is given as it was typed.
    pub(crate) explain_unknown: &'a dyn Fn(&str) -> Option<Failure>,
    /// Whether the option with this long name may be suggested.
    pub(crate) is_offered: &'a dyn Fn(&str) -> bool,
}

impl<'a> Syntax<'a> {
    pub(crate) fn new(flags: &'a [Flag]) -> Self {
        Self { flags, allows_prefixes: false, explain_unknown: &|_| None, is_offered: &|_| true }
    }

    /// Splits `words` into options and operands. Values, and words after `--`, are never changed.
    pub(crate) fn split(&self, words: &[String]) -> Result<Vec<Word>> {
        let mut parser = Parser::from_args(words);
        parser.set_short_equals(false);
        let mut found = Vec::new();
        loop {
            if let Some(mut rest) = parser.try_raw_args() {
                if rest.next_if(|word| word == "--").is_some() {
                    found.extend(rest.map(|word| Word::Operand(text_of(&word))));
                    return Ok(found);
                }
            }
            found.push(match parser.next().map_err(Failure::usage)? {
                None => return Ok(found),
                Some(Arg::Value(word)) => operand(text_of(&word))?,
                Some(Arg::Short(letter)) => with_value(self.by_letter(letter)?, &mut parser)?,
                Some(Arg::Long(name)) => {
                    let flag = self.by_name(name)?;
                    if !flag.takes_value && parser.optional_value().is_some() {
                        return Err(Failure::usage(format!("--{} takes no value", flag.long)));
                    }
                    with_value(flag, &mut parser)?
                }
            });
        }
    }

    fn by_letter(&self, letter: char) -> Result<&'a Flag> {
        let flag = self.flags.iter().find(|flag| flag.short == Some(letter));
        flag.ok_or_else(|| self.unknown(&format!("-{letter}")))
    }

    fn by_name(&self, typed: &str) -> Result<&'a Flag> {
        let name = fold(typed);
        if let Some(flag) = self.flags.iter().find(|flag| fold(flag.long) == name) {
            return Ok(flag);
        }
        let mut begun: Vec<_> =
            self.flags.iter().filter(|flag| fold(flag.long).starts_with(&name)).collect();
        if self.allows_prefixes && begun.iter().any(|flag| flag.long.starts_with(typed)) {
            begun.retain(|flag| flag.long.starts_with(typed));
        }
        match begun[..] {
            [flag] if self.allows_prefixes => Ok(flag),
            _ => Err(self.unknown(&format!("--{typed}"))),
        }
    }

    /// A meaning comes first, then the options that begin so, and last one that is spelt alike.
    fn unknown(&self, typed: &str) -> Failure {
        let refusal = |hint: String| Failure::usage(format!("there is no option {typed}; {hint}"));
        let guess = |option: String| refusal(format!("did you mean {option}?"));
        let longs = self.flags.iter().map(|flag| flag.long);
        let offered =
            Vec::from_iter(longs.filter(|long| long.len() > 1 && (self.is_offered)(long)));
        let name = typed.strip_prefix("--").map(fold).unwrap_or_default();
        if let Some(option) = hints::by_meaning(&name, &offered) {
            return guess(option.into());
        }
        let begun = offered.iter().filter(|long| !name.is_empty() && fold(long).starts_with(&name));
        let begun = Vec::from_iter(begun.map(|long| format!("--{long}")));
        match ((self.explain_unknown)(typed), begun.len()) {
            (Some(failure), 0) => failure,
            (_, 1..=4) => guess(join(begun, " or ")),
            _ => match hints::by_spelling(&name, &offered) {
                Some(long) => guess(format!("--{long}")),
                None => refusal("--help lists them".into()),
            },
        }
    }
}

fn fold(name: &str) -> String {
    name.to_ascii_lowercase().replace('_', "-")
}

/// The words were text when lexopt was given them.
fn text_of(word: &std::ffi::OsStr) -> String {
    word.to_string_lossy().into_owned()
}

fn operand(word: String) -> Result<Word> {
    if word.starts_with(TYPOGRAPHIC_DASHES) {
        let cause = format!("'{word}' starts with a typographic dash; type a plain -");
        return Err(Failure::usage(cause));
    }
    Ok(Word::Operand(word))
}

fn with_value(flag: &Flag, parser: &mut Parser) -> Result<Word> {
    if !flag.takes_value {
        return Ok(Word::Option(flag.long, None));
    }
    let missing = |_| Failure::usage(format!("--{} needs a value; see --help", flag.long));
    Ok(Word::Option(flag.long, Some(text_of(&parser.value().map_err(missing)?))))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FLAGS: [Flag; 4] = [
        Flag { long: "size", short: Some('s'), takes_value: true },
        Flag { long: "tx-depth", short: Some('t'), takes_value: true },
        Flag { long: "all", short: Some('a'), takes_value: false },
        Flag { long: "no-check", short: None, takes_value: false },
    ];

    fn noise(random: &mut fastrand::Rng) -> String {
        let pieces =
            ["-", "--", "=", "_", "s", "size", "a", "é", " ", "tx_depth", "64", "\u{2013}"];
        (0..random.usize(..5)).map(|_| pieces[random.usize(..pieces.len())]).collect()
    }

    fn spell(random: &mut fastrand::Rng, flag: &Flag, value: Option<&String>) -> Vec<String> {
        let long = format!("--{}", flag.long.replace('-', ["-", "_"][random.usize(..2)]));
        let short = flag.short.filter(|_| random.bool()).map(|letter| format!("-{letter}"));
        match (short, value) {
            (Some(short), Some(value)) if !value.is_empty() && random.bool() => vec![short + value],
            (None, Some(value)) if random.bool() => vec![format!("{long}={value}")],
            (short, value) => [short.unwrap_or(long)].into_iter().chain(value.cloned()).collect(),
        }
    }

    #[test]
    fn every_spelling_gives_the_same_options_and_leaves_values_alone() {
        for seed in 0..5000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut words, mut expected) = (Vec::new(), Vec::new());
            for _ in 0..random.usize(..6) {
                let flag = &FLAGS[random.usize(..FLAGS.len())];
                let value = flag.takes_value.then(|| noise(&mut random));
                words.extend(spell(&mut random, flag, value.as_ref()));
                expected.push(Word::Option(flag.long, value));
            }
            let operand = noise(&mut random);
            words.extend(["--".into(), operand.clone()]);
            expected.push(Word::Operand(operand));
            assert_eq!(
                Syntax::new(&FLAGS).split(&words).unwrap(),
                expected,
                "seed {seed}: {words:?}"
            );
        }
    }

    #[test]
    fn noise_is_split_or_refused_in_one_line() {
        for seed in 0..20_000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let words: Vec<_> = (0..random.usize(..5)).map(|_| noise(&mut random)).collect();
            let syntax = Syntax { allows_prefixes: random.bool(), ..Syntax::new(&FLAGS) };
            if let Err(failure) = syntax.split(&words) {
                assert_eq!(failure.status, crate::Status::Usage, "seed {seed}");
                assert_eq!(failure.to_string().lines().count(), 1, "seed {seed}");
            }
        }
    }

    #[test]
    fn letters_bundle_until_one_takes_a_value() {
        let expected = [Word::Option("all", None), Word::Option("size", Some("a4".into()))];
        assert_eq!(Syntax::new(&FLAGS).split(&["-asa4".into()]).unwrap(), expected);
    }
}
