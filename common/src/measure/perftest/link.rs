//! The command line of a tool that was started under one of perftest's names.

use std::path::Path;

use super::MEBIBYTES;
use super::defaults::{Words, with_defaults};
use super::flags::{self, ALIASES, FLAGS, Meaning};
use crate::cli::getopt::{self, Word};
use crate::measure::Tool;
use crate::measure::args::{Invocation, Start};
use crate::verbs::Op;
use crate::{Failure, Result, cli, text};

/// `ib_write_bw` for `rdma-writebw`.
fn link_name(tool: Tool) -> String {
    let kind = if tool.latency { "lat" } else { "bw" };
    format!("ib_{}_{kind}", tool.name.trim_start_matches("rdma-").trim_end_matches(kind))
}

/// Whether this process was started as perftest's counterpart of `tool`.
pub(crate) fn is_link(tool: Tool) -> bool {
    let started_as = std::env::args_os().next().unwrap_or_default();
    Path::new(&started_as).file_name().is_some_and(|name| *name == *link_name(tool))
}

/// Reads perftest's flags.
pub(crate) fn read(tool: Tool, arguments: &[String]) -> Result<Invocation> {
    let mut words = translate(arguments)?;
    if words.has("help") {
        cli::print_and_exit(&help(tool))?;
    }
    if words.has("version") {
        cli::print_and_exit(&format!("Version: 6.06\n{}", cli::version()))?;
    }
    combine(tool, &mut words)?;
    drop_what_perftest_ignores(tool, &mut words);
    drop_what_has_no_effect(tool, &mut words);
    words.set("format", "perftest");
    for word in &words.0 {
        if let Word::Option(long, _) = word {
            tool.require(long)?;
        }
    }
    let given = Invocation::from_words(tool, words.0)?;
    let mut test = with_defaults(&given)?;
    if given.start != Start::Listen {
        return Ok(test);
    }
    // A server's defaults wait for its client, which may describe the test itself.
    test.words.retain(|word| matches!(word, Word::Option(long, _) if given.has(long)));
    Invocation::from_words(tool, test.words)
}

/// Flag by flag. Of a repeated one the last counts.
fn translate(arguments: &[String]) -> Result<Words> {
    let respell = |word: &String| {
        ALIASES.iter().find(|alias| alias.0 == word).map_or(word.clone(), |alias| alias.1.into())
    };
    let found =
        getopt::split(&Vec::from_iter(arguments.iter().map(respell)), &flags::for_getopt(), true);
    let mut words = Words::default();
    for word in found.map_err(flags::explain)? {
        let Word::Option(long, value) = word else {
            words.0.push(word);
            continue;
        };
        let wrong =
            |why| Failure::usage(format!("--{long} '{}': {why}", value.as_deref().unwrap_or("")));
        let text = value.as_deref().unwrap_or("");
        match FLAGS.iter().find(|flag| flag.1 == long).map_or(Meaning::Nothing, |flag| flag.2) {
            Meaning::Switch(ours) | Meaning::Text(ours) => words.put(ours, value),
            Meaning::Number(ours) => {
                words.set(ours, number(text).ok_or_else(|| wrong("expected a whole number"))?)
            }
            Meaning::Size(ours) => words.set(
                ours,
                size(text).ok_or_else(|| wrong("expected bytes, perhaps with a capital K or M"))?,
            ),
            Meaning::Ignored(_, why) if text != "0" => {
                text::warn(format_args!("--{long} has no effect: {why}"))
            }
            Meaning::Ignored(..) | Meaning::Nothing => {}
        }
    }
    Ok(words)
}

fn number(text: &str) -> Option<u64> {
    let text = text.trim();
    match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(hex) => u64::from_str_radix(hex, 16).ok(),
        None => u64::from_str_radix(text, if text.starts_with('0') { 8 } else { 10 }).ok(),
    }
}

/// perftest takes `4k` for 4 and our tools for 4096, so here it is neither.
fn size(text: &str) -> Option<u64> {
    let scaled = |suffix, unit| number(text.strip_suffix(suffix)?)?.checked_mul(unit);
    scaled('K', 1 << 10).or(scaled('M', 1 << 20)).or(number(text))
}

/// The flags whose meaning depends on another.
fn combine(tool: Tool, words: &mut Words) -> Result<()> {
    let file = words.take("out-json-file");
    if words.take("out-json").is_some() {
        words.set("out-json-file", file.as_deref().unwrap_or("perftest_out.json"));
    }
    if words.has("post-calls") {
        words.set("post-calls", "classic");
    }
    if words.has("mcg") {
        words.set("connection", "UD");
        words.take("qp").into_iter().for_each(|members| words.set("mcg-qps", members));
    }
    if let Some(kind) = words.take("rate-limit-type").filter(|kind| kind != "SW") {
        let cause = format!("--rate_limit_type={kind} is not supported: the pacing here is SW");
        return Err(Failure::usage(cause));
    }
    let usual_size = if tool.takes("size") { 65536.0 } else { 8.0 };
    let usual = (words.get("connection").unwrap_or("RC") != "UD").then_some(usual_size);
    let message_bytes = words.get("size").map_or(usual, |size| size.parse::<f64>().ok());
    let gbps = match (words.take("rate-units").as_deref(), message_bytes) {
        (None | Some("g"), _) => 1.0,
        (Some("M"), _) => MEBIBYTES,
        (Some("p"), Some(bytes)) if !words.has("all") => bytes * 8.0 / 1e9,
        _ => {
            return Err(Failure::usage(
                "--rate_units: expected M, g, or with one known size also p",
            ));
        }
    };
    if let Some(rate) = words.get("rate-limit").and_then(|rate| rate.parse::<f64>().ok()) {
        words.set("rate-limit", rate * gbps);
    }
    Ok(())
}

/// Scripts pass these where they cannot matter, and our own names would refuse them.
fn drop_what_perftest_ignores(tool: Tool, words: &mut Words) {
    let has = |option| words.has(option);
    let is = |option, value| words.get(option) == Some(value);
    let inapplicable = |option| !tool.takes(option);
    let lossy = words.get("connection").is_some_and(|name| !name.eq_ignore_ascii_case("RC"));
    let ignored = [
        ("iters", has("duration") || has("run-infinitely")),
        ("size", has("all") || (inapplicable("size") && is("size", "8"))),
        ("margin", !has("duration") || has("run-infinitely")),
        ("reversed", has("bidirectional")),
        ("tclass", has("tos") && has("rdma-cm")),
        ("tos", has("tclass") && !has("rdma-cm")),
        ("pkey-index", has("rdma-cm") && is("pkey-index", "0")),
        ("rx-depth", tool.op != Op::Send && !has("imm")),
        ("qp-timeout", lossy),
        ("retry-count", lossy),
        ("qp", is("qp", "1") && tool.latency),
        ("post-list", is("post-list", "1") && tool.latency),
        ("inline-size", is("inline-size", "0") && inapplicable("inline-size")),
        ("cq-mod", tool.latency),
        ("outs", inapplicable("outs")),
        ("atomic-type", inapplicable("atomic-type")),
        ("post-calls", inapplicable("post-calls")),
    ];
    for (option, _) in ignored.into_iter().filter(|rule| rule.1) {
        words.take(option);
    }
}

/// perftest runs on with these, and so do we, but not in silence.
fn drop_what_has_no_effect(tool: Tool, words: &mut Words) {
    let is_mtu = |mtu| ["256", "512", "1024", "2048", "4096"].contains(&mtu);
    let rules = [
        ("mtu", !words.get("mtu").is_none_or(is_mtu), "it is no RDMA MTU, so the ports' is used"),
        ("margin", tool.latency, "a latency test measures the whole of -D"),
        ("flow-label", words.has("rdma-cm"), "rdma_cm chooses it"),
    ];
    for (option, _, why) in rules.into_iter().filter(|rule| rule.1) {
        if let Some(value) = words.take(option) {
            text::warn(format_args!("--{option} {value} has no effect: {why}"));
        }
    }
}

fn help(tool: Tool) -> String {
    let line = |(flag, (.., meaning)): (getopt::Flag, &(char, &str, Meaning))| {
        let note = match *meaning {
            Meaning::Switch(ours)
            | Meaning::Text(ours)
            | Meaning::Number(ours)
            | Meaning::Size(ours) => tool.takes(ours).then_some("")?,
            Meaning::Nothing | Meaning::Ignored(..) => "  (no effect)",
        };
        let short = flag.short.map_or("   ".into(), |letter| format!("-{letter},"));
        let value = if flag.takes_value { "=VALUE" } else { "" };
        Some(format!("  {short} --{}{value}{note}\n", flag.long))
    };
    format!(
        "Usage: {} [OPTIONS] [HOST]\n\n{}\nThis is {} with perftest's flags, defaults and table.\n\
         A long name may be shortened.\n\n{}\nrdma-toolkit-perftest(7) describes each.\n",
        link_name(tool),
        tool.summary,
        tool.name,
        text::join(flags::for_getopt().into_iter().zip(FLAGS).filter_map(line), ""),
    )
}
