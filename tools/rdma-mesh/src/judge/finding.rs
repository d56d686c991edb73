//! One suspect or note, with its evidence in words. The judgement deals in numbered ports and
//! figures. This gives them their names, and quotes the reason that a typical record gave.

use std::collections::HashSet;

use common::blame::{Flow, Health, Judgement, Obstacle, Suspect};
use common::record::Verdict;

use super::ledger::Ledger;

pub(super) struct Finding {
    pub(super) verdict: Verdict,
    pub(super) kind: &'static str,
    /// The host and the device, and then the peer's; empty where there is none.
    pub(super) names: [String; 4],
    pub(super) dir: &'static str,
    pub(super) detail: String,
}

pub(super) struct Wording<'a> {
    pub(super) ledger: &'a Ledger,
    pub(super) judgement: &'a Judgement,
}

/// A figure to the digits that matter here.
fn rounded(value: f32) -> String {
    let decimals =
        if value.is_normal() { (3.0 - value.abs().log10().floor()).max(0.0) } else { 0.0 };
    format!("{value:.0$}", decimals as usize)
}

impl Wording<'_> {
    fn names(&self, port: u32, peer: Option<u32>) -> [String; 4] {
        let names = |port: u32| self.ledger.samples.ports()[port as usize].clone();
        let ((host, device), (peer, peer_device)) =
            (names(port), peer.map(names).unwrap_or_default());
        [host, device, peer, peer_device]
    }

    /// The way that data moves at a port that is bad as a client, as a server, or both.
    fn dir(&self, as_client: bool, as_server: bool) -> &'static str {
        let client_receives = (self.ledger.dir == "in") != (self.ledger.op == "read");
        match as_client != client_receives {
            _ if as_client && as_server || self.ledger.dir == "both" => "both",
            true => "out",
            false => "in",
        }
    }

    /// What was judged, for the summary.
    pub(super) fn scope(&self) -> String {
        let Ledger { samples, standard, .. } = self.ledger;
        let hosts = samples.ports().iter().map(|(host, _)| host).collect::<HashSet<_>>().len();
        let mut scope = format!("{} flows between {hosts} hosts", self.judgement.flow_count);
        if let Some((size, best)) = self.best_median() {
            let (figure, at_size) = (standard.figure, self.at_size(size));
            scope += &format!(", with a median {figure} of {}{at_size}", rounded(best));
            if hosts < 3 && standard.uses_median() {
                scope += "; too few for the median to show a slow port, so give --min or --max";
            }
        }
        scope
    }

    /// The largest size, and the best rail's median there.
    fn best_median(&self) -> Option<(u16, f32)> {
        let medians = self.judgement.rails().into_iter().map(|(_, median)| median);
        let best = medians.max_by(|a, b| self.ledger.standard.comparison.rank(*a, *b))?;
        Some((self.judgement.largest_size?, best))
    }

    /// Names a size, if there were several.
    fn at_size(&self, size: u16) -> String {
        let sizes = self.ledger.samples.sizes();
        match sizes[usize::from(size)] {
            Some(bytes) if sizes.iter().flatten().count() > 1 => format!(" at {bytes} bytes"),
            _ => String::new(),
        }
    }

    pub(super) fn obstacle(&self, port: u32, obstacle: Obstacle, why: &str) -> Finding {
        let mut names = self.names(port, None);
        let (kind, detail) = if obstacle == Obstacle::Host {
            names[1].clear();
            ("host", format!("unreachable: {why}"))
        } else {
            ("port", format!("unusable: {why}"))
        };
        Finding { verdict: Verdict::Fail, kind, names, dir: "both", detail }
    }

    fn evidence(&self, flow: &Flow) -> String {
        match self.ledger.details.get(&flow.ports).filter(|_| flow.health != Health::Slow) {
            Some(detail) if !detail.is_empty() => detail.clone(),
            _ if flow.value.is_nan() => "see its records".into(),
            _ => format!(
                "{} is {}{} against a median of {}",
                self.ledger.standard.figure,
                rounded(flow.value),
                self.at_size(flow.size),
                rounded(self.judgement.median(flow))
            ),
        }
    }

    pub(super) fn suspect(&self, suspect: &Suspect) -> Finding {
        let mut flows = suspect.flows.concat();
        let comparison = self.ledger.standard.comparison;
        flows.sort_by(|a, b| {
            a.health
                .cmp(&b.health)
                .then(comparison.rank(a.value, b.value))
                .then(a.ports.cmp(&b.ports))
        });
        let corrupt = flows.last().filter(|flow| flow.health == Health::Corrupt);
        let typical = corrupt.unwrap_or(&flows[flows.len() / 2]);
        let trouble = if typical.health >= Health::Failed { "fails" } else { "slow" };
        let names = self.names(suspect.port, suspect.peer);
        let (kind, extent) = match suspect.peer {
            Some(_) => ("pair", format!("only with {} {}", names[2], names[3])),
            None => ("port", format!("in {} of {} flows", flows.len(), suspect.judged_on)),
        };
        let tries = match flows.iter().map(|flow| flow.tries).max() {
            Some(tries @ 2..) => format!("bad in {tries} tries"),
            _ => "not run again".into(),
        };
        let tries = if corrupt.is_some() { String::new() } else { format!(" ({tries})") };
        let detail = format!("{trouble} {}{tries}: {}", extent.trim(), self.evidence(typical));
        let dir = self.dir(!suspect.flows[0].is_empty(), !suspect.flows[1].is_empty());
        Finding { verdict: Verdict::Fail, kind, names, dir, detail }
    }

    pub(super) fn recovered_flow(&self, flow: &Flow) -> Finding {
        let names = self.names(flow.ports[0], Some(flow.ports[1]));
        let trouble = if flow.first_health >= Health::Failed { "failed" } else { "slow" };
        let detail =
            format!("{trouble} at first with {} {}, but sound when run again", names[2], names[3]);
        Finding { verdict: Verdict::Note, kind: "pair", names, dir: self.dir(true, false), detail }
    }

    /// Each rail is judged by its own median, which would hide one that is slow throughout.
    pub(super) fn slow_rails(&self) -> Vec<Finding> {
        let Some((_, best)) = self.best_median() else { return Vec::new() };
        let standard = &self.ledger.standard;
        let mut notes = Vec::new();
        for (device, median) in self.judgement.rails() {
            if device.is_empty() || !standard.comparison.is_slow(median, best) {
                continue;
            }
            let detail = format!(
                "the whole rail is slower: its median {} is {}, and the best rail's {}",
                standard.figure,
                rounded(median),
                rounded(best)
            );
            let names = ["", device, "", ""].map(String::from);
            notes.push(Finding {
                verdict: Verdict::Note,
                kind: "rail",
                names,
                dir: "both",
                detail,
            });
        }
        notes
    }
}
