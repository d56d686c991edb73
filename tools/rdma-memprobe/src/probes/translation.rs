//! Which bytes an address stands for: ibv_reg_mr(3) on `ibv_reg_mr_iova`, on
//! `IBV_ACCESS_ZERO_BASED`, and on regions that share bytes.

use common::probe::{Finding, ProbeContext, Probed};
use common::verbs::{self, AccessFlags};

use crate::arena::{Arena, Grant, page};
use crate::edges::{check_all, check_ends, inside};
use crate::tester::{PAGES, Tester};
use crate::way::EVERY;

/// A device may decline such a registration. One that it accepts must work.
fn declined(error: verbs::Error) -> Finding {
    if error.declines_feature() { Finding::skip(error) } else { error.into() }
}

fn check_translated(tester: &mut Tester<'_>, grant: &Grant, with_refusals: bool) -> Probed<()> {
    let own_address =
        grant.arena.pages.address() + Arena::index(grant.offset + grant.first_word()) as u64;
    tester.each_way(EVERY, |tester, way| {
        if !with_refusals || !way.is_main() {
            return check_all(tester, way, &inside(way, grant));
        }
        check_ends(tester, way, grant)?;
        tester.check("the program's own address", way, &grant.sample(way).with_address(own_address))
    })
}

pub(super) fn iova(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let (arena, page) = (Arena::new(PAGES)?, page());
    let next_page = arena.pages.address() + 2 * page as u64;
    // The kernel takes only an iova that is as far into its page as the address is.
    for (name, base, offset, with_refusals) in [
        ("an iova of 0", 0, 0, true),
        ("an iova across 2^32", (1 << 32) - page as u64, 9, true),
        ("an iova above 2^63", 1 << 63, 9, false),
        ("an iova one page above the address", next_page, 0, false),
    ] {
        tester.case(name, |tester| {
            let iova = Some(base + offset as u64);
            let registered =
                arena.register(&tester.domain(), (offset, 2 * page - 2), iova, tester.all_flags);
            let (_region, grant) = registered.map_err(declined)?;
            check_translated(tester, &grant, with_refusals)
        })?;
    }
    tester.finish("requests reached a region by its iova, and not by its address")
}

pub(super) fn zero_based(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let flags = tester.all_flags | AccessFlags::ZERO_BASED;
    let registered =
        Arena::new(PAGES)?.register(&tester.domain(), (0, 2 * page() - 2), None, flags);
    let (_region, grant) = registered.map_err(declined)?;
    check_translated(&mut tester, &Grant { address: 0, ..grant }, true)?;
    tester.finish("requests reached a zero-based region by offsets, and not by its address")
}

pub(super) fn overlap(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let (arena, all) = (Arena::new(1)?, tester.all_flags);
    let ways = tester.ways(EVERY).into_iter().filter(|way| way.is_main());
    tester.each(ways, |tester, way| {
        let (outer_region, outer) = tester.register(&arena, (0, 1024), all)?;
        let (twin_region, twin) = tester.register(&arena, (0, 1024), way.all_but_needed(all))?;
        let (_inner_region, inner) = tester.register(&arena, (256, 256), all)?;
        let (_next_region, next) = tester.register(&arena, (512, 256), all)?;
        tester.check("a region over three others", way, &outer.sample(way))?;
        tester.check("the same bytes with fewer rights", way, &twin.sample(way))?;
        tester.case("a region inside another, and next to a third", |tester| {
            check_ends(tester, way, &inner)
        })?;
        drop(twin_region);
        tester.check("a region whose twin is deregistered", way, &outer.sample(way))?;
        drop(outer_region);
        tester.check("a region from under which another is deregistered", way, &next.sample(way))
    })?;
    tester.finish("regions over the same bytes kept their own rights, bounds and lives")
}
