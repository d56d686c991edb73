//! Messages that cannot be delivered, and what each transport must do with them.

use std::time::Duration;

use common::probe::{Finding, ProbeContext, Probed, SETTLE};
use common::require;
use common::verbs::Transport::{Rc, Uc, Ud};
use common::verbs::{CompletionStatus, QpState};

use crate::link::Link;
use crate::message::Message;
use crate::mode::{BY_HAND, EVERY, Mode, OPERATIONS, Operation, RELIABLE, SEND, SEND_IMMEDIATE};
use crate::mode::{WRITE, WRITE_IMMEDIATE, both, classic};
use crate::plan::{FAR, NEAR, Plan, facing, in_modes};
use crate::rules::WAY_UP;
use crate::transfer::{Transfer, identify};

const SUCCESS: CompletionStatus = CompletionStatus::SUCCESS;

/// SENDs that overflow their receives in the only packet, in a later one, and in a list.
fn too_long_for_their_receives(plan: &Plan<'_>) -> Vec<Message> {
    let header = plan.mode.header();
    let mut cases = vec![(9, vec![header + 8]), (200, vec![header + 100, 99]), (100, vec![1])];
    if plan.at_most(SEND, 3 * plan.mtu) == 3 * plan.mtu {
        cases.push((2 * plan.mtu + 1, vec![2 * plan.mtu]));
    }
    if header > 0 {
        cases.push((100, vec![100]));
    }
    cases.retain(|(_, lengths)| lengths.len() as u32 <= plan.longest_list(SEND));
    cases.into_iter().map(|(size, lengths)| Message::new(SEND, size).received_in(lengths)).collect()
}

/// The statuses of the receive and of the send. An unreliable transport may drop it in silence.
fn overflow(transfer: &Transfer<'_>) -> Probed<[Option<CompletionStatus>; 2]> {
    let (receiver, is_reliable) = (transfer.to, transfer.from.mode.is_reliable());
    transfer.start()?;
    let sent = transfer.completion()?.status();
    let received = match is_reliable {
        true => Some(transfer.receive_completion()?),
        false => receiver.received.next(SETTLE)?,
    };
    if let Some(entry) = &received {
        identify(entry, "the receive's completion", transfer.receive.id, receiver)?;
    }
    // iWARP completes a send when TCP has taken it.
    let is_told = is_reliable && !receiver.context.is_iwarp();
    Ok([received.map(|entry| entry.status()), is_told.then_some(sent)])
}

pub(super) fn short_receive(context: &ProbeContext) -> Probed {
    let claim = "a message that was too long for its receive never succeeded, and never spilled";
    in_modes(context, classic(EVERY), claim, |plan, sweep| {
        let plan = Plan { sges: 2, ..plan }.with_small_packets();
        for message in too_long_for_their_receives(&plan) {
            sweep.case(message.to_string(), |_| {
                let link = plan.open()?;
                let transfer = link.stage(message);
                let [received, sent] = overflow(&transfer)?;
                transfer.receive.buffer.keeps_its_guards()?;
                require!(received != Some(SUCCESS), "the receive completed with {SUCCESS}");
                require!(sent != Some(SUCCESS), "the send completed with {SUCCESS}");
                if plan.mode.transport == Rc && !context.is_iwarp() {
                    link.near
                        .comes_to(&[QpState::ERR])
                        .map_err(|found| found.under("the sender"))?;
                    link.far
                        .comes_to(&[QpState::ERR])
                        .map_err(|found| found.under("the receiver"))?;
                }
                Ok(())
            })?;
        }
        Ok(())
    })
}

pub(super) fn short_receive_status(context: &ProbeContext) -> Probed {
    let claim = "a message that was too long for its receive was reported as a length error";
    in_modes(context, classic(RELIABLE), claim, |plan, sweep| {
        let plan = Plan { sges: 2, ..plan }.with_small_packets();
        for message in too_long_for_their_receives(&plan) {
            sweep.case(message.to_string(), |_| {
                let link = plan.open()?;
                let statuses = overflow(&link.stage(message))?;
                let expected = [CompletionStatus::LOCAL_LENGTH, CompletionStatus::INVALID_REQUEST];
                for ((side, found), due) in ["receive", "send"].iter().zip(statuses).zip(expected) {
                    let found = found.unwrap_or(due);
                    require!(found == due, "the {side} completed with {found}; expected {due}");
                }
                Ok(())
            })?;
        }
        Ok(())
    })
}

/// An unreliable transport drops a message that finds no receive, and goes on.
pub(super) fn no_receive(context: &ProbeContext) -> Probed {
    let claim = "a SEND that found no receive was dropped, and the next message arrived";
    in_modes(context, both(&[Uc, Ud]), claim, |plan, sweep| {
        let plan = plan.with_small_packets();
        let link = plan.open()?;
        for operation in [SEND, SEND_IMMEDIATE] {
            for size in [8, plan.at_most(operation, 700)] {
                let message = Message::new(operation, size);
                sweep.case(message.to_string(), |_| dropped(&link, message))?;
            }
        }
        Ok(())
    })
}

/// Here the device has placed the first packets before it learns that it needs a receive.
pub(super) fn no_receive_write(context: &ProbeContext) -> Probed {
    let claim = "a WRITE with an immediate that found no receive did not stop the next message";
    in_modes(context, both(&[Uc]), claim, |plan, sweep| {
        let link = plan.with_small_packets().open()?;
        for size in [8, 257, 700] {
            let message = Message::new(WRITE_IMMEDIATE, size);
            sweep.case(message.to_string(), |_| dropped(&link, message))?;
        }
        Ok(())
    })
}

fn dropped(link: &Link<'_>, message: Message) -> Probed<()> {
    let mut lost = link.stage(message);
    lost.post()?;
    lost.completes()?;
    if link.near.mode.is_connected() {
        // Once this has landed, the far end has dealt with the message before it.
        link.carry(Message::new(WRITE, 8)).map_err(|found| found.under("afterwards"))?;
        link.far.received.stay_empty(Duration::ZERO)?;
        return link.still_works();
    }
    // Nothing shows that a datagram has been dealt with. So the next is like it, and it is enough
    // that either arrives.
    link.far.received.stay_empty(SETTLE / 2)?;
    lost.id += 1 << 32;
    lost.start().and_then(|()| lost.finish()).map_err(|found| found.under("afterwards"))?;
    link.far.received.stay_empty(SETTLE / 2)?;
    link.reconnect()
}

pub(super) fn wrong_operation(context: &ProbeContext) -> Probed {
    let claim = "each operation that the transport lacks was refused or failed, and had no effect";
    in_modes(context, classic(&[Uc, Ud]), claim, |plan, sweep| {
        for &operation in OPERATIONS.iter().filter(|&&operation| !plan.has(operation)) {
            sweep.case(operation, |_| is_not_carried(&plan.open()?, operation))?;
        }
        Ok(())
    })
}

fn is_not_carried(link: &Link<'_>, operation: Operation) -> Probed<()> {
    let transfer = link.stage(Message::new(operation, 8));
    transfer.post_receive()?;
    if transfer.post().is_ok() {
        let status = transfer.completion()?.status();
        require!(status != SUCCESS, "it was accepted, and completed with {status}");
    }
    transfer.is_not_carried_out()
}

/// Everything else about the packet is right: its number, its path and its sequence number.
pub(super) fn wrong_transport(context: &ProbeContext) -> Probed {
    let claim = "a queue pair took no message from one of another transport";
    in_modes(context, classic(BY_HAND), claim, |plan, sweep| {
        let plan = plan.by_hand()?;
        plan.open()?;
        for &transport in BY_HAND.iter().filter(|&&other| other != plan.mode.transport) {
            sweep.case(format_args!("to {transport}"), |_| {
                let other = Plan { mode: Mode { transport, ..plan.mode }, ..plan.clone() };
                let lacking = |_| Finding::skip(format!("the device has no {transport}"));
                let link = facing(plan.end(NEAR)?, other.end(FAR).map_err(lacking)?);
                link.near.advance(&WAY_UP[1..])?;
                link.far.advance(&WAY_UP[1..])?;
                let transfer = link.stage(Message::new(SEND, 8).received_in(vec![200]));
                transfer.start()?;
                link.far.received.stay_empty(SETTLE)?;
                transfer.is_not_carried_out()
            })?;
        }
        Ok(())
    })
}
