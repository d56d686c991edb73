//! One thread's queues and ledgers, and the polling that both kinds of loop share.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};
use std::thread;
use std::time::Duration;

use super::credits::Credits;
use super::explain::{bad_count, broken, unsound};
use super::gauge::{Call, Gauge, Report, Window};
use super::ledger::{Fault, is_receive};
use super::pattern::Pattern;
use super::payload::read_slots;
use super::receiver::Receiver;
use super::sender::Sender;
use crate::measure::agree::Line;
use crate::measure::peer::Frame;
use crate::measure::plan::{Burst, Layout, Plan, PostCalls, Side, stride};
use crate::measure::queues::Lane;
use crate::measure::watch::{Event, Watch};
use crate::verbs::{Completion, Op, Outcome};
use crate::{Failure, Result, os};

/// Completions taken in one poll.
pub(super) const POLL: usize = 64;
/// A provider that writes past the array must not take the ledger with it.
const POLL_GUARD: usize = 64;

/// What all threads of a burst share.
pub(crate) struct Run<'a> {
    pub(crate) plan: &'a Plan,
    pub(crate) side: Side,
    pub(crate) burst: Burst,
    pub(crate) window: &'a Window,
    pub(crate) watch: &'a Watch,
    /// How long a message that may be lost is waited for.
    pub(crate) linger: Duration,
}

pub(crate) struct Worker {
    pub(super) sender: Option<Sender>,
    pub(super) receiver: Option<Receiver>,
    credits: Option<Credits>,
    pub(super) lane: Lane,
    pub(super) completions: Box<[Completion; POLL + POLL_GUARD]>,
    pub(crate) gauge: Arc<Gauge>,
    /// Whether every completion queue has been armed since the last event.
    armed: bool,
}

impl Worker {
    pub(crate) fn new(plan: &Plan, layout: &Layout, lane: Lane) -> Result<Self> {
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
            completions: Box::new(std::array::from_fn(|_| Completion::default())),
            gauge: Arc::new(Gauge::new().map_err(Failure::could_not_start)?),
            armed: false,
        })
    }

    /// Does all that must be done before the far end hears that this one is ready.
    pub(crate) fn prepare(&mut self, plan: &Plan, burst: &Burst) -> Result<()> {
        if let Some(sender) = &mut self.sender {
            sender.prepare(plan, &self.lane, burst);
        }
        if let Some(receiver) = &mut self.receiver {
            self.gauge.enter(Call::PostReceive);
            receiver.prepare(plan, &self.lane, burst)?;
        }
        let Some(target) = &self.lane.target else { return Ok(()) };
        // perftest may be at the next size already. Its sizes rise, so the byte is still 0.
        if plan.watches_memory() && !plan.foreign {
            target.write(burst.size as usize - 1, &[0]);
        }
        if plan.op == Op::Read && plan.given.verify {
            for slot in 0..read_slots(self.lane.layout.target_bytes, burst.size) {
                let pattern = Pattern { stream: self.lane.streams.0, message: slot as u32 };
                pattern.write(target, slot * stride(burst.size), burst.size);
            }
        }
        Ok(())
    }

    /// Adds the sender's settings for the prepared burst, under their columns' names.
    pub(crate) fn settings(&self, frame: Frame) -> Frame {
        let Some(sender) = &self.sender else { return frame };
        let calls = if sender.extended { PostCalls::Extended } else { PostCalls::Classic };
        let frame = frame
            .with("post_list", sender.batching.list)
            .with("cq_mod", sender.batching.signal_every);
        frame.with("inline", u8::from(sender.inline)).with("post_calls", calls)
    }

    /// Whether this end has anything to do. The target of a plain WRITE has not, and sleeps.
    pub(crate) fn is_active(&self) -> bool {
        self.sender.is_some() || self.receiver.is_some()
    }

    /// Runs one burst. The first thread is given the `markers`. After a failure it never returns.
    pub(crate) fn run(&mut self, run: &Run<'_>, first: bool, markers: Option<&mut Line>) {
        self.gauge.running.store(true, Release);
        let outcome =
            os::set_affinity(&self.lane.cpus).map_err(Failure::could_not_start).and_then(|()| {
                run.window.started.fetch_add(1, AcqRel);
                if run.plan.latency {
                    self.ping_pong(run)
                } else {
                    self.stream(run, first, markers)
                }?;
                // A repeat of the last completion would otherwise go unseen.
                self.poll().map(drop)
            });
        self.publish();
        if let Err(failure) = outcome {
            run.watch.fail(failure);
            self.halt(None);
        }
        self.gauge.running.store(false, Release);
        run.watch.tell(Event::Finished);
    }

    /// Leaves a report for the watcher, and keeps the queues as they are until the process ends.
    fn halt(&self, last_poll: Option<String>) -> ! {
        let _ = self.gauge.report.set(Report { queues: self.describe_queues(), last_poll });
        loop {
            thread::park();
        }
    }

    /// Whether the thread has been asked to stop. If asked to report, it does, and halts.
    #[inline(always)]
    pub(super) fn is_asked_to_stop(&mut self) -> bool {
        self.gauge.is_wanted() && self.attend()
    }

    #[cold]
    #[inline(never)]
    fn attend(&mut self) -> bool {
        if self.gauge.is_asked_to_report() {
            self.publish();
            let polled = self.poll_once_more(self.armed);
            self.halt(Some(polled));
        }
        true
    }

    #[inline(always)]
    pub(super) fn publish(&self) {
        if let Some(sender) = &self.sender {
            self.gauge.posted.store(sender.posted, Relaxed);
            self.gauge.completed.store(sender.completed, Relaxed);
        }
        if let Some(receiver) = &self.receiver {
            self.gauge.arrived.store(receiver.arrived, Relaxed);
        }
    }

    /// Polls every completion queue once, and says whether anything came.
    #[inline(always)]
    pub(super) fn poll(&mut self) -> Result<bool> {
        self.gauge.enter(Call::Poll);
        let (mut any, mut index) = (false, 0);
        while index < self.lane.cqs.len() {
            let count = (*self.lane.cqs)[index].poll(&mut self.completions[..POLL]);
            if count != 0 {
                self.account(0, count)?;
                any = true;
            }
            index += 1;
        }
        if self.credits.is_some() {
            any |= self.poll_credits()?;
        }
        Ok(any)
    }

    /// [`Self::account`] for the short cuts, which only need it when something is wrong.
    #[cold]
    #[inline(never)]
    pub(super) fn account_for_surprise(&mut self, index: usize, count: i32) -> Result<()> {
        self.account(index, count)
    }

    /// Accounts for the `count` completions of a poll, from `index` on.
    #[inline(always)]
    fn account(&mut self, mut index: usize, count: i32) -> Result<()> {
        if count as usize > POLL {
            return Err(bad_count(count, POLL, self.outstanding()));
        }
        let completions = &self.completions[..count as usize];
        while let Some((_, rest @ [completion, ..])) = completions.split_at_checked(index) {
            let id = completion.id();
            let accounted = match (&mut self.sender, &mut self.receiver) {
                _ if completion.outcome() != Outcome::SUCCESS => {
                    return Err(self.first_error(rest));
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

    /// If the poll returned more than was outstanding, that is the fault, and `failure` its sign.
    #[cold]
    #[inline(never)]
    fn blame_the_count(&self, failure: Failure, count: i32, accounted: usize) -> Failure {
        let outstanding = self.outstanding() + accounted as u64;
        if count as u64 > outstanding + 1 { bad_count(count, POLL, outstanding) } else { failure }
    }

    #[inline(never)]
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
            self.gauge.enter(Call::PostSend);
            credits.announce(queues, receiver)?;
        }
        Ok(count > 0)
    }

    #[inline(always)]
    pub(super) fn refill(&mut self) -> Result<()> {
        match &mut self.receiver {
            Some(receiver) if receiver.needs_refill() => {
                self.gauge.enter(Call::PostReceive);
                receiver.refill(&self.lane)
            }
            _ => Ok(()),
        }
    }

    /// Follows a poll that found nothing. In event mode it arms the queues, which the caller must
    /// then poll again; the next time it sleeps, for `limit` at most.
    #[inline(always)]
    pub(super) fn idle(&mut self, limit: Duration) -> Result<()> {
        if self.lane.channel.is_some() { self.sleep(limit) } else { Ok(()) }
    }

    #[inline(never)]
    fn sleep(&mut self, limit: Duration) -> Result<()> {
        let Some(channel) = &self.lane.channel else { return Ok(()) };
        if !self.armed {
            self.gauge.enter(Call::Arm);
            let credits = self.lane.credits.iter().map(|queues| &queues.cq);
            self.lane.cqs.iter().chain(credits).try_for_each(|cq| cq.arm(false)).map_err(broken)?;
            self.armed = true;
            return Ok(());
        }
        self.publish();
        self.gauge.enter(Call::GetEvent);
        if self.gauge.waker.sleep_beside(channel.as_fd(), limit)
            && channel.take_event().map_err(broken)?
        {
            self.armed = false;
        }
        // Before anything is polled, or the report could not tell that an event was lost.
        self.is_asked_to_stop();
        Ok(())
    }
}
