//! The few calls of libc that the simulator stands in front of.
//!
//! Every program under the simulator makes them, so each goes straight to the kernel unless it
//! concerns a device. `open` and `ioctl` take their last argument in the same register as a
//! function with a fixed list does.

use std::ffi::{CStr, c_char, c_int, c_long, c_ulong, c_void};

use crate::config::{Device, config};
use crate::{Errno, adapter, os, provider};

/// Keeps the counters exact however a process chooses to end.
#[unsafe(no_mangle)]
extern "C" fn _exit(status: c_int) -> ! {
    adapter::leave_fabric();
    os::exit_now(status)
}

enum Node {
    Missing,
    Verbs(&'static Device),
}

/// What a path names, if it is among the devices' nodes.
fn node(path: *const c_char) -> Option<Node> {
    // SAFETY: a path that is not null is a C string.
    let text = (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) }.to_str().ok())??;
    let index = text.strip_prefix("/dev/infiniband/uverbs")?;
    let host = &config().host;
    let device = index.parse().ok().and_then(|index: usize| host.devices.get(index));
    Some(device.filter(|_| host.has_nodes).map_or(Node::Missing, Node::Verbs))
}

/// Has /dev/null stand for a device's node, and nothing for a node that is missing.
fn redirect(path: *const c_char) -> *const c_char {
    match node(path) {
        None => path,
        Some(Node::Missing) => c"/proc/self/no-such-node".as_ptr(),
        Some(_) => c"/dev/null".as_ptr(),
    }
}

fn has_provider() -> bool {
    config().host.provider.is_some()
}

fn minus_one_on_error(result: Result<c_int, Errno>) -> c_int {
    result.inspect_err(|&errno| os::set_errno(errno)).unwrap_or(-1)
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
extern "C" fn stat(path: *const c_char, into: *mut c_void) -> c_int {
    let at = libc::AT_FDCWD;
    // SAFETY: the kernel checks the caller's pointers.
    unsafe { libc::syscall(libc::SYS_newfstatat, at, redirect(path), into, 0) as c_int }
}

#[unsafe(no_mangle)]
extern "C" fn access(path: *const c_char, mode: c_int) -> c_int {
    // SAFETY: the kernel checks the caller's pointer.
    unsafe { libc::syscall(libc::SYS_faccessat, libc::AT_FDCWD, redirect(path), mode) as c_int }
}

#[unsafe(no_mangle)]
extern "C" fn open(path: *const c_char, flags: c_int, mode: libc::mode_t) -> c_int {
    match node(path) {
        Some(Node::Verbs(device)) if has_provider() => minus_one_on_error(provider::open(device)),
        // SAFETY: the kernel checks the caller's pointer.
        _ => unsafe { libc::openat(libc::AT_FDCWD, redirect(path), flags, mode) },
    }
}

/// If RDMA netlink answered, the real libraries would list this machine's own devices.
#[unsafe(no_mangle)]
extern "C" fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int {
    if (domain, protocol) == (libc::AF_NETLINK, libc::NETLINK_RDMA) {
        return minus_one_on_error(Err(libc::EPROTONOSUPPORT));
    }
    // SAFETY: the call takes no pointer.
    unsafe { libc::syscall(libc::SYS_socket, domain, kind, protocol) as c_int }
}

#[unsafe(no_mangle)]
extern "C" fn ioctl(fd: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
    if request == provider::VERBS_IOCTL && has_provider() {
        // SAFETY: this request's argument is a header with its attributes.
        return minus_one_on_error(unsafe { provider::ioctl(fd, argument) }.map(|()| 0));
    }
    // SAFETY: the kernel checks the caller's pointer.
    unsafe { libc::syscall(libc::SYS_ioctl, fd, request, argument) as c_int }
}

/// A doorbell page is plain memory. The kernel refuses to map /dev/null, which gives it away.
#[unsafe(no_mangle)]
extern "C" fn mmap(
    at: *mut c_void,
    bytes: usize,
    access: c_int,
    flags: c_int,
    fd: c_int,
    offset: libc::off_t,
) -> *mut c_void {
    let map = |flags: c_int, fd: c_int, offset: libc::off_t| {
        let [access, flags, fd] = [access, flags, fd].map(c_long::from);
        // SAFETY: the place is the caller's choice.
        unsafe {
            libc::syscall(libc::SYS_mmap, at, bytes, access, flags, fd, offset) as *mut c_void
        }
    };
    let mapped = map(flags, fd, offset);
    let is_refused = mapped == libc::MAP_FAILED && os::errno() == libc::ENODEV;
    if is_refused && access == libc::PROT_WRITE && has_provider() && provider::is_open(fd) {
        return map(libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0);
    }
    mapped
}
