//! A region that is paged on demand follows the program's memory as that changes: ibv_reg_mr(3),
//! ibv_query_device_ex(3) and ibv_advise_mr(3).

use std::rc::Rc;

use common::probe::{Finding, ProbeContext, Probed};
use common::require;
use common::verbs::{self, AccessFlags, Entry, Pages, Region};

use crate::arena::{Arena, Grant, Piece, page};
use crate::attempt::Extra;
use crate::edges::{check_all, check_ends};
use crate::tester::{PAGES, Tester};
use crate::way::{EVERY, Way};

/// The page that is changed under the region, as `Pages` numbers it: the region's second.
const CHANGED: usize = 2;

type PageChange = fn(&Pages, usize) -> verbs::Result<()>;

/// The ways for which the device claims on-demand paging.
fn paged_ways(tester: &Tester<'_>) -> Probed<Vec<Way>> {
    let mut ways = Vec::new();
    for way in tester.ways(EVERY) {
        let uses = tester.context.port.device.on_demand_uses(way.transport)?;
        if uses.is_some_and(|uses| uses.contains(&way.buffer_use())) {
            ways.push(way);
        }
    }
    if ways.is_empty() {
        Err(Finding::skip("the device has no on-demand paging"))
    } else {
        Ok(ways)
    }
}

fn register(tester: &Tester<'_>, arena: &Rc<Arena>) -> Probed<(Region, Grant)> {
    tester.register(arena, (0, PAGES * page()), tester.all_flags | AccessFlags::ON_DEMAND)
}

/// A piece inside the changed page, and one that only ends in it.
fn on_changed_page(way: Way, grant: &Grant) -> [Piece; 2] {
    let (start, len) = (page() as i64, way.usual_len());
    [grant.piece(way, start + 64, len), grant.piece(way, start + 8 - i64::from(len), len)]
}

/// Has `change` take the contents of the changed page, which then reads as zeros.
fn empty_page(arena: &Arena, change: PageChange) -> Probed<()> {
    change(&arena.pages, CHANGED)?;
    arena.expect(page() as i64, &vec![0; page()]);
    Ok(())
}

pub(super) fn untouched(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    tester.each(paged_ways(&tester)?, |tester, way| {
        for (at, len) in [(64, way.usual_len()), (page() as i64 - 33, 66), (9, 3 * page() as u32)] {
            let (_region, grant) = register(tester, &Arena::untouched(PAGES)?)?;
            check_all(tester, way, &[grant.piece(way, at, len)])?;
        }
        Ok(())
    })?;
    tester.finish("pages that nothing had touched read as zeros, and took what was written")
}

pub(super) fn replaced(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let changes: [(_, PageChange); 2] =
        [("mapped anew", Pages::replace), ("discarded", Pages::discard)];
    tester.each(paged_ways(&tester)?, |tester, way| {
        for (name, change) in changes {
            for (then, is_filled) in [("", false), (" and filled", true)] {
                tester.case(format_args!("a page {name}{then}"), |tester| {
                    let (_region, grant) = register(tester, &Arena::new(PAGES)?)?;
                    for piece in on_changed_page(way, &grant) {
                        tester.check("before that", way, &piece)?;
                        empty_page(&grant.arena, change)?;
                        if is_filled {
                            grant.arena.write(page() as i64, &vec![0x5a; page()]);
                        }
                        tester.check(&piece, way, &piece)?;
                    }
                    Ok(())
                })?;
            }
        }
        Ok(())
    })?;
    tester.finish("the device used a page's successor, and never the page that had gone")
}

pub(super) fn unmapped(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    tester.each(paged_ways(&tester)?, |tester, way| {
        for index in 0..2 {
            let (_region, grant) = register(tester, &Arena::new(PAGES)?)?;
            let piece = &on_changed_page(way, &grant)[index];
            let before_the_hole =
                grant.part(0, page() as i64).piece(way, piece.at, piece.entry.len);
            // This also makes the connection, whose queues would otherwise be mapped into the hole.
            tester.check(format_args!("{piece}, mapped"), way, piece)?;
            empty_page(&grant.arena, Pages::unmap)?;
            let outcome = tester.case(format_args!("{piece}, unmapped"), |tester| {
                // No check before the first byte could have found the hole, so a part may be done.
                let attempt = tester.provoke(way, &[before_the_hole], Extra::Nothing)?;
                tester.swap_link(None);
                attempt.judge_refused().map(drop)
            });
            grant.arena.pages.replace(CHANGED)?;
            outcome?;
            tester.check(format_args!("{piece}, mapped again"), way, piece)?;
        }
        Ok(())
    })?;
    tester.finish(
        "a request on an unmapped page was refused, and worked once a page was mapped there",
    )
}

pub(super) fn protection(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let (arena, all) = (Arena::new(PAGES)?, tester.all_flags | AccessFlags::ON_DEMAND);
    tester.each(paged_ways(&tester)?, |tester, way| {
        let (mut region, grant) = tester.register(&arena, (1, page() + 6), all)?;
        check_ends(tester, way, &grant)?;
        let (_weak_region, weak) = tester.register(&arena, (0, page()), way.all_but_needed(all))?;
        tester.check(format_args!("a region with {}", weak.flags), way, &weak.sample(way))?;
        region.deregister()?;
        tester.check("a stale key", way, &grant.sample(way).barred())
    })?;
    tester.finish("a region that is paged on demand had its bounds, its rights and its key checked")
}

pub(super) fn prefetch(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let (way, arena, domain) = (paged_ways(&tester)?[0], Arena::new(PAGES)?, tester.domain());
    let entry = |grant: &Grant, extra: u32| Entry {
        address: grant.address,
        len: grant.len as u32 + extra,
        key: grant.keys.0,
    };
    let (_region, grant) = register(&tester, &arena)?;
    for (name, for_writing) in [("for reading", false), ("for writing", true)] {
        tester.case(name, |tester| {
            domain.prefetch(entry(&grant, 0), for_writing).map_err(|error| {
                match error.is_unsupported() {
                    true => Finding::skip(error),
                    false => Finding::note(error),
                }
            })?;
            tester.expect(way, &[grant.sample(way)])
        })?;
    }
    if domain.prefetch(entry(&grant, 0), false).is_ok() {
        let (range, paged) = ((0, page()), AccessFlags::ON_DEMAND);
        let (_read_region, read) = tester.register(&arena, range, paged)?;
        let (_foreign_region, foreign) =
            tester.register_in(&tester.other_domain()?, &arena, range, paged)?;
        for (name, entry, for_writing) in [
            ("a page past the end", entry(&grant, page() as u32), false),
            ("a wrong key", Entry { key: grant.keys.0 ^ 0x80, ..entry(&grant, 0) }, false),
            ("for writing, without LOCAL_WRITE", entry(&read, 0), true),
            ("a region of another domain", entry(&foreign, 0), false),
        ] {
            tester.case(name, |_| {
                require!(
                    domain.prefetch(entry, for_writing).is_err(),
                    "ibv_advise_mr succeeded; expected a refusal"
                );
                Ok(())
            })?;
        }
    }
    tester.finish("a prefetch changed no byte, and kept to its region's bounds, rights and domain")
}
