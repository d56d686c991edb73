//! A measuring tool's command line, checked on behalf of a program that will run it.

use std::time::Duration;

use super::given::Given;
use super::options::Opt;
use super::own_line;
use super::to_spec::to_spec;
use super::tool::Tool;
use crate::measure::report::{all_columns, default_columns};
use crate::record::Column;
use crate::{Failure, Result, text};

/// What a measuring tool would print with some options.
#[non_exhaustive]
pub struct Description {
    pub columns: Vec<Column>,
    /// The names of the default columns, with `device` first.
    pub defaults: Vec<&'static str>,
    /// The column to judge a result by.
    pub figure: &'static str,
    pub higher_is_better: bool,
    pub timeout: Duration,
    given: Given,
}

impl Description {
    /// Whether the option with this long name was given.
    pub fn has_option(&self, long: &str) -> bool {
        Opt::from_long(long.trim_start_matches('-')).is_some_and(|option| self.given.has(option))
    }
}

/// Checks a measuring tool's name and options, without a device.
pub fn describe(tool: &str, words: &[String]) -> Result<Description> {
    let name = tool.rsplit('/').next().unwrap_or(tool);
    let tool = Tool::ALL.into_iter().find(|tool| tool.name == name).ok_or_else(|| {
        let all = text::join(Tool::ALL.map(|tool| tool.name), ", ");
        Failure::usage(format!("'{name}' is not a measuring tool; use one of {all}"))
    })?;
    let command = own_line::read(tool, words)?;
    let spec = to_spec(&command)?;
    Ok(Description {
        columns: all_columns(spec.is_latency),
        defaults: default_columns(&spec, spec.record_interval().is_some()),
        figure: if spec.is_latency { "p50_us" } else { "gbps" },
        higher_is_better: !spec.is_latency,
        timeout: command.settings().timeout(),
        given: command.given,
    })
}
