//! JSON records as the tools print them, or as jq leaves them: indented, or gathered in arrays.
//!
//! A file may mix JSON with the other formats, so its lines are found first. This module cuts them
//! into objects, and serde_json reads each. An array is never held whole.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::lines::{Lines, MAX_LINE};
use super::value::{Record, Value};
use crate::Result;

const NOT_WHOLE: &str = "not a whole JSON object";

/// A table's line may begin with `[` too, in a list of hosts.
pub(super) fn begins_json(line: &str) -> bool {
    let rest = line.trim_start_matches(|c: char| c == '[' || c.is_whitespace());
    rest.starts_with('{') || line.contains('[') && matches!(rest.trim_end(), "" | "]")
}

/// Follows the brackets of JSON from line to line.
#[derive(Default)]
pub(super) struct ObjectSplitter {
    /// The arrays and the objects that are open, and the line of the outermost of each.
    arrays: (usize, u64),
    objects: (usize, u64),
    /// The open object's earlier lines.
    begun: String,
}

impl ObjectSplitter {
    pub(super) fn is_within_json(&self) -> bool {
        self.arrays.0 + self.objects.0 > 0
    }

    /// Calls `each` for every object that ends in `line`, which is the last that `lines` gave.
    pub(super) fn split(
        &mut self,
        line: &str,
        lines: &Lines,
        mut each: impl FnMut(&str) -> Result<()>,
    ) -> Result<()> {
        let (mut start, mut bytes) = (0, line.bytes().enumerate());
        while let Some((at, byte)) = bytes.next() {
            match (self.objects.0, byte) {
                (0, b'{') => (self.objects, start) = ((1, lines.number()), at),
                (0, b'[') if self.arrays.0 == 0 => self.arrays = (1, lines.number()),
                (0, b'[') => self.arrays.0 += 1,
                (0, b']') if self.arrays.0 > 0 => self.arrays.0 -= 1,
                (0, b',' | b' ' | b'\t') => {}
                (0, _) => return Err(lines.wrong("a JSON record is an object, between { and }")),
                (_, b'"') if !skip_string(&mut bytes) => return Err(lines.wrong(NOT_WHOLE)),
                (_, b'{') => self.objects.0 += 1,
                (1, b'}') => {
                    self.objects.0 = 0;
                    self.begun.push_str(&line[start..=at]);
                    each(&self.begun)?;
                    self.begun.clear();
                }
                (_, b'}') => self.objects.0 -= 1,
                _ => {}
            }
        }
        if self.objects.0 > 0 {
            self.begun.extend([&line[start..], "\n"]);
        }
        if self.begun.len() > MAX_LINE { self.finish(lines) } else { Ok(()) }
    }

    /// Fails if the input was cut short.
    pub(super) fn finish(&self, lines: &Lines) -> Result<()> {
        match (self.objects, self.arrays) {
            ((1.., line), _) => Err(lines.wrong_at(line, NOT_WHOLE)),
            (_, (1.., line)) => Err(lines.wrong_at(line, "this JSON array is never closed")),
            _ => Ok(()),
        }
    }
}

/// Says whether the string ended.
fn skip_string(bytes: &mut impl Iterator<Item = (usize, u8)>) -> bool {
    while let Some((_, byte)) = bytes.next() {
        match byte {
            b'"' => return true,
            b'\\' => drop(bytes.next()),
            _ => {}
        }
    }
    false
}

/// An object's members, with each value as a field of the other formats.
pub(super) fn members(object: &str) -> Result<Vec<(&str, Cow<'_, str>)>, String> {
    let wrong = |error| format!("{NOT_WHOLE} ({error} of the object)");
    let raw: BTreeMap<&str, &RawValue> = serde_json::from_str(object).map_err(wrong)?;
    let mut members = Vec::with_capacity(raw.len());
    for (name, value) in raw {
        let field = match value.get() {
            "null" => "-".into(),
            text if !text.starts_with('"') => text.into(),
            text if !text.contains('\\') => text[1..text.len() - 1].into(),
            text => serde_json::from_str::<String>(text).map_err(wrong)?.into(),
        };
        members.push((name, field));
    }
    Ok(members)
}

impl Record {
    /// One line of `--format json`, which may be the report of a failure.
    pub fn from_json(line: &str) -> Result<Self, String> {
        use serde_json::Value as Json;
        let object: serde_json::Map<_, _> = serde_json::from_str(line)
            .map_err(|error| format!("{NOT_WHOLE} (at column {})", error.column()))?;
        let value = |json| match json {
            Json::Null => Value::Unknown,
            Json::Number(number) => number.as_u64().map_or(number.as_f64().into(), Value::from),
            Json::String(text) => text.into(),
            other => Value::text(other),
        };
        Ok(Self(object.into_iter().map(|(name, json)| (name.into(), value(json))).collect()))
    }
}
