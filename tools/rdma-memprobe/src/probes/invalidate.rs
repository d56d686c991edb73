//! Invalidating a window of type 2, here or by a SEND: ibv_alloc_mw(3), ibv_post_send(3), and the
//! InfiniBand specification's o10-37.2.
//!
//! No case invalidates a window that is not bound. Soft-RoCE follows a null pointer in the kernel
//! there.

use std::fmt;

use common::probe::{Finding, ProbeContext, Probed};
use common::require;
use common::verbs::{AccessFlags, Completion, Region, Transport, WindowType};

use super::windowing::{USUAL, Windowing, bind, has_succeeded, invalidate, try_to_invalidate};
use crate::arena::{Arena, Grant, page};
use crate::attempt::{Extra, succeeded};
use crate::link::End;
use crate::tester::{PAGES, Tester};
use crate::way::{Role, Way};

const RECEIVE: Way = Way { transport: Transport::Rc, role: Role::Receive };

#[derive(Clone, Copy)]
enum Means {
    Local,
    Send,
}

const BOTH: [Means; 2] = [Means::Local, Means::Send];

impl fmt::Display for Means {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Local => "a local invalidate",
            Self::Send => "a SEND with invalidate",
        })
    }
}

impl Means {
    /// Says whether it succeeded. The connection is gone afterwards.
    fn attempt(self, tester: &mut Tester<'_>, key: u32) -> Probed<bool> {
        let has_succeeded = match self {
            Self::Local => has_succeeded(&try_to_invalidate(tester, key)?),
            Self::Send => {
                let (_region, inbox) = inbox(tester)?;
                let attempt =
                    tester.provoke(RECEIVE, &[inbox.sample(RECEIVE)], Extra::Invalidate(key))?;
                tester.forget(&attempt);
                succeeded(&attempt.receive)
            }
        };
        tester.swap_link(None);
        Ok(has_succeeded)
    }
}

fn inbox(tester: &Tester<'_>) -> Probed<(Region, Grant)> {
    tester.register(&Arena::new(PAGES)?, (0, PAGES * page()), AccessFlags::LOCAL_WRITE)
}

pub(super) fn local(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let setup = Windowing::of_types(&mut tester, &[WindowType::Two])?;
    tester.each(setup.main_ways(), |tester, way| {
        let (window, grant) = setup.open(tester, WindowType::Two, &setup.part(USUAL))?;
        let (_other_window, other) = setup.open(tester, WindowType::Two, &setup.part(USUAL))?;
        tester.check("before it", way, &grant.sample(way))?;
        invalidate(tester, window.key())?;
        tester.check("another window after it", way, &other.sample(way))?;
        tester.check("the window after it", way, &grant.sample(way).barred())?;

        let (window, first) = setup.open(tester, WindowType::Two, &setup.part(USUAL))?;
        // The program chooses the whole low byte.
        for step in (0..u8::BITS).map(|bit| 1 << bit) {
            tester.case(format_args!("bound again with {step} added to the key"), |tester| {
                invalidate(tester, window.key())?;
                let next = bind(tester, &window, &setup.region, &setup.part(USUAL), step)?;
                tester.expect(way, &[next.sample(way)])
            })?;
        }
        tester.check("the first key after that", way, &first.sample(way).barred())
    })?;
    tester.finish("an invalidated window was closed, and could be bound again under any key")
}

/// Sends `len` bytes that invalidate `key`, and gives the key that their receive names.
fn send(tester: &mut Tester<'_>, len: u32, key: Option<u32>) -> Probed<Option<u32>> {
    let (_region, inbox) = inbox(tester)?;
    let extra = key.map_or(Extra::Nothing, Extra::Invalidate);
    let attempt = tester.provoke(RECEIVE, &[inbox.piece(RECEIVE, 0, len)], extra)?;
    tester.judge(&attempt)?;
    Ok(attempt.receive.as_ref().and_then(Completion::invalidated_key))
}

fn send_lengths(context: &ProbeContext) -> [u32; 3] {
    [1, 100, 2 * context.mtu() + 1]
}

pub(super) fn by_send(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let setup = Windowing::of_types(&mut tester, &[WindowType::Two])?;
    tester.each(setup.main_ways(), |tester, way| {
        for len in send_lengths(context) {
            tester.case(format_args!("a SEND of {len}"), |tester| {
                let (window, grant) = setup.open(tester, WindowType::Two, &setup.part(USUAL))?;
                send(tester, len, None)?;
                tester.check("after a plain SEND", way, &grant.sample(way))?;
                send(tester, len, Some(window.key()))?;
                tester.check("after a SEND with invalidate", way, &grant.sample(way).barred())
            })?;
        }
        Ok(())
    })?;
    tester.finish("a SEND with invalidate arrived, and closed its window")
}

/// ibv_poll_cq(3), on `IBV_WC_WITH_INV`.
pub(super) fn reported(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let setup = Windowing::of_types(&mut tester, &[WindowType::Two])?;
    let show = |key: Option<u32>| {
        key.map_or("no IBV_WC_WITH_INV".into(), |key| format!("the key {key:#x}"))
    };
    for len in send_lengths(context) {
        tester.case(format_args!("a SEND of {len}"), |tester| {
            let (window, _) = setup.open(tester, WindowType::Two, &setup.part(USUAL))?;
            for key in [None, Some(window.key()), None] {
                let named = send(tester, len, key)?;
                require!(named == key, "the receive has {}; expected {}", show(named), show(key));
            }
            Ok(())
        })?;
    }
    tester.finish("a receive named the key that its SEND invalidated, and no other receive did")
}

pub(super) fn invalid(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let setup = Windowing::of_types(&mut tester, &[WindowType::Two])?;
    let (way, types) = (setup.ways[0], context.port.device.window_types()?);
    tester.each(BOTH, |tester, means| {
        for bit in [0, 7] {
            tester.case(format_args!("bit {bit} of the key flipped"), |tester| {
                let (window, _) = setup.open(tester, WindowType::Two, &setup.part(USUAL))?;
                require!(
                    !means.attempt(tester, window.key() ^ 1 << bit)?,
                    "it succeeded; expected a refusal"
                );
                Ok(())
            })?;
        }
        // iWARP lets any key be invalidated.
        if !types.contains(&WindowType::One) || context.is_iwarp() {
            return Ok(());
        }
        tester.case("a window of type 1", |tester| {
            let (_window, grant) = setup.open(tester, WindowType::One, &setup.part(USUAL))?;
            must_keep(tester, means, way, &grant)
        })
    })?;
    tester.finish("a wrong key, and a window of type 1, could not be invalidated")
}

fn must_keep(tester: &mut Tester<'_>, means: Means, way: Way, grant: &Grant) -> Probed<()> {
    let has_succeeded = means.attempt(tester, grant.keys.1)?;
    tester.expect(way, &[grant.sample(way)]).map_err(|found| found.under("afterwards"))?;
    if has_succeeded { Err(Finding::note("it succeeded, and had no effect")) } else { Ok(()) }
}

/// Only iWARP lets the key of an ordinary region be invalidated, and only within its domain.
pub(super) fn of_region(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let way = tester.rc_ways(&[Role::Write], "invalidation")?[0];
    let (other, arena) = (tester.other_domain()?, Arena::new(1)?);
    tester.each(BOTH, |tester, means| {
        tester.case("a region of another domain", |tester| {
            let (_region, grant) =
                tester.register_in(&other, &arena, (0, page()), tester.all_flags)?;
            require!(!means.attempt(tester, grant.keys.1)?, "it succeeded; expected a refusal");
            Ok(())
        })?;
        tester.case("a region of the queue pair's domain", |tester| {
            let (_region, grant) = tester.new_region(tester.all_flags)?;
            if !context.is_iwarp() {
                return must_keep(tester, means, way, &grant);
            }
            let (after, piece) = match means.attempt(tester, grant.keys.1)? {
                true => ("after it succeeded", grant.sample(way).barred()),
                false => ("after it was refused", grant.sample(way)),
            };
            tester.check(after, way, &piece)
        })
    })?;
    tester.finish("a region's key was invalidated only as the transport allows")
}

pub(super) fn from_other_domain(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let setup = Windowing::of_types(&mut tester, &[WindowType::Two])?;
    let (way, mut other_end) = (setup.ways[0], End::new(context, tester.all_flags)?);
    tester.each(BOTH, |tester, means| {
        let (window, grant) = setup.open(tester, WindowType::Two, &setup.part(USUAL))?;
        let binder = tester.swap_link(None);
        std::mem::swap(&mut tester.ends[0], &mut other_end);
        let outcome = means.attempt(tester, window.key());
        std::mem::swap(&mut tester.ends[0], &mut other_end);
        tester.swap_link(binder);
        require!(!outcome?, "it succeeded on a queue pair of another domain; expected a refusal");
        tester
            .expect(way, &[grant.sample(way)])
            .map_err(|found| found.under("after it was refused"))
    })?;
    tester.finish("a queue pair of another domain could not invalidate a window")
}
