//! Waiting in a way that a busy or suspended host cannot turn into a verdict.

use std::thread::sleep;
use std::time::Duration;

use super::finding::Probed;
use super::trace;
use crate::supervise::RunningTime;

/// How long to watch for something that should not happen. If it comes later it is only missed.
pub const SETTLE: Duration = Duration::from_millis(10);

const LOOKS_WITHOUT_SLEEP: u32 = 16;
const LONGEST_SLEEP: Duration = Duration::from_millis(1);

/// Whether `done` became true within `limit`. It is always asked once more after the time is up.
pub fn until(limit: Duration, mut done: impl FnMut() -> Probed<bool>) -> Probed<bool> {
    let (mut waited, mut looks) = (RunningTime::new(), 0);
    loop {
        let spent = waited.spent();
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
