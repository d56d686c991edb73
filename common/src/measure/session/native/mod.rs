//! The protocol between two of our own tools, `rdma-tk/1`. ARCHITECTURE.md lists its frames.
//!
//! The client describes the test and names each burst. It is released, so a frame or a key may be
//! added, but none is ever changed.

mod follow;
mod frames;
mod gpu;
mod hello;
mod inline;
mod lanes;
mod lists;
mod protocol;

pub(crate) use frames::FRAME_KINDS;
pub(crate) use hello::TestExchange;
pub(crate) use protocol::NativeProtocol;
