//! What a queue pair does in each state, from RESET to its destruction.

use std::time::Duration;

use common::probe::{Finding, ProbeContext, Probed, SETTLE};
use common::require;
use common::verbs::{Attribute, CompletionStatus, Part, QpState, Transport};

use crate::link::Link;
use crate::message::Message;
use crate::mode::{BY_HAND, EVERY, OPERATIONS, SEND, SIZED, WRITE, WRITE_IMMEDIATE, both, classic};
use crate::plan::{Plan, in_modes};
use crate::rules::{WAY_UP, mtu_code};
use crate::transfer::{Transfer, identify, post_all};

/// A queue pair takes receives from INIT on, and serves every request from RTR on.
pub(super) fn ready_to_receive(context: &ProbeContext) -> Probed {
    let claim = "receives posted in INIT were used, and a queue pair in RTR served every operation";
    in_modes(context, both(BY_HAND), claim, |plan, sweep| {
        let link = plan.clone().by_hand()?.open()?;
        link.far.restart_in(QpState::INIT)?;
        link.near.restart_in(QpState::RTS)?;
        let early = link.stage(Message::new(SEND, 8));
        sweep.case("a receive posted in INIT", |_| {
            early.post_receive()?;
            link.far.advance(&[QpState::RTR])?;
            early.post().and_then(|()| early.finish())
        })?;
        let operations = plan.operations(OPERATIONS)?;
        sweep.case("in RTR", |sweep| {
            link.sweep(sweep, operations.iter().map(|&operation| Message::new(operation, 100)))
        })?;
        sweep.case("going on to RTS", |_| {
            link.far.advance(&[QpState::RTS])?;
            link.carry_back(Message::new(SEND, 8))?;
            link.still_works()
        })
    })
}

/// The far end has been connected, so that its state is all that is wrong with the packet.
pub(super) fn not_ready(context: &ProbeContext) -> Probed {
    let claim = "a queue pair in RESET, INIT or ERR carried out no request";
    in_modes(context, classic(BY_HAND), claim, |plan, sweep| {
        let link = plan.clone().by_hand()?.open()?;
        for state in [QpState::INIT, QpState::RESET, QpState::ERR] {
            for operation in plan.operations(&[SEND, WRITE])? {
                if operation == SEND && state != QpState::INIT {
                    continue;
                }
                sweep.case(format_args!("a {operation} to {state}"), |_| {
                    link.reconnect()?;
                    link.far.restart_in(state)?;
                    let transfer = link.stage(Message::new(operation, 8));
                    transfer.start()?;
                    link.far.received.stay_empty(SETTLE)?;
                    transfer.is_not_carried_out()
                })?;
            }
        }
        Ok(())
    })
}

/// Refusing such a post is the specification's answer. Several providers do not check.
pub(super) fn post_early(context: &ProbeContext) -> Probed {
    let claim = "a receive in RESET and a send before RTS were refused, and nothing was sent";
    in_modes(context, both(BY_HAND), claim, |plan, sweep| {
        let plan = plan.by_hand()?;
        sweep.case("a receive in RESET", |_| {
            let link = plan.unconnected()?;
            let is_accepted = link.stage(Message::new(SEND, 8)).post_receive().is_ok();
            if is_accepted { Err(Finding::note("it was accepted")) } else { Ok(()) }
        })?;
        for (index, state) in WAY_UP.into_iter().enumerate().take(3) {
            sweep.case(format_args!("a send in {state}"), |_| {
                let link = plan.unconnected()?;
                link.set_psns(0, 0);
                link.far.advance(&WAY_UP[1..])?;
                link.near.advance(&WAY_UP[1..=index])?;
                let transfer = link.stage(Message::new(SEND, 8));
                transfer.post_receive()?;
                let is_accepted = transfer.post().is_ok();
                let time = if is_accepted { SETTLE } else { SETTLE / 4 };
                require!(link.far.received.next(time)?.is_none(), "it was sent in that state");
                if is_accepted { Err(Finding::note("it was accepted")) } else { Ok(()) }
            })?;
        }
        Ok(())
    })
}

/// RESET discards receives without completions, and the queue pair is then as good as new.
pub(super) fn reset(context: &ProbeContext) -> Probed {
    let claim = "RESET discarded old receives, and the queue pair carried every operation again";
    in_modes(context, both(BY_HAND), claim, |plan, sweep| {
        let link = plan.clone().by_hand()?.open()?;
        let messages: Vec<_> = (plan.operations(OPERATIONS)?.into_iter())
            .map(|operation| Message::new(operation, plan.at_most(operation, 700)))
            .collect();
        for (round, by_way_of) in [QpState::RTS, QpState::ERR, QpState::RTS].into_iter().enumerate()
        {
            sweep.case(format_args!("reset {} from {by_way_of}", round + 1), |_| {
                let old = link.stage_all(&[Message::new(SEND, 8), Message::new(SEND, 9)]);
                old.iter().try_for_each(Transfer::post_receive)?;
                if round > 0 && plan.mode.is_reliable() {
                    stop_in_mid_message(&link)?;
                }
                if by_way_of == QpState::ERR {
                    link.far.advance(&[QpState::ERR])?;
                    link.near.advance(&[QpState::ERR])?;
                }
                link.set_psns(0x11_1111 << round, 0x76_5432 >> round);
                link.set(Attribute::Mtu, mtu_code(plan.mtu).min(1 + round as u32));
                link.reconnect()?;
                link.carry_all(&messages)?;
                link.carry_back(Message::new(SEND, 8))?;
                old.iter().try_for_each(Transfer::is_not_carried_out)?;
                link.near.sent.stay_empty(Duration::ZERO)?;
                link.far.received.stay_empty(Duration::ZERO)
            })?;
        }
        Ok(())
    })
}

/// Leaves the near end in the middle of a WRITE whose last packet finds no receive. The far end's
/// request is flushed, since discarding one is for `reset_sends` to judge.
fn stop_in_mid_message(link: &Link<'_>) -> Probed<()> {
    let write = link.stage_back(Message::new(WRITE_IMMEDIATE, 1200));
    write.post()?;
    link.far.sent.stay_empty(SETTLE / 2)?;
    link.far.advance(&[QpState::ERR])?;
    write.blame(write.completion().map(drop))
}

/// The far end then allows no WRITE, so that even a request that has been wiped to zeros would show.
pub(super) fn reset_sends(context: &ProbeContext) -> Probed {
    let claim = "RESET discarded the sends that were under way, and nothing of them was sent later";
    in_modes(context, both(&[Transport::Rc]), claim, |plan, sweep| {
        let plan = plan.by_hand()?;
        for count in [1, 3] {
            sweep.case(format_args!("with {count} unanswered"), |_| {
                let link = plan.open()?;
                link.far.restart_in(QpState::INIT)?;
                let old = link.stage_all(&vec![Message::new(SEND, 8); count]);
                post_all(&old)?;
                link.near.sent.stay_empty(SETTLE)?;
                link.far.set(Attribute::Access, 0);
                link.set_psns(0x11_1111, 0x76_5432);
                link.reconnect()?;
                link.still_works()?;
                link.near.sent.stay_empty(Duration::ZERO)
            })?;
        }
        Ok(())
    })
}

/// Posts a request with a wrong lkey and a sound one after it, and sees the first fail. Which status
/// it has is for rdma-memprobe to judge.
fn fail_before<'a>(link: &'a Link<'a>, message: Message) -> Probed<Transfer<'a>> {
    if link.near.context.has_srd() {
        return Err(Finding::skip("the device keeps no order among the requests of a list"));
    }
    let [culprit, next] = [message, Message::new(SEND, 8)].map(|message| link.stage(message));
    let mut work = [culprit.work(), next.work()];
    work[0].spans[0] = work[0].spans[0].with_wrong_key();
    next.post_receive()?;
    // A provider that sends during the post may report the failure there too.
    let _ = link.near.post(&work);
    let status = culprit.completion()?.status();
    require!(status != CompletionStatus::SUCCESS, "it completed with {status}");
    Ok(next)
}

pub(super) fn error_completes(context: &ProbeContext) -> Probed {
    let claim = "an unsignalled request that failed had a completion";
    in_modes(context, both(BY_HAND), claim, |plan, sweep| {
        for operation in plan.operations(&[SEND, WRITE])? {
            let message = Message { signalled: false, ..Message::new(operation, 200) };
            let case = format!("{message} with a wrong lkey");
            sweep.case(case, |_| fail_before(&plan.open()?, message).map(drop))?;
        }
        if plan.mode.transport != Transport::Rc || context.is_iwarp() {
            return Ok(());
        }
        // Here the failure comes from the far end, and takes another way through a driver.
        let refused = Message { signalled: false, ..Message::new(SEND, 9).received_in(vec![8]) };
        sweep.case(refused.to_string(), |_| {
            let link = plan.open()?;
            let transfer = link.stage(refused);
            transfer.start()?;
            let status = transfer.completion()?.status();
            require!(status != CompletionStatus::SUCCESS, "it completed with {status}");
            Ok(())
        })
    })
}

pub(super) fn error_stops(context: &ProbeContext) -> Probed {
    let claim = "a request that failed stopped its send queue, and the next was flushed";
    in_modes(context, classic(BY_HAND), claim, |plan, sweep| {
        for operation in plan.operations(&[SEND, WRITE])? {
            let message = Message::new(operation, 200);
            let case = format!("{message} with a wrong lkey");
            sweep.case(case, |_| stops_at(&plan.open()?, message))?;
        }
        Ok(())
    })
}

fn stops_at(link: &Link<'_>, message: Message) -> Probed<()> {
    let (next, limit) = (fail_before(link, message)?, link.near.context.grace());
    let Some(entry) = link.near.sent.next(limit)? else {
        return Err(Finding::fail(format!("the next request did not complete in {limit:?}")));
    };
    identify(&entry, "the next completion", next.id, &link.near)?;
    let status = entry.status();
    require!(status == CompletionStatus::FLUSHED, "the next request completed with {status}");
    let is_rc = link.near.mode.transport == Transport::Rc;
    link.near.comes_to(if is_rc { &[QpState::ERR] } else { &[QpState::ERR, QpState::SQE] })?;
    next.receive.buffer.is_untouched()
}

/// A `part` of the far queue pair cannot be destroyed, and goes on working.
pub(super) fn is_kept(link: &Link<'_>, part: Part, name: &str) -> Probed<()> {
    let harm = format!("{}: the {name} was destroyed while in use", link.far.mode);
    link.far.context.must_not_destroy(&link.far.qp, part, Finding::fail(harm));
    link.still_works()?;
    link.carry_back(Message::new(SEND, 8))
}

pub(super) fn cq_in_use(context: &ProbeContext) -> Probed {
    let claim = "a CQ that a queue pair uses could not be destroyed, and still worked";
    in_modes(context, classic(EVERY), claim, |plan, sweep| {
        let link = plan.open()?;
        for (part, name) in [(Part::SendCq, "send CQ"), (Part::ReceiveCq, "receive CQ")] {
            sweep.case(format_args!("the {name}"), |_| is_kept(&link, part, name))?;
        }
        Ok(())
    })
}

/// Each of many connections gets its own messages, under its own number.
pub(super) fn many_pairs(context: &ProbeContext) -> Probed {
    const PAIRS: u32 = 8;
    let claim = "queue pairs had numbers of their own, and each got only its own messages";
    in_modes(context, classic(EVERY), claim, |plan, sweep| {
        let plan = Plan { depth: 4, ..plan }.with_small_packets();
        let count = PAIRS.min(plan.limit(|limits| limits.qps) / 4).max(1);
        let links = (0..count).map(|_| plan.connected()).collect::<Probed<Vec<_>>>()?;
        for ends in
            [|link: &Link<'_>| link.near.qp.number(), |link: &Link<'_>| link.far.qp.number()]
        {
            let mut numbers: Vec<_> = links.iter().map(ends).collect();
            numbers.sort_unstable();
            require!(numbers.windows(2).all(|two| two[0] != two[1]), "a qp_num was given twice");
        }
        for operation in plan.operations(SIZED)? {
            let message = Message::new(operation, plan.at_most(operation, 3000));
            let transfers: Vec<_> = links.iter().map(|link| link.stage(message.clone())).collect();
            transfers.iter().try_for_each(Transfer::start)?;
            for (index, transfer) in transfers.iter().enumerate() {
                let case = format!("{message} on pair {} of {count}", index + 1);
                sweep.case(case, |_| transfer.finish())?;
            }
        }
        Ok(())
    })
}
