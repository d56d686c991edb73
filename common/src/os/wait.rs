//! Waiting on descriptors with a time limit, and ending another thread's wait.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout};
use nix::sys::eventfd::{EfdFlags, EventFd};

fn poll(entries: &mut [PollFd<'_>], timeout: Duration) {
    let milliseconds = PollTimeout::try_from(timeout.as_micros().div_ceil(1000));
    // An interrupted wait leaves every entry not ready.
    let _ = nix::poll::poll(entries, milliseconds.unwrap_or(PollTimeout::MAX));
}

fn is_ready(entry: &PollFd<'_>) -> bool {
    entry.any() != Some(false)
}

/// Which of `fds` can be read or have closed. A signal may end the wait early with none.
pub fn wait_readable(fds: &[BorrowedFd<'_>], timeout: Duration) -> Vec<bool> {
    let mut entries: Vec<_> = fds.iter().map(|&fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
    poll(&mut entries, timeout);
    entries.iter().map(is_ready).collect()
}

pub fn wait_writable(fd: BorrowedFd<'_>, timeout: Duration) -> bool {
    let mut entries = [PollFd::new(fd, PollFlags::POLLOUT)];
    poll(&mut entries, timeout);
    is_ready(&entries[0])
}

pub fn set_nonblocking(fd: BorrowedFd<'_>) -> io::Result<()> {
    let flags = OFlag::from_bits_retain(fcntl(fd, FcntlArg::F_GETFL)?);
    fcntl(fd, FcntlArg::F_SETFL(flags | OFlag::O_NONBLOCK))?;
    Ok(())
}

/// Lets one thread end another's wait on descriptors.
pub(crate) struct Waker(EventFd);

impl Waker {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?))
    }

    pub(crate) fn wake(&self) {
        let _ = self.0.write(1);
    }

    pub(crate) fn clear(&self) {
        let _ = self.0.read();
    }

    /// Sleeps until woken, until `other` can be read, or for `timeout`, and says whether `other`
    /// can be read. It does not allocate, so the loops may use it.
    pub(crate) fn sleep_beside(&self, other: BorrowedFd<'_>, timeout: Duration) -> bool {
        let mut entries = [self.as_fd(), other].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        poll(&mut entries, timeout);
        if is_ready(&entries[0]) {
            self.clear();
        }
        is_ready(&entries[1])
    }
}

impl AsFd for Waker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
