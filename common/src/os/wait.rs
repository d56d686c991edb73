//! Waiting with a deadline: on descriptors, other threads and signals.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::time::Duration;

use super::check;

/// The monotonic clock. `Instant` would do, but costs the latency loops more.
#[inline(always)]
pub(crate) fn now_ns() -> u64 {
    let mut time = std::mem::MaybeUninit::uninit();
    // SAFETY: `time` is a valid place for the answer, and Linux always has this clock.
    let time = unsafe {
        libc::clock_gettime(libc::CLOCK_MONOTONIC, time.as_mut_ptr());
        time.assume_init()
    };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

fn poll(entries: &mut [libc::pollfd], timeout: Duration) {
    let milliseconds = timeout.as_micros().div_ceil(1000).min(i32::MAX as u128) as i32;
    // SAFETY: the length passed is the slice's.
    unsafe { libc::poll(entries.as_mut_ptr(), entries.len() as libc::nfds_t, milliseconds) };
}

/// Which of `fds` can be read or have closed. A signal may end the wait early with none.
pub fn wait_readable(fds: &[BorrowedFd<'_>], timeout: Duration) -> Vec<bool> {
    let entry =
        |fd: &BorrowedFd<'_>| libc::pollfd { fd: fd.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    let mut entries: Vec<_> = fds.iter().map(entry).collect();
    poll(&mut entries, timeout);
    entries.iter().map(|entry| entry.revents != 0).collect()
}

pub fn wait_writable(fd: BorrowedFd<'_>, timeout: Duration) -> bool {
    let mut entry = [libc::pollfd { fd: fd.as_raw_fd(), events: libc::POLLOUT, revents: 0 }];
    poll(&mut entry, timeout);
    entry[0].revents != 0
}

pub fn set_nonblocking(fd: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: these two commands only change the flags of a descriptor that is open.
    unsafe {
        let flags = check(libc::fcntl(fd.as_raw_fd(), libc::F_GETFL))?;
        check(libc::fcntl(fd.as_raw_fd(), libc::F_SETFL, flags | libc::O_NONBLOCK)).map(drop)
    }
}

/// Lets one thread end another's wait on descriptors.
pub(crate) struct Waker(File);

impl Waker {
    pub(crate) fn new() -> io::Result<Self> {
        // SAFETY: the descriptor is new, so nothing else owns it.
        unsafe {
            let fd = check(libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK))?;
            Ok(Self(File::from_raw_fd(fd)))
        }
    }

    pub(crate) fn wake(&self) {
        let _ = (&self.0).write(&1u64.to_ne_bytes());
    }

    pub(crate) fn clear(&self) {
        let _ = (&self.0).read(&mut [0; 8]);
    }

    /// Sleeps until woken, until `other` can be read, or for `timeout`, and says whether `other`
    /// can be read. It does not allocate, so the loops may use it.
    pub(crate) fn sleep_beside(&self, other: BorrowedFd<'_>, timeout: Duration) -> bool {
        let entry = |fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
        let mut entries = [entry(self.0.as_raw_fd()), entry(other.as_raw_fd())];
        poll(&mut entries, timeout);
        if entries[0].revents != 0 {
            self.clear();
        }
        entries[1].revents != 0
    }
}

impl AsFd for Waker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

static CAUGHT: AtomicI32 = AtomicI32::new(0);
static SIGNAL_WAKER: AtomicI32 = AtomicI32::new(-1);

extern "C" fn note_signal(signal: libc::c_int) {
    if signal != libc::SIGCHLD {
        CAUGHT.store(signal, SeqCst);
    }
    // SAFETY: write is async-signal-safe, the descriptor is never closed, and errno is put back.
    unsafe {
        let errno = *libc::__errno_location();
        libc::write(SIGNAL_WAKER.load(SeqCst), 1u64.to_ne_bytes().as_ptr().cast(), 8);
        *libc::__errno_location() = errno;
    }
}

/// SIGINT and SIGTERM, as a descriptor to wait on. It also wakes when a child ends.
pub struct Signals(&'static Waker);

impl Signals {
    /// Call this once in a process.
    pub fn catch() -> io::Result<Self> {
        let waker = Box::leak(Box::new(Waker::new()?));
        SIGNAL_WAKER.store(waker.0.as_raw_fd(), SeqCst);
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGCHLD] {
            // SAFETY: an all-zero action is valid, and the handler is async-signal-safe.
            unsafe {
                let mut action: libc::sigaction = std::mem::zeroed();
                action.sa_sigaction = note_signal as extern "C" fn(libc::c_int) as usize;
                action.sa_flags = libc::SA_RESTART;
                check(libc::sigaction(signal, &action, std::ptr::null_mut()))?;
            }
        }
        Ok(Self(waker))
    }

    /// The SIGINT or SIGTERM that has come since the last call.
    pub fn take(&self) -> Option<i32> {
        self.0.clear();
        Some(CAUGHT.swap(0, SeqCst)).filter(|&signal| signal != 0)
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
