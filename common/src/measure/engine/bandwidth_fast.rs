//! The bandwidth loop's fast form, for a thread that only sends, on one queue pair.
//!
//! It posts whole batches and has no turns to take. The general loop does the pacing and the
//! last messages, and says what is wrong with a completion that is not the one due.

use std::sync::atomic::Ordering::Relaxed;

use super::poll_room::POLL;
use super::worker::Worker;
use crate::Result;
use crate::ledger::{driver_fault, is_of_first_send_queue, post_refused, send_id};
use crate::verbs::{CompletionStatus, LoopCall};

/// Whether this burst can use it, whenever its sender is plain.
pub(super) fn applies(worker: &Worker) -> bool {
    let (Some(sender), lane) = (&worker.sender, &worker.lane) else { return false };
    let only_sends = lane.credits.is_none() && worker.receiver.is_none();
    // Whole batches would leave any other depth partly unused.
    let fills_its_queue = sender.depth % u64::from(sender.batching.len()) == 0;
    only_sends && lane.channel.is_none() && lane.qps.len() == 1 && fills_its_queue
}

/// Sends for as long as the pacer allows a whole batch more, and the watchdog asks nothing.
/// Kept out of line, so that the loop has the registers to itself.
#[inline(never)]
pub(super) fn run(worker: &mut Worker) -> Result<()> {
    let Worker { sender: Some(sender), lane, status, completions, .. } = worker else {
        return Ok(());
    };
    let ([qp], [cq], [before]) = (&*lane.qps, &*lane.cqs, &*sender.accounts) else {
        return Ok(());
    };
    let (status, batch) = (&**status, u64::from(sender.batching.len()));
    let (mut account, earlier) = (before.clone(), before.posted - sender.posted);
    let (limit, depth) = (earlier + sender.allowed, sender.depth);
    let mut bound = sender.batch.bind(qp, sender.extended).map_err(driver_fault)?;
    let (mut refusal, mut surprise) = (None, None);

    'sending: while account.posted + batch <= limit && !status.has_request() {
        status.call.enter(LoopCall::PostSend);
        while account.posted + batch <= limit.min(account.completed + depth) {
            let id = send_id(0, account.posted, account.posted + batch);
            if let Err(error) = bound.post(id) {
                refusal = Some(error);
                break 'sending;
            }
            account.posted += batch;
        }
        status.posted.store(account.posted - earlier, Relaxed);
        status.call.enter(LoopCall::PollCq);
        let count = cq.poll(&mut completions[..POLL]);
        let mut index = 0;
        while index != count as usize {
            let is_sound = count as usize <= POLL
                && completions[index].status() == CompletionStatus::SUCCESS
                && is_of_first_send_queue(completions[index].id())
                && account.complete(completions[index].id()).is_ok();
            if !is_sound {
                surprise = Some((index, count));
                break 'sending;
            }
            index += 1;
        }
        status.completed.store(account.completed - earlier, Relaxed);
    }

    sender.count(account.posted - before.posted, account.completed - before.completed);
    if let Some(error) = refusal {
        return Err(post_refused(error, account.posted - account.completed, depth));
    }
    surprise.map_or(Ok(()), |(index, count)| worker.account_for_surprise(index, count))
}
