//! Reads the tools' records. It shares no code with them, so that it can disagree.

use std::fmt::Debug;
use std::str::FromStr;

use serde_json::{Map, Value};

/// One record's fields by column. Asking for a column that it lacks fails the test.
#[derive(Clone, Debug, PartialEq)]
pub struct Record(Vec<(String, String)>);

const UNKNOWN: &str = "-";

impl Record {
    /// Parses the default format, or one JSON object a line.
    #[track_caller]
    pub fn parse(text: &str) -> Vec<Record> {
        let mut columns = Vec::new();
        let mut records = Vec::new();
        for line in text.lines() {
            if let Some(header) = line.strip_prefix('#') {
                columns = header.split_whitespace().collect();
            } else if line.starts_with('{') {
                records.push(Record::from_json(line));
            } else {
                records.push(Record::from_fields(&columns, line));
            }
        }
        records
    }

    #[track_caller]
    fn from_fields(columns: &[&str], line: &str) -> Record {
        let mut rest = line.trim();
        let mut fields = Vec::new();
        for &column in columns {
            let split = rest.split_once(' ').filter(|_| column != "detail");
            let (value, tail) = split.unwrap_or((rest, ""));
            assert!(!value.is_empty(), "no {column} in the record {line:?}");
            fields.push((column.to_owned(), value.to_owned()));
            rest = tail.trim_start();
        }
        assert!(!columns.is_empty() && rest.is_empty(), "{line:?} is not a record of {columns:?}");
        Record(fields)
    }

    #[track_caller]
    fn from_json(line: &str) -> Record {
        let object: Map<String, Value> =
            serde_json::from_str(line).unwrap_or_else(|error| panic!("{error} in {line:?}"));
        let text = |value| match value {
            Value::Null => UNKNOWN.to_owned(),
            Value::String(text) => text,
            other => other.to_string(),
        };
        Record(object.into_iter().map(|(column, value)| (column, text(value))).collect())
    }

    /// The columns; in the order printed, for the default format.
    pub fn columns(&self) -> Vec<&str> {
        self.0.iter().map(|(column, _)| column.as_str()).collect()
    }

    /// A field as printed. An unknown value is `-`, in JSON too.
    #[track_caller]
    pub fn text(&self, column: &str) -> &str {
        match self.0.iter().find(|(name, _)| name == column) {
            Some((_, value)) => value,
            None => panic!("no column {column} in {self:?}"),
        }
    }

    #[track_caller]
    pub fn count(&self, column: &str) -> u64 {
        self.value(column)
    }

    #[track_caller]
    pub fn number(&self, column: &str) -> f64 {
        self.value(column)
    }

    #[track_caller]
    fn value<T: FromStr<Err: Debug>>(&self, column: &str) -> T {
        match self.text(column).parse() {
            Ok(value) => value,
            Err(error) => panic!("{error:?} for {column} in {self:?}"),
        }
    }
}
