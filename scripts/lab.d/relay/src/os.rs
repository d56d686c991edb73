//! The few Linux calls that the standard library lacks.

use std::ffi::{c_int, c_short, c_ulong};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

const SIGHUP: u8 = 1;
const SIGINT: u8 = 2;
const SIGQUIT: u8 = 3;
pub(crate) const SIGKILL: u8 = 9;
const SIGUSR1: u8 = 10;
const SIGUSR2: u8 = 12;
const SIGTERM: u8 = 15;
const SIGCONT: u8 = 18;
pub(crate) const SIGSTOP: u8 = 19;
pub(crate) const SIGTSTP: u8 = 20;
const FORWARDED: [u8; 8] = [SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGTERM, SIGCONT, SIGTSTP];

const SIG_BLOCK: c_int = 0;
const SIG_UNBLOCK: c_int = 1;
const SIG_DFL: usize = 0;
const POLLIN: c_short = 1;
const PR_SET_DUMPABLE: c_int = 4;

#[repr(C)]
struct PollFd {
    fd: c_int,
    events: c_short,
    revents: c_short,
}

type SignalSet = [u64; 16];

unsafe extern "C" {
    safe fn kill(pid: c_int, signal: c_int) -> c_int;
    safe fn raise(signal: c_int) -> c_int;
    safe fn sigprocmask(how: c_int, set: &SignalSet, old: Option<&mut SignalSet>) -> c_int;
    safe fn sigwait(set: &SignalSet, signal: &mut c_int) -> c_int;
    fn signal(signal: c_int, handler: usize) -> usize;
    fn prctl(option: c_int, ...) -> c_int;
    fn poll(fds: *mut PollFd, count: c_ulong, timeout: c_int) -> c_int;
}

fn set_of(signals: &[u8]) -> SignalSet {
    let mut set = [0; 16];
    set[0] = signals.iter().map(|signal| 1 << (signal - 1)).sum();
    set
}

/// Keeps the forwarded signals for [`next_signal`]. Call it before starting a thread.
pub(crate) fn hold_signals() {
    sigprocmask(SIG_BLOCK, &set_of(&FORWARDED), None);
}

pub(crate) fn next_signal() -> u8 {
    let mut signal = 0;
    sigwait(&set_of(&FORWARDED), &mut signal);
    signal as u8
}

pub(crate) fn signal_group(leader: u32, signal: u8) {
    kill(-(leader as c_int), signal.into());
}

/// Ends this process by a signal, with no core file.
pub(crate) fn die_of(number: u8) {
    // SAFETY: neither call is given a pointer, and the default action needs no handler.
    unsafe {
        prctl(PR_SET_DUMPABLE, 0 as c_ulong);
        signal(number.into(), SIG_DFL);
    }
    sigprocmask(SIG_UNBLOCK, &set_of(&[number]), None);
    raise(number.into());
}

/// Waits until a read of one of the descriptors would not block, and says of which.
pub(crate) fn wait_readable<const N: usize>(fds: [Option<BorrowedFd>; N]) -> [bool; N] {
    let mut fds =
        fds.map(|fd| PollFd { fd: fd.map_or(-1, |fd| fd.as_raw_fd()), events: POLLIN, revents: 0 });
    // SAFETY: the array holds N entries.
    while unsafe { poll(fds.as_mut_ptr(), N as c_ulong, -1) } < 0
        && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
    {}
    fds.map(|fd| fd.revents != 0)
}
