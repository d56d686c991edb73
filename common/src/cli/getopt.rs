//! The spellings that getopt allows and argh does not: `-s64`, `--size=64`, `-ab`, `_` for `-`.

use crate::text::join;
use crate::{Failure, Result};

const UNKNOWN: &str = "there is no option ";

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

/// Splits `words` into options and operands. Values, and words after `--`, are never changed.
/// With `prefixes`, any unambiguous beginning of a long name stands for it.
pub(crate) fn split(words: &[String], flags: &[Flag], prefixes: bool) -> Result<Vec<Word>> {
    let mut found = Vec::new();
    let mut rest = words.iter();
    while let Some(word) = rest.next() {
        if word == "--" {
            found.extend(rest.by_ref().cloned().map(Word::Operand));
        } else if let Some(long) = word.strip_prefix("--") {
            let (name, value) = long.split_once('=').map_or((long, None), |(n, v)| (n, Some(v)));
            found.push(with_value(by_name(name, flags, prefixes)?, value, &mut rest)?);
        } else if let Some(letters) = word.strip_prefix('-').filter(|letters| !letters.is_empty()) {
            for (at, letter) in letters.char_indices() {
                let flag = flags.iter().find(|flag| flag.short == Some(letter));
                let flag = flag.ok_or_else(|| unknown(&format!("-{letter}"), None))?;
                let tail = &letters[at + letter.len_utf8()..];
                let value = Some(tail).filter(|tail| flag.takes_value && !tail.is_empty());
                found.push(with_value(flag, value, &mut rest)?);
                if flag.takes_value {
                    break;
                }
            }
        } else if word.starts_with(['\u{2010}', '\u{2011}', '\u{2013}', '\u{2014}', '\u{2212}']) {
            let cause = format!("'{word}' starts with a typographic dash; type a plain -");
            return Err(Failure::usage(cause));
        } else {
            found.push(Word::Operand(word.clone()));
        }
    }
    Ok(found)
}

fn by_name<'a>(typed: &str, flags: &'a [Flag], prefixes: bool) -> Result<&'a Flag> {
    let fold = |name: &str| name.to_ascii_lowercase().replace('_', "-");
    let name = fold(typed);
    if let Some(flag) = flags.iter().find(|flag| fold(flag.long) == name) {
        return Ok(flag);
    }
    let mut begun: Vec<_> =
        flags.iter().filter(|flag| fold(flag.long).starts_with(&name)).collect();
    if prefixes && begun.iter().any(|flag| flag.long.starts_with(typed)) {
        begun.retain(|flag| flag.long.starts_with(typed));
    }
    let choices = || join(begun.iter().map(|flag| format!("--{}", flag.long)), " or ");
    match begun[..] {
        [flag] if prefixes => Ok(flag),
        _ => Err(unknown(&format!("--{typed}"), (1..=4).contains(&begun.len()).then(choices))),
    }
}

fn unknown(option: &str, choices: Option<String>) -> Failure {
    let hint =
        choices.map_or("--help lists them".into(), |choices| format!("did you mean {choices}?"));
    Failure::usage(format!("{UNKNOWN}{option}; {hint}"))
}

/// The option as it was typed, if `failure` is that there is no such option.
pub(crate) fn unknown_option(failure: &Failure) -> Option<&str> {
    failure.cause.strip_prefix(UNKNOWN)?.split(';').next()
}

fn with_value(
    flag: &Flag,
    joined: Option<&str>,
    rest: &mut std::slice::Iter<String>,
) -> Result<Word> {
    let wrong = |why| Failure::usage(format!("--{} {why}", flag.long));
    let value = match (flag.takes_value, joined) {
        (true, Some(value)) => Some(value.to_owned()),
        (true, None) => {
            Some(rest.next().ok_or_else(|| wrong("needs a value; see --help"))?.clone())
        }
        (false, Some(_)) => return Err(wrong("takes no value")),
        (false, None) => None,
    };
    Ok(Word::Option(flag.long, value))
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
            assert_eq!(split(&words, &FLAGS, false).unwrap(), expected, "seed {seed}: {words:?}");
        }
    }

    #[test]
    fn noise_is_split_or_refused_in_one_line() {
        for seed in 0..20_000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let words: Vec<_> = (0..random.usize(..5)).map(|_| noise(&mut random)).collect();
            if let Err(failure) = split(&words, &FLAGS, random.bool()) {
                assert_eq!(failure.status, crate::Status::Usage, "seed {seed}");
                assert_eq!(failure.to_string().lines().count(), 1, "seed {seed}");
            }
        }
    }

    #[test]
    fn letters_bundle_until_one_takes_a_value() {
        let expected = [Word::Option("all", None), Word::Option("size", Some("a4".into()))];
        assert_eq!(split(&["-asa4".into()], &FLAGS, false).unwrap(), expected);
    }
}
