//! Shared receive queues: sharing, the limit, a queue pair that fails, and resizing.

use std::time::Duration;

use common::probe::{Finding, ProbeContext, Probed, SETTLE};
use common::require;
use common::verbs::Transport::{self, Rc, Ud};
use common::verbs::{Part, QpState, Srq};

use super::life::is_kept;
use super::lists::{filling, uneven};
use crate::link::Link;
use crate::message::Message;
use crate::mode::{RECEIVED, SEND, both, classic};
use crate::plan::{Plan, in_modes};
use crate::transfer::Transfer;

/// ibv_create_qp(3) allows an SRQ on no other.
const SHARING: &[Transport] = &[Rc, Ud];
const DEPTH: u32 = 16;

/// Judges transfers whose receives were alike, and were used in any order.
fn finish_in_any_receives(transfers: &mut [Transfer<'_>]) -> Probed<()> {
    for index in 0..transfers.len() {
        transfers[index].completes()?;
        let entry = transfers[index].receive_completion()?;
        let (own, later) = transfers[index..].split_at_mut(1);
        if let Some(owner) = later.iter_mut().find(|other| other.receive.id == entry.id()) {
            std::mem::swap(&mut own[0].receive, &mut owner.receive);
        }
        own[0].is_announced_by(&entry).and_then(|()| own[0].has_landed())?;
    }
    Ok(())
}

pub(super) fn sharing(context: &ProbeContext) -> Probed {
    const PAIRS: usize = 3;
    let claim = "each message took one shared receive, and completed on its own queue pair";
    in_modes(context, both(SHARING), claim, |plan, sweep| {
        let sges = plan.limit(|limits| limits.sges).min(context.far().port.device.limits.srq_sges);
        let (plan, _) = Plan { sges: sges.min(27), ..plan }.with_small_packets().with_srq(DEPTH)?;
        let links = (0..PAIRS).map(|_| plan.open()).collect::<Probed<Vec<_>>>()?;
        for (count, link) in (1..=plan.sges).zip(links.iter().cycle()) {
            let message = filling(&plan, uneven(count, plan.at_most(SEND, 4096)), 0);
            sweep.case(message.to_string(), |_| link.carry(message))?;
        }
        for operation in plan.operations(RECEIVED)? {
            let size = plan.at_most(operation, 9000);
            sweep.case(format_args!("a {operation} of {size} bytes on {PAIRS} at once"), |_| {
                let mut transfers: Vec<_> =
                    links.iter().map(|link| link.stage(Message::new(operation, size))).collect();
                transfers.iter().try_for_each(Transfer::post_receive)?;
                transfers.iter().try_for_each(Transfer::post)?;
                finish_in_any_receives(&mut transfers)
            })?;
        }
        if !plan.mode.is_reliable() || context.is_iwarp() {
            return Ok(());
        }
        sweep.case("a send that finds the SRQ empty", |_| {
            let transfer = links[0].stage(Message::new(SEND, 700));
            transfer.post()?;
            links[0].near.sent.stay_empty(SETTLE / 2)?;
            transfer.post_receive().and_then(|()| transfer.finish())
        })
    })
}

/// The depth and the limit, unless the provider has no `ibv_query_srq`.
pub(super) fn query(srq: &Srq) -> Probed<Option<(u32, u32)>> {
    match srq.query() {
        Err(error) if error.is_unsupported() => Ok(None),
        found => Ok(Some(found?)),
    }
}

/// Posts receives for `count` small messages.
fn stock<'a>(link: &'a Link<'a>, count: u32) -> Probed<Vec<Transfer<'a>>> {
    let transfers = link.stage_all(&vec![Message::new(SEND, 8); count as usize]);
    transfers.iter().try_for_each(Transfer::post_receive)?;
    Ok(transfers)
}

/// Sends the first of `transfers`, into the receive of any of them.
fn use_one(transfers: &mut Vec<Transfer<'_>>) -> Probed<()> {
    let mut transfer = transfers.remove(0);
    transfer.post().and_then(|()| transfer.completes())?;
    let entry = transfer.receive_completion()?;
    if let Some(owner) = transfers.iter_mut().find(|other| other.receive.id == entry.id()) {
        std::mem::swap(&mut transfer.receive, &mut owner.receive);
    }
    transfer.is_announced_by(&entry).and_then(|()| transfer.has_landed())
}

pub(super) fn limit(context: &ProbeContext) -> Probed {
    let claim = "one event came, just when fewer receives than the limit were left";
    in_modes(context, classic(SHARING), claim, |plan, sweep| {
        let (plan, srq) = plan.with_srq(DEPTH)?;
        let link = plan.open()?;
        for limit in [1, 2, 7, DEPTH - 2] {
            sweep.case(format_args!("srq_limit {limit}"), |_| runs_low(&link, &srq, limit))?;
        }
        Ok(())
    })
}

fn runs_low(link: &Link<'_>, srq: &Srq, limit: u32) -> Probed<()> {
    const EVENT: &str = "SRQ_LIMIT_REACHED";
    let mut transfers = stock(link, limit + 2)?;
    srq.set_limit(limit)?;
    let armed = query(srq)?.map_or(limit, |(_, armed)| armed);
    require!(armed == limit, "ibv_query_srq gives srq_limit {armed}");
    while !transfers.is_empty() {
        use_one(&mut transfers)?;
        let left = transfers.len() as u32;
        let is_due = left + 1 == limit;
        let wait = if is_due { link.far.context.grace() } else { Duration::ZERO };
        match link.far.event(EVENT, wait)? {
            None => require!(!is_due, "no IBV_EVENT_{EVENT} with {left} receives left"),
            Some(event) => {
                require!(left < limit, "the event came with {left} receives left");
                require!(is_due, "a second event came, with {left} receives left");
                require!(event.is_about_srq(srq), "the event named another SRQ");
            }
        }
    }
    let is_disarmed = query(srq)?.is_none_or(|(_, armed)| armed == 0);
    if is_disarmed { Ok(()) } else { Err(Finding::note("srq_limit is not 0 after the event")) }
}

/// The receives belong to the SRQ, so they outlast any one queue pair.
pub(super) fn survival(context: &ProbeContext) -> Probed {
    let claim =
        "a queue pair that failed, was reset or was destroyed left the shared receives alone";
    in_modes(context, classic(SHARING), claim, |plan, sweep| {
        let (plan, _) = plan.with_srq(DEPTH)?;
        let survivor = plan.open()?;
        for state in [Some(QpState::ERR), Some(QpState::RESET), None] {
            let case = state.map_or("another destroyed".into(), |to| format!("another in {to}"));
            sweep.case(case, |_| {
                let victim = plan.open()?;
                let mut transfers = stock(&survivor, 3)?;
                if let Some(state) = state {
                    victim.far.advance(&[state])?;
                    victim.far.received.stay_empty(SETTLE)?;
                }
                drop(victim);
                (0..3).try_for_each(|_| use_one(&mut transfers))
            })?;
        }
        Ok(())
    })
}

pub(super) fn in_use(context: &ProbeContext) -> Probed {
    let claim = "an SRQ that a queue pair uses could not be destroyed, and still worked";
    in_modes(context, classic(SHARING), claim, |plan, _| {
        is_kept(&plan.with_srq(DEPTH)?.0.open()?, Part::Srq, "SRQ")
    })
}

pub(super) fn last_wqe(context: &ProbeContext) -> Probed {
    const EVENT: &str = "QP_LAST_WQE_REACHED";
    let claim = "a queue pair on an SRQ raised its last-WQE event on entering ERR";
    in_modes(context, classic(SHARING), claim, |plan, sweep| {
        if context.is_iwarp() {
            return Err(Finding::skip("the event is InfiniBand's, and iWARP does not promise it"));
        }
        for count in [0, 3] {
            sweep.case(format_args!("with {count} receives posted"), |_| {
                let link = plan.with_srq(DEPTH)?.0.open()?;
                let _receives = stock(&link, count)?;
                require!(link.far.event(EVENT, Duration::ZERO)?.is_none(), "it came before ERR");
                link.far.advance(&[QpState::ERR])?;
                let Some(event) = link.far.event(EVENT, context.grace())? else {
                    return Err(Finding::fail(format!(
                        "no IBV_EVENT_{EVENT} in {:?}",
                        context.grace()
                    )));
                };
                require!(event.is_about(&link.far.qp), "the event named another queue pair");
                Ok(())
            })?;
        }
        Ok(())
    })
}

pub(super) fn resize(context: &ProbeContext) -> Probed {
    let claim = "an SRQ that grew kept its receives, and held as many as was asked";
    in_modes(context, classic(&[Rc]), claim, |plan, sweep| {
        if !context.far().port.device.limits.resizes_srqs {
            return Err(Finding::skip("the device cannot resize an SRQ"));
        }
        // After these many, the receives that are kept lie across the end of a ring.
        for used in [0, 4] {
            sweep.case(format_args!("from 7 to 40 after {used} more messages"), |_| {
                let (plan, srq) = plan.with_srq(7)?;
                let link = plan.open()?;
                (0..used).try_for_each(|_| link.still_works())?;
                let mut transfers = stock(&link, 5)?;
                srq.resize(40).map_err(Finding::fail)?;
                let depth = query(&srq)?.map_or(40, |(depth, _)| depth);
                require!(depth >= 40, "ibv_query_srq gives max_wr {depth}");
                transfers.extend(stock(&link, 35)?);
                (0..40).try_for_each(|_| use_one(&mut transfers))
            })?;
        }
        Ok(())
    })
}
