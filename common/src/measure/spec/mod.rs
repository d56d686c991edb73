//! The test as typed data, and everything that follows from it by arithmetic alone.
//!
//! A [`TestSpec`] is what was asked for. It is checked once and then only shared, so nothing can
//! change it. A [`Plan`] is one end's part in it, given the path and what the peer's program can
//! do. The path also decides the transport, unless one was named.
//! A [`Layout`] is that end's queue and buffer sizes, given the device's limits. Each is a pure
//! function of the one before, which is how both ends come to the same without sending any of it.

mod check;
mod efa;
mod gpus;
mod layout;
mod peer;
mod plan;
mod sizing;
mod test;
mod timing;

pub(super) use gpus::GpuRequest;
pub(super) use layout::{Batching, LaneLayout, Layout, QpLayout};
pub(super) use peer::PeerAbilities;
pub(super) use plan::{Amount, Burst, Plan};
pub(super) use sizing::{Spacing, stride};
pub(super) use test::{BufferRequest, Direction, Length, Multicast, PostCalls};
pub(super) use test::{QueueRequest, Sizes, TestSpec};
pub(super) use timing::{LongPath, lengthened, rate_period};
