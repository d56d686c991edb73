//! Options that a tool declares with argh's derive macros.
//!
//! argh knows few of getopt's spellings, and has a help and a voice of its own. So the words are
//! split here first, argh only turns them into values, and the help is ours.

use argh::{ArgsInfo, CommandInfoWithArgs, FlagInfo, FlagInfoKind, FromArgs, Optionality};

use super::getopt::{Flag, Syntax, Word};
use super::help::{self, BRIEF, COMMON, HELP, Help, VERSION};
use crate::{Failure, Result, text};

/// `-h` and `-V` print and end the process.
pub(super) fn read<T: FromArgs + ArgsInfo>(arguments: &[String]) -> Result<T> {
    let info = T::get_args_info();
    let flags: Vec<_> = declared(&info).map(flag).chain(COMMON).collect();
    let (mut options, mut operands) = (Vec::new(), vec!["--".to_owned()]);
    let is_offered = &|long: &str| !declared(&info).any(|it| it.hidden && it.long[2..] == *long);
    for word in (Syntax { is_offered, ..Syntax::new(&flags) }).split(arguments)? {
        match word {
            Word::Operand(operand) => operands.push(operand),
            Word::Option(long, _) if long == HELP.long => {
                help::print_and_exit(&help_of(&info).text())?
            }
            Word::Option(long, _) if long == BRIEF.long => {
                let examples = Vec::from_iter(info.examples.iter().map(|it| it.to_string()));
                help::print_and_exit(&help_of(&info).brief(None, &examples))?
            }
            Word::Option(long, _) if long == VERSION.long => {
                help::print_and_exit(&help::version())?
            }
            Word::Option(long, value) => {
                options.push(format!("--{long}"));
                options.extend(value);
            }
        }
    }
    let words: Vec<&str> = options.iter().chain(&operands).map(String::as_str).collect();
    T::from_args(&[text::program()], &words).map_err(|exit| Failure::usage(reword(&exit.output)))
}

fn declared(info: &CommandInfoWithArgs) -> impl Iterator<Item = &'static FlagInfo<'static>> {
    info.flags.iter().filter(|flag| flag.long != "--help")
}

fn flag(declared: &FlagInfo<'static>) -> Flag {
    let takes_value = matches!(declared.kind, FlagInfoKind::Option { .. });
    Flag { long: &declared.long[2..], short: declared.short, takes_value }
}

fn help_of(info: &CommandInfoWithArgs) -> Help {
    let mut help = Help::new(info.description);
    for operand in info.positionals {
        let name = operand.name;
        let usage = match operand.optionality {
            Optionality::Required => name.to_owned(),
            Optionality::Optional => format!("[{name}]"),
            _ => format!("[{name}...]"),
        };
        help.add_operand(name, &usage, &single_braces(operand.description));
    }
    for declared in declared(info).filter(|declared| !declared.hidden) {
        let value = match declared.kind {
            FlagInfoKind::Option { arg_name } => Some(arg_name),
            FlagInfoKind::Switch => None,
        };
        help.add_option(&flag(declared), value, &single_braces(declared.description));
    }
    help
}

/// argh doubles braces, as for a format string.
fn single_braces(text: &str) -> String {
    text.replace("{{", "{").replace("}}", "}")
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
