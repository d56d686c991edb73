//! The SQD state, in which a send queue finishes what it has begun and starts nothing more.

use common::probe::{Finding, ProbeContext, Probed, SETTLE};
use common::require;
use common::verbs::{Attribute, QpState};

use crate::link::Link;
use crate::message::Message;
use crate::mode::{BY_HAND, CONNECTED, SEND, both, classic};
use crate::plan::{Plan, in_modes};
use crate::transfer::{finish_all, start_all};

/// Moves the near end to SQD, and waits for its event.
fn drain_near_end(link: &Link<'_>) -> Probed<()> {
    let (end, limit) = (&link.near, link.near.context.grace());
    end.set(Attribute::DrainEvent, 1);
    end.change(Some(QpState::SQD), &[Attribute::DrainEvent])?;
    let Some(event) = end.event("SQ_DRAINED", limit)? else {
        return Err(Finding::fail(format!("no IBV_EVENT_SQ_DRAINED in {limit:?}")));
    };
    require!(event.is_about(&end.qp), "IBV_EVENT_SQ_DRAINED named another queue pair");
    end.is_in(QpState::SQD)?;
    end.finish_draining()
}

pub(super) fn drain(context: &ProbeContext) -> Probed {
    let claim = "SQD raised its event, held new sends back, and went on receiving";
    in_modes(context, both(CONNECTED), claim, |plan, sweep| {
        let link = plan.by_hand()?.open()?;
        for count in [0, 1, 6] {
            sweep.case(format_args!("with {count} sends under way"), |_| {
                let mut transfers = link.stage_all(&vec![Message::new(SEND, 8000); count]);
                if count > 0 {
                    start_all(&transfers)?;
                }
                drain_near_end(&link)?;
                let held = link.stage(Message::new(SEND, 8));
                held.start()?;
                link.carry_back(Message::new(SEND, 8)).map_err(|found| found.under("to SQD"))?;
                link.near.received.stay_empty(SETTLE)?;
                require!(
                    held.is_not_carried_out().is_ok(),
                    "a send that was posted in SQD was sent"
                );
                link.near.change(Some(QpState::RTS), &[])?;
                transfers.push(held);
                // Whether the queue goes on without this post is for `resume` to judge.
                let reminder = link.stage(Message::new(SEND, 8));
                reminder.start()?;
                transfers.push(reminder);
                finish_all(&transfers)
            })?;
        }
        Ok(())
    })
}

/// A ring that has gone round holds old requests, which must not pass for work under way.
pub(super) fn used(context: &ProbeContext) -> Probed {
    let claim = "an idle send queue that had been used to its full depth raised its event";
    in_modes(context, classic(BY_HAND), claim, |plan, sweep| {
        let link = Plan { depth: 4, ..plan.by_hand()? }.open()?;
        let count = 2 * link.near.qp.granted().sends + 2;
        sweep.case(format_args!("after {count} sends"), |_| {
            (0..count).try_for_each(|_| link.carry(Message::new(SEND, 8)))?;
            drain_near_end(&link)
        })
    })
}

pub(super) fn resume(context: &ProbeContext) -> Probed {
    let claim = "sends that were posted in SQD were carried out on the return to RTS";
    in_modes(context, both(BY_HAND), claim, |plan, sweep| {
        let link = plan.clone().by_hand()?.open()?;
        let counts = if plan.mode.is_connected() { vec![1, 4] } else { vec![1] };
        for count in counts {
            sweep.case(format_args!("{count} posted in SQD"), |_| {
                drain_near_end(&link)?;
                let held = link.stage_all(&vec![Message::new(SEND, 8); count]);
                start_all(&held)?;
                link.far.received.stay_empty(5 * SETTLE)?;
                link.near.change(Some(QpState::RTS), &[])?;
                let limit = context.grace();
                let is_moving = link.near.sent.has_entry(limit)?;
                require!(is_moving, "none had completed {limit:?} after the return to RTS");
                finish_all(&held)
            })?;
        }
        Ok(())
    })
}
