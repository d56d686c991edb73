//! A simulated RDMA adapter, preloaded in front of libibverbs. README.md says how to use it.
//!
//! `verbs` is the C interface. It drives this process's `adapter`, which reaches other processes
//! through the `fabric`, or else the `sink`. `config` says what the host has and what is broken.

mod adapter;
mod config;
mod events;
mod fabric;
mod os;
mod sink;
#[cfg(test)]
mod tests;
mod verbs;
mod work;

/// An `errno` value.
type Errno = std::ffi::c_int;

/// Ends the process over a mistake in how the simulator was set up.
fn die(message: impl std::fmt::Display) -> ! {
    eprintln!("rdma-sim: {message}");
    os::exit_now(2)
}

/// `Ok` if `condition` holds, or else `errno`.
fn require(condition: bool, errno: Errno) -> Result<(), Errno> {
    if condition { Ok(()) } else { Err(errno) }
}
