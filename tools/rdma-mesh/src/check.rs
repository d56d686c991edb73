//! The tools that need no peer, which an audit runs on every host.

use std::time::Duration;

use common::cli::units;
use common::{Failure, Result};

use crate::test::BEFORE_THE_DASHES;

const TOOLS: [&str; 5] =
    ["rdma-ports", "rdma-cqprobe", "rdma-inline-probe", "rdma-memprobe", "rdma-qpprobe"];

pub(crate) const COUNTERS: &str = "rdma-counters";

/// The options that the tool cannot have here, and why.
const REFUSED: [(&[&str], &str); 4] = [
    (
        &["-d", "--ib-dev", "--min", "--max", "--format", "--columns", "--no-header"],
        BEFORE_THE_DASHES,
    ),
    (&["--list", "--safe", "-h", "--help", "-V", "--version"], "it prints no records"),
    (&["--output-file"], "the records come back to rdma-mesh"),
    (&["--raw"], "a raw counter cannot be judged"),
];

pub(crate) fn is_check(words: &[String]) -> bool {
    words.first().is_some_and(|name| TOOLS.contains(&name.as_str()) || name == COUNTERS)
}

/// For how long rdma-counters counts; `None` for another tool. It refuses a command beside `-D`,
/// so this also keeps the hosts from running one.
pub(crate) fn counting_time(words: &[String]) -> Result<Option<Duration>> {
    if words[0] != COUNTERS {
        return Ok(None);
    }
    if words.iter().any(|word| word == "--") {
        return Err(Failure::usage(format!("{COUNTERS} runs no command here; give it -D")));
    }
    let time = time_option(words, &["-D", "--duration"]);
    time.map(Some).ok_or_else(|| {
        Failure::usage(format!("say for how long the ports are counted, as in {COUNTERS} -D 10"))
    })
}

/// The value that `word` carries, if it is `option`. It is empty if the next word is the value.
fn spells<'a>(word: &'a str, option: &str) -> Option<&'a str> {
    let rest = word.strip_prefix(option)?;
    if option.len() == 2 || rest.is_empty() { Some(rest) } else { rest.strip_prefix('=') }
}

/// The hosts' own tools check all the other options.
pub(crate) fn refuse_options(words: &[String]) -> Result<()> {
    for (options, why) in REFUSED {
        for option in options {
            if words[1..].iter().any(|word| spells(&word.replace('_', "-"), option).is_some()) {
                return Err(Failure::usage(format!(
                    "{option} is not for {} here: {why}",
                    words[0]
                )));
            }
        }
    }
    Ok(())
}

/// The time that the last of these options gives the tool.
pub(crate) fn time_option(words: &[String], options: &[&str]) -> Option<Duration> {
    (0..words.len()).rev().find_map(|at| {
        let value = options.iter().find_map(|option| spells(&words[at], option))?;
        units::positive_time(if value.is_empty() { words.get(at + 1)? } else { value }).ok()
    })
}
