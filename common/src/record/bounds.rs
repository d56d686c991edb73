//! `--min` and `--max`.

use super::{Column, Record};
use crate::{Failure, Result};

#[derive(Clone, Debug)]
struct Bound {
    option: &'static str,
    column: &'static str,
    limit: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Bounds(Vec<Bound>);

impl Bounds {
    /// Reads each `COLUMN=VALUE`, or several with commas between.
    pub fn new(min: &[String], max: &[String], columns: &[Column]) -> Result<Self> {
        let mut bounds = Vec::new();
        for (option, given) in [("--min", min), ("--max", max)] {
            for text in given.iter().flat_map(|text| text.split(',')) {
                bounds.push(Bound::new(option, text, columns)?);
            }
        }
        Ok(Self(bounds))
    }

    /// The columns that are judged.
    pub fn columns(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().map(|bound| bound.column)
    }

    /// What `record` misses, in words. An unknown value misses.
    pub fn missed(&self, record: &Record) -> Vec<String> {
        let missed = |Bound { option, column, limit }: &Bound| {
            let value = record.get(column);
            let within =
                |number| if *option == "--min" { number >= *limit } else { number <= *limit };
            match value.number() {
                Some(number) if within(number) => None,
                Some(_) => {
                    Some(format!("{column} is {value}, which misses {option} {column}={limit}"))
                }
                None => {
                    Some(format!("{column} is unknown, which misses {option} {column}={limit}"))
                }
            }
        };
        self.0.iter().filter_map(missed).collect()
    }
}

impl Bound {
    fn new(option: &'static str, text: &str, columns: &[Column]) -> Result<Self> {
        let wrong = |why: &str| Failure::usage(format!("{option} '{text}': {why}"));
        let numeric = || columns.iter().filter(|column| column.numeric).map(|column| column.name);
        let (name, limit) =
            text.split_once('=').ok_or_else(|| wrong("write it as COLUMN=VALUE"))?;
        let column = numeric().find(|column| column.eq_ignore_ascii_case(name.trim()));
        let column =
            column.ok_or_else(|| wrong("that is no numeric column; --columns help lists them"))?;
        let limit = limit.trim().parse().ok().filter(|limit: &f64| limit.is_finite());
        Ok(Self {
            option,
            column,
            limit: limit.ok_or_else(|| wrong("the value must be a plain number"))?,
        })
    }
}
