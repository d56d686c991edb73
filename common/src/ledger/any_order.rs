//! The account of a queue whose work may complete in any order, as on EFA.
//!
//! Each request has an id of its own, and one bit that says whether it has completed. So an id that
//! comes twice, or that was never posted, is a fault at once. Only so much later work is counted as
//! done while an earlier request is missing. A lost completion therefore ends as a stall, even in a
//! run without end, and one that is merely late costs nothing.

use super::accounts::{Fault, ReceiveAccount, SendAccount};

/// How far the count may run ahead of the oldest request that is missing.
const LEAD: u64 = 1 << 15;

pub(crate) struct AnyOrder {
    /// A ring of bits for the numbers from `oldest` on.
    seen: Box<[u64]>,
    /// The first number that is missing.
    oldest: u64,
    /// Where that would be if all had come in order.
    count: u64,
    lead: u64,
}

impl AnyOrder {
    /// For a queue of `depth` whose numbers begin at `first`. If `has_ring`, each request has a
    /// place in a ring of that many buffers, and so none counts as done before the older ones are.
    pub(crate) fn new(first: u64, depth: u64, has_ring: bool) -> Self {
        let words = (LEAD + depth).next_power_of_two() as usize / 64;
        let lead = if has_ring { 0 } else { LEAD };
        Self { seen: vec![0; words].into(), oldest: first, count: first, lead }
    }

    /// The number up to which the work counts as done.
    pub(crate) fn done(&self) -> u64 {
        self.count.min(self.oldest + self.lead)
    }

    fn bit(&mut self, number: u64) -> (&mut u64, u64) {
        let word = (number / 64) as usize & (self.seen.len() - 1);
        (&mut self.seen[word], 1 << (number % 64))
    }

    /// Notes that `number` has come. Those from `unposted` on cannot have.
    pub(crate) fn note(&mut self, number: u64, unposted: u64) -> Result<(), Fault> {
        if number >= unposted.min(self.oldest + 64 * self.seen.len() as u64) {
            return Err(Fault::Unknown);
        }
        let is_past = number < self.oldest;
        let (word, bit) = self.bit(number);
        if is_past || *word & bit != 0 {
            return Err(Fault::Repeated);
        }
        *word |= bit;
        self.count += 1;
        loop {
            let (word, bit) = self.bit(self.oldest);
            if *word & bit == 0 {
                return Ok(());
            }
            *word &= !bit;
            self.oldest += 1;
        }
    }

    /// The number that ends in these 32 bits, and lies nearest to the oldest.
    pub(crate) fn widen(&self, low: u32) -> u64 {
        self.oldest.wrapping_add_signed((low.wrapping_sub(self.oldest as u32) as i32).into())
    }

    /// As [`SendAccount::complete`], for a queue on which each message has its own completion.
    pub(crate) fn complete_send(
        &mut self,
        account: &mut SendAccount,
        id: u64,
    ) -> Result<u64, Fault> {
        if (id >> 32) as u16 != 1 {
            return Err(Fault::Unknown);
        }
        self.note(self.widen((id as u32).wrapping_sub(1)), account.posted)?;
        Ok(self.done() - std::mem::replace(&mut account.completed, self.done()))
    }
}

/// Both accounts of a small queue pair that serves a test, whose buffers may lie in rings.
pub(crate) struct QpAccounts {
    pub(crate) sends: SendAccount,
    pub(crate) receives: ReceiveAccount,
    any_order: Option<[AnyOrder; 2]>,
}

impl QpAccounts {
    pub(crate) fn new(depth: u32, completes_in_order: bool) -> Self {
        let receives = ReceiveAccount::new(0);
        let any_order = |first| AnyOrder::new(first, depth.into(), true);
        let any_order = (!completes_in_order).then(|| [0, receives.next_done].map(any_order));
        Self { sends: SendAccount::default(), receives, any_order }
    }

    pub(crate) fn complete_send(&mut self, id: u64) -> Result<(), Fault> {
        match &mut self.any_order {
            Some([sends, _]) => sends.complete_send(&mut self.sends, id).map(drop),
            None => self.sends.complete(id).map(drop),
        }
    }

    pub(crate) fn complete_receive(&mut self, id: u64) -> Result<(), Fault> {
        let Some([_, receives]) = &mut self.any_order else { return self.receives.complete(id) };
        receives.note(id, self.receives.next_posted)?;
        self.receives.next_done = receives.done();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::send_id;

    /// A queue of `depth` whose count is about to pass 32 bits.
    fn queue(depth: u64, has_ring: bool) -> (AnyOrder, SendAccount) {
        let start = u64::from(u32::MAX) - 100;
        let account = SendAccount { posted: start, completed: start, ..Default::default() };
        (AnyOrder::new(start, depth, has_ring), account)
    }

    /// Posts all that there is room for, and gives the ids.
    fn fill(account: &mut SendAccount, depth: u64) -> Vec<u64> {
        let first = std::mem::replace(&mut account.posted, account.completed + depth);
        (first..account.posted).map(|number| send_id(3, number, number + 1)).collect()
    }

    #[test]
    fn any_order_is_accepted_but_each_send_only_once() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (depth, has_ring) = (random.u64(1..100), random.bool());
            let ((mut order, mut account), mut due) = (queue(depth, has_ring), Vec::new());
            for _ in 0..1000 {
                due.extend(fill(&mut account, depth));
                assert!(due.len() as u64 == depth || has_ring, "seed {seed}: a slot is unused");
                assert!(
                    !has_ring || due[0] == send_id(3, account.completed, account.completed + 1)
                );
                let id = due.remove(random.usize(..due.len()));
                order.complete_send(&mut account, id).unwrap();
                let unposted = send_id(3, account.posted, account.posted + 1);
                assert_eq!(order.complete_send(&mut account, id), Err(Fault::Repeated));
                assert_eq!(order.complete_send(&mut account, unposted), Err(Fault::Unknown));
                assert_eq!(order.complete_send(&mut account, id ^ 1 << 32), Err(Fault::Unknown));
            }
        }
    }

    #[test]
    fn a_lost_completion_stalls_the_queue_and_a_late_one_frees_it() {
        let (mut order, mut account) = queue(8, false);
        let (mut due, mut completed) = (fill(&mut account, 8), 0);
        let late = due.remove(0);
        while let Some(id) = due.pop() {
            completed += order.complete_send(&mut account, id).unwrap();
            due.splice(..0, fill(&mut account, 8));
            assert!(completed <= LEAD, "it goes on without the first");
        }
        assert_eq!(order.complete_send(&mut account, late), Ok(8));
    }
}
