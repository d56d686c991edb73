//! The value that each option takes. These are also the limits on what a peer may ask for.

use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;
use std::time::Duration;

use crate::Failure;
use crate::cli::units::{self, number};
use crate::control::DEFAULT_PORT;
use crate::record::Format;
use crate::verbs::Op;

/// The value of `--format`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Style {
    Records(Format),
    Perftest,
}

pub(super) fn switch(_: &str) -> Result<(), String> {
    Ok(())
}

pub(super) fn from_text<T: FromStr<Err: ToString>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error: T::Err| error.to_string())
}

macro_rules! ranges {
    ($($name:ident: $type:ty = $min:literal ..= $max:literal;)+) => {$(
        pub(super) fn $name(text: &str) -> Result<$type, String> {
            number::<$type, $min, $max>(text)
        }
    )+};
}

ranges! {
    byte: u8 = 0..=255;
    port_number: u8 = 1..=255;
    tcp_port: u16 = 1..=65535;
    iterations: u64 = 1..=100_000_000_000_000;
    repeats: u32 = 1..=1_000_000;
    queue_pairs: u32 = 1..=16384;
    group_members: u32 = 1..=1024;
    threads: u32 = 1..=256;
    depth: u32 = 1..=1_048_576;
    cq_depth: u32 = 1..=16_777_216;
    batch: u32 = 1..=4096;
    outstanding: u8 = 1..=255;
    service_level: u8 = 0..=15;
    pkey_index: u16 = 0..=65535;
    timer: u8 = 0..=31;
    retries: u8 = 0..=7;
    flow_label: u32 = 0..=0xf_ffff;
}

pub(super) fn command(text: &str) -> Result<Vec<String>, String> {
    let words = shell_words::split(text).map_err(|error| error.to_string())?;
    if words.is_empty() { Err("expected a command, such as 'ssh node2'".into()) } else { Ok(words) }
}

/// `node2`, `node2:18516`, `::1` or `[::1]:18516`.
pub(super) fn host_and_port(operand: &str, option: Option<u16>) -> crate::Result<(String, u16)> {
    let (host, port) = match operand.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => (host, Some(port)),
        _ => (operand, None),
    };
    let wrong = |why| Failure::usage(format!("the host '{operand}' {why}"));
    let port = port.map(|port| port.parse().ok().filter(|&port: &u16| port > 0));
    let port = port
        .map(|port| port.ok_or_else(|| wrong("needs a port from 1 to 65535 after its colon")))
        .transpose()?;
    if port.zip(option).is_some_and(|(one, other)| one != other) {
        return Err(wrong("names another port than --port"));
    }
    let host = host.trim().trim_start_matches('[').trim_end_matches(']');
    if host.is_empty() {
        return Err(wrong("is empty; give a name or an address, or none to listen"));
    }
    Ok((host.into(), port.or(option).unwrap_or(DEFAULT_PORT)))
}

pub(super) fn device(text: &str) -> Result<String, String> {
    match &units::list(text).unwrap_or_default()[..] {
        [name] => Ok(name.clone()),
        _ => Err("expected one device, such as mlx5_0, mlx5_0:1 or eth0".into()),
    }
}

pub(super) fn address(text: &str) -> Result<IpAddr, String> {
    let bare = text.trim_start_matches('[').trim_end_matches(']');
    bare.parse().map_err(|_| "expected an IPv4 or IPv6 address of this host".into())
}

pub(super) fn atomic(text: &str) -> Result<Op, String> {
    match text.to_ascii_lowercase().replace('_', "-").replace("-and-", "-").as_str() {
        "fetch-add" | "faa" => Ok(Op::FetchAdd),
        "compare-swap" | "cmp-swap" | "cas" => Ok(Op::CompareSwap),
        _ => Err("expected fetch-add or compare-swap".into()),
    }
}

/// An IP multicast address, or a GID in perftest's form: 16 decimal bytes with colons between.
pub(super) fn group(text: &str) -> Result<Ipv6Addr, String> {
    let bytes: Option<Vec<u8>> = text.split(':').map(|byte| byte.parse().ok()).collect();
    let bytes = bytes.and_then(|bytes| <[u8; 16]>::try_from(bytes).ok());
    match bytes.map(IpAddr::from).or(text.parse().ok()).map(|ip| ip.to_canonical()) {
        Some(IpAddr::V4(ip)) if ip.is_multicast() => Ok(ip.to_ipv6_mapped()),
        Some(IpAddr::V6(ip)) if ip.is_multicast() => Ok(ip),
        _ => Err("expected a multicast address, such as 239.1.2.3 or ff15::1".into()),
    }
}

pub(super) fn rate(text: &str) -> Result<f64, String> {
    let rate = text.trim().parse().ok().filter(|rate| (1e-6..=1e6).contains(rate));
    rate.ok_or_else(|| "expected Gb/s as a plain number from 0.000001 to 1000000".into())
}

pub(super) fn limit(text: &str) -> Result<f64, String> {
    let limit = text.trim().parse().ok().filter(|limit| (0.0..f64::INFINITY).contains(limit));
    limit.ok_or_else(|| "expected a plain number".into())
}

pub(super) fn counters(text: &str) -> Result<Vec<String>, String> {
    let is_counter = |name: &str| matches!(name.split_once('/'), Some(("counters" | "hw_counters", file)) if !file.contains('/'));
    let names = units::list(text).ok().filter(|names| names.iter().all(|name| is_counter(name)));
    names.ok_or_else(|| "expected names like counters/port_xmit_data, with commas between".into())
}

pub(super) fn style(text: &str) -> Result<Style, String> {
    if text.eq_ignore_ascii_case("perftest") {
        return Ok(Style::Perftest);
    }
    text.parse().map(Style::Records).map_err(|choices| choices + ", perftest")
}

pub(super) fn mtu(text: &str) -> Result<u32, String> {
    let mtu =
        units::size(text).ok().filter(|mtu| mtu.is_power_of_two() && (256..=4096).contains(mtu));
    mtu.ok_or_else(|| "expected 256, 512, 1024, 2048 or 4096".into())
}

/// The device sets the real limit.
pub(super) fn inline_size(text: &str) -> Result<u32, String> {
    units::size(text)
}

fn time_between(text: &str, least_ms: u64, most_s: u64) -> Result<Duration, String> {
    let range = Duration::from_millis(least_ms)..=Duration::from_secs(most_s);
    let time = Some(units::time(text)?).filter(|time| range.contains(time));
    time.ok_or_else(|| format!("expected a time from {least_ms}ms to {most_s}s"))
}

pub(super) fn interval(text: &str) -> Result<Duration, String> {
    time_between(text, 10, 86_400)
}

/// The ends tell each other ten times a second that they are alive, which sets the floor.
pub(super) fn timeout(text: &str) -> Result<Duration, String> {
    time_between(text, 200, 86_400)
}
