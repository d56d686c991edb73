//! A simulated RDMA adapter, preloaded in front of libibverbs. README.md says how to use it.
//!
//! `symbols` and `system` are the C interface. They lead to one of two front ends: `verbs` stands
//! in for libibverbs, and `provider` for the kernel and the rings beneath the real one. Both drive
//! this process's `adapter`, which reaches other processes through the `fabric`. `verbs` may use
//! the `sink` instead. `cm` stands in for the kernel beneath the real librdmacm. `gpu` stands in
//! for the GPUs' libraries. `config` says what the host has and what is broken.

/// A function as an entry in a C table, whose type names C's structs in place of our handles.
macro_rules! operation {
    ($function:expr) => {
        // SAFETY: the function takes the entry's arguments, with handles for pointers to them.
        unsafe {
            #[allow(clippy::missing_transmute_annotations)]
            std::mem::transmute::<*const (), _>($function as *const ())
        }
    };
}

mod adapter;
mod cm;
mod config;
mod ethtool;
mod events;
mod fabric;
mod gpu;
mod heap;
mod interfaces;
mod netlink;
mod os;
mod pipe;
mod plain;
mod provider;
mod sink;
mod socket_address;
mod symbols;
mod system;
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

/// Opens the file that `variable` names, if it is set, to add lines to it.
fn open_log(variable: &str) -> Option<std::fs::File> {
    let file = std::fs::File::options().create(true).append(true).open(std::env::var_os(variable)?);
    Some(file.unwrap_or_else(|error| die(format!("{variable}: {error}"))))
}

/// `Ok` if `condition` holds, or else `errno`.
fn require(condition: bool, errno: Errno) -> Result<(), Errno> {
    if condition { Ok(()) } else { Err(errno) }
}
