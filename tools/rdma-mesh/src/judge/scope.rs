//! What a verdict covers, and what it does not. No suspect among few flows proves little, so every
//! summary says both.

use common::blame::{Judgement, Ledger, hostlist};
use common::text;

/// What the samples do not hold. Saved records give only the first two.
pub(crate) struct Run {
    pub(crate) op: String,
    pub(crate) dir: String,
    /// The options that reach the hosts, each after a space.
    pub(crate) launch: String,
    /// What the launcher is given for each host, if that is known.
    pub(crate) logins: Vec<String>,
    /// The measuring tool and its options, if they are known.
    pub(crate) tool: Vec<String>,
    /// The share of its link that the pattern leaves to a flow.
    pub(crate) share_of_link: f32,
    pub(crate) not_covered: Vec<String>,
    /// Further lines for the summary.
    pub(crate) remarks: Vec<String>,
}

impl Default for Run {
    fn default() -> Self {
        Self {
            op: String::new(),
            dir: String::new(),
            launch: String::new(),
            logins: Vec::new(),
            tool: Vec::new(),
            share_of_link: 1.0,
            not_covered: Vec::new(),
            remarks: Vec::new(),
        }
    }
}

/// A figure to the digits that matter here.
pub(super) fn rounded(value: f32) -> String {
    let decimals =
        if value.is_normal() { (3.0 - value.abs().log10().floor()).max(0.0) } else { 0.0 };
    format!("{value:.0$}", decimals as usize)
}

/// The lines of the summary on what ran and what did not.
pub(super) fn coverage(ledger: &Ledger, judgement: &Judgement, run: &Run) -> Vec<String> {
    let (samples, mut devices) = (&ledger.samples, Vec::new());
    for device in judgement.rails.iter().flat_map(|(names, _)| names) {
        if !device.is_empty() && !devices.contains(&device) {
            devices.push(device);
        }
    }
    let (hosts, rails) =
        (samples.hosts.len(), samples.ports.len().div_ceil(samples.hosts.len().max(1)));
    let is_across = judgement.rails.iter().any(|(names, _)| !names[1].is_empty());
    let kinds = if is_across { rails * rails.saturating_sub(1) } else { rails };
    let all = kinds * hosts * hosts.saturating_sub(1) / if samples.both_ways { 2 } else { 1 };
    let ran: usize = judgement.rails.iter().map(|(_, flows)| flows).sum();
    let mut covered = format!(
        "covered: {ran} of the {all} flows that the hosts can have {} {rails} rail{}",
        if is_across { "across" } else { "on" },
        if rails == 1 { "" } else { "s" }
    );
    if !devices.is_empty() {
        covered += &format!(" ({})", text::join(&devices, ", "));
    }
    let mut links = Vec::new();
    for link in judgement.references().iter().map(|it| format!("{:.0}", it.link)) {
        if link != "0" && !links.contains(&link) {
            links.push(link);
        }
    }
    if links.len() > 1 {
        covered += &format!("; links of {} Gb/s, each held to its own speed", links.join(" and "));
    }
    let mut missing = Vec::new();
    if ran < all {
        missing.push(format!("the other {} flows", all - ran));
    }
    if is_across {
        missing.push("flows within a rail".into());
    } else if rails > 1 {
        missing.push("flows between unlike rails (--cross-rail)".into());
    }
    missing.extend(run.not_covered.iter().cloned());
    if run.tool.is_empty() {
        missing.push("whatever hosts, rails and loads these records lack".into());
    }
    missing.extend(unplaced_hosts(ledger));
    let missing = (!missing.is_empty()).then(|| format!("not covered: {}", missing.join("; ")));
    [covered].into_iter().chain(missing).collect()
}

fn unplaced_hosts(ledger: &Ledger) -> Option<String> {
    let (topology, hosts) = (&ledger.criteria.topology, &ledger.samples.hosts);
    let leaves = hosts.iter().zip(topology.leaves(hosts));
    let unplaced: Vec<_> =
        leaves.filter(|(_, leaf)| leaf.is_none()).map(|(host, _)| &**host).collect();
    (!topology.is_empty() && !unplaced.is_empty())
        .then(|| format!("the switch of {}, which --topology lacks", hostlist::compress(&unplaced)))
}
