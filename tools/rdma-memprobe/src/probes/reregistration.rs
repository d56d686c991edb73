//! A region that is registered again is as if deregistered and registered: ibv_rereg_mr(3).

use common::probe::{Finding, ProbeContext, Probed};
use common::require;
use common::verbs::{AccessFlags, Region, RegionChange};

use super::access::{combinations, is_free_choice, is_valid};
use crate::arena::{Arena, Grant, page};
use crate::edges::check_ends;
use crate::tester::{PAGES, Tester};
use crate::way::{EVERY, Way};

/// Gives what the region should then grant. A device may decline any change.
fn change(region: &mut Region, old: &Grant, change: &RegionChange<'_>) -> Probed<Grant> {
    let declined = |error: common::verbs::Error| match error.is_unsupported() {
        true => Finding::skip(error),
        false => Finding::note(error),
    };
    region.reregister(change).map_err(declined)?;
    let mut new = match change.range {
        Some((index, len)) => old.part((index - page()) as i64 - old.offset, len as i64),
        None => old.clone(),
    };
    (new.keys, new.flags) = (region.keys(), change.flags.unwrap_or(old.flags));
    Ok(new)
}

/// Sees that the device can do it at all, and gives the ways to try.
fn main_ways(tester: &Tester<'_>) -> Probed<Vec<Way>> {
    let (mut region, _) = tester.new_region(tester.all_flags)?;
    let same = RegionChange { flags: Some(tester.all_flags), ..RegionChange::default() };
    if region.reregister(&same).is_err_and(|error| error.is_unsupported()) {
        return Err(Finding::skip("the device or its library has no ibv_rereg_mr"));
    }
    Ok(tester.ways(EVERY).into_iter().filter(|way| way.is_main()).collect())
}

pub(super) fn access(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let all = tester.all_flags;
    tester.each(main_ways(&tester)?, |tester, way| {
        let changes =
            combinations(all).map(|to| (all, to)).chain([(AccessFlags::LOCAL_WRITE, all)]);
        for (from, to) in
            changes.filter(|&(_, to)| is_valid(to) && !is_free_choice(context, way, to))
        {
            tester.case(format_args!("from {from} to {to}"), |tester| {
                let (mut region, old) = tester.new_region(from)?;
                if from == all {
                    tester.expect(way, &[old.sample(way)])?;
                }
                let new = change(
                    &mut region,
                    &old,
                    &RegionChange { flags: Some(to), ..RegionChange::default() },
                )?;
                tester.expect(way, &[new.sample(way)])?;
                check_old_key(tester, way, &old, &new)
            })?;
        }
        Ok(())
    })?;
    tester.finish("a region had its new rights, and none of the old")
}

fn check_old_key(tester: &mut Tester<'_>, way: Way, old: &Grant, new: &Grant) -> Probed<()> {
    let (old, new) = (old.sample(way), new.sample(way));
    if old.entry.key == new.entry.key {
        Ok(())
    } else {
        tester.check("the old key", way, &old.barred())
    }
}

pub(super) fn range(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let (arena, page) = (Arena::new(PAGES)?, page());
    tester.each(main_ways(&tester)?, |tester, way| {
        for (name, offset, len) in
            [("shrunk", 1, 78), ("grown", 0, 2 * page + 7), ("moved", 2 * page + 9, page)]
        {
            tester.case(name, |tester| {
                let (mut region, old) = tester.register(&arena, (0, page), tester.all_flags)?;
                tester.check("before that", way, &old.sample(way))?;
                let range = Some((Arena::index(offset as i64), len));
                let new =
                    change(&mut region, &old, &RegionChange { range, ..RegionChange::default() })?;
                check_ends(tester, way, &new)?;
                tester.check(
                    "the middle of the old range",
                    way,
                    &new.piece(way, 512 - new.offset, way.usual_len()),
                )?;
                check_old_key(tester, way, &old, &new)
            })?;
        }
        Ok(())
    })?;
    tester.finish("a region had its new bounds to the byte, and its new pages")
}

pub(super) fn domain(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let (arena, own, other) = (Arena::new(1)?, tester.domain(), tester.other_domain()?);
    let to = |domain| RegionChange { domain: Some(domain), ..RegionChange::default() };
    tester.each(main_ways(&tester)?, |tester, way| {
        let (mut region, outside) =
            tester.register_in(&other, &arena, (0, page()), tester.all_flags)?;
        let inside = change(&mut region, &outside, &to(&own))?;
        tester.check("moved into the queue pair's domain", way, &inside.sample(way))?;
        let outside = change(&mut region, &inside, &to(&other))?;
        tester.check("moved out of it", way, &outside.sample(way).barred())?;
        context.must_not_free(
            &other,
            Finding::fail("ibv_dealloc_pd freed the domain that a region was moved to"),
        );
        Ok(())
    })?;
    tester.finish("a region belonged to its new domain alone")
}

pub(super) fn invalid(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    main_ways(&tester)?;
    let (arena, page) = (Arena::new(2)?, page());
    arena.pages.protect(2)?;
    let (none, write, all) = (AccessFlags::NONE, AccessFlags::LOCAL_WRITE, tester.all_flags);
    let mut check = |name: String, (offset, from), change: RegionChange<'_>| {
        tester.case(name, |tester| {
            let (mut region, _) = tester.register(&arena, (offset, page), from)?;
            require!(
                region.reregister(&change).is_err(),
                "ibv_rereg_mr succeeded; expected a refusal"
            );
            Ok(())
        })
    };
    let to = |flags| RegionChange { flags: Some(flags), ..RegionChange::default() };
    for flags in combinations(all).filter(|&flags| !is_valid(flags)) {
        check(format!("to {flags}"), (0, all), to(flags))?;
    }
    check("a read-only page to LOCAL_WRITE".into(), (page, none), to(write))?;
    let range = Some((Arena::index(page as i64), page));
    check(
        "a writable region on to a read-only page".into(),
        (0, write),
        RegionChange { range, ..RegionChange::default() },
    )?;
    tester.finish("what ibv_reg_mr must refuse, ibv_rereg_mr refused too")
}
