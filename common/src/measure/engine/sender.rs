//! Keeping send queues full without ever overfilling them.
//!
//! Requests are built once for each burst, as batches whose last request is signalled. That one's
//! id tells the ledger which messages have completed. The queue pairs take turns, a batch each.

use std::collections::VecDeque;
use std::sync::Arc;

use super::lane::Lane;
use super::pacer::{Pacer, RateLimit};
use super::payload::Payload;
use super::peak::Peak;
use super::post_call_tuner::PostCallTuner;
use crate::ledger::{AnyOrder, Fault, SendAccount, post_refused, queue_of, send_id, unsound};
use crate::measure::spec::{Amount, Batching, Burst, LongPath, Plan, Spacing};
use crate::verbs::{self, Memory, Op, Qp, SendBatch, Shift, Work};
use crate::{Failure, Result, os};

pub(super) struct Sender {
    /// It serves every queue pair, since one for each would outgrow the first-level cache.
    pub(super) batch: SendBatch,
    /// One for each region of the buffers. The queue pairs go round them.
    shifts: Vec<Shift>,
    pub(super) batching: Batching,
    requests_per_message: usize,
    pub(super) depth: u64,
    pub(super) accounts: Box<[SendAccount]>,
    /// The queues that may have room, in the order of their turns. Each is there at most once.
    turns: VecDeque<u16>,
    pub(super) payload: Payload,
    pub(super) source: Arc<Memory>,
    pub(super) inline: bool,
    /// Whether a batch can be posted just as it was built, and whether it also need not be timed.
    is_prebuilt: bool,
    plain: bool,
    /// Whether a completion needs more than counting.
    completes_with_care: bool,
    /// One for each account, if the device completes in any order.
    any_order: Vec<AnyOrder>,
    /// There is one until the post calls are chosen.
    tuner: Option<PostCallTuner>,
    pub(super) extended: bool,
    pacer: Pacer,
    /// There is one in a counted burst.
    pub(super) peak: Option<Peak>,
    start_ns: u64,
    /// The messages of this burst, over all queues: those posted and completed, how many the
    /// pacer allows, and how many there will be.
    pub(super) posted: u64,
    pub(super) completed: u64,
    pub(super) allowed: u64,
    total: u64,
    /// `completed` when the pacer was last asked.
    paced_at: u64,
}

impl Sender {
    pub(super) fn new(plan: &Plan, lane: &Lane, source: &Arc<Memory>, depth: u32) -> Self {
        let queues = lane.layout.connected;
        let credit = if plan.credits { 0 } else { u64::MAX };
        let payload = Payload::new(plan, lane, source, depth);
        let extended = lane.qps[..queues].iter().all(Qp::has_extended_calls);
        let has_choice = extended && plan.spec.queues.post_calls.is_none();
        let unordered = if lane.device().completes_in_order() { 0 } else { queues };
        let any_order = |_| AnyOrder::new(0, depth.into(), plan.spec.verify);
        Self {
            batch: SendBatch::new(&[], 1, source),
            shifts: Vec::new(),
            batching: Batching { list: 1, signal_every: 1 },
            requests_per_message: plan.requests_per_message() as usize,
            depth: depth.into(),
            accounts: vec![SendAccount { credit, ..Default::default() }; queues].into(),
            turns: VecDeque::with_capacity(queues),
            completes_with_care: payload.comes_back() || unordered > 0,
            any_order: (0..unordered).map(any_order).collect(),
            payload,
            source: source.clone(),
            inline: false,
            is_prebuilt: false,
            plain: false,
            extended,
            tuner: has_choice.then(|| PostCallTuner::new(plan.spec.is_latency, queues as u32)),
            pacer: Pacer::default(),
            peak: None,
            start_ns: 0,
            posted: 0,
            completed: 0,
            allowed: 0,
            total: 0,
            paced_at: 0,
        }
    }

    /// Builds the requests for a burst.
    pub(super) fn prepare(&mut self, plan: &Plan, lane: &Lane, burst: &Burst) {
        if !burst.is_warmup {
            self.choose_post_calls();
        }
        self.payload.begin(burst.size);
        self.batching = Batching::new(plan, self.depth as u32, burst.size);
        self.inline = plan.spec.op.carries_payload() && burst.size <= lane.inline;
        let regions = Spacing::regions(self.accounts.len());
        self.shifts = (0..regions).map(|region| self.payload.shift(region)).collect();
        self.batch = self.build(plan, lane, burst.size);
        self.is_prebuilt =
            !self.payload.varies() && self.batching.list <= self.batching.signal_every;
        self.plain = self.is_prebuilt && self.tuner.is_none();

        let queues = self.accounts.len();
        let each = if let Amount::Count(count) = burst.amount { count } else { u64::MAX };
        for account in &mut self.accounts {
            (account.quota, account.awaiting_turn) = (account.posted.saturating_add(each), true);
        }
        self.turns.clear();
        self.turns.extend(0..queues as u16);
        (self.posted, self.completed, self.allowed, self.paced_at) = (0, 0, 0, u64::MAX);
        self.total = each.saturating_mul(queues as u64);
        let signal_every = self.batching.signal_every.into();
        self.peak = matches!(burst.amount, Amount::Count(_))
            .then(|| Peak::new(self.total, queues as u64, self.depth, signal_every));
    }

    fn choose_post_calls(&mut self) {
        if let Some(tuner) = self.tuner.take() {
            (self.extended, self.plain) = (tuner.prefers_extended(), self.is_prebuilt);
        }
    }

    fn build(&self, plan: &Plan, lane: &Lane, size: u32) -> SendBatch {
        let mut requests = Vec::new();
        for position in 0..self.batching.len() {
            let (local, remote) = self.payload.place(position as usize);
            let mut work = Work::new(0, plan.spec.op, self.source.span(local, size));
            work.remote = remote;
            work.datagram = lane.peer.address.as_ref().map(|address| (address, lane.peer.qps[0]));
            (work.inline, work.immediate) = (self.inline, plan.immediate.then_some(0));
            if plan.has_trailing_send() {
                requests.push(Work { signalled: false, ..work });
                work = Work::new(0, Op::Send, self.source.span(0, 0));
            }
            requests
                .push(Work { signalled: (position + 1) % self.batching.signal_every == 0, ..work });
        }
        let list = self.batching.list as usize * self.requests_per_message;
        SendBatch::new(&requests, list, &self.source)
    }

    /// Starts the prepared burst, whose window opened at `ns`.
    pub(super) fn start(&mut self, plan: &Plan, burst: &Burst, path: Option<LongPath>, ns: u64) {
        let share = self.accounts.len() as f64 / f64::from(plan.spec.qps);
        let has_intervals = plan.interval().is_some();
        let limit = |gbps| RateLimit::new(gbps * share, burst.size, has_intervals);
        self.pacer = self.pacer.next(burst, plan.spec.rate_limit.map(limit), path);
        self.total = self.total.min(self.pacer.most_messages());
        self.start_ns = ns;
    }

    /// Whether a rate limit still has the last message's period run.
    pub(super) fn is_ahead_of_its_limit(&self) -> bool {
        os::now_ns() - self.start_ns < self.pacer.least_ns_for(self.posted)
    }

    /// Posts no more in this burst.
    pub(super) fn stop(&mut self) {
        (self.total, self.allowed) = (self.posted, self.posted);
    }

    #[inline]
    pub(super) fn is_drained(&self) -> bool {
        self.completed == self.total
    }

    /// Whether it waits for time to pass, which no event will announce.
    #[inline]
    pub(super) fn waits_for_time(&self) -> bool {
        self.pacer.is_rate_limited() && self.posted < self.total
    }

    /// Posts all that there is room for, a batch to each queue in turn.
    #[inline]
    pub(super) fn fill(&mut self, qps: &[Qp]) -> Result<()> {
        let (batch, list) = (u64::from(self.batching.len()), u64::from(self.batching.list));
        if self.allowed - self.posted < batch {
            self.pace();
        }
        while self.posted < self.allowed {
            let Some(queue) = self.turns.pop_front().map(usize::from) else { break };
            let account = &mut self.accounts[queue];
            let count = account.room(batch.min(self.allowed - self.posted), self.depth, list);
            account.awaiting_turn =
                count > 0 && account.posted + count - account.completed < self.depth;
            if account.awaiting_turn {
                self.turns.push_back(queue as u16);
            }
            if count > 0 {
                self.batch.set_shift(*Spacing::region_of(&mut self.shifts, queue));
                self.post(&qps[queue], queue, count)?;
            }
        }
        Ok(())
    }

    #[cold]
    fn pace(&mut self) {
        let news = self.paced_at != self.completed || self.pacer.is_rate_limited();
        if !news || self.allowed == self.total {
            return;
        }
        self.paced_at = self.completed;
        let (elapsed, completed) = (os::now_ns() - self.start_ns, self.completed);
        let step_end = self.peak.as_mut().map_or(u64::MAX, |peak| peak.observe(elapsed, completed));
        match self.pacer.limit(elapsed, completed) {
            Some(limit) => self.allowed = limit.min(step_end).clamp(self.posted, self.total),
            None => self.stop(),
        }
    }

    /// Whether a caller may post the batches, and count their completions, by itself.
    pub(super) fn is_plain(&self) -> bool {
        self.plain && self.any_order.is_empty()
    }

    /// Counts messages that the caller has posted to the first queue, and seen complete soundly.
    #[inline]
    pub(super) fn count(&mut self, posted: u64, completed: u64) {
        self.accounts[0].posted += posted;
        self.accounts[0].completed += completed;
        self.posted += posted;
        self.completed += completed;
        self.offer_turn(0);
    }

    #[inline]
    fn offer_turn(&mut self, queue: usize) {
        if !std::mem::replace(&mut self.accounts[queue].awaiting_turn, true) {
            self.turns.push_back(queue as u16);
        }
    }

    /// Whether the first queue can take one more message.
    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.posted - self.completed < self.depth
    }

    /// Posts `count` messages, at most a batch, for which the caller has found room.
    #[inline]
    pub(super) fn post(&mut self, qp: &Qp, queue: usize, count: u64) -> Result<()> {
        let account = &mut self.accounts[queue];
        let first = account.posted;
        account.posted += count;
        self.posted += count;
        if !self.plain {
            return self.post_with_care(qp, queue, first, count);
        }
        let id = send_id(queue, first, first + count);
        match self.batch.post(qp, count as usize, id, self.extended) {
            Ok(()) => Ok(()),
            Err(error) => Err(self.take_back(error, queue, count)),
        }
    }

    #[cold]
    fn take_back(&mut self, error: verbs::Error, queue: usize, count: u64) -> Failure {
        let account = &mut self.accounts[queue];
        account.posted -= count;
        self.posted -= count;
        post_refused(error, account.posted - account.completed, self.depth)
    }

    fn post_with_care(&mut self, qp: &Qp, queue: usize, first: u64, count: u64) -> Result<()> {
        self.post_prepared(qp, queue, first, count)
            .map_err(|error| self.take_back(error, queue, count))
    }

    fn post_prepared(
        &mut self,
        qp: &Qp,
        queue: usize,
        first: u64,
        count: u64,
    ) -> verbs::Result<()> {
        let batch = &mut self.batch;
        if self.payload.varies() {
            self.payload.prepare(batch, queue, first, count);
        }
        let (step, mut done) = (u64::from(self.batching.signal_every), 0);
        while done + step < count {
            let index = (done + step) as usize * self.requests_per_message - 1;
            batch.set_id(index, send_id(queue, first + done, first + done + step));
            done += step;
        }
        let (requests, id) = (
            count as usize * self.requests_per_message,
            send_id(queue, first + done, first + count),
        );
        let is_whole = count == u64::from(self.batching.len());
        let Some(tuner) = self.tuner.as_mut().filter(|_| is_whole) else {
            return batch.post(qp, requests, id, self.extended);
        };
        let before = os::now_ns();
        batch.post(qp, requests, id, tuner.extended_is_next())?;
        tuner.record(os::now_ns() - before);
        if tuner.has_enough() {
            self.choose_post_calls();
        }
        Ok(())
    }

    #[inline]
    pub(super) fn complete(&mut self, id: u64) -> Result<()> {
        if self.completes_with_care {
            return self.complete_with_care(id);
        }
        let queue = queue_of(id);
        let Some(account) = self.accounts.get_mut(queue) else {
            return Err(unsound(Fault::Unknown, id));
        };
        let count = match account.complete(id) {
            Ok(count) => count,
            Err(fault) => return Err(unsound(fault, id)),
        };
        self.offer_turn(queue);
        self.completed += count;
        Ok(())
    }

    #[inline(never)]
    fn complete_with_care(&mut self, id: u64) -> Result<()> {
        let queue = queue_of(id);
        let account = self.accounts.get_mut(queue).ok_or_else(|| unsound(Fault::Unknown, id))?;
        let first = account.completed;
        let counted = match self.any_order.get_mut(queue) {
            Some(order) => order.complete_send(account, id),
            None => account.complete(id),
        };
        let count = counted.map_err(|fault| unsound(fault, id))?;
        self.offer_turn(queue);
        self.completed += count;
        if self.payload.comes_back() { self.payload.check(queue, first, count) } else { Ok(()) }
    }

    /// The receiver of `queue` has had room for `messages` in all.
    pub(super) fn credit(&mut self, queue: usize, messages: u64) {
        let Some(account) = self.accounts.get_mut(queue) else { return };
        account.credit = account.credit.max(messages);
        self.offer_turn(queue);
    }
}
