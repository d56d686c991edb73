//! The array that a thread polls into.

use crate::verbs::Completion;

/// Completions taken in one poll. No poll asks for more, whatever room there is.
pub(super) const POLL: usize = 64;
/// A provider that writes past the array must not take the ledger or the heap with it.
const GUARD: usize = 64;

pub(super) type PollRoom = [Completion; POLL + GUARD];

pub(super) fn poll_room() -> Box<PollRoom> {
    Box::new(std::array::from_fn(|_| Completion::default()))
}
