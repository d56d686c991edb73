//! The clocks, as plain numbers that threads can share through atomics.

use std::time::Duration;

use nix::time::ClockId;

/// The monotonic clock. It is not read through `Instant`, whose arithmetic costs each round trip
/// of a latency test more than the reading does.
#[inline]
pub(crate) fn now_ns() -> u64 {
    let mut time = std::mem::MaybeUninit::uninit();
    // SAFETY: `time` is a valid place for the answer, and Linux always has this clock.
    let time = unsafe {
        libc::clock_gettime(libc::CLOCK_MONOTONIC, time.as_mut_ptr());
        time.assume_init()
    };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The CPU time that all this process's threads have used.
pub(crate) fn cpu_time() -> Duration {
    ClockId::CLOCK_PROCESS_CPUTIME_ID.now().map(Duration::from).unwrap_or_default()
}
