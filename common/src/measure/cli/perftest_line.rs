//! The command line of a tool that was started under one of perftest's names.

use std::path::Path;

use super::command::Command;
use super::given::Given;
use super::options::Opt;
use super::perftest_defaults::with_defaults;
use super::perftest_flags::{self, ALIASES, FLAGS, Meaning};
use super::perftest_help;
use super::start::Role;
use super::tool::Tool;
use crate::cli::getopt::{Syntax, Word};
use crate::cli::help;
use crate::host::gpu::{GpuChoice, PathChoice};
use crate::measure::perftest::MEBIBYTES;
use crate::verbs::{Op, Transport, Vendor};
use crate::{Failure, Result, text};

/// The flags that only modify others.
#[derive(Default)]
struct Modifiers {
    rate_units: Option<String>,
    rate_limit_type: Option<String>,
    writes_json: bool,
    /// The vendors whose GPU was asked for, and those whose dma-buf was.
    gpus: Vec<Vendor>,
    dmabufs: Vec<Vendor>,
    /// It outranks a GPU's number.
    bus_id: Option<String>,
}

/// `ib_write_bw` for `rdma-writebw`.
fn link_name(tool: Tool) -> String {
    let kind = if tool.is_latency() { "lat" } else { "bw" };
    format!("ib_{}_{kind}", tool.name.trim_start_matches("rdma-").trim_end_matches(kind))
}

/// Whether this process was started as perftest's counterpart of `tool`. Sites copy that under
/// names such as `ib_write_bw_nongdr`.
pub(super) fn is_link(tool: Tool) -> bool {
    let started_as = std::env::args_os().next().unwrap_or_default();
    let name = Path::new(&started_as).file_name().unwrap_or_default();
    name.as_encoded_bytes().starts_with(link_name(tool).as_bytes())
}

/// Reads perftest's flags. `-h` and `-V` print and end the process.
pub(super) fn read(tool: Tool, arguments: &[String]) -> Result<Command> {
    text::call_warnings_notes();
    let (mut given, modifiers) = translate(tool, arguments)?;
    combine_gpu_flags(&mut given, &modifiers)?;
    combine(tool, &mut given, modifiers)?;
    drop_what_perftest_ignores(tool, &mut given);
    drop_what_has_no_effect(tool, &mut given);
    given.set(Opt::Format, "perftest");
    given.set(Opt::PerftestPhrases, "");
    given.check_applies_to(tool)?;
    let typed = Command::new(tool, given)?;
    let mut given = with_defaults(&typed);
    // A server's defaults wait for its client, which may describe the test itself.
    if typed.role == Role::Listen {
        given.options.retain(|&(option, _)| typed.given.has(option));
    }
    Command::new(tool, given)
}

/// Flag by flag. Of a repeated one the last counts.
fn translate(tool: Tool, arguments: &[String]) -> Result<(Given, Modifiers)> {
    let respell = |word: &String| {
        ALIASES.iter().find(|alias| alias.0 == word).map_or(word.clone(), |alias| alias.1.into())
    };
    let (flags, explain_unknown) = (perftest_flags::for_getopt(), &perftest_flags::explain_unknown);
    let syntax = Syntax { allows_prefixes: true, explain_unknown, ..Syntax::new(&flags) };
    let (mut given, mut modifiers) = (Given::default(), Modifiers::default());
    for word in syntax.split(&Vec::from_iter(arguments.iter().map(respell)))? {
        let (long, value) = match word {
            Word::Option(long, value) => (long, value.unwrap_or_default()),
            Word::Operand(operand) => {
                given.operands.push(operand);
                continue;
            }
        };
        let wrong = |why| Failure::usage(format!("--{long} '{value}': {why}"));
        match FLAGS.iter().find(|flag| flag.1 == long).map_or(Meaning::Nothing, |flag| flag.2) {
            Meaning::Same(option) => given.set(option, value),
            Meaning::Sets(option, value) => given.set(option, value),
            Meaning::Number(option) => {
                given.set(option, number(&value).ok_or_else(|| wrong("expected a whole number"))?);
            }
            Meaning::Size(option) => {
                let expected = "expected bytes, perhaps with a capital K or M";
                given.set(option, size(&value).ok_or_else(|| wrong(expected))?);
            }
            Meaning::Gpu(vendor, false) => {
                given
                    .set(Opt::Gpu, number(&value).ok_or_else(|| wrong("expected a GPU's number"))?);
                modifiers.gpus.push(vendor);
            }
            Meaning::Gpu(vendor, true) => {
                if !matches!(value.parse(), Ok(GpuChoice::BusId(_))) {
                    return Err(wrong("expected a bus id, such as 0000:1b:00.0"));
                }
                modifiers.bus_id = Some(value);
                modifiers.gpus.push(vendor);
            }
            Meaning::Dmabuf(vendor) => modifiers.dmabufs.push(vendor),
            Meaning::RateUnits => modifiers.rate_units = Some(value),
            Meaning::RateLimitType => modifiers.rate_limit_type = Some(value),
            Meaning::OutJson => modifiers.writes_json = true,
            Meaning::Help => help::print_and_exit(&perftest_help::text(tool, &link_name(tool)))?,
            Meaning::Version => {
                help::print_and_exit(&format!("Version: 6.06\n{}", help::version()))?
            }
            Meaning::Ignored(_, why) if value != "0" => {
                text::warn(format_args!("--{long} has no effect: {why}"));
            }
            Meaning::Ignored(..) | Meaning::Nothing => {}
        }
    }
    Ok((given, modifiers))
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

/// As in perftest, the memory is this end's alone, and without a flag for dma-buf it is peermem's.
fn combine_gpu_flags(given: &mut Given, modifiers: &Modifiers) -> Result<()> {
    let flag = |vendor| if vendor == Vendor::Nvidia { "--use_cuda" } else { "--use_rocm" };
    let vendor = modifiers.gpus.first().copied();
    if modifiers.gpus.iter().any(|&other| Some(other) != vendor) {
        return Err(Failure::usage("--use_cuda and --use_rocm exclude each other; give one"));
    }
    if let Some(&other) = modifiers.dmabufs.iter().find(|&&other| Some(other) != vendor) {
        return Err(Failure::usage(format!("{0}_dmabuf needs {0}", flag(other))));
    }
    if given.has(Opt::GpuPcieMapping) && !modifiers.dmabufs.contains(&Vendor::Nvidia) {
        return Err(Failure::usage("--use_cuda_pcie_mapping needs --use_cuda_dmabuf"));
    }
    if let Some(bus_id) = &modifiers.bus_id {
        given.set(Opt::Gpu, bus_id);
    }
    if let Some(vendor) = vendor {
        given.set(Opt::GpuVendor, vendor);
        let path =
            if modifiers.dmabufs.is_empty() { PathChoice::Peermem } else { PathChoice::Dmabuf };
        given.set(Opt::GpuPath, path);
    }
    Ok(())
}

/// The flags whose meaning depends on another.
fn combine(tool: Tool, given: &mut Given, modifiers: Modifiers) -> Result<()> {
    let file = given.take(Opt::OutJsonFile);
    if modifiers.writes_json {
        given.set(Opt::OutJsonFile, file.as_deref().unwrap_or("perftest_out.json"));
    }
    if given.has(Opt::Mcg) {
        given.set(Opt::Connection, Transport::Ud);
        if let Some(members) = given.take(Opt::Qp) {
            given.set(Opt::McgQps, members);
        }
    }
    if let Some(kind) = modifiers.rate_limit_type.filter(|kind| kind != "SW") {
        let cause = format!("--rate_limit_type={kind} is not supported: the pacing here is SW");
        return Err(Failure::usage(cause));
    }
    let gbps = match (modifiers.rate_units.as_deref(), message_bytes(tool, given)) {
        (None | Some("g"), _) => 1.0,
        (Some("M"), _) => MEBIBYTES,
        (Some("p"), Some(bytes)) => bytes * 8.0 / 1e9,
        _ => {
            return Err(Failure::usage(
                "--rate_units: expected M, g, or with one known size also p",
            ));
        }
    };
    if let Some(rate) = given.get(Opt::RateLimit).and_then(|rate| rate.parse::<f64>().ok()) {
        given.set(Opt::RateLimit, rate * gbps);
    }
    Ok(())
}

/// The transport that was asked for. One that is misspelt is refused later.
fn transport(given: &Given) -> Transport {
    given.get(Opt::Connection).and_then(|name| name.parse().ok()).unwrap_or(Transport::Rc)
}

/// The one message size, if it is known before the path is.
fn message_bytes(tool: Tool, given: &Given) -> Option<f64> {
    match given.get(Opt::Size) {
        _ if given.has(Opt::All) => None,
        Some(size) => size.parse().ok(),
        None if transport(given).is_limited_to_mtu() => None,
        None if transport(given) == Transport::Srd && tool.op == Op::Send => None,
        None => Some(if tool.has_sizes() { 65536.0 } else { 8.0 }),
    }
}

/// Scripts pass these where they cannot matter, and our own names would refuse them.
fn drop_what_perftest_ignores(tool: Tool, given: &mut Given) {
    let has = |option| given.has(option);
    let is = |option, value| given.get(option) == Some(value);
    let inapplicable = |option: Opt| !option.applies_to(tool);
    let has_no_retries = !transport(given).has_retry_settings();
    let ignored = [
        (Opt::Iters, has(Opt::Duration) || has(Opt::RunInfinitely)),
        (Opt::Size, has(Opt::All) || (inapplicable(Opt::Size) && is(Opt::Size, "8"))),
        (Opt::Margin, !has(Opt::Duration) || has(Opt::RunInfinitely)),
        (Opt::Reversed, has(Opt::Bidirectional)),
        (Opt::GidIndex, has(Opt::RdmaCm)),
        (Opt::Tclass, has(Opt::Tos) && has(Opt::RdmaCm)),
        (Opt::Tos, has(Opt::Tclass) && !has(Opt::RdmaCm)),
        (Opt::PkeyIndex, has(Opt::RdmaCm) && is(Opt::PkeyIndex, "0")),
        (Opt::RxDepth, tool.op != Op::Send && !has(Opt::Imm)),
        (Opt::QpTimeout, has_no_retries),
        (Opt::RetryCount, has_no_retries),
        (Opt::Qp, is(Opt::Qp, "1") && tool.is_latency()),
        (Opt::PostList, is(Opt::PostList, "1") && tool.is_latency()),
        (Opt::InlineSize, is(Opt::InlineSize, "0") && inapplicable(Opt::InlineSize)),
        (Opt::CqMod, tool.is_latency()),
        (Opt::Outs, inapplicable(Opt::Outs)),
        (Opt::AtomicType, inapplicable(Opt::AtomicType)),
        (Opt::PostCalls, inapplicable(Opt::PostCalls)),
    ];
    for (option, _) in ignored.into_iter().filter(|rule| rule.1) {
        given.take(option);
    }
}

/// perftest runs on with these, and so do we, but not in silence.
fn drop_what_has_no_effect(tool: Tool, given: &mut Given) {
    let is_mtu = |mtu| ["256", "512", "1024", "2048", "4096"].contains(&mtu);
    let rules = [
        (
            Opt::Mtu,
            !given.get(Opt::Mtu).is_none_or(is_mtu),
            "it is no RDMA MTU, so the ports' is used",
        ),
        (Opt::Margin, tool.is_latency(), "a latency test measures the whole of -D"),
        (Opt::FlowLabel, given.has(Opt::RdmaCm), "rdma_cm chooses it"),
    ];
    for (option, _, why) in rules.into_iter().filter(|rule| rule.1) {
        if let Some(value) = given.take(option) {
            text::warn(format_args!("{option} {value} has no effect: {why}"));
        }
    }
}
