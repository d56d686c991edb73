//! The command line of a tool that was started under its own name.

use std::io::{self, Read};

use super::command::Command;
use super::given::Given;
use super::options::Opt;
use super::perftest_flags::explain_unknown;
use super::tool::Tool;
use crate::cli::getopt::{Syntax, Word};
use crate::cli::help::{self, HELP, Help, VERSION};
use crate::cli::units;
use crate::text::join;
use crate::{Failure, Result};

const MAX_SIZE_INPUT: u64 = 1 << 20;

/// `-h` and `-V` print and end the process.
pub(super) fn read(tool: Tool, arguments: &[String]) -> Result<Command> {
    let flags =
        Vec::from_iter(Opt::ALL.iter().map(|option| option.row().flag).chain([HELP, VERSION]));
    let mut given = Given::default();
    for word in (Syntax { explain_unknown, ..Syntax::new(&flags) }).split(arguments)? {
        match word {
            Word::Operand(operand) => given.operands.push(operand),
            Word::Option(long, value) => match Opt::from_long(long) {
                Some(option) => given.options.push((option, value.unwrap_or_default())),
                None if long == HELP.long => help::print_and_exit(&help_text(tool))?,
                None => help::print_and_exit(&help::version())?,
            },
        }
    }
    given.check_applies_to(tool)?;
    for (option, value) in &mut given.options {
        if *option == Opt::Size {
            *value = spelled_out(value)?;
        }
    }
    Command::new(tool, given)
}

fn help_text(tool: Tool) -> String {
    let mut help = Help::new(tool.summary);
    let host = "the host to connect to, perhaps with :PORT; without one, listen";
    help.add_operand("host", "[host]", host);
    for option in Opt::ALL {
        let row = option.row();
        if !row.is_hidden && option.applies_to(tool) {
            help.add_option(&row.flag, row.value_name, option.help());
        }
    }
    help.text()
}

/// Sizes as a plain list, read from standard input for `-`. What is wrong is left for the parser to say.
fn spelled_out(sizes: &str) -> Result<String> {
    if sizes != "-" {
        return Ok(units::sizes(sizes).map_or(sizes.into(), |sizes| join(sizes, ",")));
    }
    let wrong = |why: String| Failure::usage(format!("--size -: {why}"));
    let mut input = Vec::new();
    let read = io::stdin().take(MAX_SIZE_INPUT + 1).read_to_end(&mut input);
    if read.map_err(|error| wrong(error.to_string()))? as u64 > MAX_SIZE_INPUT {
        return Err(wrong("the input is longer than 1 MiB".into()));
    }
    let text = String::from_utf8(input).map_err(|_| wrong("the input is not UTF-8 text".into()))?;
    let mut all = Vec::new();
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        let line = line.split('#').next().unwrap_or("").replace(['"', ';'], " ");
        if line.contains(|c: char| !c.is_whitespace() && c != ',') {
            all.extend(units::sizes(&line).map_err(|why| wrong(format!("line {number}: {why}")))?);
        }
    }
    let list = join(all, ",");
    units::sizes(&list).map_err(wrong).map(|_| list)
}
