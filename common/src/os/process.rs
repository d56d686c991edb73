//! This process and its children: limits, CPUs, descriptors and ways to end.

use std::io;
use std::mem::zeroed;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::Duration;

use super::check;

pub fn hostname() -> String {
    let mut name = [0; 256];
    // SAFETY: the length passed is the buffer's.
    unsafe { libc::gethostname(name.as_mut_ptr(), name.len()) };
    super::c_text(&name)
}

/// The width of the terminal that standard output or, failing that, standard error goes to.
pub fn terminal_width() -> Option<usize> {
    [libc::STDOUT_FILENO, libc::STDERR_FILENO].into_iter().find_map(|fd| {
        let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
        // SAFETY: `size` is a valid place for the answer.
        unsafe { libc::ioctl(fd, libc::TIOCGWINSZ, &mut size) };
        (size.ws_col > 0).then_some(size.ws_col.into())
    })
}

/// Ends the process without running exit handlers, which a stuck provider could block.
pub fn exit_now(status: i32) -> ! {
    // SAFETY: _exit has no preconditions.
    unsafe { libc::_exit(status) }
}

/// Ends the process as `signal` would have, so that the shell sees it.
pub fn die_by(signal: i32) -> ! {
    // SAFETY: restoring a default action and raising a signal touch no memory of ours.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    exit_now(128 + signal)
}

/// `child` must not have been waited for, or its number may be another process's.
pub(crate) fn send_signal(child: &Child, signal: i32) {
    // SAFETY: kill touches no memory of ours.
    unsafe { libc::kill(child.id() as libc::pid_t, signal) };
}

/// Has the child killed when the thread that starts it ends.
pub fn die_with_parent(command: &mut Command) {
    signal_when_orphaned(command, libc::SIGKILL);
}

/// Gives the child a session of its own, away from the terminal, and SIGTERM when the thread that
/// starts it ends, so that it can still stop what it has started elsewhere.
pub fn detach(command: &mut Command) {
    // SAFETY: the closure makes only an async-signal-safe call.
    unsafe { command.pre_exec(|| check(libc::setsid()).map(drop)) };
    signal_when_orphaned(command, libc::SIGTERM);
}

/// Signals a [`detach`]ed child and all that it started. It must not have been waited for.
pub fn signal_group(child: &Child, signal: i32) {
    // SAFETY: kill touches no memory of ours.
    unsafe { libc::kill(-(child.id() as libc::pid_t), signal) };
}

fn signal_when_orphaned(command: &mut Command, signal: i32) {
    let parent = std::process::id();
    // SAFETY: the closure makes only async-signal-safe calls.
    unsafe {
        command.pre_exec(move || {
            check(libc::prctl(libc::PR_SET_PDEATHSIG, signal as libc::c_ulong))?;
            if libc::getppid() as u32 != parent {
                libc::_exit(1);
            }
            Ok(())
        })
    };
}

/// Keeps a terminal's Ctrl-C from killing the child, while leaving it able to ask for a password.
pub(crate) fn ignore_interrupt(command: &mut Command) {
    // SAFETY: the closure makes only an async-signal-safe call.
    unsafe {
        command.pre_exec(|| {
            libc::signal(libc::SIGINT, libc::SIG_IGN);
            Ok(())
        })
    };
}

/// Leaves `fd` open in the child, under the same number.
pub fn pass_descriptor(command: &mut Command, fd: RawFd) {
    // SAFETY: the closure makes only an async-signal-safe call.
    unsafe { command.pre_exec(move || check(libc::fcntl(fd, libc::F_SETFD, 0)).map(drop)) };
}

/// Takes over a descriptor that the parent left open. Call it before opening anything else.
pub(crate) fn inherited_descriptor(fd: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the duplicate is new, so nothing else owns it; the original is closed only if it
    // is not a standard stream.
    unsafe {
        let copy = check(libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 3))?;
        if fd > 2 {
            libc::close(fd);
        }
        Ok(OwnedFd::from_raw_fd(copy))
    }
}

/// The locked-memory limit in bytes; `None` when there is none.
pub(crate) fn locked_memory_limit() -> Option<u64> {
    let mut limit = libc::rlimit64 { rlim_cur: libc::RLIM64_INFINITY, rlim_max: 0 };
    // SAFETY: `limit` is a valid place for the answer.
    unsafe { libc::getrlimit64(libc::RLIMIT_MEMLOCK, &mut limit) };
    (limit.rlim_cur != libc::RLIM64_INFINITY).then_some(limit.rlim_cur)
}

pub fn raise_descriptor_limit() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is a valid place for the answer.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 {
            limit.rlim_cur = limit.rlim_max;
            libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
        }
    }
}

/// The CPU time that all this process's threads have used.
pub(crate) fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place for the answer.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The CPUs that the calling thread may run on.
pub(crate) fn affinity() -> Vec<usize> {
    // SAFETY: an all-zero set is valid, its size is passed, and every index is inside it.
    unsafe {
        let mut set: libc::cpu_set_t = zeroed();
        libc::sched_getaffinity(0, size_of_val(&set), &mut set);
        (0..libc::CPU_SETSIZE as usize).filter(|&cpu| libc::CPU_ISSET(cpu, &set)).collect()
    }
}

/// Confines the calling thread to `cpus`, which must come from [`affinity`].
pub(crate) fn set_affinity(cpus: &[usize]) -> io::Result<()> {
    // SAFETY: an all-zero set is valid, its size is passed, and CPU_SET checks its index.
    unsafe {
        let mut set: libc::cpu_set_t = zeroed();
        cpus.iter().for_each(|&cpu| libc::CPU_SET(cpu, &mut set));
        check(libc::sched_setaffinity(0, size_of_val(&set), &set)).map(drop)
    }
}
