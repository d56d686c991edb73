//! A command line as our own options, with their values still as text.
//!
//! It is kept in this form because the text is passed on: to the server in the `test` frame, and to
//! the child process that serves one client.

use super::options::{Opt, Options};
use super::tool::Tool;
use crate::text::join;
use crate::{Failure, Result};

#[derive(Clone, Debug, Default)]
pub(super) struct Given {
    /// In the order given. A switch has an empty value.
    pub(super) options: Vec<(Opt, String)>,
    pub(super) operands: Vec<String>,
}

impl Given {
    pub(super) fn get(&self, option: Opt) -> Option<&str> {
        self.options.iter().find(|(given, _)| *given == option).map(|(_, value)| value.as_str())
    }

    pub(super) fn has(&self, option: Opt) -> bool {
        self.get(option).is_some()
    }

    pub(super) fn take(&mut self, option: Opt) -> Option<String> {
        let value = self.get(option).map(str::to_owned);
        self.options.retain(|(given, _)| *given != option);
        value
    }

    /// Replaces any value that the option had.
    pub(super) fn set(&mut self, option: Opt, value: impl ToString) {
        self.take(option);
        self.options.push((option, value.to_string()));
    }

    pub(super) fn check_applies_to(&self, tool: Tool) -> Result<()> {
        match self.options.iter().find(|(option, _)| !option.applies_to(tool)) {
            Some((option, _)) => {
                Err(Failure::usage(format!("{option} does not apply to this tool; see --help")))
            }
            None => Ok(()),
        }
    }

    pub(super) fn parse(&self) -> Result<Options> {
        let mut options = Options::default();
        for (option, value) in &self.options {
            options.set(*option, value).map_err(|why| {
                let complaint = format!("{option} '{value}': {why}");
                Failure::usage(join(complaint.split_whitespace(), " "))
            })?;
        }
        Ok(options)
    }

    /// The options as words that give them again.
    pub(super) fn arguments(&self) -> Vec<String> {
        let spell = |(option, value): &(Opt, String)| match option.row().flag.takes_value {
            true => format!("{option}={value}"),
            false => option.to_string(),
        };
        self.options.iter().map(spell).collect()
    }
}
