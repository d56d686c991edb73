//! `-h`, `--help` and `--version`, written from the same definitions that parse the options.

use super::getopt::Flag;
use crate::Result;
use crate::record::write_stdout;
use crate::text::{join, program};

const WIDTH: usize = 80;
const INDENT: usize = 30;

/// The most lines in `-h`.
const SCREEN: usize = 30;

pub(crate) const BRIEF: Flag = Flag { long: "h", short: Some('h'), takes_value: false };
pub(crate) const HELP: Flag = Flag { long: "help", short: Some('h'), takes_value: false };
pub(crate) const VERSION: Flag = Flag { long: "version", short: Some('V'), takes_value: false };
/// The options that every tool has. `-h` finds the first of them.
pub(crate) const COMMON: [Flag; 3] = [BRIEF, HELP, VERSION];

/// A tool's help, as it is put together.
pub(crate) struct Help {
    summary: String,
    /// As the usage line shows them.
    operands: String,
    operand_entries: String,
    options: Vec<(Flag, String)>,
}

impl Help {
    pub(crate) fn new(summary: &str) -> Self {
        let summary = wrapped(String::new(), 0, summary);
        Self { summary, operands: String::new(), operand_entries: String::new(), options: vec![] }
    }

    /// `usage` is `name` with its brackets, as `[HOST]`.
    pub(crate) fn add_operand(&mut self, name: &str, usage: &str, description: &str) {
        self.operands += &format!(" {}", usage.to_ascii_uppercase());
        self.operand_entries += &entry(format!("  {}", name.to_ascii_uppercase()), description);
    }

    pub(crate) fn add_option(&mut self, flag: &Flag, value: Option<&str>, description: &str) {
        let short = flag.short.map_or("   ".into(), |letter| format!("-{letter},"));
        let value = value.map_or(String::new(), |name| format!(" {}", name.to_ascii_uppercase()));
        self.options.push((*flag, entry(format!("  {short} --{}{value}", flag.long), description)));
    }

    /// All of it, for `--help`.
    pub(crate) fn text(mut self) -> String {
        self.add_option(&HELP, None, "print this help; -h prints one screen of it");
        self.add_option(&VERSION, None, "print the version");
        let (program, options) = (program(), join(self.options.iter().map(|it| &it.1), ""));
        let Self { summary, operands, operand_entries, .. } = self;
        format!(
            "Usage: {program} [OPTIONS]{operands}\n\n{summary}\n{operand_entries}{options}\n\
             See {program}(1) and rdma-toolkit(7).\n"
        )
    }

    /// One screen, for `-h`. It has the options that the `examples` use, and then as many of the
    /// others as fit. Any `ways` to start stand for the usage line and the operands.
    pub(crate) fn brief(self, ways: Option<String>, examples: &[String]) -> String {
        let Self { summary, operands, operand_entries, options } = self;
        let program = program();
        let opening = match ways {
            Some(ways) => format!("{ways}\n{summary}\n"),
            None => format!("Usage: {program} [OPTIONS]{operands}\n\n{summary}\n{operand_entries}"),
        };
        let closing = format!(
            "\nExamples:\n{}\n--help lists every option, and {program}(1) says more.\n",
            join(examples.iter().map(|example| format!("  {example}\n")), ""),
        );
        let is_in_examples = |flag: &Flag| {
            let letter = flag.short.map(|letter| format!("-{letter}"));
            let mut words = examples.iter().flat_map(|example| example.split(' '));
            words
                .any(|it| it.strip_prefix("--") == Some(flag.long) || Some(it) == letter.as_deref())
        };
        let mut wanted = Vec::from_iter(options.iter().enumerate());
        wanted.sort_by_cached_key(|(_, (flag, _))| !is_in_examples(flag));
        let mut lines = opening.lines().count() + closing.lines().count();
        wanted.retain(|(_, (_, entry))| {
            lines += entry.lines().count();
            lines <= SCREEN
        });
        wanted.sort_by_key(|(place, _)| *place);
        opening + &join(wanted.into_iter().map(|(_, (_, entry))| entry), "") + &closing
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
