//! The operating system's calls that the standard library lacks.

use std::ffi::{CStr, c_int, c_void};
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::atomic::AtomicU32;
use std::{io, mem, ptr};

use crate::Errno;

/// Nanoseconds, as a span or on the monotonic clock that all processes share.
pub(crate) type Nanos = u64;
pub(crate) const MICROSECOND: Nanos = 1_000;
pub(crate) const MILLISECOND: Nanos = 1_000_000;
pub(crate) const SECOND: Nanos = 1_000_000_000;
pub(crate) const NEVER: Nanos = Nanos::MAX;

pub(crate) fn now() -> Nanos {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

/// The global generator would leave a thread's handle for leak checkers to find.
pub(crate) fn random_numbers() -> fastrand::Rng {
    fastrand::Rng::with_seed(now() ^ u64::from(std::process::id()) << 40)
}

/// Sleeps while `word` holds `seen`, until `deadline` at the latest.
pub(crate) fn futex_wait(word: &AtomicU32, seen: u32, deadline: Nanos) {
    let span = deadline.saturating_sub(now()).min(3600 * SECOND);
    let span = libc::timespec { tv_sec: (span / SECOND) as _, tv_nsec: (span % SECOND) as _ };
    // SAFETY: both pointers outlive the call.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAIT, seen, &span) };
}

pub(crate) fn futex_wake(word: &AtomicU32) {
    // SAFETY: the kernel uses only the word's address.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAKE, c_int::MAX) };
}

pub(crate) fn errno() -> Errno {
    io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO)
}

pub(crate) fn set_errno(errno: Errno) {
    // SAFETY: libc returns this thread's errno.
    unsafe { *libc::__errno_location() = errno };
}

pub(crate) fn exit_now(status: c_int) -> ! {
    loop {
        // SAFETY: the call takes no pointer.
        unsafe { libc::syscall(libc::SYS_exit_group, status) };
    }
}

pub(crate) fn hang() -> ! {
    loop {
        std::thread::sleep(std::time::Duration::from_secs(3600));
    }
}

/// Dies of a segmentation fault, leaving no core file.
pub(crate) fn crash() -> ! {
    // SAFETY: the one pointer is to a live value.
    unsafe {
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        libc::signal(libc::SIGSEGV, libc::SIG_DFL);
        libc::raise(libc::SIGSEGV);
    }
    std::process::abort()
}

pub(crate) fn eventfd() -> Result<File, Errno> {
    // SAFETY: the call takes no pointer.
    let fd = unsafe { libc::eventfd(0, libc::EFD_CLOEXEC) };
    // SAFETY: a new descriptor has no other owner.
    if fd < 0 { Err(errno()) } else { Ok(unsafe { File::from_raw_fd(fd) }) }
}

pub(crate) fn is_nonblocking(file: &impl AsRawFd) -> bool {
    // SAFETY: the call takes no pointer.
    unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GETFL) & libc::O_NONBLOCK != 0 }
}

/// The file system and the inode of what a descriptor is open to.
pub(crate) fn identity(fd: c_int) -> Option<(u64, u64)> {
    // SAFETY: zeroes are a valid `stat`, which is writable. libc's `fstat` would be our own.
    unsafe {
        let mut found: libc::stat = mem::zeroed();
        (libc::syscall(libc::SYS_fstat, fd, &mut found) == 0)
            .then_some((found.st_dev, found.st_ino))
    }
}

/// Makes a named pipe that only this user can open.
pub(crate) fn make_fifo(path: &CStr) -> Result<(), Errno> {
    // SAFETY: the path is a C string.
    if unsafe { libc::mkfifo(path.as_ptr(), 0o600) } == 0 { Ok(()) } else { Err(errno()) }
}

/// Sets a descriptor's status flags to none, so that reading it blocks.
pub(crate) fn make_blocking(file: &File) {
    // SAFETY: the call takes no pointer.
    unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETFL, 0) };
}

/// Doubles a pipe's capacity, and says whether that was allowed.
pub(crate) fn grow_pipe(pipe: &File) -> bool {
    // SAFETY: the calls take no pointer.
    unsafe {
        let bytes = libc::fcntl(pipe.as_raw_fd(), libc::F_GETPIPE_SZ);
        libc::fcntl(pipe.as_raw_fd(), libc::F_SETPIPE_SZ, bytes.saturating_mul(2)) > bytes
    }
}

pub(crate) fn wait_readable(file: &impl AsRawFd) {
    let mut entry = libc::pollfd { fd: file.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: `entry` is an array of one.
    unsafe { libc::poll(&mut entry, 1, -1) };
}

/// Takes (`F_SETLK`) or asks after (`F_GETLK`) a lock on one byte; says whether it is held.
pub(crate) fn byte_lock(file: &File, command: c_int, byte: u32) -> bool {
    let mut lock = libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: byte.into(),
        l_len: 1,
        l_pid: 0,
    };
    // SAFETY: `lock` is what both commands take.
    let result = unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) };
    result == 0 && c_int::from(lock.l_type) != libc::F_UNLCK
}

pub(crate) fn page_size() -> u64 {
    // SAFETY: the call takes no pointer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

pub(crate) fn is_mapped(page: u64, bytes: u64) -> bool {
    // SAFETY: this advice changes no contents, and fails on a hole.
    unsafe { libc::madvise(page as *mut c_void, bytes as usize, libc::MADV_NORMAL) == 0 }
}

/// Whether any page of a range is mapped and cannot be written.
pub(crate) fn has_read_only_page(page: u64, bytes: u64) -> bool {
    let is_barred = |line: &str| {
        let (range, rights) = line.split_once(' ')?;
        let (start, end) = range.split_once('-')?;
        let [start, end] = [start, end].map(|hex| u64::from_str_radix(hex, 16).ok());
        Some(start?.max(page) < end?.min(page + bytes) && rights.get(1..2)? != "w")
    };
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    String::from_utf8_lossy(&maps).lines().any(|line| is_barred(line) == Some(true))
}

/// Whether the kernel has a page behind `address` now.
pub(crate) fn is_resident(address: u64) -> bool {
    let (page, mut state) = (address - address % page_size(), 0);
    // SAFETY: the range is one page, and `state` has room for that.
    unsafe { libc::mincore(page as *mut c_void, 1, &mut state) == 0 && state & 1 == 1 }
}

pub(crate) fn memlock_limit() -> u64 {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is writable.
    unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) };
    limit.rlim_cur
}

/// The function that one of the simulator's own hides from the program.
pub(crate) fn hidden_function(name: &CStr) -> *mut c_void {
    // SAFETY: the name is a C string.
    unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) }
}

pub(crate) enum Signals {
    All,
    Alarm,
}

/// Holds signals back from this thread for the length of a call. This allocates nothing.
pub(crate) fn with_blocked<T>(signals: Signals, call: impl FnOnce() -> T) -> T {
    // SAFETY: zeroes are an empty set of signals, and both sets outlive the calls.
    unsafe {
        let [mut blocked, mut before]: [libc::sigset_t; 2] = mem::zeroed();
        match signals {
            Signals::All => libc::sigfillset(&mut blocked),
            Signals::Alarm => libc::sigaddset(&mut blocked, libc::SIGALRM),
        };
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
        let outcome = call();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        outcome
    }
}

/// A thread that takes none of the program's signals, and leaves nothing on the heap once joined.
pub(crate) struct Thread(libc::pthread_t);

impl Thread {
    pub(crate) fn spawn(body: extern "C" fn(*mut c_void) -> *mut c_void) -> Result<Self, Errno> {
        let mut id = 0;
        // SAFETY: `id` is writable, and the other pointers may be null.
        let create =
            || unsafe { libc::pthread_create(&mut id, ptr::null(), body, ptr::null_mut()) };
        let errno = with_blocked(Signals::All, create);
        if errno == 0 { Ok(Self(id)) } else { Err(errno) }
    }

    pub(crate) fn join(self) {
        // SAFETY: the thread is joinable, and `self` is consumed.
        unsafe { libc::pthread_join(self.0, ptr::null_mut()) };
    }
}

/// Asks for exact timers and a short time slice, with which Linux 6.12 and later let this thread
/// preempt a spinning one as soon as it wakes. Failure only costs time.
pub(crate) fn wake_promptly() {
    // SAFETY: zeroes are a valid `sched_attr`, which the kernel only reads.
    unsafe {
        let mut attr: libc::sched_attr = mem::zeroed();
        attr.size = size_of::<libc::sched_attr>() as u32;
        attr.sched_nice = libc::getpriority(libc::PRIO_PROCESS, 0);
        attr.sched_runtime = 100 * MICROSECOND;
        // Valgrind checks the length of the newest layout, which is longer.
        libc::syscall(libc::SYS_sched_setattr, 0, &[attr, mem::zeroed()], 0);
        libc::prctl(libc::PR_SET_TIMERSLACK, 1usize, 0usize, 0usize, 0usize);
        libc::prctl(libc::PR_SET_NAME, c"rdma-sim".as_ptr(), 0usize, 0usize, 0usize);
    }
}
