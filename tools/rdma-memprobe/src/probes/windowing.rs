//! What the probes of memory windows share: a region to bind to, and binding.

use std::rc::Rc;

use common::probe::{Finding, Probed};
use common::require;
use common::verbs::{
    AccessFlags, Binding, Completion, CompletionStatus, Refused, Region, Window, WindowType,
};

use crate::arena::{Arena, Grant, page};
use crate::attempt::Extra;
use crate::tester::{PAGES, Tester};
use crate::way::{REMOTE, Way};

/// Values of `enum ibv_wc_opcode`.
const BOUND: u32 = 5;
const INVALIDATED: u32 = 6;

/// Where a window usually lies in its region: a byte short of a whole word at each end.
pub(super) const USUAL: (i64, i64) = (257, 510);

pub(super) struct Windowing {
    pub(super) types: Vec<WindowType>,
    /// The ways through a window, of which there is at least one.
    pub(super) ways: Vec<Way>,
    /// The most that a window can grant.
    pub(super) remote: AccessFlags,
    /// It has no remote rights of its own.
    pub(super) region: Region,
    pub(super) grant: Grant,
}

impl Windowing {
    pub(super) fn new(tester: &mut Tester<'_>) -> Probed<Self> {
        Self::of_types(tester, &[WindowType::One, WindowType::Two])
    }

    pub(super) fn of_types(tester: &mut Tester<'_>, wanted: &[WindowType]) -> Probed<Self> {
        let mut types = tester.context.port.device.window_types()?;
        if types.is_empty() {
            return Err(Finding::skip("the device claims no memory windows"));
        }
        types.retain(|kind| wanted.contains(kind));
        if types.is_empty() {
            return Err(Finding::skip(format_args!(
                "the device claims no windows of {}",
                wanted[0]
            )));
        }
        let flags = AccessFlags::LOCAL_WRITE | AccessFlags::MW_BIND;
        let (region, grant) = tester.register(&Arena::new(PAGES)?, (64, 3 * page()), flags)?;
        let (ways, remote) =
            (tester.rc_ways(REMOTE, "a window")?, tester.all_flags - AccessFlags::LOCAL_WRITE);
        let mut setup = Self { types, ways, remote, region, grant };
        if !setup.passes_atomics(tester)? {
            setup.ways.retain(|way| !way.is_atomic());
        }
        Ok(setup)
    }

    /// ibv_bind_mw(3) has atomics only "if supported", and no capability says whether they are.
    fn passes_atomics(&self, tester: &mut Tester<'_>) -> Probed<bool> {
        let Some(&way) = self.ways.iter().find(|way| way.is_atomic()) else { return Ok(false) };
        let (_window, grant) = self.open(tester, self.types[0], &self.part(USUAL))?;
        let attempt = tester.provoke(way, &[grant.sample(way)], Extra::Nothing)?;
        tester.forget(&attempt);
        Ok(attempt.refusal().is_none())
    }

    pub(super) fn main_ways(&self) -> Vec<Way> {
        self.ways.iter().copied().filter(|way| way.is_main()).collect()
    }

    /// A part of the region, with every right.
    pub(super) fn part(&self, (at, len): (i64, i64)) -> Grant {
        Grant { flags: self.remote, ..self.grant.part(at, len) }
    }

    /// A new window over `part`, on the current connection.
    pub(super) fn open(
        &self,
        tester: &mut Tester<'_>,
        kind: WindowType,
        part: &Grant,
    ) -> Probed<(Rc<Window>, Grant)> {
        let window = Rc::new(Window::new(&tester.domain(), kind)?);
        let grant = bind(tester, &window, &self.region, part, 1)?;
        Ok((window, grant))
    }
}

/// Posts a bind of `window` to `part`, and gives how it ended.
pub(super) fn try_to_bind(
    tester: &mut Tester<'_>,
    window: &Rc<Window>,
    region: &Region,
    part: &Grant,
    step: u8,
) -> Probed<Result<Completion, Refused>> {
    let to = Binding { region, address: part.address, len: part.len as u64, flags: part.flags };
    tester.do_locally(|link, id| {
        if window.kind == WindowType::Two {
            link.outlive(window);
        }
        link.own.post_bind(id, window, to, step)
    })
}

/// A bind that must succeed. Gives what the window should then grant.
pub(super) fn bind(
    tester: &mut Tester<'_>,
    window: &Rc<Window>,
    region: &Region,
    part: &Grant,
    step: u8,
) -> Probed<Grant> {
    must_succeed("the bind", try_to_bind(tester, window, region, part, step)?, BOUND)?;
    Ok(Grant { keys: (window.key(), window.key()), ..part.clone() })
}

pub(super) fn try_to_invalidate(
    tester: &mut Tester<'_>,
    key: u32,
) -> Probed<Result<Completion, Refused>> {
    tester.do_locally(|link, id| link.own.post_invalidate(id, key))
}

pub(super) fn invalidate(tester: &mut Tester<'_>, key: u32) -> Probed<()> {
    must_succeed("the invalidation", try_to_invalidate(tester, key)?, INVALIDATED)
}

/// Unbinds a window in the way of its type.
pub(super) fn unbind(
    tester: &mut Tester<'_>,
    window: &Rc<Window>,
    region: &Region,
    part: &Grant,
) -> Probed<()> {
    match window.kind {
        WindowType::One => bind(tester, window, region, &part.part(0, 0), 1).map(drop),
        WindowType::Two => invalidate(tester, window.key()),
    }
}

pub(super) fn has_succeeded(outcome: &Result<Completion, Refused>) -> bool {
    outcome.as_ref().is_ok_and(|completion| completion.status() == CompletionStatus::SUCCESS)
}

fn must_succeed(what: &str, outcome: Result<Completion, Refused>, opcode: u32) -> Probed<()> {
    let completion = outcome?;
    let status = completion.status();
    require!(
        status == CompletionStatus::SUCCESS,
        "{what} completed with {status}; expected success"
    );
    let found = completion.opcode();
    require!(found == opcode, "{what} completed with opcode {found}; expected {opcode}");
    Ok(())
}
