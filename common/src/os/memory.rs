//! This machine's units of memory, and how much of it the process may pin.

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

fn configured(name: libc::c_int) -> Option<usize> {
    // SAFETY: the call has no preconditions.
    usize::try_from(unsafe { libc::sysconf(name) }).ok().filter(|size| size.is_power_of_two())
}

pub(crate) fn page_size() -> Option<usize> {
    configured(libc::_SC_PAGESIZE)
}

/// Some machines do not say.
pub(crate) fn cache_line() -> Option<usize> {
    configured(libc::_SC_LEVEL1_DCACHE_LINESIZE)
}

/// The locked-memory limit in bytes; `None` when there is none.
#[allow(clippy::useless_conversion, reason = "the type is narrower on 32-bit hosts")]
pub(crate) fn locked_memory_limit() -> Option<u64> {
    let (limit, _) = getrlimit(Resource::RLIMIT_MEMLOCK).ok()?;
    (limit != RLIM_INFINITY).then_some(limit.into())
}

/// What the kernel already counts against that limit for RDMA: buffers and the queues' rings.
pub(crate) fn pinned_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmPin:"))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}
