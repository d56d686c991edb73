//! The few calls of libc that the simulator stands in front of.
//!
//! Every program under the simulator makes them, so each goes straight to the kernel unless it
//! concerns a device. `open` and `ioctl` take their last argument in the same register as a
//! function with a fixed list does.

use std::ffi::{CStr, c_char, c_int, c_long, c_ulong, c_void};

use crate::config::{Device, Node, config, has_real_adapters};
use crate::work::array;
use crate::{Errno, adapter, cm, ethtool, gpu, interfaces, netlink, os, provider};

/// Keeps the counters exact however a process chooses to end.
#[unsafe(no_mangle)]
extern "C" fn _exit(status: c_int) -> ! {
    adapter::leave_fabric();
    os::exit_now(status)
}

/// What is at a path in /dev/infiniband.
enum Found {
    Nothing,
    Verbs(&'static Device),
    RdmaCm,
}

/// `None` for a path that is not one of the nodes'.
fn node(path: *const c_char) -> Option<Found> {
    // SAFETY: a path that is not null is a C string.
    let text = (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) }.to_str().ok())??;
    let name = text.strip_prefix("/dev/infiniband/").filter(|_| !has_real_adapters())?;
    let host = &config().host;
    if name == "rdma_cm" {
        return Some(if host.has_rdma_cm { Found::RdmaCm } else { Found::Nothing });
    }
    let index = name.strip_prefix("uverbs")?.parse().ok();
    let device = index.and_then(|index: usize| host.devices.get(index));
    Some(device.filter(|device| device.node == Node::Present).map_or(Found::Nothing, Found::Verbs))
}

/// Has /dev/null stand for a device's node, and nothing for a node that is missing.
fn redirect(path: *const c_char) -> *const c_char {
    match node(path) {
        None => path,
        Some(Found::Nothing) => c"/proc/self/no-such-node".as_ptr(),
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

/// The same, for a library that was built against a glibc before 2.33.
#[unsafe(no_mangle)]
extern "C" fn __xstat(_version: c_int, path: *const c_char, into: *mut c_void) -> c_int {
    stat(path, into)
}

#[unsafe(no_mangle)]
extern "C" fn access(path: *const c_char, mode: c_int) -> c_int {
    // SAFETY: the kernel checks the caller's pointer.
    unsafe { libc::syscall(libc::SYS_faccessat, libc::AT_FDCWD, redirect(path), mode) as c_int }
}

#[unsafe(no_mangle)]
extern "C" fn open(path: *const c_char, flags: c_int, mode: libc::mode_t) -> c_int {
    match node(path) {
        Some(Found::Verbs(device)) if has_provider() => minus_one_on_error(provider::open(device)),
        Some(Found::RdmaCm) => minus_one_on_error(cm::open()),
        // SAFETY: the kernel checks the caller's pointer.
        _ => unsafe { libc::openat(libc::AT_FDCWD, redirect(path), flags, mode) },
    }
}

/// If RDMA netlink answered, the real libraries would list this machine's own devices. They ask
/// for a raw socket, so only a datagram socket is answered.
#[unsafe(no_mangle)]
extern "C" fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int {
    if (domain, protocol) == (libc::AF_NETLINK, libc::NETLINK_RDMA) && !has_real_adapters() {
        let is_datagram = kind & !libc::SOCK_CLOEXEC == libc::SOCK_DGRAM;
        let opened = if is_datagram { netlink::open() } else { Err(libc::EPROTONOSUPPORT) };
        return minus_one_on_error(opened);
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
    if request == libc::SIOCETHTOOL && !has_real_adapters() {
        // SAFETY: this request's argument names an interface, and points to a command.
        if let Some(result) = unsafe { ethtool::ioctl(argument.cast()) } {
            return minus_one_on_error(result.map(|()| 0));
        }
    }
    // SAFETY: the kernel checks the caller's pointer.
    unsafe { libc::syscall(libc::SYS_ioctl, fd, request, argument) as c_int }
}

/// A device's pages are plain memory. The kernel refuses to map /dev/null, which gives it away.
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
    if !is_refused || !has_provider() {
        return mapped;
    }
    match provider::mapping(fd) {
        Some(provider::Mapping::File(file)) => map(flags, file, offset),
        Some(provider::Mapping::Blank) if access == libc::PROT_WRITE => {
            let page = map(libc::MAP_SHARED | libc::MAP_ANONYMOUS, -1, 0);
            provider::watch_doorbells(page);
            page
        }
        _ => mapped,
    }
}

/// librdmacm insists that its node be a character device, and here it is a pipe.
#[unsafe(no_mangle)]
extern "C" fn fstat(fd: c_int, into: *mut libc::stat) -> c_int {
    // SAFETY: the kernel checks the caller's pointer, and has filled it if it returns zero.
    unsafe {
        let result = libc::syscall(libc::SYS_fstat, fd, into) as c_int;
        if result == 0 && (*into).st_mode & libc::S_IFMT == libc::S_IFIFO && cm::is_channel(fd) {
            (*into).st_mode ^= libc::S_IFIFO ^ libc::S_IFCHR;
        }
        result
    }
}

/// The same, for a library that was built against a glibc before 2.33.
#[unsafe(no_mangle)]
extern "C" fn __fxstat(_version: c_int, fd: c_int, into: *mut libc::stat) -> c_int {
    fstat(fd, into)
}

unsafe extern "C" {
    /// glibc's `write`, under the other name that it has.
    fn __write(fd: c_int, bytes: *const u8, count: usize) -> isize;
}

/// rdma_cm takes its commands by `write`. A channel is open only for reading, which gives it away.
#[unsafe(no_mangle)]
extern "C" fn write(fd: c_int, bytes: *const u8, count: usize) -> isize {
    // SAFETY: the kernel checks the caller's pointer.
    let written = unsafe { __write(fd, bytes, count) };
    if written >= 0 || os::errno() != libc::EBADF || !cm::is_channel(fd) {
        return written;
    }
    // SAFETY: the program passes a command of that length, with room for the answer that it names.
    let result = unsafe { cm::command(fd, array(bytes, count)) };
    minus_one_on_error(result.map(|()| count as c_int)) as isize
}

/// Lists the host's interfaces after this machine's own. glibc frees its list as one block, and
/// so leaves the others alone.
#[unsafe(no_mangle)]
extern "C" fn getifaddrs(list: *mut *mut libc::ifaddrs) -> c_int {
    let real = os::hidden_function(c"getifaddrs");
    let real: extern "C" fn(*mut *mut libc::ifaddrs) -> c_int = operation!(real);
    if real(list) != 0 {
        return -1;
    }
    if has_real_adapters() {
        return 0;
    }
    // SAFETY: glibc has made a list there.
    unsafe {
        let mut link = *list;
        while let Some(entry) = link.as_mut() {
            link = entry.ifa_next;
            if link.is_null() {
                entry.ifa_next = interfaces::list();
            }
        }
    }
    0
}

/// For a GPU's library it gives the program's own handle, through which the stand-ins are found.
#[unsafe(no_mangle)]
extern "C" fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void {
    let real = os::hidden_function(c"dlopen");
    let real: extern "C" fn(*const c_char, c_int) -> *mut c_void = operation!(real);
    // SAFETY: a name that is not null is a C string.
    let text = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) });
    match text.map_or(gpu::Library::Real, gpu::library) {
        gpu::Library::Real => real(name, flags),
        gpu::Library::StandIn => real(std::ptr::null(), flags),
        gpu::Library::Missing => {
            let nowhere = [b"/proc/self/", text.unwrap_or_default().to_bytes_with_nul()].concat();
            real(nowhere.as_ptr().cast(), flags)
        }
    }
}
