//! The ids of work requests, and each queue's account of them.
//!
//! A work request's id holds, from the top: one bit for a receive, 15 for the queue, and 48 that
//! place it in that queue. For a send these are how many messages its completion stands for (0 if
//! it is unsignalled) and the low bits of the count of messages up to and including it.

const RECEIVE: u64 = 1 << 63;
const QUEUE_SHIFT: u32 = 48;
const PLACE: u64 = (1 << QUEUE_SHIFT) - 1;

#[inline]
pub(crate) fn is_receive(id: u64) -> bool {
    id & RECEIVE != 0
}

#[inline]
pub(crate) fn queue_of(id: u64) -> usize {
    ((id & !RECEIVE) >> QUEUE_SHIFT) as usize
}

#[inline]
pub(crate) fn is_of_first_send_queue(id: u64) -> bool {
    id <= PLACE
}

/// The id of a signalled send that completes the messages after `from`, up to and including `to`.
#[inline]
pub(crate) fn send_id(queue: usize, from: u64, to: u64) -> u64 {
    (queue as u64) << QUEUE_SHIFT | (to - from) << 32 | u64::from(to as u32)
}

/// The id of a queue's first receive. Each later one adds 1.
fn first_receive_id(queue: usize) -> u64 {
    RECEIVE | (queue as u64) << QUEUE_SHIFT
}

/// What is wrong with a completion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Unknown,
    Repeated,
    OutOfOrder,
}

impl Fault {
    pub(super) fn describe(self) -> &'static str {
        match self {
            Self::Unknown => {
                "the device reported an unknown completion, for no signalled work that is outstanding"
            }
            Self::Repeated => "the device repeated a completion",
            Self::OutOfOrder => "a completion came out of order, or the one before it was lost",
        }
    }
}

/// The outstanding work of a queue whose ids rise by 1: from `due` up to `unposted`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ids {
    pub(crate) due: u64,
    pub(crate) unposted: u64,
}

impl Ids {
    #[inline]
    pub(crate) fn is_due(&self, id: u64) -> bool {
        id == self.due && id != self.unposted
    }
}

/// One send queue's slots. A message holds its slot until its own completion, or a later one's,
/// has been polled: that is when adapters free it.
#[derive(Clone, Debug, Default)]
pub(crate) struct SendAccount {
    pub(crate) posted: u64,
    pub(crate) completed: u64,
    /// How far `posted` may go in this burst.
    pub(crate) quota: u64,
    /// How far `posted` may go before the receiver has no room.
    pub(crate) credit: u64,
    pub(crate) awaiting_turn: bool,
}

impl SendAccount {
    /// How many of `wanted` messages may be posted now: all that are due, or only whole lists.
    #[inline]
    pub(crate) fn room(&self, wanted: u64, depth: u64, list: u64) -> u64 {
        let wanted = (self.posted + wanted).min(self.quota).min(self.credit) - self.posted;
        let free = depth - (self.posted - self.completed);
        match free {
            _ if free >= wanted => wanted,
            _ if free < list => 0,
            _ => free - free % list,
        }
    }

    /// The first queue's ids, if each message has its own completion. `None` if they would wrap
    /// within `more` messages.
    #[inline]
    pub(crate) fn lone_ids(&self, more: u64) -> Option<Ids> {
        let id = |after| send_id(0, after, after + 1);
        let ids = Ids { due: id(self.completed), unposted: id(self.posted) };
        if id(self.posted + more) < ids.due { None } else { Some(ids) }
    }

    /// Frees the slots that a completion stands for, and gives their number.
    #[inline]
    pub(crate) fn complete(&mut self, id: u64) -> Result<u64, Fault> {
        let covered = u64::from((id >> 32) as u16);
        let end = self.completed + covered;
        if covered == 0 || end as u32 != id as u32 || end > self.posted {
            return Err(self.fault(id, covered));
        }
        self.completed = end;
        Ok(covered)
    }

    #[cold]
    fn fault(&self, id: u64, covered: u64) -> Fault {
        let ahead = i64::from((id as u32).wrapping_sub(self.completed as u32) as i32);
        match ahead {
            _ if covered == 0 || ahead > (self.posted - self.completed) as i64 => Fault::Unknown,
            ..=0 => Fault::Repeated,
            _ => Fault::OutOfOrder,
        }
    }
}

/// One receive queue's slots, counted in ids.
#[derive(Clone, Debug)]
pub(crate) struct ReceiveAccount {
    /// The id of the next receive to complete, and of the next to post.
    pub(crate) next_done: u64,
    pub(crate) next_posted: u64,
    /// How far `next_posted` may go in this burst.
    pub(crate) quota: u64,
    /// When `next_done` gets here, the queue is worth refilling.
    pub(crate) refill_at: u64,
}

impl ReceiveAccount {
    pub(crate) fn new(queue: usize) -> Self {
        let first = first_receive_id(queue);
        Self { next_done: first, next_posted: first, quota: first, refill_at: first }
    }

    /// The receives that were ever completed, or ever posted.
    pub(crate) fn count(id: u64) -> u64 {
        id & PLACE
    }

    #[inline]
    pub(crate) fn outstanding(&self) -> u64 {
        self.next_posted - self.next_done
    }

    #[inline]
    pub(crate) fn room(&self, depth: u64) -> u64 {
        (depth - self.outstanding()).min(self.quota.saturating_sub(self.next_posted))
    }

    #[inline]
    pub(crate) fn ids(&self) -> Ids {
        Ids { due: self.next_done, unposted: self.next_posted }
    }

    #[inline]
    pub(crate) fn complete(&mut self, id: u64) -> Result<(), Fault> {
        if !self.ids().is_due(id) {
            return Err(self.fault(id));
        }
        self.next_done += 1;
        Ok(())
    }

    #[cold]
    fn fault(&self, id: u64) -> Fault {
        match id {
            _ if id >= self.next_posted => Fault::Unknown,
            _ if id < self.next_done => Fault::Repeated,
            _ => Fault::OutOfOrder,
        }
    }
}

/// The slots of a shared receive queue, which may complete in any order.
pub(crate) struct SharedSlots {
    /// The id of the receive in each slot; 0 for none.
    held: Vec<u64>,
    free: Vec<u32>,
}

impl SharedSlots {
    const SLOT_BITS: u32 = 24;

    pub(crate) fn new(depth: u32) -> Self {
        Self { held: vec![0; depth as usize], free: (0..depth).rev().collect() }
    }

    /// Gives the `serial`-th receive a slot and an id. The account has seen to it that one is free.
    pub(crate) fn take(&mut self, serial: u64) -> (usize, u64) {
        let slot = self.free.pop().unwrap_or(0);
        let id = RECEIVE | (serial << Self::SLOT_BITS & PLACE) | u64::from(slot);
        self.held[slot as usize] = id;
        (slot as usize, id)
    }

    pub(crate) fn complete(&mut self, id: u64) -> Result<usize, Fault> {
        let slot = id as usize & ((1 << Self::SLOT_BITS) - 1);
        let held = self.held.get_mut(slot).ok_or(Fault::Unknown)?;
        if *held != id {
            return Err(Fault::Repeated);
        }
        *held = 0;
        self.free.push(slot as u32);
        Ok(slot)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    /// Runs a queue on a model adapter, and gives the account and the ids that are still due.
    fn drive(random: &mut fastrand::Rng, steps: usize) -> (SendAccount, VecDeque<u64>, u64) {
        let depth = random.u64(1..200);
        let (batch, start) = (random.u64(1..=depth), u64::from(u32::MAX) - random.u64(..500));
        let (list, quota) = (random.u64(1..=batch), start + random.u64(1..2000));
        let mut account = SendAccount {
            posted: start,
            completed: start,
            quota,
            credit: u64::MAX,
            ..Default::default()
        };
        let (mut due, mut held, mut last) = (VecDeque::new(), 0, 0);
        for _ in 0..steps {
            let count = account.room(batch, depth, list);
            if count > 0 && (due.is_empty() || random.bool()) {
                due.push_back(send_id(7, account.posted, account.posted + count));
                (account.posted, held) = (account.posted + count, held + count);
                assert!(held <= depth, "the send queue overflowed");
            } else if let Some(id) = due.pop_front() {
                (held, last) = (held - account.complete(id).unwrap(), id);
            }
        }
        (account, due, last)
    }

    #[test]
    fn a_queue_never_overflows_and_always_reaches_its_quota() {
        for seed in 0..2000 {
            let (account, ..) = drive(&mut fastrand::Rng::with_seed(seed), 4000);
            assert_eq!(
                (account.posted, account.completed),
                (account.quota, account.quota),
                "seed {seed}"
            );
        }
    }

    #[test]
    fn only_the_next_completion_is_accepted() {
        let mut checked = 0;
        for seed in 0..5000 {
            let (mut account, due, last) = drive(&mut fastrand::Rng::with_seed(seed), 12);
            let unposted = send_id(7, account.posted, account.posted + 1);
            assert_eq!(account.complete(unposted), Err(Fault::Unknown), "seed {seed}");
            assert_eq!(account.complete(0), Err(Fault::Unknown), "seed {seed}");
            if last != 0 && due.len() > 1 {
                assert_eq!(account.complete(last), Err(Fault::Repeated), "seed {seed}");
                assert_eq!(account.complete(due[1]), Err(Fault::OutOfOrder), "seed {seed}");
                checked += 1;
            }
        }
        assert!(checked > 500);
    }

    #[test]
    fn lone_ids_are_given_only_while_they_rise_by_one() {
        let wrap = 1 << 32;
        for completed in wrap - 20..wrap + 20 {
            let account = SendAccount { completed, posted: completed + 3, ..Default::default() };
            let id = |step| send_id(0, completed + step, completed + step + 1);
            let rising = (0..=3 + 8).all(|step| id(step) == id(0) + step);
            let ids = account.lone_ids(8).map(|ids| (ids.due, ids.unposted));
            assert_eq!(ids, rising.then_some((id(0), id(3))), "after {completed}");
        }
    }

    #[test]
    fn a_shared_queue_takes_any_order_but_each_receive_once() {
        let mut slots = SharedSlots::new(2);
        let (first, second) = (slots.take(0), slots.take(1));
        assert_eq!(slots.complete(second.1), Ok(second.0));
        let reused = slots.take(2);
        assert_eq!(slots.complete(second.1), Err(Fault::Repeated));
        assert_eq!(
            (slots.complete(reused.1), slots.complete(first.1)),
            (Ok(second.0), Ok(first.0))
        );
    }
}
