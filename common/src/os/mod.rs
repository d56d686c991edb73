//! The few operating system calls that the standard library lacks.

#[cfg(all(panic = "abort", target_env = "gnu", not(target_feature = "crt-static")))]
mod backtrace;
mod board;
mod net;
mod process;
mod wait;

pub(crate) use board::Board;
pub(crate) use net::{interface_addresses, interface_name};
pub(crate) use process::{affinity, cpu_time, ignore_interrupt, set_affinity};
pub use process::{detach, pass_descriptor, raise_descriptor_limit, signal_group, terminal_width};
pub use process::{die_by, die_with_parent, exit_now, hostname};
pub(crate) use process::{inherited_descriptor, locked_memory_limit, send_signal};
pub use wait::{Signals, set_nonblocking, wait_readable, wait_writable};
pub(crate) use wait::{Waker, now_ns};

fn check(result: libc::c_int) -> std::io::Result<libc::c_int> {
    if result < 0 { Err(std::io::Error::last_os_error()) } else { Ok(result) }
}

/// The text in a C array, which need not end in a NUL.
pub(crate) fn c_text(array: &[libc::c_char]) -> String {
    let bytes = array.iter().map(|c| c.to_ne_bytes()[0]).take_while(|&byte| byte != 0);
    String::from_utf8_lossy(&bytes.collect::<Vec<_>>()).into_owned()
}
