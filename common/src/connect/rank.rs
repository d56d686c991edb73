//! The order in which to try the pairs of addresses that two tables offer.
//!
//! Each failed trial costs a second or more, and the first pair that works is the one that is
//! measured. So the order aims at what a user would have picked: the fastest ports, on the network
//! that the control channel uses, and with a routable address. It is a pure function of the tables.

use std::cmp::Reverse;
use std::net::IpAddr;

use super::port_table::{AddressEntry, Place, PortEntry, PortTable};
use crate::host::preference;
use crate::verbs::LinkKind;

/// With several pairs of ports to try, one of them must not use up all the time.
const TRIES_FOR_EACH: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Candidate {
    pub(super) own: Place,
    pub(super) peer: Place,
}

impl Candidate {
    pub(super) fn has_the_ports_of(&self, other: &Self) -> bool {
        self.own.port == other.own.port && self.peer.port == other.peer.port
    }
}

fn class(address: &AddressEntry) -> u8 {
    preference(address.kind, address.ip)
}

fn are_compatible(own: &AddressEntry, peer: &AddressEntry) -> bool {
    own.allowed && peer.allowed && own.kind == peer.kind && class(own) == class(peer)
}

/// The leading bits that two addresses share, and whether that likely puts them on one subnet.
fn common_prefix(own: &AddressEntry, peer: &AddressEntry) -> (u32, bool) {
    match (own.ip, peer.ip) {
        (IpAddr::V4(own), IpAddr::V4(peer)) => {
            let bits = (own.to_bits() ^ peer.to_bits()).leading_zeros();
            (bits, bits >= 24)
        }
        (IpAddr::V6(own), IpAddr::V6(peer)) => {
            let bits = (own.to_bits() ^ peer.to_bits()).leading_zeros();
            (bits, bits >= 64)
        }
        _ => (0, false),
    }
}

/// The pairs of addresses between two ports, best first. Link-local ones come last.
fn address_pairs(own: &PortEntry, peer: &PortEntry) -> Vec<(usize, usize)> {
    let mut pairs = Vec::new();
    for (own_place, one) in own.addresses.iter().enumerate() {
        for (peer_place, other) in peer.addresses.iter().enumerate() {
            if own.link == peer.link && are_compatible(one, other) {
                pairs.push((own_place, peer_place));
            }
        }
    }
    pairs.sort_by_key(|&(own_place, peer_place)| {
        let (one, other) = (&own.addresses[own_place], &peer.addresses[peer_place]);
        let (on_route, (bits, _)) = (one.on_route + other.on_route, common_prefix(one, other));
        // Half the class leaves out only whether it is IPv4 or IPv6, which the route decides.
        (class(one) / 2, Reverse(on_route), class(one), Reverse(bits))
    });
    pairs
}

/// Lower is better: the fastest ports, then those on the route to the peer, then like with like.
/// They are judged by their best pair of addresses.
fn port_rank(own: &PortEntry, peer: &PortEntry, best: (usize, usize)) -> impl Ord + Copy + use<> {
    let (one, other) = (&own.addresses[best.0], &peer.addresses[best.1]);
    let mbps = (own.gbps.unwrap_or(0.0).min(peer.gbps.unwrap_or(0.0)) * 1000.0) as u64;
    let on_route = u8::from(one.on_route > 0) + u8::from(other.on_route > 0);
    let class = if own.link == LinkKind::InfiniBand { 0 } else { class(one) };
    let (bits, same_subnet) = common_prefix(one, other);
    let alike = (same_subnet, own.name == peer.name, if same_subnet { 0 } else { bits });
    (Reverse(mbps), Reverse(on_route), class, Reverse(alike))
}

pub(super) fn candidates(own: &PortTable, peer: &PortTable) -> Vec<Candidate> {
    let mut groups = Vec::new();
    for (own_port, one) in own.ports.iter().enumerate() {
        for (peer_port, other) in peer.ports.iter().enumerate() {
            let pairs = address_pairs(one, other);
            let Some(&best) = pairs.first() else { continue };
            let candidate = |(own_address, peer_address)| Candidate {
                own: Place { port: own_port, address: own_address },
                peer: Place { port: peer_port, address: peer_address },
            };
            groups.push((
                port_rank(one, other, best),
                Vec::from_iter(pairs.into_iter().map(candidate)),
            ));
        }
    }
    groups.sort_by_key(|(rank, _)| *rank);
    let each = if groups.len() > 1 { TRIES_FOR_EACH } else { usize::MAX };
    groups.into_iter().flat_map(|(_, pairs)| pairs.into_iter().take(each)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::verbs::GidKind;

    /// A RoCE port. An address is v2 unless it begins with `v1=`; `*` marks the one on the route to
    /// the peer, and `!` one that is ruled out.
    fn port(name: &str, gbps: f64, addresses: &str) -> PortEntry {
        let address = |(index, word): (u32, &str)| {
            let ip: IpAddr =
                word.trim_start_matches("v1=").trim_matches(['*', '!']).parse().unwrap();
            AddressEntry {
                index,
                kind: if word.starts_with("v1=") { GidKind::RoceV1 } else { GidKind::RoceV2 },
                gid: std::net::Ipv6Addr::UNSPECIFIED,
                ip,
                on_route: if word.ends_with('*') { 2 } else { 0 },
                allowed: !word.ends_with('!'),
            }
        };
        PortEntry {
            name: name.into(),
            link: LinkKind::Roce,
            gbps: Some(gbps),
            member_gbps: None,
            mtu: 4096,
            lid: 0,
            guid: 0,
            firmware: String::new(),
            max_message: 1 << 30,
            reads: 16,
            srd: None,
            addresses: (0..).zip(addresses.split(' ')).map(address).collect(),
        }
    }

    fn order(own: &[PortEntry], peer: &[PortEntry]) -> Vec<String> {
        let table = |ports: &[PortEntry]| PortTable { ports: ports.to_vec(), gid_index: None };
        let ip = |ports: &[PortEntry], at: Place| ports[at.port].addresses[at.address].ip;
        let name = |pair: Candidate| format!("{} {}", ip(own, pair.own), ip(peer, pair.peer));
        candidates(&table(own), &table(peer)).into_iter().map(name).collect()
    }

    #[test]
    fn like_meets_like_and_routable_addresses_come_first() {
        let own = [port("a", 100.0, "fe80::1 v1=10.0.0.1 fd00::1 10.0.0.1 10.9.0.1!")];
        let peer = [port("a", 100.0, "10.0.0.2 fd00::2 fe80::2")];
        assert_eq!(order(&own, &peer), ["10.0.0.1 10.0.0.2", "fd00::1 fd00::2", "fe80::1 fe80::2"]);
        let infiniband = [PortEntry { link: LinkKind::InfiniBand, ..peer[0].clone() }];
        assert_eq!(order(&own, &infiniband), [""; 0]);
    }

    #[test]
    fn the_route_to_the_peer_outranks_the_family_but_not_a_link_local_address() {
        let own = [port("a", 100.0, "10.0.0.1 fd00::1* fe80::1*")];
        let peer = [port("a", 100.0, "10.0.0.2 fd00::2* fe80::2*")];
        assert_eq!(order(&own, &peer), ["fd00::1 fd00::2", "10.0.0.1 10.0.0.2", "fe80::1 fe80::2"]);
    }

    #[test]
    fn the_fastest_rails_come_first_each_with_its_own_subnet() {
        let host = |n: u32, first: &str, second: &str| {
            [
                port("management", 25.0, &format!("10.0.0.{n}*")),
                port(first, 400.0, &format!("10.1.0.{n}")),
                port(second, 400.0, &format!("10.2.0.{n}")),
            ]
        };
        let order = order(&host(1, "a", "b"), &host(2, "b", "a"));
        assert_eq!(order[..2], ["10.1.0.1 10.1.0.2", "10.2.0.1 10.2.0.2"]);
        assert_eq!(order[4], "10.0.0.1 10.0.0.2");
    }

    #[test]
    fn a_port_with_many_addresses_leaves_time_for_the_next() {
        let crowded = port("a", 400.0, "10.0.0.1 10.0.1.1 10.0.2.1 10.0.3.1");
        let (alone, both) = ([crowded.clone()], [crowded, port("b", 25.0, "10.5.0.1")]);
        assert_eq!(order(&alone, &alone).len(), 16);
        assert!(order(&both, &alone)[TRIES_FOR_EACH].starts_with("10.5.0.1 "));
    }
}
