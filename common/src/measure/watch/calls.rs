//! Following the set-up and teardown calls: each is progress, and one that hangs can be named.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::lock;
use crate::host::diagnose;
use crate::verbs::{self, Call};
use crate::{Failure, Result, text};

static PROGRESS: AtomicU64 = AtomicU64::new(0);
static CURRENT: Mutex<Option<&'static str>> = Mutex::new(None);

pub(super) fn follow() {
    verbs::observe(|call| {
        progress();
        match call {
            Call::Entered { verb, .. } => *lock(&CURRENT) = Some(verb),
            Call::Returned { verb, error } => {
                *lock(&CURRENT) = None;
                let releases = ["_destroy_", "_dealloc_", "_dereg_", "_detach_", "_close_"];
                if let Some(error) =
                    error.filter(|_| releases.iter().any(|part| verb.contains(part)))
                {
                    text::warn(error);
                }
            }
        }
    });
}

pub(super) fn progress() {
    PROGRESS.fetch_add(1, Relaxed);
}

pub(super) fn count() -> u64 {
    PROGRESS.load(Relaxed)
}

/// The failure to report if a call is under way and has been for `waited`.
pub(super) fn stuck(waited: Duration) -> Option<Failure> {
    let verb = (*lock(&CURRENT))?;
    let failure = Failure::broke(format!("{verb} has not returned after {waited:?}"));
    Some(failure.remedy("the driver or the device is hung: see the kernel's log (dmesg)"))
}

/// Runs a few verbs calls where there is no watcher, and names the one that does not return.
pub(crate) fn within_deadline(
    limit: Duration,
    calls: impl FnOnce() -> Result<()> + Send + 'static,
) -> Result<()> {
    follow();
    diagnose::within(limit, calls)
        .map_err(|failure| stuck(limit).unwrap_or(failure).during("finding a port"))
}
