//! SIGINT and SIGTERM as events in a loop, so that a tool can wind down before it dies of them.
//!
//! They are caught even if they were inherited as ignored, which is how a shell starts the
//! background jobs of a script.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use nix::fcntl::OFlag;
use nix::unistd::pipe2;
use signal_hook::consts::{SIGCHLD, SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

/// SIGINT and SIGTERM, as a descriptor to wait on. It also wakes when a child ends.
pub struct Signals {
    wakeups: File,
    /// The signal's number; 0 for none.
    caught: Arc<AtomicUsize>,
}

impl Signals {
    /// Call this once in a process.
    pub fn catch() -> io::Result<Self> {
        let (wakeups, waker) = pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?;
        let caught = Arc::new(AtomicUsize::new(0));
        // Actions run in the order of their registration, so the number is there at the wake-up.
        for signal in [SIGINT, SIGTERM] {
            flag::register_usize(signal, caught.clone(), signal as usize)?;
        }
        for signal in [SIGINT, SIGTERM, SIGCHLD] {
            low_level::pipe::register(signal, waker.try_clone()?)?;
        }
        Ok(Self { wakeups: wakeups.into(), caught })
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
