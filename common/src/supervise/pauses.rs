//! The time in which this process could not run: it was stopped, frozen or starved of CPU.
//!
//! The watchdog wakes many times a second, so a long gap between two of its turns is such a time.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::os::lock;

/// The longest that the watchdog sleeps.
pub(super) const TURN: Duration = Duration::from_millis(25);
/// A shorter delay is a scheduler's ordinary work.
const SHORTEST: Duration = Duration::from_millis(100);

/// The last turn, and all the pauses before it.
pub(crate) struct Pauses(Mutex<(Instant, Duration)>);

impl Pauses {
    pub(super) fn new() -> Self {
        Self(Mutex::new((Instant::now(), Duration::ZERO)))
    }

    pub(super) fn note_turn(&self) {
        let (mut state, now) = (lock(&self.0), Instant::now());
        *state = (now, state.1 + pause_in(now - state.0));
    }

    /// All of them so far. That includes one from which the watchdog has yet to wake.
    pub(crate) fn total(&self) -> Duration {
        let (last_turn, earlier) = *lock(&self.0);
        earlier + pause_in(last_turn.elapsed())
    }
}

fn pause_in(gap: Duration) -> Duration {
    if gap >= TURN + SHORTEST { gap - TURN } else { Duration::ZERO }
}
