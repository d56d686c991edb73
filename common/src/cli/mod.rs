//! Every tool's way in and way out: arguments, help, and the exit status.
//!
//! All the tools split their words and print their help through this module, so they take the
//! same spellings. [`main`] is the one place where an error becomes a message and a status.

mod derived;
pub(crate) mod getopt;
pub(crate) mod help;
mod hints;
pub mod units;

use std::process::ExitCode;

use argh::{ArgsInfo, FromArgs};

use crate::{Failure, Result, Status, os, text};

/// Parses the arguments, runs `tool`, and turns its outcome into a message and a status.
///
/// An error that is not a [`Failure`] is printed with its causes, and gives status 3.
pub fn main<T: FromArgs + ArgsInfo>(
    name: &'static str,
    tool: impl FnOnce(T) -> anyhow::Result<Status>,
) -> ExitCode {
    os::obey_signals();
    text::set_program(name);
    let options = arguments().and_then(|arguments| derived::read(&arguments));
    finish(options.and_then(|options| tool(options).map_err(Failure::from)))
}

pub(crate) fn finish(outcome: Result<Status>) -> ExitCode {
    let status = outcome.unwrap_or_else(|failure| {
        failure.report();
        failure.status
    });
    ExitCode::from(status as u8)
}

pub(crate) fn arguments() -> Result<Vec<String>> {
    let not_text = |word: std::ffi::OsString| {
        Failure::usage(format!("the argument '{}' is not UTF-8", word.to_string_lossy()))
    };
    std::env::args_os().skip(1).map(|word| word.into_string().map_err(not_text)).collect()
}
