//! Values, records and the columns that describe them.

use std::borrow::Cow;
use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Unknown,
    Integer(u64),
    Real(f64),
    Text(String),
}

impl Value {
    pub fn text(text: impl fmt::Display) -> Self {
        Self::Text(text.to_string())
    }

    pub fn number(&self) -> Option<f64> {
        match *self {
            Self::Integer(value) => Some(value as f64),
            Self::Real(value) => Some(value),
            _ => None,
        }
    }
}

/// Integers are exact. Other numbers have five significant digits or more, and no exponent.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown => f.pad("-"),
            Self::Integer(value) => f.pad(&value.to_string()),
            Self::Real(value) if *value == 0.0 => f.pad("0"),
            Self::Real(value) => {
                let (mut decimals, mut scaled) = (0, value.abs());
                while scaled < 10_000.0 {
                    (decimals, scaled) = (decimals + 1, scaled * 10.0);
                }
                f.pad(&format!("{value:.decimals$}"))
            }
            Self::Text(text) => f.pad(text),
        }
    }
}

macro_rules! from_integer {
    ($($integer:ty),*) => {$(
        impl From<$integer> for Value {
            fn from(value: $integer) -> Self {
                Self::Integer(value.into())
            }
        }
    )*};
}
from_integer!(u8, u16, u32, u64);

impl From<f64> for Value {
    fn from(value: f64) -> Self {
        if value.is_finite() { Self::Real(value) } else { Self::Unknown }
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        if text.is_empty() { Self::Unknown } else { Self::Text(text) }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Unknown, Into::into)
    }
}

/// Values by column name. A column that was never set is unknown.
#[derive(Clone, Debug, Default)]
pub struct Record(pub(super) Vec<(Cow<'static, str>, Value)>);

impl Record {
    pub fn with(mut self, column: impl Into<Cow<'static, str>>, value: impl Into<Value>) -> Self {
        self.0.push((column.into(), value.into()));
        self
    }

    pub fn get(&self, column: &str) -> &Value {
        self.0.iter().rfind(|(name, _)| name == column).map_or(&Value::Unknown, |(_, value)| value)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Column {
    pub name: &'static str,
    /// The room left for values to come, since a table is printed as it grows.
    pub(super) width: usize,
    pub(super) numeric: bool,
    pub(super) meaning: &'static str,
}

impl Column {
    pub const fn text(name: &'static str, width: usize, meaning: &'static str) -> Self {
        Self { name, width, numeric: false, meaning }
    }

    pub const fn number(name: &'static str, width: usize, meaning: &'static str) -> Self {
        Self { name, width, numeric: true, meaning }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    Fail,
    Note,
    Skip,
}

crate::text::names!(Verdict { Pass = "PASS", Fail = "FAIL", Note = "NOTE", Skip = "SKIP" });

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_their_digits_without_an_exponent() {
        let shown = |value: f64| Value::from(value).to_string();
        assert_eq!(shown(392.123_456), "392.12");
        assert_eq!(shown(0.000_000_123_456), "0.00000012346");
        assert_eq!(shown(1e15), "1000000000000000");
        assert_eq!(shown(f64::NAN), "-");
        assert_eq!(Value::from(u64::MAX).to_string(), "18446744073709551615");
    }
}
