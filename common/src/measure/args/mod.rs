//! The command line of a measuring tool.

mod options;
mod values;

use std::io::{self, IsTerminal, Read};
use std::time::Duration;

use options::TEST_OPTIONS;
pub(super) use options::{Options, Style};

use super::peer::Frame;
use super::{Tool, perftest};
use crate::cli::getopt::Word;
use crate::cli::{self, units};
use crate::text::join;
use crate::{Failure, Result};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_MAX_MEMORY: u64 = 4 << 30;
const MAX_SIZE_INPUT: u64 = 1 << 20;

/// How this end meets the other.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Start {
    Listen,
    /// One client of a listener, in a process of its own.
    Accepted(i32),
    /// The far end of `--via` or `--loopback`.
    Stdio,
    Connect(String, u16),
    Loopback,
    Via(Vec<String>),
    /// A client whose control channel `rdma-mesh` relays.
    Relayed(i32),
}

#[derive(Clone, Debug)]
pub(super) struct Invocation {
    pub(super) tool: Tool,
    pub(super) options: Options,
    pub(super) start: Start,
    pub(super) words: Vec<Word>,
}

impl Invocation {
    pub(super) fn read(tool: Tool, arguments: &[String]) -> Result<Self> {
        let mut words =
            cli::read::<Options>(arguments, Some(tool.summary), &|long| tool.takes(long))
                .map_err(perftest::explain)?;
        for word in &mut words {
            if let Word::Option("size", Some(sizes)) = word {
                *sizes = spelled_out(sizes)?;
            }
        }
        Self::from_words(tool, words)
    }

    pub(super) fn from_words(tool: Tool, words: Vec<Word>) -> Result<Self> {
        let options: Options = cli::build(&words)?;
        let invocation = Self { tool, start: start(&options)?, options, words };
        invocation.check_start()?;
        Ok(invocation)
    }

    /// Refuses the options that cannot take effect the way that this end starts.
    fn check_start(&self) -> Result<()> {
        let uses_tcp =
            matches!(self.start, Start::Listen | Start::Accepted(_) | Start::Connect(..));
        let listens = matches!(self.start, Start::Listen | Start::Accepted(_));
        let rules = [
            ("port", uses_tcp, "only a TCP control channel has a port"),
            ("bind", uses_tcp, "only a TCP control channel has an address"),
            ("peer-path", matches!(self.start, Start::Via(_)), "it needs --via"),
            ("peer-dev", !listens, "only the client chooses for the far end"),
            ("peer-gid-index", !listens, "only the client chooses for the far end"),
        ];
        match rules.iter().find(|(option, allowed, _)| self.has(option) && !allowed) {
            Some((option, _, why)) => {
                Err(Failure::usage(format!("--{option} has no effect here: {why}")))
            }
            None => Ok(()),
        }
    }

    pub(super) fn has(&self, option: &str) -> bool {
        self.words.iter().any(|word| matches!(word, Word::Option(long, _) if *long == option))
    }

    fn test_words(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.words.iter().filter_map(|word| match word {
            Word::Option(long, value) if TEST_OPTIONS.contains(long) => {
                Some((*long, value.as_deref().unwrap_or("")))
            }
            _ => None,
        })
    }

    /// The test options as they were given, so that the far end checks them as this end did.
    pub(super) fn test_frame(&self) -> Frame {
        self.test_words().fold(Frame::new("test"), |frame, (long, value)| frame.with(long, value))
    }

    /// Reads a client's [`Self::test_frame`]. What this release lacks is refused by name.
    pub(super) fn from_test_frame(tool: Tool, frame: &Frame) -> Result<Self> {
        let flags = cli::flags::<Options>();
        let word = |(name, value): (&str, &str)| {
            let known = TEST_OPTIONS.contains(&name) && tool.takes(name);
            let flag = flags.iter().find(|flag| known && flag.long == name).ok_or_else(|| {
                Failure::could_not_start(format!("{} cannot do --{name}", cli::version().trim()))
                    .remedy("leave the option out, or install the same release on both ends")
            })?;
            Ok(Word::Option(flag.long, flag.takes_value.then(|| value.to_owned())))
        };
        Self::from_words(tool, frame.fields().map(word).collect::<Result<_>>()?)
    }

    /// The test options of this end that `client` does not share. `--no-check` is a waiver.
    pub(super) fn overridden_by(&self, client: &Self) -> Vec<String> {
        let differs =
            |own: &(&str, &str)| own.0 != "no-check" && !client.test_words().any(|far| far == *own);
        self.test_words().filter(differs).map(|(long, _)| format!("--{long}")).collect()
    }

    /// The words again, for a process that is to serve one client.
    pub(super) fn arguments(&self) -> Vec<String> {
        let spell = |word: &Word| match word {
            Word::Option(long, Some(value)) => format!("--{long}={value}"),
            Word::Option(long, None) => format!("--{long}"),
            Word::Operand(operand) => operand.clone(),
        };
        self.words.iter().map(spell).collect()
    }

    pub(super) fn timeout(&self) -> Duration {
        self.options.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    pub(super) fn connect_timeout(&self) -> Duration {
        self.options.connect_timeout.unwrap_or(self.timeout())
    }

    pub(super) fn max_memory(&self) -> u64 {
        self.options.max_memory.unwrap_or(DEFAULT_MAX_MEMORY)
    }

    /// Whether to say which path was chosen, and how far a run has come.
    pub(super) fn chatty(&self) -> bool {
        self.start != Start::Stdio && (self.options.verbose || io::stderr().is_terminal())
    }
}

fn start(options: &Options) -> Result<Start> {
    let host = options.host.as_deref().map(|operand| values::host_and_port(operand, options.port));
    let ways = [
        ("a host", host.transpose()?.map(|(host, port)| Start::Connect(host, port))),
        ("--serve", options.serve.then_some(Start::Listen)),
        ("--loopback", options.loopback.then_some(Start::Loopback)),
        ("--via", options.via.clone().map(Start::Via)),
        ("--stdio", options.stdio.then_some(Start::Stdio)),
        ("--control-fd", options.control_fd.map(Start::Relayed)),
    ];
    let mut given = ways.into_iter().filter_map(|(name, start)| Some((name, start?)));
    match (given.next(), given.next(), options.accepted_fd) {
        (Some((one, _)), Some((other, _)), _) => {
            Err(Failure::usage(format!("{one} and {other} are two ways to start; give one")))
        }
        (.., Some(fd)) => Ok(Start::Accepted(fd)),
        (only, ..) => Ok(only.map_or(Start::Listen, |(_, start)| start)),
    }
}

/// Sizes as a plain list, read from standard input for `-`. What is wrong is left for argh to say.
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
