//! One suspect or note, with its evidence in words.

use std::collections::HashSet;

use common::record::Verdict;

use super::Obstacle;
use super::blame::Suspect;
use super::ledger::{Health, Ledger, Port};
use super::weigh::{Flow, Medians, SHARED_RAIL};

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
    pub(super) medians: Medians,
}

/// A figure to the digits that matter here.
fn rounded(value: f32) -> String {
    let decimals =
        if value.is_normal() { (3.0 - value.abs().log10().floor()).max(0.0) } else { 0.0 };
    format!("{value:.0$}", decimals as usize)
}

impl Wording<'_> {
    fn names(&self, port: u32, peer: Option<u32>) -> [String; 4] {
        let names = |port: u32| {
            let port = &self.ledger.ports[port as usize];
            (port.host.clone(), port.device.clone())
        };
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

    pub(super) fn scope(&self, flows: usize) -> String {
        let Ledger { ports, standard, .. } = self.ledger;
        let hosts = ports.iter().map(|port| &port.host).collect::<HashSet<_>>().len();
        let mut scope = format!("{flows} flows between {hosts} hosts");
        if let Some((size, best)) = self.best_median() {
            scope += &format!(
                ", with a median {} of {}{}",
                standard.figure,
                rounded(best),
                self.at(size)
            );
        }
        if hosts < 3 && standard.tolerance.is_some() && self.best_median().is_some() {
            scope += "; too few for the median to show a slow port, so give --min or --max";
        }
        scope
    }

    /// The largest size, and the best rail's median there.
    fn best_median(&self) -> Option<(usize, f32)> {
        let sizes = self.ledger.sizes.iter().enumerate();
        let known = |size: usize| {
            self.medians.rails.iter().map(move |rail| rail.1[size]).filter(|m| !m.is_nan())
        };
        let (size, _) = sizes
            .filter(|(size, _)| known(*size).next().is_some())
            .max_by_key(|(_, bytes)| bytes.map(|b| b as u64))?;
        Some((size, known(size).max_by(|a, b| self.ledger.standard.rank(*a, *b))?))
    }

    /// Names a size, if there were several.
    fn at(&self, size: usize) -> String {
        let several = self.ledger.sizes.iter().flatten().count() > 1;
        self.ledger.sizes[size]
            .filter(|_| several)
            .map_or(String::new(), |bytes| format!(" at {bytes} bytes"))
    }

    /// The findings, and for each port whether it is among them.
    pub(super) fn obstacles(&self) -> (Vec<Finding>, Vec<bool>) {
        let Ledger { ports, obstacles, .. } = self.ledger;
        let (mut findings, mut lost) = (Vec::new(), HashSet::new());
        let mut obstacles: Vec<_> = obstacles.iter().collect();
        obstacles.sort_by_key(|(_, (obstacle, _))| *obstacle != Obstacle::Host);
        for (&port, (obstacle, why)) in obstacles {
            let host = &ports[port as usize].host;
            let mut names = self.names(port, None);
            let (kind, detail) = match obstacle {
                _ if lost.contains(host) => continue,
                Obstacle::Port => ("port", format!("unusable: {why}")),
                Obstacle::Host => {
                    lost.insert(host);
                    names[1].clear();
                    ("host", format!("unreachable: {why}"))
                }
            };
            findings.push(Finding { verdict: Verdict::Fail, kind, names, dir: "both", detail });
        }
        let obstructed = |(number, port): (u32, &Port)| {
            lost.contains(&port.host) || self.ledger.obstacles.contains_key(&number)
        };
        (findings, (0..).zip(ports).map(obstructed).collect())
    }

    fn evidence(&self, flow: &Flow) -> String {
        match self.ledger.details.get(&flow.ports).filter(|_| flow.health != Health::Slow) {
            Some(detail) if !detail.is_empty() => detail.clone(),
            _ if flow.value.is_nan() => "see its records".into(),
            _ => format!(
                "{} is {}{} against a median of {}",
                self.ledger.standard.figure,
                rounded(flow.value),
                self.at(flow.size.into()),
                rounded(self.medians.at(flow.ports, flow.size))
            ),
        }
    }

    pub(super) fn accuse(&self, suspect: &Suspect) -> Finding {
        let mut flows = suspect.flows.concat();
        let standard = &self.ledger.standard;
        flows.sort_by(|a, b| {
            a.health
                .cmp(&b.health)
                .then(standard.rank(a.value, b.value))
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

    pub(super) fn acquit(&self, flow: &Flow) -> Finding {
        let names = self.names(flow.ports[0], Some(flow.ports[1]));
        let trouble = if flow.first_health >= Health::Failed { "failed" } else { "slow" };
        let detail =
            format!("{trouble} at first with {} {}, but sound when run again", names[2], names[3]);
        Finding { verdict: Verdict::Note, kind: "pair", names, dir: self.dir(true, false), detail }
    }

    /// Each rail is judged by its own median, which would hide one that is slow throughout.
    pub(super) fn slow_rails(&self) -> Vec<Finding> {
        let Some((size, best)) = self.best_median() else { return Vec::new() };
        let standard = &self.ledger.standard;
        let rails = self.medians.rails.iter().filter(|(device, _)| device != SHARED_RAIL);
        let note = |(device, medians): &(String, Vec<f32>)| Finding {
            verdict: Verdict::Note,
            kind: "rail",
            names: ["", device, "", ""].map(String::from),
            dir: "both",
            detail: format!(
                "the whole rail is slower: its median {} is {}, and the best rail's {}",
                standard.figure,
                rounded(medians[size]),
                rounded(best)
            ),
        };
        rails.filter(|(_, medians)| standard.is_slow(medians[size], best)).map(note).collect()
    }
}
