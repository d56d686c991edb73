//! Binding a window again, and the binds that must fail: ibv_bind_mw(3), and the InfiniBand
//! specification's C10-72 to C10-75.

use std::rc::Rc;

use common::probe::{ProbeContext, Probed};
use common::require;
use common::verbs::{AccessFlags, CompletionStatus, Region, Window, WindowType};

use super::access::{combinations, is_valid};
use super::windowing::{USUAL, Windowing, bind, has_succeeded, try_to_bind, unbind};
use crate::arena::{Arena, Grant, page};
use crate::tester::Tester;

pub(super) fn again(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let setup = Windowing::of_types(&mut tester, &[WindowType::One])?;
    let (next_region, next) = tester.new_region(setup.grant.flags)?;
    tester.each(setup.main_ways(), |tester, way| {
        let (window, old) = setup.open(tester, WindowType::One, &setup.part(USUAL))?;
        tester.check("the first bind", way, &old.sample(way))?;
        let same = bind(tester, &window, &setup.region, &old, 1)?;
        require!(same.keys != old.keys, "the second bind left the key at {:#x}", old.keys.1);
        tester.check("bound again", way, &same.sample(way))?;
        tester.check("the key from before", way, &old.sample(way).barred())?;
        let moved =
            bind(tester, &window, &next_region, &Grant { flags: setup.remote, ..next.clone() }, 1)?;
        tester.check("bound to another region", way, &moved.sample(way))?;
        tester.check("the region from before", way, &old.sample(way).with_key(window.key()))?;
        let weaker = Grant { flags: setup.remote - way.needs(), ..moved.clone() };
        let weaker = bind(tester, &window, &next_region, &weaker, 1)?;
        tester.check("bound with fewer rights", way, &weaker.sample(way))?;
        let last = bind(tester, &window, &next_region, &moved, 1)?;
        unbind(tester, &window, &next_region, &moved)?;
        tester.check("bound to 0 bytes, the old key", way, &last.sample(way).barred())?;
        tester.check("bound to 0 bytes, the new key", way, &last.sample(way).with_key(window.key()))
    })?;
    tester.finish("each bind of a window of type 1 took the place of the last")
}

fn must_fail(
    tester: &mut Tester<'_>,
    name: &str,
    window: Window,
    region: &Region,
    part: &Grant,
) -> Probed<()> {
    tester.case(name, |tester| must_not_bind(tester, &Rc::new(window), region, part))
}

fn must_not_bind(
    tester: &mut Tester<'_>,
    window: &Rc<Window>,
    region: &Region,
    part: &Grant,
) -> Probed<()> {
    let outcome = try_to_bind(tester, window, region, part, 1)?;
    tester.swap_link(None);
    require!(!has_succeeded(&outcome), "the bind succeeded; expected a refusal");
    if let Some(status) =
        outcome.ok().map(|it| it.status()).filter(|it| *it != CompletionStatus::BIND_ERROR)
    {
        tester.note(format_args!("the status is {status}"));
    }
    Ok(())
}

fn with(grant: &Grant, flags: AccessFlags) -> Grant {
    Grant { flags, ..grant.clone() }
}

pub(super) fn rights(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let setup = Windowing::new(&mut tester)?;
    let (plain_region, plain) = tester.new_region(tester.all_flags)?;
    let (read_region, read) = tester.new_region(AccessFlags::MW_BIND)?;
    tester.each(setup.types.iter().copied(), |tester, kind| {
        for flags in combinations(setup.remote) {
            let window = || Window::new(&tester.domain(), kind);
            let (one, other) = (window()?, window()?);
            let name = format!("{flags} on a region without MW_BIND");
            must_fail(tester, &name, one, &plain_region, &with(&plain, flags))?;
            let name = format!("{flags} on a region without LOCAL_WRITE");
            if is_valid(flags) {
                let (window, part) = (Rc::new(other), with(&read, flags));
                tester
                    .case(name, |tester| bind(tester, &window, &read_region, &part, 1).map(drop))?;
            } else {
                must_fail(tester, &name, other, &read_region, &with(&read, flags))?;
            }
        }
        Ok(())
    })?;
    tester.finish("no bind gave rights that its region does not allow")
}

pub(super) fn domains(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let setup = Windowing::new(&mut tester)?;
    let (own, other, part) = (tester.domain(), tester.other_domain()?, setup.part(USUAL));
    let (foreign_region, foreign) =
        tester.register_in(&other, &Arena::new(1)?, (0, page()), setup.grant.flags)?;
    let foreign = with(&foreign, setup.remote);
    tester.each(setup.types.iter().copied(), |tester, kind| {
        tester.case("all in one domain", |tester| setup.open(tester, kind, &part).map(drop))?;
        for (name, domain, region, part) in [
            ("a region of another domain", &own, &foreign_region, &foreign),
            ("a window of another domain", &other, &setup.region, &part),
            ("a queue pair of another domain", &other, &foreign_region, &foreign),
        ] {
            must_fail(tester, name, Window::new(domain, kind)?, region, part)?;
        }
        Ok(())
    })?;
    tester.finish("a bind needed its region, its window and its queue pair in one domain")
}

pub(super) fn of_types(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let setup = Windowing::new(&mut tester)?;
    let (region, part) = (&setup.region, setup.part(USUAL));
    tester.each(setup.types.iter().copied(), |tester, kind| {
        let window = Window::new(&tester.domain(), kind)?;
        if kind == WindowType::One {
            let part = with(&part, setup.remote | AccessFlags::ZERO_BASED);
            return must_fail(tester, "ZERO_BASED", window, region, &part);
        }
        must_fail(tester, "0 bytes", window, region, &part.part(0, 0))?;
        tester.case("a window that is still bound", |tester| {
            let (window, _) = setup.open(tester, kind, &part)?;
            must_not_bind(tester, &window, region, &part)
        })
    })?;
    tester.finish("each type refused the binds that only the other may have")
}

pub(super) fn bounds(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let setup = Windowing::new(&mut tester)?;
    let (len, zero_based) = (setup.grant.len, setup.remote | AccessFlags::ZERO_BASED);
    tester.each(setup.types.iter().copied(), |tester, kind| {
        let whole = setup.part((0, len));
        tester.case("the whole region", |tester| setup.open(tester, kind, &whole).map(drop))?;
        for (name, part) in [
            ("a byte past the region's end", setup.part((len - 99, 100))),
            ("a byte before the region's start", setup.part((-1, 100))),
            ("a byte longer than the region", setup.part((0, len + 1))),
            ("the same, ZERO_BASED", with(&setup.part((0, len + 1)), zero_based)),
            ("an address 2^32 too high", setup.part((1 << 32, 100))),
        ] {
            must_fail(tester, name, Window::new(&tester.domain(), kind)?, &setup.region, &part)?;
        }
        Ok(())
    })?;
    tester.finish("no bind reached outside its region")
}

pub(super) fn wrapping(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let setup = Windowing::new(&mut tester)?;
    let usual = setup.part(USUAL);
    tester.each(setup.types.iter().copied(), |tester, kind| {
        tester.case("an ordinary range", |tester| setup.open(tester, kind, &usual).map(drop))?;
        for (name, part) in [
            ("a length of 2^64 - 1", Grant { len: -1, ..usual.clone() }),
            ("a range across 2^64", Grant { address: u64::MAX - 7, ..usual.clone() }),
        ] {
            must_fail(tester, name, Window::new(&tester.domain(), kind)?, &setup.region, &part)?;
        }
        Ok(())
    })?;
    tester.finish("binds whose range wraps were refused")
}
