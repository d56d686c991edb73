//! The order in which to try the pairs of addresses that two tables offer.

use std::cmp::Reverse;
use std::net::IpAddr;

use super::table::{AddressEntry, PortEntry, Table};
use crate::host::preference;
use crate::order::sort_by_key;
use crate::verbs::Link;

/// With several pairs of ports to try, one of them must not use up all the time.
const TRIES_FOR_EACH: usize = 6;

/// A port and one of its addresses, by their places in a table.
pub(super) type Place = (usize, usize);

fn compatible(own: &AddressEntry, far: &AddressEntry) -> bool {
    let class = |address: &AddressEntry| {
        (address.kind, preference(address.kind, address.ip), address.allowed)
    };
    own.allowed && class(own) == class(far)
}

/// The leading bits that two addresses share, and whether that likely makes them neighbours.
fn kinship(own: &AddressEntry, far: &AddressEntry) -> (u32, bool) {
    match (own.ip, far.ip) {
        (IpAddr::V4(own), IpAddr::V4(far)) => {
            let bits = (own.to_bits() ^ far.to_bits()).leading_zeros();
            (bits, bits >= 24)
        }
        (IpAddr::V6(own), IpAddr::V6(far)) => {
            let bits = (own.to_bits() ^ far.to_bits()).leading_zeros();
            (bits, bits >= 64)
        }
        _ => (0, false),
    }
}

/// The pairs of addresses between two ports, best first. Link-local ones come last.
fn address_pairs(own: &PortEntry, far: &PortEntry) -> Vec<(usize, usize)> {
    let all = (0..own.addresses.len())
        .flat_map(|one| (0..far.addresses.len()).map(move |other| (one, other)));
    let both = |&(one, other): &(usize, usize)| (&own.addresses[one], &far.addresses[other]);
    let mut pairs: Vec<_> =
        all.filter(|pair| own.link == far.link && compatible(both(pair).0, both(pair).1)).collect();
    sort_by_key(&mut pairs, |pair| {
        let (one, other) = both(pair);
        let (class, (bits, _)) = (preference(one.kind, one.ip), kinship(one, other));
        (class / 2, Reverse(one.on_route + other.on_route), class, Reverse(bits))
    });
    pairs
}

/// The fastest ports first; among equals those on the route to the peer, then like with like.
pub(super) fn candidates(own: &Table, far: &Table) -> Vec<(Place, Place)> {
    let mut groups = Vec::new();
    for (own_place, one) in own.ports.iter().enumerate() {
        for (far_place, other) in far.ports.iter().enumerate() {
            let pairs = address_pairs(one, other);
            let Some(&(first, second)) = pairs.first() else { continue };
            let (first, second) = (&one.addresses[first], &other.addresses[second]);
            let mbps = (one.gbps.unwrap_or(0.0).min(other.gbps.unwrap_or(0.0)) * 1000.0) as u64;
            let (bits, neighbours) = kinship(first, second);
            let on_route = u8::from(first.on_route > 0) + u8::from(second.on_route > 0);
            let class =
                if one.link == Link::InfiniBand { 0 } else { preference(first.kind, first.ip) };
            let alike = (neighbours, one.name == other.name, if neighbours { 0 } else { bits });
            groups.push((
                (Reverse(mbps), Reverse(on_route), class, Reverse(alike)),
                own_place,
                far_place,
                pairs,
            ));
        }
    }
    sort_by_key(&mut groups, |group| group.0);
    let each = if groups.len() > 1 { TRIES_FOR_EACH } else { usize::MAX };
    let places = groups.into_iter().flat_map(|(_, own, far, pairs)| {
        pairs.into_iter().take(each).map(move |(one, other)| ((own, one), (far, other)))
    });
    places.collect()
}
