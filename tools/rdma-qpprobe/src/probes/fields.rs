//! The fields and flags of a request, each across its full width.

use std::os::fd::AsFd;
use std::time::Duration;

use common::probe::{Finding, ProbeContext, Probed, SETTLE, until};
use common::verbs::Channel;
use common::{os, require};

use crate::link::Link;
use crate::message::Message;
use crate::mode::{EVERY, OPERATIONS, RECEIVED, SEGMENTED, SEND, SEND_IMMEDIATE, WRITE_IMMEDIATE};
use crate::mode::{both, extended};
use crate::plan::{Plan, in_modes};
use crate::transfer::{Transfer, succeeded};

/// 0, each bit alone, bytes that all differ, and every bit.
pub(super) fn bit_patterns(bits: u32) -> impl Iterator<Item = u64> + Clone {
    let all = u64::MAX >> (64 - bits);
    [0].into_iter().chain((0..bits).map(|bit| 1 << bit)).chain([0xf1e2_d3c4_b5a6_9788 & all, all])
}

pub(super) fn immediates(context: &ProbeContext) -> Probed {
    in_modes(context, both(EVERY), "every bit of the immediate arrived", |plan, sweep| {
        let plan = plan.with_small_packets();
        let operations = plan.operations(&[SEND_IMMEDIATE, WRITE_IMMEDIATE])?;
        let link = plan.open()?;
        for operation in operations {
            let with = |size, value: u64| Message {
                immediate: Some(value as u32),
                ..Message::new(operation, plan.at_most(operation, size))
            };
            link.sweep(sweep, bit_patterns(32).map(|value| with(4, value)))?;
            // The last of several packets has an opcode of its own.
            link.sweep(sweep, [0, 0x0102_0304, u32::MAX.into()].map(|value| with(600, value)))?;
        }
        link.still_works()
    })
}

pub(super) fn ids(context: &ProbeContext) -> Probed {
    in_modes(context, both(EVERY), "every bit of each wr_id came back", |plan, sweep| {
        let link = plan.open()?;
        let with =
            |operation, id: u64| Message { ids: Some([id, !id]), ..Message::new(operation, 8) };
        link.sweep(sweep, bit_patterns(64).map(|id| with(SEND, id)))?;
        for operation in plan.operations(OPERATIONS)? {
            link.sweep(sweep, [0, u64::MAX, 0x8877_6655_4433_2211].map(|id| with(operation, id)))?;
        }
        sweep.case("all with one wr_id", |sweep| link.sweep(sweep, vec![with(SEND, 7); 4]))
    })
}

pub(super) fn completions(context: &ProbeContext) -> Probed {
    let claim =
        "each completion had its operation's opcode, and a READ's or an atomic's its length";
    in_modes(context, both(EVERY), claim, |plan, sweep| {
        let link = plan.open()?;
        for operation in plan.operations(OPERATIONS)? {
            for size in [1, plan.at_most(operation, 5000)] {
                let transfer = link.stage(Message::new(operation, size));
                sweep.case(&transfer.message, |_| {
                    transfer.start()?;
                    let entry = transfer.completion()?;
                    succeeded(&entry, "it")?;
                    transfer.is_described_by(&entry)?;
                    transfer.arrives()
                })?;
            }
        }
        Ok(())
    })
}

pub(super) fn signalling(context: &ProbeContext) -> Probed {
    let claim = "unsignalled work was carried out, and completed only under sq_sig_all";
    in_modes(context, both(EVERY), claim, |plan, sweep| {
        for signals_all in [false, true] {
            let link = Plan { signals_all, ..plan.clone() }.open()?;
            for operation in plan.operations(OPERATIONS)? {
                let message = Message { signalled: false, ..Message::new(operation, 100) };
                let case = format!("{message} with sq_sig_all {}", u8::from(signals_all));
                sweep.case(case, |_| {
                    let mut transfer = link.stage(message);
                    transfer.post_receive()?;
                    let refused = |_| Finding::skip("the device refuses unsignalled work");
                    transfer.post().map_err(refused)?;
                    transfer.message.signalled = signals_all;
                    transfer.finish()?;
                    link.still_works()
                })?;
            }
        }
        Ok(())
    })
}

pub(super) fn solicited(context: &ProbeContext) -> Probed {
    let claim = "a solicited message woke its receiver, whatever its operation and its length";
    in_modes(context, both(EVERY), claim, |plan, sweep| {
        let channel = Channel::new(&context.far().port.device)?;
        let plan = Plan { channel: Some(channel.clone()), ..plan }.with_small_packets();
        let link = plan.open()?;
        for operation in plan.operations(RECEIVED)? {
            for size in [8, plan.at_most(operation, 700)] {
                let message = Message { solicited: true, ..Message::new(operation, size) };
                sweep.case(message.to_string(), |_| wakes(&link, &channel, message))?;
            }
        }
        Ok(())
    })
}

fn wakes(link: &Link<'_>, channel: &Channel, message: Message) -> Probed<()> {
    let has_event = || Ok(os::wait_readable(&[channel.as_fd()], Duration::ZERO)[0]);
    link.far.received.cq.arm(true)?;
    link.carry(Message { solicited: false, ..message.clone() })?;
    if has_event()? {
        link.far.bench.notes.borrow_mut().push("a message that was not solicited gave an event");
        channel.take_event()?;
        link.far.received.cq.arm(true)?;
    }
    link.carry(message)?;
    let limit = link.far.context.grace();
    require!(until(limit, has_event)?, "it arrived, but gave no event in {limit:?}");
    channel.take_event()?;
    Ok(())
}

/// ibv_wr_post(3): a batch that is aborted, or that has an invalid request, is discarded whole.
pub(super) fn abort(context: &ProbeContext) -> Probed {
    in_modes(context, extended(EVERY), "no part of a discarded batch was sent", |plan, sweep| {
        let link = plan.open()?;
        let too_many = vec![1; link.near.qp.granted().send_sges as usize + 1];
        for operation in plan.operations(OPERATIONS)? {
            let mut batch = link.stage_all(&vec![Message::new(operation, 8); 2]);
            sweep.case(format_args!("ibv_wr_abort of a {operation}"), |_| {
                let work: Vec<_> = batch.iter().map(Transfer::work).collect();
                link.near.qp.abort_batch(&work)?;
                link.still_works()?;
                batch.iter().try_for_each(Transfer::is_not_carried_out)
            })?;
            batch[1] = link.stage(Message::gathered(SEND, too_many.clone()));
            sweep.case(format_args!("a {operation} before too long a list"), |_| {
                if link.near.post(&[batch[0].work(), batch[1].work()]).is_ok() {
                    link.reconnect()?;
                    return Err(Finding::skip("the device accepts too long a list"));
                }
                link.still_works()?;
                batch[0].is_not_carried_out()
            })?;
        }
        link.far.received.stay_empty(SETTLE)
    })
}

/// Inline data is rdma-inline-probe's subject. Here it is cut into packets, and mixed with the rest.
pub(super) fn inline(context: &ProbeContext) -> Probed {
    let claim = "inline messages arrived among others, and across the ends of packets";
    in_modes(context, both(SEGMENTED), claim, |plan, sweep| {
        let plan = plan.with_small_packets();
        let mut links =
            [320, 64, 16].into_iter().map(|inline| Plan { inline, ..plan.clone() }.open());
        let has_room = |link: &Probed<Link<'_>>| {
            link.as_ref().map_or(true, |link| link.near.qp.granted().inline >= 16)
        };
        let link = links.find(has_room).ok_or(Finding::skip("the device has no inline data"))??;
        let granted = link.near.qp.granted().inline.min(320);
        let wanted = if plan.mode.is_connected() { &OPERATIONS[..4] } else { &OPERATIONS[..2] };
        for operation in plan.operations(wanted)? {
            for size in [1, 16, 255, 256, 257, granted].into_iter().filter(|&size| size <= granted)
            {
                let plain = Message::new(operation, size);
                let inline = Message { inline: true, ..plain.clone() };
                sweep.case(inline.to_string(), |_| {
                    link.carry_all(&[inline.clone(), plain, inline])
                })?;
            }
        }
        Ok(())
    })
}
