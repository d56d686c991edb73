//! Child processes: tying their lives to ours, signalling them, and handing them descriptors.
//!
//! What runs between fork and exec makes only async-signal-safe calls.

use std::io;
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{SigHandler, Signal, kill, killpg, signal};
use nix::unistd::{Pid, getppid, setsid};

fn pid_of(child: &Child) -> Pid {
    Pid::from_raw(child.id() as libc::pid_t)
}

/// `child` must not have been waited for, or its number may be another process's.
pub(crate) fn send_signal(child: &Child, signal: i32) {
    let _ = kill(pid_of(child), Signal::try_from(signal).ok());
}

/// Signals a [`detach`]ed child and all that it started. It must not have been waited for.
pub fn signal_group(child: &Child, signal: i32) {
    let _ = killpg(pid_of(child), Signal::try_from(signal).ok());
}

/// Has the child killed when the thread that starts it ends.
pub fn die_with_parent(command: &mut Command) {
    signal_when_orphaned(command, Signal::SIGKILL);
}

/// Gives the child a session of its own, away from the terminal, and SIGTERM when the thread that
/// starts it ends, so that it can still stop what it has started elsewhere.
pub fn detach(command: &mut Command) {
    // SAFETY: the closure makes only an async-signal-safe call.
    unsafe { command.pre_exec(|| Ok(setsid().map(drop)?)) };
    signal_when_orphaned(command, Signal::SIGTERM);
}

fn signal_when_orphaned(command: &mut Command, signal: Signal) {
    let parent = Pid::this();
    let arrange = move || {
        set_pdeathsig(signal)?;
        if getppid() == parent { Ok(()) } else { Err(Errno::ESRCH.into()) }
    };
    // SAFETY: the closure makes only async-signal-safe calls.
    unsafe { command.pre_exec(arrange) };
}

/// Keeps a terminal's Ctrl-C from killing the child, while leaving it able to ask for a password.
pub(crate) fn ignore_interrupt(command: &mut Command) {
    // SAFETY: the closure makes only an async-signal-safe call, which installs no handler.
    unsafe { command.pre_exec(|| Ok(signal(Signal::SIGINT, SigHandler::SigIgn).map(drop)?)) };
}

/// Leaves `fd` open in the child, under the same number.
pub fn pass_descriptor(command: &mut Command, fd: RawFd) {
    // SAFETY: the closure makes only an async-signal-safe call, which at worst fails.
    unsafe {
        command.pre_exec(move || Ok(Errno::result(libc::fcntl(fd, libc::F_SETFD, 0)).map(drop)?))
    };
}

/// A copy of a descriptor that the parent left open.
///
/// The number comes from the command line, so it may be anything. One that is closed on exec
/// cannot have been inherited, and is refused. The original is never closed, only kept from
/// further children.
pub(crate) fn inherited_descriptor(fd: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: these commands take any number, and the copy is new, so nothing else owns it.
    let (original, copy) = unsafe {
        if Errno::result(libc::fcntl(fd, libc::F_GETFD))? & libc::FD_CLOEXEC != 0 {
            return Err(Errno::EBADF.into());
        }
        let copy = Errno::result(libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 3))?;
        (BorrowedFd::borrow_raw(fd), OwnedFd::from_raw_fd(copy))
    };
    if fd > libc::STDERR_FILENO {
        fcntl(original, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    }
    Ok(copy)
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::fd::AsRawFd;

    use super::*;

    #[test]
    fn only_an_inherited_descriptor_is_taken_and_it_is_left_open() {
        let file = File::open("/dev/null").unwrap();
        for not_inherited in [file.as_raw_fd(), -1, RawFd::MAX] {
            assert!(inherited_descriptor(not_inherited).is_err(), "{not_inherited}");
        }
        fcntl(&file, FcntlArg::F_SETFD(FdFlag::empty())).unwrap();
        drop(inherited_descriptor(file.as_raw_fd()).unwrap());
        assert!(file.metadata().is_ok());
        assert!(inherited_descriptor(file.as_raw_fd()).is_err(), "it was taken twice");
    }
}
