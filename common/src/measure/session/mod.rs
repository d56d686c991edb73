//! One test from greeting to goodbye. It runs on a thread of its own, under the watchdog.
//!
//! The sequence is the same whatever runs at the peer: agree on a test and a path, make and
//! connect the queues, and then run each burst and print its records. The steps that involve the
//! peer are those of a [`PeerProtocol`]. `native` is that between two of our own tools.

mod arrivals;
mod burst;
mod memory;
mod monitor;
mod native;
mod open;
mod output;
mod protocol;
mod publisher;
mod read_back;
mod sample_times;
mod sequence;
mod settings;

pub(super) use monitor::{BurstMonitor, News};
pub(super) use native::{FRAME_KINDS, NativeProtocol, TestExchange};
pub(super) use open::{Opened, check_ports, open};
pub(super) use output::{Output, Results};
pub(super) use protocol::{Agreement, PeerProtocol};
pub(super) use publisher::Publisher;
pub(super) use sequence::run;
pub(super) use settings::{MemorySettings, Settings, Start};
