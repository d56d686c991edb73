//! The command that looks closer at a suspect, ready to be pasted into a shell.
//!
//! A port, host or rail is audited, since its cause is most often in its own state. A pair or a cut
//! has its cause in the switches, so its command repeats the measurement for whoever mends them.

use common::blame::{Health, Kind, Ledger, Suspect, hostlist};
use shell_words::quote;

use super::scope::{Run, rounded};

pub(super) fn command(suspect: &Suspect, ledger: &Ledger, run: &Run) -> String {
    let names = if run.logins.is_empty() { &ledger.samples.hosts } else { &run.logins };
    let hosts = |hosts: &[usize]| {
        let names: Vec<_> = hosts.iter().map(|&host| names[host].as_str()).collect();
        format!(" --hosts {}", quote(&hostlist::compress(&names)))
    };
    let [_, device, _, peer_device] = &suspect.names;
    let one_device =
        if device.is_empty() { String::new() } else { format!(" -d {}", quote(device)) };
    let [own, other] = &suspect.sides;
    let rest = match suspect.kind {
        Kind::Host | Kind::Port => format!("{}{one_device} -- rdma-ports --check", hosts(own)),
        Kind::Rail => format!("{} -- rdma-ports", hosts(&(0..names.len()).collect::<Vec<_>>())),
        Kind::Pair | Kind::Cut => {
            let each = own.len().min(other.len());
            let pattern = if suspect.kind == Kind::Cut { " --pattern bisection" } else { "" };
            let is_rail = |name: &String| {
                suspect.ports.is_empty()
                    || ledger.samples.ports.iter().filter(|it| it.device == *name).count() * 2
                        > names.len()
            };
            let devices = match suspect.kind {
                Kind::Pair if device != peer_device && is_rail(device) && is_rail(peer_device) => {
                    format!(" -d {} --cross-rail", quote(&format!("{device},{peer_device}")))
                }
                Kind::Pair if device != peer_device => " -d all".into(),
                Kind::Cut if device.is_empty() => " -d all --cross-rail".into(),
                _ => one_device,
            };
            let (bound, tool) = (bound(suspect, ledger), tool(suspect, ledger, run));
            format!(
                "{}{}{devices}{pattern}{bound} -- {tool}",
                hosts(&own[..each]),
                hosts(&other[..each])
            )
        }
    };
    format!("rdma-mesh{}{rest}", run.launch)
}

/// Suspects alone give the comparison nothing healthy to go by.
fn bound(suspect: &Suspect, ledger: &Ledger) -> String {
    let criteria = &ledger.criteria;
    let Some(flow) = suspect.quoted.filter(|flow| flow.health < Health::Failed) else {
        return String::new();
    };
    let designed = if suspect.kind == Kind::Cut { criteria.oversubscription } else { 1.0 };
    let limit = criteria.comparison.limit(flow.healthy / designed);
    let option = if criteria.comparison.is_better(2.0, 1.0) { "--min" } else { "--max" };
    if limit.is_nan() {
        String::new()
    } else {
        format!(" {option} {}={}", criteria.figure, rounded(limit))
    }
}

fn tool(suspect: &Suspect, ledger: &Ledger, run: &Run) -> String {
    if !run.tool.is_empty() {
        return shell_words::join(&run.tool);
    }
    let op = match run.op.as_str() {
        "" => "write",
        op => ["write", "send", "read"]
            .into_iter()
            .find(|name| op.starts_with(name))
            .unwrap_or("atomic"),
    };
    let mut tool =
        format!("rdma-{op}{}", if ledger.criteria.figure == "gbps" { "bw" } else { "lat" });
    let bytes = suspect.quoted.and_then(|flow| ledger.samples.sizes[usize::from(flow.size)]);
    if let Some(bytes) = bytes.filter(|_| op != "atomic") {
        tool += &format!(" -s {bytes}");
    }
    tool + if ledger.samples.both_ways { " -b" } else { "" }
}
