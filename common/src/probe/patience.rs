//! Waiting in a way that a busy or suspended host cannot turn into a verdict.

use std::thread::sleep;
use std::time::{Duration, Instant};

use super::{Probed, trace};

/// How long to watch for something that should not happen. If it comes later it is only missed.
pub const SETTLE: Duration = Duration::from_millis(10);

/// The most that one look counts for: any more was time in which this process did not run.
pub(super) const LONGEST_STEP: Duration = Duration::from_millis(50);

const LOOKS_WITHOUT_SLEEP: u32 = 16;
const LONGEST_SLEEP: Duration = Duration::from_millis(1);

/// Time spent waiting while able to run.
pub(super) struct Patience {
    spent: Duration,
    last: Instant,
}

impl Patience {
    pub(super) fn new() -> Self {
        Self { spent: Duration::ZERO, last: Instant::now() }
    }

    pub(super) fn spent(&mut self) -> Duration {
        let before = std::mem::replace(&mut self.last, Instant::now());
        self.spent += (self.last - before).min(LONGEST_STEP);
        self.spent
    }
}

/// Whether `done` became true within `limit`. It is always asked once more after the time is up.
pub fn until(limit: Duration, mut done: impl FnMut() -> Probed<bool>) -> Probed<bool> {
    let (mut patience, mut looks) = (Patience::new(), 0);
    loop {
        let spent = patience.spent();
        trace::beat();
        if done()? {
            return Ok(true);
        }
        if spent >= limit {
            return Ok(false);
        }
        // A software device needs the processor too.
        if looks < LOOKS_WITHOUT_SLEEP {
            looks += 1;
        } else {
            sleep((spent / 4).min(LONGEST_SLEEP));
        }
    }
}
