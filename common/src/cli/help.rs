//! `--help`, written from the same definitions that parse the options.

use argh::{CommandInfoWithArgs, FlagInfo, FlagInfoKind, Optionality, PositionalInfo};

use crate::text::program;

const WIDTH: usize = 80;
const INDENT: usize = 30;

pub(super) fn text(
    info: &CommandInfoWithArgs,
    summary: Option<&str>,
    applies: &dyn Fn(&str) -> bool,
) -> String {
    let operands: String = info.positionals.iter().map(operand).collect();
    let mut text = format!("Usage: {} [OPTIONS]{operands}\n\n", program());
    text += &wrapped(String::new(), 0, summary.unwrap_or(info.description));
    text += "\n";
    for operand in info.positionals {
        text += &entry(format!("  {}", operand.name.to_ascii_uppercase()), operand.description);
    }
    let shown =
        |flag: &&FlagInfo| !flag.hidden && flag.long != "--help" && applies(&flag.long[2..]);
    for flag in info.flags.iter().filter(shown) {
        let short = flag.short.map_or("   ".into(), |letter| format!("-{letter},"));
        let value = match flag.kind {
            FlagInfoKind::Option { arg_name } => format!(" {}", arg_name.to_ascii_uppercase()),
            FlagInfoKind::Switch => String::new(),
        };
        text += &entry(format!("  {short} {}{value}", flag.long), flag.description);
    }
    text += &entry("  -h, --help".into(), "print this help");
    text += &entry("  -V, --version".into(), "print the version");
    text + &format!("\nSee {}(1) and rdma-toolkit(7).\n", program())
}

fn operand(operand: &PositionalInfo) -> String {
    let name = operand.name.to_ascii_uppercase();
    match operand.optionality {
        Optionality::Required => format!(" {name}"),
        Optionality::Optional => format!(" [{name}]"),
        _ => format!(" [{name}...]"),
    }
}

fn entry(heading: String, description: &str) -> String {
    if heading.len() + 2 > INDENT {
        return heading + "\n" + &wrapped(String::new(), INDENT, description);
    }
    wrapped(heading, INDENT, description)
}

fn wrapped(start: String, indent: usize, words: &str) -> String {
    let (mut text, mut line) = (String::new(), format!("{start:indent$}"));
    // argh doubles braces, as for a format string.
    for word in words.replace("{{", "{").replace("}}", "}").split_whitespace() {
        if line.len() + word.len() > WIDTH && line.len() > indent {
            text = text + line.trim_end() + "\n";
            line = " ".repeat(indent);
        }
        line = line + word + " ";
    }
    text + line.trim_end() + "\n"
}
