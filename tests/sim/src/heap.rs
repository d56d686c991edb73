//! Keeps SIGALRM out of the simulator's calls to malloc.
//!
//! perftest's handler for it opens a file, which allocates. That is safe beside a real provider,
//! which allocates nothing to post or poll. The simulator does, and the handler would wait for ever
//! for the lock of the call that it interrupted. Only a program that sets an alarm pays for this.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::c_uint;
use std::sync::OnceLock;

use crate::os::{self, Signals};

/// libc's `alarm`, once the program has called it.
static ALARM: OnceLock<extern "C" fn(c_uint) -> c_uint> = OnceLock::new();

#[unsafe(no_mangle)]
extern "C" fn alarm(seconds: c_uint) -> c_uint {
    let real = ALARM.get_or_init(|| operation!(os::hidden_function(c"alarm")));
    real(seconds)
}

fn with_alarm_blocked<T>(call: impl FnOnce() -> T) -> T {
    if ALARM.get().is_some() { os::with_blocked(Signals::Alarm, call) } else { call() }
}

struct Heap;

#[global_allocator]
static HEAP: Heap = Heap;

// SAFETY: each call goes to the system's allocator, with the caller's own arguments.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        with_alarm_blocked(|| unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        with_alarm_blocked(|| unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        with_alarm_blocked(|| unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        with_alarm_blocked(|| unsafe { System.dealloc(block, layout) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_blocked() -> bool {
        // SAFETY: the set outlives the calls, which change nothing else.
        unsafe {
            let mut mask = std::mem::zeroed();
            libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null_mut(), &mut mask);
            libc::sigismember(&mask, libc::SIGALRM) == 1
        }
    }

    #[test]
    fn the_signal_is_held_back_only_after_alarm_and_only_for_the_call() {
        assert!(!with_alarm_blocked(is_blocked));
        alarm(0);
        assert!(with_alarm_blocked(is_blocked));
        assert!(!is_blocked());
    }
}
