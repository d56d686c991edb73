//! The test's queues and buffers: one lane for each thread, sharing nothing with the others.

mod connect;
mod lane;
mod maker;
mod multicast;
mod placement;

pub(super) use connect::{InForce, connect, datagram_address, read_back};
pub(super) use lane::{CreditQueues, FarLane, Lane, allocate, target_access};
pub(super) use maker::QpMaker;
pub(super) use placement::check_cpus;
