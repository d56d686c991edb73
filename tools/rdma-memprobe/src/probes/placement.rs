//! What is allowed moves exactly the bytes that it names: ibv_reg_mr(3) and ibv_post_send(3).

use std::collections::BTreeSet;

use common::probe::{ProbeContext, Probed};
use common::require;

use crate::arena::{Arena, page};
use crate::edges::{check_all, inside, just_outside};
use crate::tester::{PAGES, Tester};
use crate::way::{EVERY, Role, WORD};

/// Drivers keep a region's pages in tables of 512, and may map 2 MiB at once.
const LARGE: usize = 2 << 20;

pub(super) fn control(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let (_region, grant) = tester.new_region(tester.all_flags)?;
    tester.each_way(EVERY, |tester, way| {
        let piece = grant.piece(way, 64, if way.is_atomic() { WORD } else { 101 });
        tester.expect(way, &[piece])
    })?;
    tester.finish("every operation moved its bytes and no others")
}

/// Each length before, across and after the end of a page, in a region that begins in mid-page.
pub(super) fn alignment(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let (start, mtu) = (24, context.mtu());
    let (_region, grant) =
        tester.register(&Arena::new(PAGES)?, (start, PAGES * page() - start), tester.all_flags)?;
    let boundary = (page() - start) as i64;
    let lengths = [
        1,
        2,
        3,
        4,
        5,
        7,
        8,
        9,
        16,
        17,
        65,
        66,
        67,
        68,
        mtu - 1,
        mtu,
        mtu + 1,
        2 * page() as u32 + 3,
    ];
    tester.each_way(EVERY, |tester, way| {
        for len in lengths.into_iter().filter(|len| way.is_main() || len % 2 == 1 || *len == WORD) {
            let before = [0, 1, i64::from(len / 2), i64::from(len) - 1, len.into()];
            let before = before.into_iter().filter(|&bytes| bytes <= boundary);
            let pieces: Vec<_> = BTreeSet::from_iter(before)
                .iter()
                .map(|bytes| grant.piece(way, boundary - bytes, len))
                .collect();
            check_all(tester, way, &pieces)?;
        }
        Ok(())
    })?;
    tester.finish("each moved its bytes and no others, on either side of a page's end")
}

pub(super) fn large(context: &ProbeContext) -> Probed {
    let pages = LARGE / page() + 2;
    let mut tester = Tester::with_room(context, pages)?;
    let (_region, grant) =
        tester.register(&Arena::new(pages)?, (9, LARGE + page()), tester.all_flags)?;
    let ways = tester.ways(EVERY).into_iter().filter(|way| way.is_main());
    tester.each(ways, |tester, way| {
        check_all(tester, way, &inside(way, &grant)[1..])?;
        check_all(tester, way, &just_outside(way, &grant)[..1])?;
        // Only a late packet of this one is outside.
        check_all(tester, way, &[grant.piece(way, 1, grant.len as u32)])
    })?;
    tester.finish(format_args!(
        "a region of {} bytes was reached to its end and no farther",
        grant.len
    ))
}

pub(super) fn many(context: &ProbeContext) -> Probed {
    const LEN: usize = 96;
    let mut tester = Tester::new(context)?;
    // Each pins its page again, and that counts against the limit on locked memory.
    let (arena, count) = (Arena::new(PAGES)?, ((640 << 10) / page()).max(72));
    let register = |index| tester.register(&arena, (index * LEN, LEN), tester.all_flags);
    let mut regions = (0..count).map(register).collect::<Probed<Vec<_>>>()?;
    let lkeys: BTreeSet<_> = regions.iter().map(|(_, grant)| grant.keys.0).collect();
    let rkeys: BTreeSet<_> = regions.iter().map(|(_, grant)| grant.keys.1).collect();
    let different = lkeys.len().min(rkeys.len());
    require!(different == count, "{count} regions have only {different} different keys");
    regions.retain(|(_, grant)| grant.offset as usize / LEN % 3 != 0);
    let ways = tester.ways(&[Role::Read, Role::SendSource]).into_iter().filter(|way| way.is_main());
    tester.each(ways, |tester, way| {
        regions.iter().try_for_each(|(_, grant)| {
            tester.check(
                format_args!("region {}", grant.offset as usize / LEN),
                way,
                &grant.sample(way),
            )
        })
    })?;
    tester
        .finish(format_args!("{count} regions had their own keys, which outlived their neighbours"))
}
