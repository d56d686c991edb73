//! One thread's queues and ledgers, and the polling that both kinds of loop share.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::credits::Credits;
use super::describe;
use super::lane::Lane;
use super::payload::read_slots;
use super::poll_room::{POLL, PollRoom, poll_room};
use super::receiver::Receiver;
use super::sender::Sender;
use super::worker_status::{HaltReport, LastPoll, WorkerStatus};
use crate::ledger::{Fault, bad_count, driver_fault, is_receive, unsound};
use crate::measure::spec::{Burst, Layout, Plan, stride};
use crate::pattern::Pattern;
use crate::verbs::{CompletionStatus, LoopCall, Op};
use crate::{Failure, Result, os};

pub(super) struct Worker {
    pub(super) sender: Option<Sender>,
    pub(super) receiver: Option<Receiver>,
    credits: Option<Credits>,
    pub(super) lane: Lane,
    pub(super) completions: Box<PollRoom>,
    pub(super) status: Arc<WorkerStatus>,
    /// Whether every completion queue has been armed since the last event.
    armed: bool,
}

impl Worker {
    pub(super) fn new(plan: &Plan, layout: &Layout, lane: Lane) -> Result<Self> {
        let sender =
            lane.source.as_ref().map(|source| Sender::new(plan, &lane, source, layout.tx_depth));
        let target = lane.target.as_ref().filter(|_| layout.rx_depth > 0);
        Ok(Self {
            sender,
            receiver: target.map(|target| Receiver::new(plan, &lane, target, layout.rx_depth)),
            credits: lane
                .credits
                .as_ref()
                .map(|queues| Credits::new(queues, lane.layout.credits))
                .transpose()?,
            lane,
            completions: poll_room(),
            status: Arc::new(WorkerStatus::new()?),
            armed: false,
        })
    }

    /// Does all that must be done before the peer hears that this one is ready.
    pub(super) fn prepare(&mut self, plan: &Plan, burst: &Burst) -> Result<()> {
        if let Some(sender) = &mut self.sender {
            sender.prepare(plan, &self.lane, burst);
        }
        if let Some(receiver) = &mut self.receiver {
            self.status.call.enter(LoopCall::PostRecv);
            receiver.prepare(plan, &self.lane, burst)?;
        }
        let Some(target) = &self.lane.target else { return Ok(()) };
        // A peer that is not in step may be at this size already. Sizes rise, so the byte was 0.
        if plan.watches_memory() && plan.peer.keeps_in_step {
            target.write(burst.size as usize - 1, &[0]);
        }
        if plan.spec.op == Op::Read && plan.spec.verify {
            for slot in 0..read_slots(self.lane.layout.target_bytes, burst.size) {
                let pattern = Pattern { stream: self.lane.streams.0, message: slot as u32 };
                pattern.write(target, slot * stride(burst.size), burst.size);
            }
        }
        Ok(())
    }

    /// Whether this end has anything to do.
    pub(super) fn is_active(&self) -> bool {
        self.sender.is_some() || self.receiver.is_some()
    }

    /// Leaves a report for the watchdog, and keeps the queues as they are until the process ends.
    pub(super) fn halt(&self, last_poll: Option<LastPoll>) -> ! {
        let accounts = self.sender.as_ref().map_or(&[][..], |sender| &sender.accounts);
        let queues = describe::queue_states(&self.lane, accounts);
        let _ = self.status.report.set(HaltReport { queues, last_poll });
        os::park_for_ever()
    }

    /// Whether the thread has been asked to stop. If asked to report, it does, and halts.
    #[inline]
    pub(super) fn is_asked_to_stop(&mut self) -> bool {
        self.status.has_request() && self.obey_request()
    }

    #[cold]
    fn obey_request(&mut self) -> bool {
        if self.status.is_asked_to_report() {
            self.publish();
            let polled = describe::poll_once_more(&self.lane, &mut self.completions, self.armed);
            self.halt(Some(polled));
        }
        true
    }

    #[inline]
    pub(super) fn publish(&self) {
        if let Some(sender) = &self.sender {
            self.status.posted.store(sender.posted, Relaxed);
            self.status.completed.store(sender.completed, Relaxed);
        }
        if let Some(receiver) = &self.receiver {
            self.status.arrived.store(receiver.arrived, Relaxed);
        }
    }

    /// Polls every completion queue once, and says whether anything came.
    #[inline]
    pub(super) fn poll(&mut self) -> Result<bool> {
        self.status.call.enter(LoopCall::PollCq);
        let mut any = false;
        for index in 0..self.lane.cqs.len() {
            let count = self.lane.cqs[index].poll(&mut self.completions[..POLL]);
            if count != 0 {
                self.account(0, count)?;
                any = true;
            }
        }
        if self.credits.is_some() {
            any |= self.poll_credits()?;
        }
        Ok(any)
    }

    /// [`Self::account`] for the fast loops, which only need it when something is wrong.
    #[cold]
    pub(super) fn account_for_surprise(&mut self, index: usize, count: i32) -> Result<()> {
        self.account(index, count)
    }

    /// Accounts for the `count` completions of a poll, from `index` on.
    #[inline]
    fn account(&mut self, mut index: usize, count: i32) -> Result<()> {
        if count as usize > POLL {
            return Err(bad_count(count, POLL, self.outstanding()));
        }
        let completions = &self.completions[..count as usize];
        while let Some((_, rest @ [completion, ..])) = completions.split_at_checked(index) {
            let id = completion.id();
            let accounted = match (&mut self.sender, &mut self.receiver) {
                _ if completion.status() != CompletionStatus::SUCCESS => {
                    return Err(describe::first_error(&self.lane, rest, self.messages_done()));
                }
                (_, Some(receiver)) if is_receive(id) => receiver.complete(rest),
                (Some(sender), _) if !is_receive(id) => sender.complete(id).map(|()| 1),
                _ => Err(unsound(Fault::Unknown, id)),
            };
            match accounted {
                Ok(taken) => index += taken,
                Err(failure) => return Err(self.blame_the_count(failure, count, index)),
            }
        }
        Ok(())
    }

    /// The sends that ever completed, and this burst's arrivals.
    fn messages_done(&self) -> u64 {
        let accounts = self.sender.iter().flat_map(|sender| &sender.accounts);
        let sent: u64 = accounts.map(|account| account.completed).sum();
        sent + self.receiver.as_ref().map_or(0, |receiver| receiver.arrived)
    }

    pub(super) fn outstanding(&self) -> u64 {
        let sends = self.sender.as_ref().map_or(0, |sender| sender.posted - sender.completed);
        let receives = self.receiver.iter().flat_map(|receiver| &receiver.accounts);
        sends + receives.map(|account| account.outstanding()).sum::<u64>()
    }

    /// If the poll returned more than was outstanding, that is the fault, and `failure` its sign.
    #[cold]
    fn blame_the_count(&self, failure: Failure, count: i32, accounted: usize) -> Failure {
        let outstanding = self.outstanding() + accounted as u64;
        if count as u64 > outstanding + 1 { bad_count(count, POLL, outstanding) } else { failure }
    }

    fn poll_credits(&mut self) -> Result<bool> {
        let (Some(credits), Some(queues)) = (&mut self.credits, &self.lane.credits) else {
            return Ok(false);
        };
        let count = queues.cq.poll(&mut self.completions[..POLL]);
        if count as usize > POLL {
            return Err(bad_count(count, POLL, self.lane.layout.credits.into()));
        }
        for completion in &self.completions[..count as usize] {
            credits.complete(queues, completion, self.sender.as_mut())?;
        }
        if let Some(receiver) = &mut self.receiver {
            self.status.call.enter(LoopCall::PostSend);
            credits.announce(queues, receiver)?;
        }
        Ok(count > 0)
    }

    #[inline]
    pub(super) fn refill(&mut self) -> Result<()> {
        match &mut self.receiver {
            Some(receiver) if receiver.needs_refill() => {
                self.status.call.enter(LoopCall::PostRecv);
                receiver.refill(&self.lane)
            }
            _ => Ok(()),
        }
    }

    /// Follows a poll that found nothing. In event mode it arms the queues, which the caller must
    /// then poll again; the next time it sleeps, for `limit` at most.
    #[inline]
    pub(super) fn idle(&mut self, limit: Duration) -> Result<()> {
        if self.lane.channel.is_some() { self.sleep(limit) } else { Ok(()) }
    }

    fn sleep(&mut self, limit: Duration) -> Result<()> {
        let Some(channel) = &self.lane.channel else { return Ok(()) };
        if !self.armed {
            self.status.call.enter(LoopCall::ReqNotifyCq);
            let credits = self.lane.credits.iter().map(|queues| &queues.cq);
            self.lane
                .cqs
                .iter()
                .chain(credits)
                .try_for_each(|cq| cq.arm(false))
                .map_err(driver_fault)?;
            self.armed = true;
            return Ok(());
        }
        self.publish();
        self.status.call.enter(LoopCall::GetCqEvent);
        if self.status.waker.sleep_beside(channel.as_fd(), limit)
            && channel.take_event().map_err(driver_fault)?
        {
            self.armed = false;
        }
        // Before anything is polled, or the report could not tell that an event was lost.
        self.is_asked_to_stop();
        Ok(())
    }
}
