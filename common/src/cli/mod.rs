//! Every tool's way in and way out: arguments, help, and the exit status.

pub(crate) mod getopt;
mod help;
pub mod units;

use std::process::ExitCode;

use argh::{ArgsInfo, FlagInfoKind, FromArgs};

use crate::record::write_stdout;
use crate::{Failure, Result, Status, text};
use getopt::{Flag, Word};

/// Gives an enum its names: `Display`, and a `FromStr` that ignores case and lists the choices.
macro_rules! names {
    ($kind:ident { $($variant:ident = $name:literal),+ $(,)? }) => {
        impl std::fmt::Display for $kind {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $(Self::$variant => $name),+ })
            }
        }

        impl std::str::FromStr for $kind {
            type Err = String;

            fn from_str(text: &str) -> std::result::Result<Self, String> {
                $(if text.eq_ignore_ascii_case($name) { return Ok(Self::$variant); })+
                Err(format!("expected one of {}", [$($name),+].join(", ")))
            }
        }
    };
}
pub(crate) use names;

/// Parses the arguments, runs `tool`, and turns its outcome into a message and a status.
///
/// An error that is not a [`Failure`] is printed with its causes, and gives status 3.
pub fn main<T: FromArgs + ArgsInfo>(
    name: &'static str,
    tool: impl FnOnce(T) -> anyhow::Result<Status>,
) -> ExitCode {
    text::set_program(name);
    let options = arguments().and_then(|words| build(&read::<T>(&words, None, &|_| true)?));
    finish(options.and_then(|options| {
        tool(options).map_err(|error| {
            error.downcast().unwrap_or_else(|error| Failure::could_not_start(format!("{error:#}")))
        })
    }))
}

pub(crate) fn finish(outcome: Result<Status>) -> ExitCode {
    let status = outcome.unwrap_or_else(|failure| {
        text::say(&failure);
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

/// The options that `T` declares.
pub(crate) fn flags<T: ArgsInfo>() -> Vec<Flag> {
    let declared = T::get_args_info().flags.iter().filter(|flag| flag.long != "--help");
    let flag = |flag: &argh::FlagInfo<'static>| Flag {
        long: &flag.long[2..],
        short: flag.short,
        takes_value: matches!(flag.kind, FlagInfoKind::Option { .. }),
    };
    declared.map(flag).collect()
}

/// Reads `words` in any of getopt's spellings. `-h` and `-V` print and end the process.
///
/// Options for which `applies` is false are left out of the help and refused by name.
pub(crate) fn read<T: ArgsInfo>(
    words: &[String],
    summary: Option<&str>,
    applies: &dyn Fn(&str) -> bool,
) -> Result<Vec<Word>> {
    let mut flags = flags::<T>();
    for (long, short) in [("help", 'h'), ("version", 'V')] {
        flags.push(Flag { long, short: Some(short), takes_value: false });
    }
    let words = getopt::split(words, &flags, false)?;
    for word in &words {
        match word {
            Word::Option("help", _) => {
                print_and_exit(&help::text(&T::get_args_info(), summary, applies))?
            }
            Word::Option("version", _) => print_and_exit(&version())?,
            Word::Option(long, _) if !applies(long) => return Err(inapplicable(long)),
            _ => {}
        }
    }
    Ok(words)
}

pub(crate) fn inapplicable(long: &str) -> Failure {
    Failure::usage(format!("--{long} does not apply to this tool; see --help"))
}

/// Has argh turn words into values.
pub(crate) fn build<T: FromArgs>(words: &[Word]) -> Result<T> {
    let (mut options, mut operands) = (Vec::new(), vec!["--".to_owned()]);
    for word in words.iter().cloned() {
        match word {
            Word::Operand(operand) => operands.push(operand),
            Word::Option(long, value) => {
                options.extend([format!("--{long}")].into_iter().chain(value))
            }
        }
    }
    let words: Vec<&str> = options.iter().chain(&operands).map(String::as_str).collect();
    T::from_args(&[text::program()], &words).map_err(|exit| Failure::usage(reword(&exit.output)))
}

pub(crate) fn version() -> String {
    format!("{} (rdma-toolkit) {}\n", text::program(), env!("CARGO_PKG_VERSION"))
}

pub(crate) fn print_and_exit(text: &str) -> Result<()> {
    write_stdout(text)?;
    std::process::exit(0)
}

/// argh's complaint, on one line and in the voice of the other messages.
fn reword(complaint: &str) -> String {
    let line = text::join(complaint.split_whitespace(), " ");
    if let Some(word) = line.strip_prefix("Unrecognized argument: ") {
        return format!("unexpected argument '{word}'; see --help");
    }
    let Some(rest) = line.strip_prefix("Error parsing option '") else { return line };
    rest.replacen("' with value", "", 1).replace("duplicate values provided", "it is given twice")
}
