//! Reads the values in profiles and faults, and says what is wrong with one.

use std::str::FromStr;

use crate::os::Nanos;

pub(super) type Outcome<T = ()> = Result<T, String>;

pub(super) fn pairs<'a>(words: &[&'a str]) -> Outcome<Vec<(&'a str, &'a str)>> {
    let split = |word: &&'a str| word.split_once('=').ok_or(format!("'{word}' is not KEY=VALUE"));
    words.iter().map(split).collect()
}

pub(super) fn known(key: &str, is_known: bool) -> Outcome {
    if is_known { Ok(()) } else { Err(format!("'{key}' is not a key of this statement")) }
}

pub(super) fn one_of<T: Copy>(text: &str, choices: &[(&str, T)]) -> Outcome<T> {
    choices.iter().find(|(name, _)| *name == text).map(|(_, value)| *value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        format!("'{text}' is not one of {}", names.join(", "))
    })
}

pub(super) fn yes_or_no(text: &str) -> Outcome<bool> {
    one_of(text, &[("yes", true), ("no", false)])
}

pub(super) fn number<T: FromStr>(text: &str) -> Outcome<T> {
    text.parse().map_err(|_| format!("'{text}' is not a number that fits here"))
}

pub(super) fn below(text: &str, limit: u32) -> Outcome<u32> {
    Some(number(text)?).filter(|value| *value < limit).ok_or(format!("{text} is not below {limit}"))
}

/// A decimal that is not negative, in units of `1 / scale`.
pub(super) fn scaled(text: &str, scale: f64) -> Outcome<u64> {
    let value = number::<f64>(text)? * scale;
    if value == 0.0 || (1.0..1e15).contains(&value) {
        Ok(value.round() as u64)
    } else {
        Err(format!("{text} is out of range"))
    }
}

/// Gb/s, as bits a second.
pub(super) fn rate(text: &str) -> Outcome<u64> {
    scaled(text, 1e9)
}

pub(super) fn time(text: &str) -> Outcome<Nanos> {
    let (digits, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let scale = one_of(unit, &[("ns", 1.0), ("us", 1e3), ("ms", 1e6), ("s", 1e9)]);
    scaled(digits, scale.map_err(|why| format!("the unit {why}"))?)
}

pub(super) fn pcie(text: &str) -> Outcome<(u32, u32)> {
    let (speed, lanes) = text.split_once('x').ok_or("expected GT/s and lanes, as in 16x8")?;
    Ok((scaled(speed, 10.0)? as u32, number(lanes)?))
}

pub(super) fn file_name(text: &str) -> Outcome<String> {
    if (1..64).contains(&text.len()) && !text.contains(['/', '=', '\0']) && !text.starts_with('.') {
        Ok(text.into())
    } else {
        Err(format!("'{text}' cannot be a name"))
    }
}
