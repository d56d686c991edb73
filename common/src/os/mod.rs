//! The operating system calls that the standard library lacks.
//!
//! They are thin wrappers over nix and signal-hook, shaped so that safe code cannot misuse them.
//! Nothing here knows of RDMA. Every wait takes a time limit, since no tool may hang.

mod child;
mod clock;
mod ethtool;
mod memory;
mod net;
mod process;
mod shared_page;
mod signals;
mod thread;
mod wait;

pub use child::{detach, die_with_parent, pass_descriptor, signal_group};
pub(crate) use child::{ignore_interrupt, inherited_descriptor, send_signal};
pub(crate) use clock::{cpu_time, now_ns};
pub(crate) use ethtool::ethtool_statistics;
pub(crate) use memory::{cache_line, locked_memory_limit, page_size, pinned_bytes};
pub(crate) use net::{interface_addresses, interface_name, own_addresses};
pub(crate) use process::{affinity, set_affinity};
pub use process::{die_by, exit_now, hostname, raise_descriptor_limit, terminal_width};
pub(crate) use shared_page::{OnlyAtomics, SharedPage, SharedText};
pub(crate) use signals::obey_signals;
pub use signals::{LONGEST_WIND_DOWN, Signals, is_ignored};
pub(crate) use thread::{AbandonableThread, lock, park_for_ever};
pub(crate) use wait::Waker;
pub use wait::{set_nonblocking, wait_readable, wait_writable};
