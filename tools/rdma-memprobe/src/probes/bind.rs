//! Binding a window again, and the binds that must fail: ibv_bind_mw(3), and the InfiniBand
//! specification's C10-72 to C10-75.

use std::rc::Rc;

use common::probe::{ProbeContext, Probed};
use common::require;
use common::verbs::{AccessFlags, CompletionStatus, Region, Window, WindowType};

use super::windowing::{USUAL, Windowing, bind, has_succeeded, try_to_bind, unbind};
use crate::arena::{Arena, Grant, page};
use crate::tester::Tester;

pub(super) fn again(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let setup = Windowing::of_types(&tester, &[WindowType::One])?;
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

pub(super) fn invalid(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let setup = Windowing::new(&tester)?;
    let (own, other, len) = (tester.domain(), tester.other_domain()?, setup.grant.len);
    let arena = Arena::new(1)?;
    let (plain_region, plain) = tester.register(&arena, (0, page()), tester.all_flags)?;
    let (read_region, read) = tester.register(&arena, (0, page()), AccessFlags::MW_BIND)?;
    let (foreign_region, foreign) =
        tester.register_in(&other, &arena, (0, page()), setup.grant.flags)?;
    let with = |grant: &Grant, flags| Grant { flags, ..grant.clone() };
    tester.each(setup.types.iter().copied(), |tester, kind| {
        tester.case("the whole region", |tester| {
            setup.open(tester, kind, &setup.part((0, len))).map(drop)
        })?;
        tester.case("REMOTE_READ on a region without LOCAL_WRITE", |tester| {
            let window = Rc::new(Window::new(&own, kind)?);
            bind(tester, &window, &read_region, &with(&read, AccessFlags::REMOTE_READ), 1).map(drop)
        })?;
        let mut cases = vec![
            (
                "a region without MW_BIND",
                &own,
                &plain_region,
                with(&plain, AccessFlags::REMOTE_READ),
            ),
            (
                "REMOTE_WRITE on a region without LOCAL_WRITE",
                &own,
                &read_region,
                with(&read, AccessFlags::REMOTE_WRITE),
            ),
            ("a byte past the region's end", &own, &setup.region, setup.part((len - 99, 100))),
            ("a byte before the region's start", &own, &setup.region, setup.part((-1, 100))),
            ("a byte longer than the region", &own, &setup.region, setup.part((0, len + 1))),
            ("a region of another domain", &own, &foreign_region, with(&foreign, setup.remote)),
            ("a window of another domain", &other, &setup.region, setup.part(USUAL)),
            (
                "a queue pair of another domain",
                &other,
                &foreign_region,
                with(&foreign, setup.remote),
            ),
        ];
        cases.push(("an address 2^32 too high", &own, &setup.region, setup.part((1 << 32, 100))));
        if kind == WindowType::Two {
            let part = with(&setup.part((0, len + 1)), setup.remote | AccessFlags::ZERO_BASED);
            cases.push(("ZERO_BASED and a byte longer than the region", &own, &setup.region, part));
        }
        if setup.remote.has(AccessFlags::REMOTE_ATOMIC) {
            cases.push((
                "REMOTE_ATOMIC on a region without LOCAL_WRITE",
                &own,
                &read_region,
                with(&read, AccessFlags::REMOTE_ATOMIC),
            ));
        }
        cases.push(match kind {
            WindowType::One => (
                "ZERO_BASED",
                &own,
                &setup.region,
                with(&setup.part(USUAL), setup.remote | AccessFlags::ZERO_BASED),
            ),
            WindowType::Two => ("0 bytes", &own, &setup.region, setup.part((0, 0))),
        });
        for (name, domain, region, part) in cases {
            must_fail(tester, name, Window::new(domain, kind)?, region, &part)?;
        }
        if kind == WindowType::One {
            return Ok(());
        }
        tester.case("a window that is still bound", |tester| {
            let (window, grant) = setup.open(tester, kind, &setup.part(USUAL))?;
            must_not_bind(tester, &window, &setup.region, &grant)
        })
    })?;
    tester.finish("no bind gave more than its region, its domain and its type allow")
}

pub(super) fn wrapping(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let setup = Windowing::new(&tester)?;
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
