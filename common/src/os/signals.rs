//! SIGINT and SIGTERM as events in a loop, so that a tool can wind down before it dies of them.
//!
//! They are obeyed even if they were inherited as ignored, which is how a shell starts the
//! background jobs of a script. The loop may itself be blocked, as in a write to a full pipe, so a
//! thread that does nothing else ends the process when the time to wind down is over.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use nix::fcntl::OFlag;
use nix::sys::signal::{SigHandler, SigSet, Signal};
use nix::unistd::pipe2;
use signal_hook::consts::{SIGCHLD, SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

use super::process::die_by;
use super::wait::wait_readable;

/// From a signal to the end of the process, whatever it is doing.
pub const LONGEST_WIND_DOWN: Duration = Duration::from_millis(850);

/// Has SIGINT and SIGTERM end the process, however they were inherited. A tool calls this first.
pub(crate) fn obey_signals() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        // SAFETY: this installs no handler.
        let _ = unsafe { nix::sys::signal::signal(signal, SigHandler::SigDfl) };
        let _ = SigSet::from(signal).thread_unblock();
    }
}

/// Whether this process ignores `signal`, as one that nohup started does SIGHUP.
pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: zeroes are a valid action, and without a new one the call only writes the old.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// SIGINT and SIGTERM, as a descriptor to wait on. It also wakes when a child ends.
pub struct Signals {
    wakeups: File,
    /// The signal's number; 0 for none.
    caught: Arc<AtomicUsize>,
}

impl Signals {
    /// Call this once in a process. It dies of either signal within a second, at the latest.
    pub fn catch() -> io::Result<Self> {
        let (signals, waker) = Self::register()?;
        low_level::pipe::register(SIGCHLD, waker)?;
        let (last_resort, _) = Self::register()?;
        thread::Builder::new().spawn(move || last_resort.end_the_process_in_time())?;
        Ok(signals)
    }

    fn register() -> io::Result<(Self, OwnedFd)> {
        let (wakeups, waker) = pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?;
        let caught = Arc::new(AtomicUsize::new(0));
        // Actions run in the order of their registration, so the number is there at the wake-up.
        for signal in [SIGINT, SIGTERM] {
            flag::register_usize(signal, caught.clone(), signal as usize)?;
            low_level::pipe::register(signal, waker.try_clone()?)?;
        }
        Ok((Self { wakeups: wakeups.into(), caught }, waker))
    }

    fn end_the_process_in_time(&self) {
        loop {
            wait_readable(&[self.as_fd()], Duration::MAX);
            if let Some(signal) = self.take() {
                thread::sleep(LONGEST_WIND_DOWN);
                die_by(signal);
            }
        }
    }

    /// The SIGINT or SIGTERM that has come since the last call.
    pub fn take(&self) -> Option<i32> {
        while let Ok(1..) = (&self.wakeups).read(&mut [0; 64]) {}
        match self.caught.swap(0, SeqCst) {
            0 => None,
            signal => Some(signal as i32),
        }
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.wakeups.as_fd()
    }
}
