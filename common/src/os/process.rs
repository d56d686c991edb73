//! This process: its host, terminal, limits and CPUs, and its ways to end.

use std::io;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{Pid, gethostname};
use signal_hook::low_level;

const THIS_THREAD: Pid = Pid::from_raw(0);

pub fn hostname() -> String {
    gethostname().unwrap_or_default().to_string_lossy().into_owned()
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
    low_level::exit(status)
}

/// Ends the process as `signal` would have, so that the shell sees it.
pub fn die_by(signal: i32) -> ! {
    let _ = low_level::emulate_default_handler(signal);
    exit_now(128 + signal)
}

pub fn raise_descriptor_limit() {
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    }
}

/// The CPUs that the calling thread may run on.
pub(crate) fn affinity() -> Vec<usize> {
    let set = sched_getaffinity(THIS_THREAD).unwrap_or_default();
    (0..CpuSet::count()).filter(|&cpu| set.is_set(cpu) == Ok(true)).collect()
}

/// Confines the calling thread to `cpus`.
pub(crate) fn set_affinity(cpus: &[usize]) -> io::Result<()> {
    let mut set = CpuSet::new();
    for &cpu in cpus {
        set.set(cpu)?;
    }
    Ok(sched_setaffinity(THIS_THREAD, &set)?)
}
