//! How a refusal is told: the InfiniBand specification's completion statuses and its classes of
//! responder errors, and ibv_get_async_event(3).
//!
//! The other probes take any error for a refusal, so that a wrong status hides no wrong access.

use std::fmt;

use common::probe::{Finding, ProbeContext, Probed, SETTLE, until};
use common::require;
use common::verbs::{AccessFlags, Completion, CompletionStatus, QpState, Region, Transport};

use crate::arena::{Arena, Piece, page};
use crate::attempt::{Attempt, Extra, succeeded};
use crate::tester::Tester;
use crate::way::{EVERY, RECEIVES, REMOTE, Role, Way};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cause {
    StaleKey,
    WrongKey,
    Flags,
    Domain,
    End,
    Start,
}

pub(super) const OF_KEYS: &[Cause] = &[Cause::StaleKey, Cause::WrongKey];
pub(super) const OF_ACCESS: &[Cause] = &[Cause::Flags, Cause::Domain, Cause::End, Cause::Start];

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::StaleKey => "a stale key",
            Self::WrongKey => "a wrong key",
            Self::Flags => "a region without the right",
            Self::Domain => "a region of another domain",
            Self::End => "past the end",
            Self::Start => "before the start",
        })
    }
}

impl Cause {
    fn is_of_bounds(self) -> bool {
        matches!(self, Self::End | Self::Start)
    }

    /// Nothing can take away the right to read locally.
    fn applies_to(self, way: Way) -> bool {
        self != Self::Flags || way.needs() != AccessFlags::NONE
    }

    /// A piece of `len` bytes that must be refused for this cause, and the region that it needs.
    fn piece(self, tester: &Tester<'_>, way: Way, len: u32) -> Probed<(Region, Piece)> {
        let all = tester.all_flags;
        let flags = if self == Self::Flags { way.all_but_needed(all) } else { all };
        let domain = if self == Self::Domain { tester.other_domain()? } else { tester.domain() };
        let arena = Arena::new((64 + len as usize).div_ceil(page()))?;
        let (mut region, grant) = tester.register_in(&domain, &arena, (64, len as usize), flags)?;
        let (piece, step) =
            (grant.piece(way, 0, len).barred(), if way.is_atomic() { 8 } else { 1 });
        let piece = match self {
            Self::StaleKey => region.deregister().map(|()| piece)?,
            Self::WrongKey => piece.with_key(piece.entry.key ^ 0x80),
            Self::Flags | Self::Domain => piece,
            Self::End => grant.piece(way, step, len),
            Self::Start => grant.piece(way, -step, len),
        };
        Ok((region, piece))
    }
}

/// Provokes each refusal on each way, and lets `observe` see it while its connection is still
/// there.
fn each_refusal(
    tester: &mut Tester<'_>,
    ways: Vec<Way>,
    causes: &[Cause],
    observe: impl Fn(&mut Tester<'_>, Way, Cause, &mut Attempt) -> Probed<()>,
) -> Probed<()> {
    tester.each(ways, |tester, way| {
        let causes = causes.iter().filter(|cause| cause.applies_to(way));
        let causes = causes.take(if way.is_main() { usize::MAX } else { 1 });
        tester.each(causes.copied(), |tester, cause| {
            let (_region, piece) = cause.piece(tester, way, way.usual_len())?;
            let extra = if matches!(way.role, Role::Write | Role::WriteSource) {
                Extra::Marker
            } else {
                Extra::Nothing
            };
            let mut attempt = tester.provoke(way, &[piece], extra)?;
            let observed = match attempt.refusal() {
                Some(_) => observe(tester, way, cause, &mut attempt),
                None => Ok(()),
            };
            tester.judge(&attempt).and(observed)
        })
    })
}

/// Only InfiniBand's transports, which RoCE has too, prescribe a status.
fn judge_status(
    context: &ProbeContext,
    way: Way,
    found: &Option<Completion>,
    due: &[CompletionStatus],
) -> Probed<()> {
    let found = found.as_ref().map(Completion::status);
    if found.is_some_and(|status| due.contains(&status)) {
        return Ok(());
    }
    let is_prescribed = way.transport == Transport::Rc && !context.is_iwarp();
    let found = found.map_or("it never completed".into(), |it| format!("it completed with {it}"));
    Err(match is_prescribed {
        true => Finding::fail(format_args!("{found}; expected {}", due[0])),
        false => Finding::note(format_args!("{found}, where InfiniBand has {}", due[0])),
    })
}

fn reliable_ways(tester: &Tester<'_>, roles: &[Role]) -> Vec<Way> {
    tester.ways(roles).into_iter().filter(|way| way.is_reliable()).collect()
}

pub(super) fn status_at_requester(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let ways = reliable_ways(&tester, &[REMOTE, RECEIVES].concat());
    each_refusal(&mut tester, ways, &[OF_KEYS, OF_ACCESS].concat(), |_, way, cause, attempt| {
        let due: &[_] = match (way.is_receive(), cause.is_of_bounds()) {
            (false, _) => &[CompletionStatus::REMOTE_ACCESS],
            (true, false) => &[CompletionStatus::REMOTE_OPERATION],
            (true, true) => {
                &[CompletionStatus::REMOTE_OPERATION, CompletionStatus::INVALID_REQUEST]
            }
        };
        judge_status(context, way, &attempt.request, due)
    })?;
    tester.finish("the requester got a fitting status for each refusal")
}

pub(super) fn local_status(context: &ProbeContext, roles: &[Role]) -> Probed {
    let mut tester = Tester::new(context)?;
    let ways = reliable_ways(&tester, roles);
    each_refusal(&mut tester, ways, &[OF_KEYS, OF_ACCESS].concat(), |_, way, cause, attempt| {
        if let Some(refused) = attempt.refused_post {
            return Err(Finding::note(format_args!("{} itself refused it", refused.verb)));
        }
        let due = [CompletionStatus::LOCAL_PROTECTION, CompletionStatus::LOCAL_LENGTH];
        let found = if way.is_receive() { &attempt.receive } else { &attempt.request };
        judge_status(context, way, found, &due[..1 + usize::from(cause.is_of_bounds())])
    })?;
    tester.finish("each refused lkey had a fitting status")
}

/// A refused request that takes no receive gives the responder no completion, so it needs an event.
pub(super) fn event(context: &ProbeContext, causes: &[Cause]) -> Probed {
    let mut tester = Tester::new(context)?;
    let ways =
        tester.rc_ways(&[Role::Write, Role::Read, Role::FetchAdd], "the responder's event")?;
    each_refusal(&mut tester, ways, causes, |tester, way, _, _| {
        let (qp, mut names) = (&tester.link(way)?.own, Vec::new());
        let is_error = |name: &&str| ["QP_ACCESS_ERR", "QP_REQ_ERR", "QP_FATAL"].contains(name);
        until(context.grace(), || {
            while let Some(event) = context.event()? {
                names
                    .extend(Some(event.name()).filter(|name| event.is_about(qp) && is_error(name)));
            }
            Ok(!names.is_empty())
        })?;
        match names.first() {
            None => {
                Err(Finding::fail("the responder got no event; expected IBV_EVENT_QP_ACCESS_ERR"))
            }
            Some(&"QP_ACCESS_ERR") => Ok(()),
            Some(other) => Err(Finding::note(format_args!("the event is IBV_EVENT_{other}"))),
        }
    })?;
    tester.finish("the responder got an event for its queue pair")
}

/// A refusal on RC ends the connection, so that nobody can go on to guess at other keys.
pub(super) fn stops(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let writes = [Role::Write, Role::WriteSource];
    let others = [Role::Read, Role::FetchAdd, Role::ReadSink, Role::Receive];
    // On iWARP the state follows rdma_cm, whose events the program has to act on.
    let judges_state = !context.is_iwarp();
    let roles = if judges_state { [&writes[..], &others].concat() } else { writes.to_vec() };
    let ways = tester.rc_ways(&roles, "the error state")?;
    let causes = [Cause::WrongKey, Cause::Flags, Cause::End];
    each_refusal(&mut tester, ways, &causes, |tester, way, _, attempt| {
        if writes.contains(&way.role) {
            attempt.wait(&mut tester.ends, SETTLE, |attempt| attempt.receive.is_some())?;
            require!(!succeeded(&attempt.receive), "a SEND behind the refused request arrived");
        }
        let link = tester.link(way)?;
        let told =
            [("its", &link.own, true), ("the partner's", &link.partner, !way.is_posted_here())];
        for (name, qp, _) in told.into_iter().filter(|&(.., is_told)| is_told && judges_state) {
            let has_stopped =
                until(context.grace(), || Ok(qp.read_back(&[])?.state() != QpState::RTS))?;
            require!(has_stopped, "{name} queue pair is still in RTS after the refusal");
        }
        Ok(())
    })?;
    tester.finish("a refusal ended its connection")
}

/// Drivers have separate paths for the shortest messages, and for the packets after the first.
pub(super) fn at_any_size(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let ways = tester.ways(EVERY).into_iter().filter(|way| way.is_main() && !way.is_atomic());
    tester.each(ways, |tester, way| {
        for len in [way.shortest(), context.mtu(), 2 * page() as u32 + 1] {
            let causes = [Cause::WrongKey, Cause::Flags, Cause::Domain, Cause::Start];
            for cause in causes.into_iter().filter(|cause| cause.applies_to(way)) {
                let (_region, piece) = cause.piece(tester, way, len)?;
                tester.check(format_args!("{cause}: {piece}"), way, &piece)?;
            }
        }
        Ok(())
    })?;
    tester.finish("the shortest message, a full packet and several packets were all refused")
}
