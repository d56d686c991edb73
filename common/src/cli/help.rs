//! `--help` and `--version`, written from the same definitions that parse the options.

use super::getopt::Flag;
use crate::Result;
use crate::record::write_stdout;
use crate::text::program;

const WIDTH: usize = 80;
const INDENT: usize = 30;

/// The two options that every tool has.
pub(crate) const HELP: Flag = Flag { long: "help", short: Some('h'), takes_value: false };
pub(crate) const VERSION: Flag = Flag { long: "version", short: Some('V'), takes_value: false };

/// A tool's `--help`, as it is put together.
pub(crate) struct Help {
    summary: String,
    /// As the usage line shows them.
    operands: String,
    entries: String,
}

impl Help {
    pub(crate) fn new(summary: &str) -> Self {
        Self { summary: summary.into(), operands: String::new(), entries: String::new() }
    }

    /// `usage` is `name` with its brackets, as `[HOST]`.
    pub(crate) fn add_operand(&mut self, name: &str, usage: &str, description: &str) {
        self.operands += &format!(" {}", usage.to_ascii_uppercase());
        self.entries += &entry(format!("  {}", name.to_ascii_uppercase()), description);
    }

    pub(crate) fn add_option(&mut self, flag: &Flag, value: Option<&str>, description: &str) {
        let short = flag.short.map_or("   ".into(), |letter| format!("-{letter},"));
        let value = value.map_or(String::new(), |name| format!(" {}", name.to_ascii_uppercase()));
        self.entries += &entry(format!("  {short} --{}{value}", flag.long), description);
    }

    pub(crate) fn text(mut self) -> String {
        self.add_option(&HELP, None, "print this help");
        self.add_option(&VERSION, None, "print the version");
        let Self { summary, operands, entries } = self;
        let (program, summary) = (program(), wrapped(String::new(), 0, &summary));
        format!(
            "Usage: {program} [OPTIONS]{operands}\n\n{summary}\n{entries}\n\
             See {program}(1) and rdma-toolkit(7).\n"
        )
    }
}

pub(crate) fn version() -> String {
    format!("{} (rdma-toolkit) {}\n", program(), env!("CARGO_PKG_VERSION"))
}

pub(crate) fn print_and_exit(text: &str) -> Result<()> {
    write_stdout(text)?;
    std::process::exit(0)
}

fn entry(heading: String, description: &str) -> String {
    if heading.len() + 2 > INDENT {
        return heading + "\n" + &wrapped(String::new(), INDENT, description);
    }
    wrapped(heading, INDENT, description)
}

fn wrapped(start: String, indent: usize, words: &str) -> String {
    let (mut text, mut line) = (String::new(), format!("{start:indent$}"));
    for word in words.split_whitespace() {
        if line.len() + word.len() > WIDTH && line.len() > indent {
            text = text + line.trim_end() + "\n";
            line = " ".repeat(indent);
        }
        line = line + word + " ";
    }
    text + line.trim_end() + "\n"
}
