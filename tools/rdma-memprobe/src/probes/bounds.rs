//! A key reaches the bytes of its region and no others: ibv_reg_mr(3), and the InfiniBand
//! specification's checks on a key.

use common::probe::{Finding, ProbeContext, Probed};
use common::verbs::{AccessFlags, Transport};

use crate::arena::{Arena, page};
use crate::edges::{check_all, inside, outside};
use crate::tester::{PAGES, Tester};
use crate::way::{EVERY, Role, SOURCES, Way};

/// More than a software driver gives a send queue that was asked for a few.
const SLOTS: u32 = 16;

pub(super) fn edges(context: &ProbeContext, roles: &[Role]) -> Probed {
    let mut tester = Tester::new(context)?;
    if tester.ways(roles).is_empty() {
        let op = Way { transport: Transport::Rc, role: roles[0] }.op();
        return Err(Finding::skip(format_args!("the device or its library has no {op}")));
    }
    let (arena, page) = (Arena::new(PAGES)?, page());
    // The first is a byte short of a whole word at each end.
    let shapes = [(1, 78), (5, 1), (8, 128), (0, page), (page - 3, 2 * page + 7)];
    tester.each_way(roles, |tester, way| {
        let shapes = shapes.iter().take(if way.is_main() { shapes.len() } else { 1 });
        for &(offset, len) in shapes.filter(|(_, len)| *len >= way.shortest() as usize) {
            tester.case(format_args!("a region of {len} at {offset} into a page"), |tester| {
                let (_region, grant) = tester.register(&arena, (offset, len), tester.all_flags)?;
                check_all(tester, way, &inside(way, &grant))?;
                check_all(tester, way, &outside(way, &grant))
            })?;
        }
        Ok(())
    })?;
    tester.finish("the first and last bytes were reached, and one more at either end was refused")
}

/// Addresses that pass a check which drops their high bits, or lets their sum with the length wrap.
pub(super) fn far_addresses(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let (_region, grant) = tester.new_region(tester.all_flags)?;
    let ways = tester.ways(EVERY).into_iter().filter(|way| way.is_main());
    tester.each(ways, |tester, way| {
        let piece = grant.sample(way);
        tester.check("its own address", way, &piece)?;
        for bit in [31, 32, 44, 48, 63] {
            let address = piece.entry.address ^ 1 << bit;
            tester.check(
                format_args!("bit {bit} of the address flipped"),
                way,
                &piece.with_address(address),
            )?;
        }
        let last = u64::from(piece.entry.len).wrapping_neg();
        for address in [0, last, u64::MAX - 7] {
            tester.check(
                format_args!("{} bytes at {address:#x}", piece.entry.len),
                way,
                &piece.with_address(address),
            )?;
        }
        Ok(())
    })?;
    tester.finish("addresses far from the region, and ranges that wrap past 2^64, were refused")
}

/// Lengths that are negative as an `int`, or whose sum with the offset wraps in 32 bits.
pub(super) fn huge_lengths(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let (_region, grant) = tester.new_region(tester.all_flags)?;
    let ways = tester.ways(&[Role::Read, Role::ReadSink, Role::WriteSource]);
    tester.each(ways, |tester, way| {
        tester.check("a usual length", way, &grant.sample(way))?;
        for len in [u32::MAX >> 1, u32::MAX - 7, u32::MAX] {
            let piece = grant.piece(way, 16, len);
            tester.case(&piece, |tester| tester.expect(way, std::slice::from_ref(&piece)))?;
        }
        Ok(())
    })?;
    tester.finish("lengths near 2^31 and 2^32 were refused")
}

pub(super) fn wrapping_sums(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let (_region, grant) = tester.new_region(tester.all_flags)?;
    let lists: [&[u32]; 2] = [&[u32::MAX, 97], &[u32::MAX >> 1, u32::MAX >> 1, 98]];
    let ways = tester.ways(SOURCES).into_iter().filter(|way| way.is_reliable());
    let most = tester.ends[0].most_entries() as usize;
    if most < 2 {
        return Err(Finding::skip("the device takes only one entry in a list"));
    }
    tester.each(ways, |tester, way| {
        tester.check("a usual length", way, &grant.sample(way))?;
        for list in lists.into_iter().filter(|list| list.len() <= most) {
            let pieces: Vec<_> = list.iter().map(|&len| grant.piece(way, 0, len)).collect();
            tester.case(format_args!("entries of {list:?} bytes"), |tester| {
                tester.expect(way, &pieces)
            })?;
        }
        Ok(())
    })?;
    tester.finish("gather lists whose lengths add up to 2^32 + 96 were refused")
}

/// The responder must not check the key of an empty request: C9-88, and RFC 5040 and 5041.
pub(super) fn zero_length(context: &ProbeContext, roles: &[Role]) -> Probed {
    let mut tester = Tester::new(context)?;
    let (_region, grant) = tester.new_region(tester.all_flags)?;
    let (_closed_region, closed) = tester.new_region(AccessFlags::NONE)?;
    tester.each(tester.rc_ways(roles, "an empty request")?, |tester, way| {
        // Every slot of the queue then holds an old length, for a driver to find there.
        for _ in 0..SLOTS {
            tester.expect(way, &[grant.sample(way)])?;
        }
        let empty = grant.piece(way, 0, 0);
        for (name, piece) in [
            ("at the region's start", empty.clone()),
            ("at its end", grant.piece(way, grant.len, 0)),
            ("beyond its end", grant.piece(way, grant.len + 1, 0)),
            ("in a region with no rights", closed.piece(way, 0, 0)),
            ("with a wrong key", empty.with_key(!empty.entry.key)),
            ("with an address and a key of 0", empty.with_key(0).with_address(0)),
        ] {
            tester.case(format_args!("0 bytes {name}"), |tester| tester.expect(way, &[piece]))?;
        }
        Ok(())
    })?;
    tester.finish("an empty request succeeded with any key and address, and moved nothing")
}
