//! Command lines that were meant for iperf3, qperf or ucx_perftest, and what to type instead.
//!
//! Their long options are in `cli::hints`. Here are their letters, their ways to start, and the
//! values that show that one of our letters was taken for theirs.

use super::given::Given;
use super::options::Opt;
use super::tool::Tool;
use crate::verbs::Transport;
use crate::{Failure, Result};

const TO_LISTEN: &str = "to listen, start the tool with no host";
const TO_CONNECT: &str = "to connect, give the host by itself, with no option before it";

const LETTERS: [(&str, Opt, &str); 5] = [
    ("-P", Opt::Qp, ""),
    ("-J", Opt::Format, " json"),
    ("-f", Opt::Format, ""),
    ("-B", Opt::Bind, ""),
    ("-w", Opt::Warmup, ""),
];

/// Parts of qperf's and ucx_perftest's names for tests. The first that a name holds decides.
const TESTS: [(&str, [Tool; 2]); 8] = [
    ("write", [Tool::WRITE_BW, Tool::WRITE_LAT]),
    ("put", [Tool::WRITE_BW, Tool::WRITE_LAT]),
    ("read", [Tool::READ_BW, Tool::READ_LAT]),
    ("get", [Tool::READ_BW, Tool::READ_LAT]),
    ("add", [Tool::ATOMIC_BW, Tool::ATOMIC_LAT]),
    ("swap", [Tool::ATOMIC_BW, Tool::ATOMIC_LAT]),
    ("_bw", [Tool::SEND_BW; 2]),
    ("_lat", [Tool::SEND_LAT; 2]),
];

/// Explains an unknown option, if it is one of theirs.
pub(super) fn explain_unknown(tool: Tool, typed: &str) -> Option<Failure> {
    let advice = match typed {
        "--server" | "--listen" => TO_LISTEN.into(),
        "--client" | "--host" | "--peer" => TO_CONNECT.into(),
        _ => {
            let (_, option, value) =
                LETTERS.iter().find(|it| it.0 == typed && it.1.applies_to(tool))?;
            format!("did you mean {option}{value}?")
        }
    };
    Some(Failure::usage(format!("there is no option {typed}; {advice}")))
}

/// Refuses iperf3's way to start a server, which here would only lack a value.
pub(super) fn check_words(arguments: &[String]) -> Result<()> {
    let is_bare = |at: usize| arguments.get(at + 1).is_none_or(|next| next == "-p");
    match arguments.iter().position(|word| word == "-s") {
        Some(at) if is_bare(at) => {
            Err(Failure::usage(format!("--size needs a value; {TO_LISTEN}")))
        }
        _ => Ok(()),
    }
}

/// Refuses the values that belong to another tool's letter.
pub(super) fn check_values(given: &Given) -> Result<()> {
    let refuse = |why: String| Err(Failure::usage(why));
    let is_host = |word: &&str| word.contains(|c: char| c.is_ascii_digit() || ".:".contains(c));
    if let Some(host) = given.get(Opt::Connection).filter(is_host) {
        let transports = crate::text::join(Transport::ALL, ", ");
        return refuse(format!("--connection '{host}': expected {transports}; {TO_CONNECT}"));
    }
    if let Some(kind @ ("cuda" | "rocm")) = given.get(Opt::Mtu) {
        return refuse(format!("-m is --mtu; for {kind} memory, use --gpu auto"));
    }
    let names = given.get(Opt::TxDepth).into_iter().chain(given.operands.get(1).map(|it| &**it));
    for name in names {
        if let Some((_, tools)) = TESTS.iter().find(|(part, _)| name.contains(part)) {
            let tool = tools[usize::from(name.contains("lat"))].name;
            return refuse(format!("unexpected argument '{name}'; for that test, run {tool}"));
        }
    }
    Ok(())
}
