//! The command line of a tool that was started under its own name.

use std::io::{self, Read};

use super::command::Command;
use super::given::Given;
use super::options::Opt;
use super::tool::Tool;
use super::{other_tools, perftest_flags};
use crate::cli::getopt::{Syntax, Word};
use crate::cli::help::{self, BRIEF, COMMON, HELP, Help};
use crate::cli::units;
use crate::text::join;
use crate::{Failure, Result};

const MAX_SIZE_INPUT: u64 = 1 << 20;

/// `-h` and `-V` print and end the process.
pub(super) fn read(tool: Tool, arguments: &[String]) -> Result<Command> {
    let flags = Vec::from_iter(Opt::ALL.iter().map(|option| option.row().flag).chain(COMMON));
    let mut given = Given::default();
    let explain_unknown = &|typed: &str| {
        other_tools::explain_unknown(tool, typed).or_else(|| perftest_flags::explain_unknown(typed))
    };
    let is_offered = &|long: &str| Opt::from_long(long).is_none_or(|it| is_listed(it, tool));
    other_tools::check_words(arguments)?;
    for word in (Syntax { explain_unknown, is_offered, ..Syntax::new(&flags) }).split(arguments)? {
        match word {
            Word::Operand(operand) => given.operands.push(operand),
            Word::Option(long, value) => match Opt::from_long(long) {
                Some(option) => given.options.push((option, value.unwrap_or_default())),
                None if long == HELP.long => help::print_and_exit(&help_of(tool, Opt::ALL).text())?,
                None if long == BRIEF.long => help::print_and_exit(&brief_help(tool))?,
                None => help::print_and_exit(&help::version())?,
            },
        }
    }
    other_tools::check_values(&given)?;
    given.check_applies_to(tool)?;
    for (option, value) in &mut given.options {
        if *option == Opt::Size {
            *value = spelled_out(value)?;
        }
    }
    Command::new(tool, given)
}

fn is_listed(option: Opt, tool: Tool) -> bool {
    !option.row().is_hidden && option.applies_to(tool)
}

fn help_of(tool: Tool, options: &[Opt]) -> Help {
    let mut help = Help::new(tool.summary);
    let host = "the host to connect to, perhaps with :PORT; without one, listen";
    help.add_operand("host", "[host]", host);
    for option in options.iter().filter(|&&option| is_listed(option, tool)) {
        let row = option.row();
        help.add_option(&row.flag, row.value_name, option.help());
    }
    help
}

fn brief_help(tool: Tool) -> String {
    let name = tool.name;
    let ways = [
        ("", "listen for one client"),
        ("[OPTIONS] HOST", "connect, and describe the test"),
        ("[OPTIONS] --via 'ssh HOST'", "start both ends"),
        ("[OPTIONS] --loopback", "run both ends on this host"),
    ];
    let ways = join(ways.map(|(words, does)| format!("  {name} {words:28}{does}\n")), "");
    let gate = match tool.is_latency() {
        true => "--max p99_us=5",
        false if tool.is_atomic() => "--min mpps=2",
        false => "--min gbps=380",
    };
    let test = if tool.has_sizes() { "-s 64,4K" } else { "-D 5" };
    let examples = [format!("{name} {test} --via 'ssh node2'"), format!("{name} {gate} node2")];
    let bound = if tool.is_latency() { Opt::Max } else { Opt::Min };
    let usual = [Opt::IbDev, Opt::Size, Opt::Duration, Opt::Bidirectional, Opt::Qp, Opt::Gpu];
    let options = [&usual[..], &[bound, Opt::Format]].concat();
    help_of(tool, &options).brief(Some(format!("Usage:\n{ways}")), &examples)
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
