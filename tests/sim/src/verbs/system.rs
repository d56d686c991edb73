//! The few calls of libc that the simulator stands in front of.

use std::ffi::{CStr, c_char, c_int, c_void};

use crate::config::config;
use crate::{adapter, os};

/// Keeps the counters exact however a process chooses to end.
#[unsafe(no_mangle)]
extern "C" fn _exit(status: c_int) -> ! {
    adapter::leave_fabric();
    os::exit_now(status)
}

/// Has /dev/null stand for a device's node, and nothing for a node that is missing.
fn redirect(path: *const c_char) -> *const c_char {
    // SAFETY: a path that is not null is a C string.
    let text = (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) }.to_str().ok());
    let Some(node) = text.flatten().and_then(|text| text.strip_prefix("/dev/infiniband/uverbs"))
    else {
        return path;
    };
    let host = &config().host;
    let exists =
        host.has_nodes && node.parse().is_ok_and(|index: usize| index < host.devices.len());
    if exists { c"/dev/null" } else { c"/proc/self/no-such-node" }.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn statx(
    at: c_int,
    path: *const c_char,
    flags: c_int,
    mask: u32,
    into: *mut c_void,
) -> c_int {
    // SAFETY: the kernel checks the caller's pointers.
    unsafe { libc::syscall(libc::SYS_statx, at, redirect(path), flags, mask, into) as c_int }
}

#[unsafe(no_mangle)]
extern "C" fn access(path: *const c_char, mode: c_int) -> c_int {
    // SAFETY: the kernel checks the caller's pointer.
    unsafe { libc::syscall(libc::SYS_faccessat, libc::AT_FDCWD, redirect(path), mode) as c_int }
}
