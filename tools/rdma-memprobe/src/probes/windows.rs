//! A window's key reaches what it was bound to and no more: ibv_alloc_mw(3), ibv_bind_mw(3), and
//! the InfiniBand specification on memory windows.
//!
//! A refusal ends its connection and with it a window of type 2, so each case binds its own.

use std::rc::Rc;

use common::probe::{Finding, ProbeContext, Probed};
use common::require;
use common::verbs::{AccessFlags, Window, WindowType};

use super::access::combinations;
use super::windowing::{USUAL, Windowing, bind, has_succeeded, try_to_bind, unbind};
use crate::arena::{Arena, Grant, page};
use crate::edges::{check_all, inside, just_outside, outside};
use crate::link::End;
use crate::tester::Tester;
use crate::way::{REMOTE, Role, Way};

pub(super) fn access(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let setup = Windowing::new(&mut tester)?;
    if setup.ways.len() < tester.rc_ways(REMOTE, "a window")?.len() {
        tester.note("the device has atomics, but not through a window");
    }
    let (open_region, open) = tester.new_region(tester.all_flags | AccessFlags::MW_BIND)?;
    tester.each(setup.types.iter().copied(), |tester, kind| {
        tester.each(setup.ways.iter().copied(), |tester, way| {
            let without = setup.remote - way.needs();
            let cases =
                combinations(setup.remote).filter(|flags| way.is_main() || flags.has(way.needs()));
            let cases = cases.map(|flags| ("no remote rights", &setup.region, &setup.grant, flags));
            for (rights, region, whole, flags) in
                cases.chain([("every right", &open_region, &open, without)])
            {
                tester.case(
                    format_args!("a window with {flags} on a region with {rights}"),
                    |tester| {
                        let window = Rc::new(Window::new(&tester.domain(), kind)?);
                        let grant = bind(
                            tester,
                            &window,
                            region,
                            &Grant { flags, ..whole.part(USUAL.0, USUAL.1) },
                            1,
                        )?;
                        let pieces = if flags.has(way.needs()) {
                            inside(way, &grant)
                        } else {
                            vec![grant.sample(way)]
                        };
                        check_all(tester, way, &pieces)
                    },
                )?;
            }
            tester.case("the region's own key", |tester| {
                let (_window, grant) = setup.open(tester, kind, &setup.part(USUAL))?;
                tester.expect(way, &[grant.sample(way).with_key(setup.grant.keys.1)])
            })
        })
    })?;
    tester.finish(
        "each operation went through exactly if the window had its flag, whatever the region had",
    )
}

pub(super) fn inside_region(context: &ProbeContext) -> Probed {
    let page = page() as i64;
    bounds(context, |_| vec![USUAL, (page - 64, page)])
}

/// A driver that checks only the region's bounds passes this.
pub(super) fn over_region(context: &ProbeContext) -> Probed {
    bounds(context, |region| vec![(0, region.len)])
}

fn bounds(context: &ProbeContext, ranges: impl Fn(&Grant) -> Vec<(i64, i64)>) -> Probed {
    let mut tester = Tester::new(context)?;
    let setup = Windowing::new(&mut tester)?;
    tester.each(setup.types.iter().copied(), |tester, kind| {
        tester.each(setup.main_ways(), |tester, way| {
            for range @ (at, len) in ranges(&setup.grant) {
                let part = setup.part(range);
                for piece in [inside(way, &part), outside(way, &part)].concat() {
                    let label = format!("a window of {len} at {at} into its region: {piece}");
                    let (_window, grant) = setup.open(tester, kind, &part)?;
                    tester.check(label, way, &grant.piece(way, piece.at, piece.entry.len))?;
                }
            }
            Ok(())
        })
    })?;
    tester.finish("the first and last bytes were reached, and one more at either end was refused")
}

/// Each window ends with its region, so that a driver which checks only the region's bounds passes.
pub(super) fn zero_based(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let setup = Windowing::of_types(&mut tester, &[WindowType::Two])?;
    tester.each(setup.main_ways(), |tester, way| {
        for len in [512, page() as i64 + 128] {
            tester.case(format_args!("a window of {len}"), |tester| {
                let part = Grant {
                    flags: setup.remote | AccessFlags::ZERO_BASED,
                    ..setup.grant.part(setup.grant.len - len, len)
                };
                let window = Rc::new(Window::new(&tester.domain(), WindowType::Two)?);
                if !has_succeeded(&try_to_bind(tester, &window, &setup.region, &part, 1)?) {
                    tester.swap_link(None);
                    return Err(Finding::skip("the device binds no zero-based window"));
                }
                let grant = Grant { address: 0, keys: (window.key(), window.key()), ..part };
                check_all(tester, way, &inside(way, &grant))?;
                // Its offsets must not be taken for those of the next request on the queue pair.
                let (_region, plain) = tester.new_region(tester.all_flags)?;
                tester.check("a region straight after it", way, &plain.sample(way))?;
                check_all(tester, way, &just_outside(way, &grant))
            })?;
        }
        Ok(())
    })?;
    tester.finish("requests reached a zero-based window by offsets")
}

pub(super) fn key(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let setup = Windowing::new(&mut tester)?;
    let part = setup.part(USUAL);
    tester.each(setup.types.iter().copied(), |tester, kind| {
        tester.each(setup.main_ways(), |tester, way| {
            tester.case("never bound", |tester| {
                let window = Window::new(&tester.domain(), kind)?;
                tester.expect(way, &[part.sample(way).with_key(window.key())])
            })?;
            tester.case("deallocated", |tester| {
                let (window, grant) = setup.open(tester, kind, &part)?;
                tester.expect(way, &[grant.sample(way)])?;
                window.free()?;
                tester.expect(way, &[grant.sample(way).barred()])
            })?;
            for bit in [0, 7, 8, 31] {
                tester.case(format_args!("bit {bit} of the key flipped"), |tester| {
                    let (window, grant) = setup.open(tester, kind, &part)?;
                    tester.expect(way, &[grant.sample(way)])?;
                    tester.expect(way, &[grant.sample(way).with_key(window.key() ^ 1 << bit)])
                })?;
            }
            Ok(())
        })?;
        let way = Way { role: Role::SendSource, ..setup.ways[0] };
        tester.case("its key as an lkey", |tester| {
            let (_window, grant) = setup.open(tester, kind, &part)?;
            tester.expect(way, &[grant.sample(way).barred()])
        })
    })?;
    tester.finish("only a bound window's own key reached it, and only from afar")
}

/// Type 1 serves every queue pair of its domain, and type 2 only the one that bound it.
pub(super) fn queue_pairs(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let setup = Windowing::new(&mut tester)?;
    let mut other_end = End::new(context, tester.all_flags)?;
    tester.each(setup.types.iter().copied(), |tester, kind| {
        tester.each(setup.main_ways(), |tester, way| {
            let (_window, grant) = setup.open(tester, kind, &setup.part(USUAL))?;
            let (piece, binder) = (grant.sample(way), tester.swap_link(None));
            let elsewhere = if kind == WindowType::One { piece.clone() } else { piece.barred() };
            tester.check("another queue pair of its domain", way, &elsewhere)?;
            tester.swap_link(None);
            std::mem::swap(&mut tester.ends[0], &mut other_end);
            let outcome = tester.check("a queue pair of another domain", way, &piece.barred());
            std::mem::swap(&mut tester.ends[0], &mut other_end);
            tester.swap_link(binder);
            outcome.and_then(|()| tester.check("the queue pair that bound it", way, &piece))
        })
    })?;
    tester.finish("type 1 served the queue pairs of its domain, and type 2 the one that bound it")
}

pub(super) fn holds_region(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let setup = Windowing::new(&mut tester)?;
    let way = setup.ways[0];
    tester.each(setup.types.iter().copied(), |tester, kind| {
        for ending in ["unbound", "deallocated", "bound to another region"] {
            tester.case(format_args!("two windows, {ending} in turn"), |tester| {
                let (mut region, whole) =
                    tester.register(&Arena::new(1)?, (0, page()), setup.grant.flags)?;
                let (part, mut windows) = (Grant { flags: setup.remote, ..whole }, Vec::new());
                for _ in 0..2 {
                    let window = Rc::new(Window::new(&tester.domain(), kind)?);
                    windows.push((bind(tester, &window, &region, &part, 1)?, window));
                }
                for (grant, window) in &windows {
                    require!(
                        region.deregister().is_err(),
                        "ibv_dereg_mr succeeded while a window was bound"
                    );
                    tester
                        .expect(way, &[grant.sample(way)])
                        .map_err(|found| found.under("after ibv_dereg_mr was refused"))?;
                    match (ending, kind) {
                        ("deallocated", _) => window.free()?,
                        ("unbound", _) | (_, WindowType::Two) => {
                            unbind(tester, window, &region, &part)?
                        }
                        _ => drop(bind(tester, window, &setup.region, &setup.part(USUAL), 1)?),
                    }
                }
                region
                    .deregister()
                    .map_err(|error| Finding::fail(format_args!("with no window left, {error}")))
            })?;
        }
        Ok(())
    })?;
    tester.finish("a region could be deregistered exactly when its last window had gone")
}
