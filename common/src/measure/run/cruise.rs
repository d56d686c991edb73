//! The bandwidth loop's short cut, for a thread that only sends, on one queue pair.
//!
//! It posts whole batches and has no turns to take. The general loop does the pacing and the
//! last messages, and says what is wrong with a completion that is not the one due.

use std::sync::atomic::Ordering::Relaxed;

use super::explain::post_refused;
use super::gauge::Call;
use super::ledger::{is_of_first_send_queue, send_id};
use super::worker::{POLL, Worker};
use crate::Result;
use crate::verbs::Outcome;

impl Worker {
    /// Whether this burst can take the short cut.
    pub(super) fn can_cruise(&self) -> bool {
        let spins_alone = self.lane.channel.is_none()
            && self.lane.credits.is_none()
            && self.receiver.is_none()
            && self.lane.qps.len() == 1;
        let Some(sender) = self.sender.as_ref().filter(|_| spins_alone) else { return false };
        // Whole batches would leave any other depth partly unused.
        sender.is_plain() && sender.depth % u64::from(sender.batching.len()) == 0
    }

    /// Sends for as long as the pacer allows a whole batch more, and the watcher asks nothing.
    #[inline(never)]
    pub(super) fn cruise(&mut self) -> Result<()> {
        let Self { sender: Some(sender), lane, gauge, completions, .. } = self else {
            return Ok(());
        };
        let ([qp], [cq], [before]) = (&*lane.qps, &*lane.cqs, &*sender.accounts) else {
            return Ok(());
        };
        let (gauge, batch) = (&**gauge, u64::from(sender.batching.len()));
        let (mut account, earlier) = (before.clone(), before.posted - sender.posted);
        let (limit, depth) = (earlier + sender.allowed, sender.depth);
        let (mut refusal, mut surprise) = (None, None);

        'cruising: while account.posted + batch <= limit && !gauge.is_wanted() {
            gauge.enter(Call::PostSend);
            while account.posted + batch <= limit.min(account.completed + depth) {
                let id = send_id(0, account.posted, account.posted + batch);
                if let Err(error) = sender.batch.post(qp, batch as usize, id, sender.extended) {
                    refusal = Some(error);
                    break 'cruising;
                }
                account.posted += batch;
            }
            gauge.posted.store(account.posted - earlier, Relaxed);
            gauge.enter(Call::Poll);
            let count = cq.poll(&mut completions[..POLL]);
            let mut index = 0;
            while index != count as usize {
                let is_sound = count as usize <= POLL
                    && completions[index].outcome() == Outcome::SUCCESS
                    && is_of_first_send_queue(completions[index].id())
                    && account.complete(completions[index].id()).is_ok();
                if !is_sound {
                    surprise = Some((index, count));
                    break 'cruising;
                }
                index += 1;
            }
            gauge.completed.store(account.completed - earlier, Relaxed);
        }

        sender.count(account.posted - before.posted, account.completed - before.completed);
        if let Some(error) = refusal {
            return Err(post_refused(error, account.posted - account.completed, depth));
        }
        surprise.map_or(Ok(()), |(index, count)| self.account_for_surprise(index, count))
    }
}
