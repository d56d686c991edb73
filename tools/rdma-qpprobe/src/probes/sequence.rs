//! Packet sequence numbers, and sending again: what keeps RC's messages whole, in order and single.

use std::time::{Duration, Instant};

use common::probe::{Finding, ProbeContext, Probed, SETTLE};
use common::require;
use common::verbs::Transport::Rc;
use common::verbs::{Attribute, CompletionStatus, QpState};

use super::lists::uneven;
use crate::link::Link;
use crate::message::Message;
use crate::mode::{CONNECTED, FETCH_ADD, OPERATIONS, Operation, READ, RECEIVED, SEND, WRITE};
use crate::mode::{both, classic};
use crate::plan::{Plan, in_modes};
use crate::rules::WAY_UP;
use crate::transfer::{Transfer, finish_all, opposite, post_all, start_all};

const PSNS: u32 = 1 << 24;
/// Three small packets.
const THREE_PACKETS: u32 = 700;

pub(super) fn wrap(context: &ProbeContext) -> Probed {
    let claim = "messages arrived whichever of their packets the sequence number wrapped at";
    in_modes(context, classic(CONNECTED), claim, |plan, sweep| {
        let plan = plan.by_hand()?.with_small_packets();
        let (link, operations) = (plan.open()?, plan.operations(OPERATIONS)?);
        // A message goes alone too, since the answer to a later one would stand in for its own.
        let starts = [
            (PSNS - 1, 1),
            (PSNS - 2, 1),
            (PSNS - 3, 1),
            (PSNS - 4, 3),
            (PSNS / 2 - 2, 1),
            (0xfffe, 1),
        ];
        for (first, count) in starts {
            for &operation in &operations {
                sweep.case(format_args!("from PSN {first:#x}"), |_| {
                    link.set_psns(first, 0);
                    link.reconnect()?;
                    link.carry_all(&vec![Message::new(operation, THREE_PACKETS); count])?;
                    link.still_works()
                })?;
            }
        }
        Ok(())
    })
}

/// Sending again would hide a packet that the device itself has spoiled, dropped or not answered.
pub(super) fn first_try(context: &ProbeContext) -> Probed {
    const ONE_SECOND: u32 = 18;
    let claim = "every operation completed with a retry_cnt of 0";
    in_modes(context, classic(&[Rc]), claim, |plan, sweep| {
        let plan = plan.by_hand()?.with_small_packets();
        let link = plan.unconnected()?;
        link.set(Attribute::Timeout, ONE_SECOND);
        link.set(Attribute::RetryCount, 0);
        // The sequence number wraps in the first READ.
        link.set_psns(PSNS - 3, 0);
        link.near.advance(&WAY_UP[1..])?;
        link.far.advance(&WAY_UP[1..])?;
        link.control()?;
        let operations = plan.operations(OPERATIONS)?;
        let mut messages = vec![Message::new(READ, THREE_PACKETS)];
        for size in [1, 2, 3, 255, 256, 257, 512, 513, 770] {
            messages.extend(operations.iter().map(|&operation| Message::new(operation, size)));
        }
        messages.extend([SEND, WRITE, READ].map(|operation| Message::new(operation, 40_000)));
        let mut each = messages.iter();
        let outcome = each
            .try_for_each(|message| sweep.case("alone", |_| link.carry(message.clone())))
            .and_then(|()| link.sweep(sweep, messages.clone()));
        // The fabric may have lost the packet.
        plan.bench.has_lost_a_message.set(outcome.as_ref().is_err_and(is_out_of_retries));
        outcome
    })
}

fn is_out_of_retries(found: &Finding) -> bool {
    found.detail.contains(&CompletionStatus::RETRIES_EXCEEDED.to_string())
}

/// RC takes only the packet that it expects. UC starts afresh with each message.
pub(super) fn gap(context: &ProbeContext) -> Probed {
    const SOON: u32 = 10;
    let claim = "RC took no message that was ahead in any bit of its PSN, and UC took each";
    in_modes(context, classic(CONNECTED), claim, |plan, sweep| {
        let plan = Plan { depth: 2, ..plan.by_hand()? }.with_small_packets();
        plan.open()?;
        let bits = [0, 1, 7, 8, 11, 12, 15, 16, 19, 20, 22];
        for some in bits.chunks((plan.limit(|limits| limits.qps) as usize / 4).max(1)) {
            let connect = |bit: &u32| {
                let link = plan.unconnected()?;
                link.near.set(Attribute::SendPsn, link.far.get(Attribute::ReceivePsn) + (1 << bit));
                link.set(Attribute::Timeout, SOON);
                link.set(Attribute::RetryCount, 1);
                link.reconnect().map(|()| link)
            };
            let links = some.iter().map(connect).collect::<Probed<Vec<_>>>()?;
            let transfers: Vec<_> =
                links.iter().map(|link| link.stage(Message::new(SEND, THREE_PACKETS))).collect();
            transfers.iter().try_for_each(Transfer::start)?;
            for (bit, transfer) in some.iter().zip(&transfers) {
                sweep.case(format_args!("{} ahead", 1 << bit), |_| {
                    if !plan.mode.is_reliable() {
                        return transfer.finish();
                    }
                    let status = transfer.completion()?.status();
                    require!(
                        status != CompletionStatus::SUCCESS,
                        "the send completed with {status}"
                    );
                    transfer.is_not_carried_out()
                })?;
            }
        }
        Ok(())
    })
}

/// The near end is reset and sends the same packets again, just as if their answers had been lost.
pub(super) fn duplicates(context: &ProbeContext) -> Probed {
    let claim = "a request that came twice was answered twice, and carried out once";
    in_modes(context, classic(&[Rc]), claim, |plan, sweep| {
        let plan = plan.by_hand()?.with_small_packets();
        let link = plan.open()?;
        for operation in plan.operations(OPERATIONS)? {
            let several = plan.reads_granted().max(1) as usize;
            for (count, size, first) in [(1, 8, 0x12_3456), (several, THREE_PACKETS, PSNS - 2)] {
                let messages = vec![Message::new(operation, size); count];
                sweep.case(
                    format_args!("{count} of {} from PSN {first:#x}", messages[0]),
                    |_| {
                        link.set_psns(first, 0);
                        link.reconnect()?;
                        sent_twice(&link, &messages)
                    },
                )?;
            }
        }
        Ok(())
    })
}

fn sent_twice(link: &Link<'_>, messages: &[Message]) -> Probed<()> {
    let mut transfers = link.stage_all(messages);
    start_all(&transfers).and_then(|()| finish_all(&transfers))?;
    for transfer in &mut transfers {
        // Whatever the first time has left is taken away, so that a second time would show.
        let blank = opposite(&transfer.payload);
        match transfer.message.operation {
            operation if operation.fetches() => transfer.local.fill(blank),
            operation if operation.op == WRITE.op => transfer.remote.fill(blank),
            _ => {}
        }
    }
    let next = link.stage(Message::new(SEND, 1000));
    next.post_receive()?;
    link.near.restart_in(QpState::RTS)?;
    post_all(&transfers)?;
    for transfer in &transfers {
        let judged =
            transfer.completes().and_then(|()| match transfer.message.operation.fetches() {
                true => transfer.has_landed(),
                false => transfer.remote.is_untouched(),
            });
        judged.map_err(|found| found.under("the second time"))?;
    }
    next.post().and_then(|()| next.finish()).map_err(|found| found.under("the next message"))
}

/// Requests of every kind, to follow one that is held up.
fn followers(plan: &Plan<'_>) -> Vec<Message> {
    let all = [WRITE, READ, FETCH_ADD, SEND].into_iter().filter(|&operation| plan.has(operation));
    all.map(|operation| Message::new(operation, THREE_PACKETS)).collect()
}

/// One packet, several from a list, and if the queue pair has room for that, several inline.
fn forms(plan: &Plan<'_>, link: &Link<'_>, operation: Operation) -> Vec<Message> {
    let count = plan.longest_list(operation);
    let list = if plan.mode.is_extended { vec![300; count as usize] } else { uneven(count, 2000) };
    let mut forms = vec![Message::new(operation, 8), Message::gathered(operation, list)];
    if link.near.qp.granted().inline >= 300 {
        forms.push(Message { inline: true, ..Message::new(operation, 300) });
    }
    forms
}

pub(super) fn resend_rnr(context: &ProbeContext) -> Probed {
    let claim = "a message that waited for its receive arrived whole, and nothing overtook it";
    in_modes(context, both(&[Rc]), claim, |plan, sweep| {
        let plan = Plan { sges: 3, inline: 300, ..plan.by_hand()? }.with_small_packets();
        let link = plan.open()?;
        for &operation in RECEIVED {
            for message in forms(&plan, &link, operation) {
                sweep.case(format!("{message} without a receive"), |_| {
                    // The sequence number wraps inside the message that waits.
                    link.set_psns(PSNS - 4, 0);
                    link.reconnect()?;
                    let before = vec![Message::new(WRITE, THREE_PACKETS), message];
                    let transfers = link.stage_all(&[before, followers(&plan)].concat());
                    post_all(&transfers)?;
                    link.far.received.stay_empty(SETTLE)?;
                    for later in &transfers[2..] {
                        let is_held = later.is_not_carried_out().is_ok();
                        require!(is_held, "the {} after it was carried out first", later.message);
                    }
                    transfers.iter().try_for_each(Transfer::post_receive)?;
                    finish_all(&transfers)
                })?;
            }
        }
        Ok(())
    })
}

/// The far end is still in INIT when the packets first come, so that all of them are lost.
pub(super) fn resend_timeout(context: &ProbeContext) -> Probed {
    let claim = "requests whose packets were lost were sent again, and carried out once";
    in_modes(context, classic(&[Rc]), claim, |plan, sweep| {
        let plan = plan.by_hand()?.with_small_packets();
        let link = plan.open()?;
        for operation in plan.operations(&[SEND, WRITE, READ, FETCH_ADD])? {
            let messages =
                [vec![Message::new(operation, THREE_PACKETS)], followers(&plan)].concat();
            sweep.case(format_args!("{} first", messages[0]), |_| {
                // On a busy host the retries can run out first, and then they are made slower.
                for timeout in [13, 16, 19] {
                    if is_sent_again(&link, &messages, timeout)? {
                        return Ok(());
                    }
                }
                Err(Finding::skip("this host was too busy"))
            })?;
        }
        Ok(())
    })
}

/// False if this program was too slow for the outcome to mean anything.
fn is_sent_again(link: &Link<'_>, messages: &[Message], timeout: u32) -> Probed<bool> {
    link.set(Attribute::Timeout, timeout);
    // Soft-RoCE would take 7 for no limit, and other devices would not.
    link.set(Attribute::RetryCount, 6);
    link.set_psns(PSNS - 2, 0);
    link.reconnect()?;
    link.far.restart_in(QpState::INIT)?;
    let (transfers, start) = (link.stage_all(messages), Instant::now());
    start_all(&transfers)?;
    link.far.received.stay_empty(SETTLE / 2)?;
    link.far.advance(&[QpState::RTR, QpState::RTS])?;
    let period = Duration::from_nanos(4096 << timeout);
    let was_in_time = start.elapsed() < 2 * period;
    let has_answer = link.near.sent.has_entry(link.near.context.timeout.max(2 * period))?;
    require!(has_answer, "nothing was sent again, and nothing completed");
    match finish_all(&transfers) {
        // A software device that is kept from running can spend its retries too.
        Err(found) if is_out_of_retries(&found) && (!was_in_time || timeout < 19) => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

/// The far end serves only as many as it was told, so a near end that issues more is refused.
pub(super) fn read_depth(context: &ProbeContext) -> Probed {
    let claim = "READs and atomics beyond max_rd_atomic waited their turn";
    in_modes(context, both(&[Rc]), claim, |plan, sweep| {
        let mut depths =
            [1, 2, 16, 128].map(|reads| Plan { reads, ..plan.clone() }.reads_granted()).to_vec();
        depths.dedup();
        for reads in depths {
            let plan = Plan { reads, depth: 2 * reads + 8, ..plan.clone() }.with_small_packets();
            sweep.case(format_args!("max_rd_atomic {reads}"), |_| {
                let (link, operations) = (plan.open()?, plan.operations(&[READ, FETCH_ADD])?);
                let count = plan.depth.min(link.near.qp.granted().sends).min(136) as usize;
                let all = operations.iter().cycle().take(count);
                link.carry_all(
                    &all.map(|&operation| Message::new(operation, 260)).collect::<Vec<_>>(),
                )
            })?;
        }
        if context.is_iwarp() {
            return Ok(());
        }
        sweep.case("a read to max_dest_rd_atomic 0", |_| {
            let link = plan.unconnected()?;
            link.far.set(Attribute::ReadsServed, 0);
            link.reconnect()?;
            let read = link.stage(Message::new(READ, 8));
            read.post()?;
            // A device that keeps the logarithm of the count has no 0.
            if read.completion()?.status() == CompletionStatus::SUCCESS {
                return Err(Finding::note("it was served"));
            }
            read.is_not_carried_out()
        })
    })
}
