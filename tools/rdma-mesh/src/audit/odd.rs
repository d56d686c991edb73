//! The ports that are unlike their namesakes on the other hosts.
//!
//! Nothing says what is right but the majority. Where there is none, every side is named. A host
//! that has the usual number of ports under other names is compared in their order.

use common::blame::{Fields, hostlist};
use common::record::Record;

/// One host's records.
pub(super) struct Listing {
    pub(super) host: String,
    pub(super) records: Vec<Record>,
}

/// What namesakes must share, and whether it means anything on a port that is not active.
const COMPARED: [(&str, bool); 8] = [
    ("firmware", true),
    ("driver", true),
    ("link", true),
    ("pcie", true),
    ("gbps", false),
    ("mtu", false),
    ("netdev_mtu", false),
    ("gid_index", false),
];

fn names(listing: &Listing) -> Vec<&str> {
    listing.records.iter().map(|record| record.word("device")).collect()
}

fn is_active(port: &Record) -> bool {
    port.word("state") == "active"
}

fn place(port: &Record) -> String {
    format!("{} {}", port.word("host"), port.word("device"))
}

/// Each name, with the ports that go by it or stand for it.
fn namesakes(listings: &[Listing]) -> Vec<(&str, Vec<&Record>)> {
    let layouts: Vec<_> = listings.iter().map(names).collect();
    let count =
        |layout: &&Vec<&str>| (layouts.iter().filter(|it| it == layout).count(), layout.len());
    let usual = layouts.iter().rev().max_by_key(count).cloned().unwrap_or_default();
    let mut all: Vec<(&str, Vec<&Record>)> = usual.iter().map(|&name| (name, Vec::new())).collect();
    for (listing, own) in listings.iter().zip(&layouts) {
        let is_renamed = own.len() == usual.len() && own.iter().any(|name| !usual.contains(name));
        for (port, &name) in listing.records.iter().zip(if is_renamed { &usual } else { own }) {
            match all.iter_mut().find(|(known, _)| *known == name) {
                Some((_, ports)) => ports.push(port),
                None => all.push((name, vec![port])),
            }
        }
    }
    all
}

/// `were_named` says that the user asked for these devices, so that all of them should be up.
pub(super) fn ports(
    listings: &[Listing],
    were_named: bool,
    faults: &mut Vec<String>,
    notes: &mut Vec<String>,
) {
    let has_active_port = listings.iter().any(|listing| listing.records.iter().any(is_active));
    for (name, ports) in namesakes(listings) {
        presence(name, &ports, listings, faults);
        let active: Vec<_> = ports.iter().copied().filter(|port| is_active(port)).collect();
        if active.is_empty() && has_active_port && !were_named {
            notes.push(format!("{name} is active on no host, and is taken to be unused"));
        } else {
            for port in ports.iter().filter(|port| !is_active(port)) {
                let (state, count) = (port.word("state"), active.len());
                faults.push(format!(
                    "{}: its state is {state}, and {count} of its namesakes are active",
                    place(port)
                ));
            }
        }
        for (column, holds_when_down) in COMPARED {
            unlike(column, if holds_when_down { &ports } else { &active }, faults);
        }
    }
    if listings.len() == 1 {
        notes.push("one host has nothing to be compared with".into());
    }
}

/// A port is missing if half of the hosts have it. One that fewer have is the odd one itself.
fn presence(name: &str, ports: &[&Record], listings: &[Listing], faults: &mut Vec<String>) {
    let (count, all) = (ports.len(), listings.len());
    if 2 * count < all {
        for port in ports {
            faults.push(format!("{}: only {count} of the {all} hosts have this port", place(port)));
        }
    } else if count < all {
        for Listing { host, .. } in listings {
            if ports.iter().all(|port| port.word("host") != host) {
                faults.push(format!(
                    "{host} {name}: it is missing, and {count} of the {all} hosts have it"
                ));
            }
        }
    }
}

fn unlike(column: &str, ports: &[&Record], faults: &mut Vec<String>) {
    let mut values: Vec<(String, Vec<&Record>)> = Vec::new();
    for port in ports {
        let value = port.get(column).to_string();
        match values.iter_mut().find(|(known, _)| *known == value) {
            Some((_, ports)) => ports.push(port),
            None => values.push((value, vec![port])),
        }
    }
    for (value, own) in &values {
        let others = values.iter().filter(|(other, _)| other != value);
        let Some((usual, others)) = others.max_by_key(|(_, ports)| ports.len()) else { continue };
        if others.len() >= own.len() {
            let hosts =
                hostlist::compress(&others.iter().map(|it| it.word("host")).collect::<Vec<_>>());
            let hosts = if others.len() > own.len() {
                format!("{} of its namesakes", others.len())
            } else {
                hosts
            };
            for port in own {
                faults
                    .push(format!("{}: {column} is {value}, but {usual} on {hosts}", place(port)));
            }
        }
    }
}
