//! A completion queue that takes nothing on trust when it is polled.

use std::sync::Arc;
use std::time::Duration;

use super::finding::Probed;
use super::trace;
use super::wait::until;
use crate::require;
use crate::verbs::{self, Completion, Cq, ExtendedCq};

/// Poisoned entries after those that are asked for.
const GUARD: usize = 16;

pub struct Queue {
    pub cq: Arc<Cq>,
    /// How many entries one poll asks for.
    pub batch: usize,
    extended: Option<ExtendedCq>,
    entries: Vec<Completion>,
    timeout: Duration,
}

impl Queue {
    pub(super) fn new(cq: Arc<Cq>, extended: Option<ExtendedCq>, timeout: Duration) -> Self {
        Self { cq, batch: 16, extended, entries: Vec::new(), timeout }
    }

    /// One poll. It is a FAIL if the count is impossible or does not match what was written.
    pub fn poll(&mut self) -> Probed<&[Completion]> {
        let (batch, entries) = (self.batch, &mut self.entries);
        entries.clear();
        entries.resize_with(batch + GUARD, Completion::poison);
        let verb = if self.extended.is_some() { "ibv_start_poll" } else { "ibv_poll_cq" };
        let count = verbs::marked(verb, || match &self.extended {
            Some(extended) => extended.poll(&mut entries[..batch]),
            None => self.cq.poll_some(entries, batch),
        });
        let call = Polled { verb, batch, count };
        if count != 0 {
            trace::remark("polls that were not empty", &call);
        }
        require!((0..=batch as i32).contains(&count), "{call}; expected 0 to {batch}");
        let (asked, beyond) = entries.split_at(batch);
        let returned = &asked[..count as usize];
        let unwritten = returned.iter().filter(|entry| entry.is_unwritten()).count();
        require!(unwritten == 0, "{call}, but wrote only {}", returned.len() - unwritten);
        let spilled = beyond.iter().filter(|entry| entry.is_touched()).count();
        require!(spilled == 0, "{call}, and wrote {spilled} past the end of the array");
        Ok(returned)
    }

    /// Polls until at least `count` have come, or none has for `--timeout`.
    pub fn take(&mut self, count: usize) -> Probed<Vec<Completion>> {
        self.take_within(count, self.timeout)
    }

    /// Polls until at least `count` have come, or none has for `limit`.
    pub fn take_within(&mut self, count: usize, limit: Duration) -> Probed<Vec<Completion>> {
        let mut taken = Vec::new();
        while taken.len() < count && until(limit, || self.poll_into(&mut taken))? {}
        Ok(taken)
    }

    /// Adds one poll's entries to `taken`, and says whether there were any.
    pub fn poll_into(&mut self, taken: &mut Vec<Completion>) -> Probed<bool> {
        let polled = self.poll()?;
        taken.extend_from_slice(polled);
        Ok(!polled.is_empty())
    }
}

struct Polled {
    verb: &'static str,
    batch: usize,
    count: i32,
}

impl std::fmt::Display for Polled {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} asked for {} returned {}", self.verb, self.batch, self.count)
    }
}
