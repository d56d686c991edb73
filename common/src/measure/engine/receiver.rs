//! Keeping receive queues full, and accounting for what arrives.
//!
//! Receives are posted as prebuilt lists, with ids that rise by one, so a run of completions is
//! checked by counting. Without `--verify` their buffers may overlap, since nothing reads them.

use std::sync::Arc;

use super::arrival_check::ArrivalCheck;
use super::lane::Lane;
use crate::ledger::{
    AnyOrder, Fault, ReceiveAccount, SharedSlots, post_refused, queue_of, unsound,
};
use crate::measure::spec::{Amount, Burst, Plan, Spacing};
use crate::verbs::{Completion, CompletionStatus, Memory, Op, ReceiveList};
use crate::{Failure, Result};

/// Receives in one post call.
const LIST: u32 = 32;
/// More than a queue can complete in years, and still inside an id's 48 bits.
const ENDLESS: u64 = 1 << 47;

pub(super) struct Receiver {
    /// One for each region of the buffer. The queues go round them.
    lists: Vec<ReceiveList>,
    /// One for each receiving queue pair, or one for their shared queue.
    pub(super) accounts: Box<[ReceiveAccount]>,
    shared: Option<SharedSlots>,
    /// One for each account, if the device completes in any order.
    any_order: Vec<AnyOrder>,
    depth: u64,
    /// The completions after which a queue is refilled.
    refill_after: u64,
    /// The queues to refill, and those whose new room the sender has yet to hear of.
    due: Vec<u16>,
    pub(super) unannounced: Option<Vec<u16>>,
    /// Where the receiving queue pairs begin among the lane's.
    first_qp: usize,
    target: Arc<Memory>,
    slot_bytes: usize,
    /// Where a receive begins in its slot.
    lead: usize,
    /// The slots that receives go round, when each needs one of its own.
    slots: Option<usize>,
    check: Option<ArrivalCheck>,
    /// Whether a completion needs no more than counting.
    plain: bool,
    may_lose: bool,
    /// The length that a completion should report.
    pub(super) length: u32,
    /// The messages of this burst.
    pub(super) arrived: u64,
    /// The immediate data of the last message that was verified or numbered.
    pub(super) label: u32,
}

impl Receiver {
    pub(super) fn new(plan: &Plan, lane: &Lane, target: &Arc<Memory>, depth: u32) -> Self {
        let first_qp = if plan.spec.multicast.is_some() { lane.layout.connected } else { 0 };
        let qps = &lane.qps[first_qp..];
        let queues = if lane.srq.is_some() { 1 } else { qps.len() };
        // Receives outlive a burst, so each has room for the largest size.
        let slot_bytes = plan.slot_bytes();
        let slots = lane.layout.target_bytes / slot_bytes;
        let check = plan.spec.verify.then(|| ArrivalCheck::new(plan, lane, qps, depth));
        let accounts: Box<[_]> = (0..queues).map(ReceiveAccount::new).collect();
        let mut any_order = Vec::new();
        if !lane.device().completes_in_order() {
            let has_ring = plan.spec.verify && plan.spec.op == Op::Send;
            let order = |of: &ReceiveAccount| AnyOrder::new(of.next_done, depth.into(), has_ring);
            any_order.extend(accounts.iter().map(order));
        }
        Self {
            lists: Vec::new(),
            accounts,
            shared: lane.srq.as_ref().map(|_| SharedSlots::new(depth)),
            depth: depth.into(),
            // Each refill is one credit, and only so many may be on their way.
            refill_after: if plan.credits { depth.div_ceil(2) } else { (depth / 4).clamp(1, LIST) }
                .into(),
            due: Vec::with_capacity(queues),
            unannounced: plan.credits.then(|| Vec::with_capacity(queues)),
            first_qp,
            target: target.clone(),
            slot_bytes,
            lead: plan.lead(),
            slots: (plan.spec.verify || plan.spec.buffers.spread.is_some()).then_some(slots),
            plain: lane.srq.is_none()
                && check.is_none()
                && any_order.is_empty()
                && !plan.numbers_by_immediate(),
            any_order,
            check,
            may_lose: plan.spec.may_lose_messages(),
            length: 0,
            arrived: 0,
            label: 0,
        }
    }

    /// Posts the receives for a burst. A counted one gets no more than it can use.
    pub(super) fn prepare(&mut self, plan: &Plan, lane: &Lane, burst: &Burst) -> Result<()> {
        let senders = if self.shared.is_some() { lane.layout.connected as u64 } else { 1 };
        let each = match burst.amount {
            Amount::Count(count) if !self.may_lose && self.any_order.is_empty() => {
                (count * senders).min(ENDLESS)
            }
            _ => ENDLESS,
        };
        for account in &mut self.accounts {
            account.quota = account.next_done.saturating_add(each);
        }
        self.length = if plan.has_trailing_send() { 0 } else { burst.size + plan.header() };
        if let Some(check) = &mut self.check {
            check.size = burst.size;
        }
        let regions = 0..Spacing::regions(self.accounts.len());
        self.lists = regions.map(|region| self.build(plan, lane, burst.size, region)).collect();
        self.arrived = 0;
        self.due.clear();
        self.due.extend(0..self.accounts.len() as u16);
        self.refill(lane)
    }

    /// Receives that are staggered for messages of `size`.
    fn build(&self, plan: &Plan, lane: &Lane, size: u32, region: usize) -> ReceiveList {
        let last = lane.layout.target_bytes - self.slot_bytes;
        let taken = (self.lead + plan.header() as usize) as u32 + size;
        let offset = |index| {
            let index = if plan.spec.is_latency { 0 } else { index };
            lane.layout.spacing.offset(taken, region, index, last) + self.lead
        };
        let bytes = if plan.spec.op == Op::Send { plan.largest() + plan.header() } else { 0 };
        ReceiveList::new(&self.target, &Vec::from_iter((0..LIST as usize).map(offset)), bytes)
    }

    /// Whether counting is all that a receive needs, and one is left when a refill falls due.
    pub(super) fn is_plain(&self) -> bool {
        self.plain && self.refill_after < self.depth
    }

    /// The receives that may complete on the first queue before it should be refilled.
    #[inline]
    pub(super) fn until_refill(&self) -> u64 {
        self.accounts[0].refill_at.saturating_sub(self.accounts[0].next_done)
    }

    #[inline]
    pub(super) fn needs_refill(&self) -> bool {
        !self.due.is_empty()
    }

    pub(super) fn refill(&mut self, lane: &Lane) -> Result<()> {
        while let Some(turn) = self.due.pop() {
            let queue = usize::from(turn);
            let mut room = self.accounts[queue].room(self.depth);
            if let Some(unannounced) =
                self.unannounced.as_mut().filter(|queues| room > 0 && !queues.contains(&turn))
            {
                unannounced.push(turn);
            }
            while room > 0 {
                let count = room.min(LIST.into());
                self.post(lane, queue, count as usize)?;
                room -= count;
            }
            self.accounts[queue].refill_at = self.accounts[queue].next_done + self.refill_after;
        }
        Ok(())
    }

    #[inline]
    fn post(&mut self, lane: &Lane, queue: usize, count: usize) -> Result<()> {
        let first = self.accounts[queue].next_posted;
        Spacing::region_of(&mut self.lists, queue).number(count, first);
        if self.shared.is_some() || self.slots.is_some() {
            self.place(queue, first, count);
        }
        let posted = Spacing::region_of(&mut self.lists, queue).post(
            &lane.qps[self.first_qp + queue],
            lane.srq.as_deref(),
            count,
        );
        posted
            .map_err(|error| post_refused(error, self.accounts[queue].outstanding(), self.depth))?;
        self.accounts[queue].next_posted += count as u64;
        Ok(())
    }

    fn place(&mut self, queue: usize, first: u64, count: usize) {
        for (index, id) in (first..).take(count).enumerate() {
            let mut slot = self.ordered_slot(queue, id);
            let list = Spacing::region_of(&mut self.lists, queue);
            if let Some(shared) = &mut self.shared {
                let (own, id) = shared.take(id);
                list.set_id(index, id);
                slot = if self.check.is_some() { own } else { slot };
            }
            if let Some(slots) = self.slots {
                list.set_local(index, slot % slots * self.slot_bytes + self.lead);
            }
        }
    }

    /// In a verified run each queue has a ring of its own. Otherwise they share the whole buffer.
    fn ordered_slot(&self, queue: usize, id: u64) -> usize {
        let message = ReceiveAccount::count(id);
        match self.check {
            Some(_) => queue * self.depth as usize + (message % self.depth) as usize,
            None => (message as usize).wrapping_mul(self.accounts.len()).wrapping_add(queue),
        }
    }

    /// Accounts for the first of `completions`, a successful receive, and for those after it that
    /// are simply the same queue's next. It gives their number.
    /// Kept out of line, so that its loop has the registers to itself.
    #[inline(never)]
    pub(super) fn complete(&mut self, completions: &[Completion]) -> Result<usize> {
        let queue = queue_of(completions[0].id());
        let mut run = 0;
        if let (true, Some(account)) = (self.plain, self.accounts.get(queue)) {
            let most = completions.len().min(account.outstanding() as usize);
            let (mut due, length) = (account.next_done, self.length);
            for completion in &completions[..most] {
                let is_sound = completion.status() == CompletionStatus::SUCCESS
                    && completion.bytes() == length;
                if completion.id() != due || !is_sound {
                    break;
                }
                due += 1;
            }
            run = (due - account.next_done) as usize;
        }
        if run == 0 {
            return self.complete_with_care(&completions[0]).map(|()| 1);
        }
        self.count_run(queue, run as u64);
        Ok(run)
    }

    /// Counts the next `run` receives of `queue`, which the caller has seen complete soundly.
    #[inline]
    pub(super) fn count_run(&mut self, queue: usize, run: u64) {
        let account = &mut self.accounts[queue];
        let first = account.next_done;
        account.next_done += run;
        self.arrived += run;
        if first < account.refill_at && account.refill_at <= account.next_done {
            self.due.push(queue as u16);
        }
    }

    fn account(&mut self, id: u64) -> Result<()> {
        let queue = queue_of(id);
        let account = self.accounts.get_mut(queue).ok_or_else(|| unsound(Fault::Unknown, id))?;
        if let Some(order) = self.any_order.get_mut(queue) {
            return order.note(id, account.next_posted).map_err(|fault| unsound(fault, id));
        }
        account.complete(id).map_err(|fault| unsound(fault, id))?;
        if account.next_done == account.refill_at {
            self.due.push(queue as u16);
        }
        Ok(())
    }

    fn complete_with_care(&mut self, completion: &Completion) -> Result<()> {
        let (mut id, mut own_slot) = (completion.id(), None);
        if let Some(shared) = &mut self.shared {
            own_slot = Some(shared.complete(id).map_err(|fault| unsound(fault, id))?);
            id = self.accounts[0].next_done;
        }
        self.account(id)?;
        match completion.bytes() {
            length if length == self.length => {
                self.arrived += 1;
                self.verify(completion, id, own_slot)?;
            }
            // A message of the last size, which had been given up as lost.
            _ if self.may_lose => {}
            length => {
                let cause =
                    format!("a message of {length} bytes arrived where {} were due", self.length);
                return Err(Failure::broke(cause)
                    .remedy("with a perftest peer, give both ends the same -s"));
            }
        }
        self.free_in_any_order(queue_of(id));
        Ok(())
    }

    /// Frees the receives of `queue` that now count as done, if they complete in any order.
    fn free_in_any_order(&mut self, queue: usize) {
        let Some(mut done) = self.any_order.get(queue).map(AnyOrder::done) else { return };
        let account = &mut self.accounts[queue];
        // Each new receive lets the sender write to one more slot, which must have been checked.
        let gapless = self.check.as_ref().and_then(|check| check.gapless(queue));
        if let (Some(gapless), false) = (gapless, self.lists[0].has_buffers) {
            done -= ReceiveAccount::count(done).saturating_sub(gapless);
        }
        if account.next_done < account.refill_at && account.refill_at <= done {
            self.due.push(queue as u16);
        }
        account.next_done = done;
    }

    /// `id` is the receive's place in its queue, and `own_slot` its slot in a shared one.
    fn verify(&mut self, completion: &Completion, id: u64, own_slot: Option<usize>) -> Result<()> {
        let Some(check) = &mut self.check else {
            if self.may_lose {
                self.label = completion.immediate().unwrap_or(0);
            }
            return Ok(());
        };
        let arrival = check.identify(completion)?;
        self.label = arrival.label;
        // A WRITE goes to the slot that its sender chose, whichever receive announces it.
        let slot = match (own_slot, self.lists[0].has_buffers) {
            (Some(slot), true) => slot,
            (None, true) => self.ordered_slot(queue_of(id), id),
            (_, false) => self.ordered_slot(queue_of(id), arrival.number.unwrap_or(id)),
        };
        let Some(check) = &self.check else { return Ok(()) };
        check.check(arrival, &self.target, slot * self.slot_bytes + self.lead)
    }
}
