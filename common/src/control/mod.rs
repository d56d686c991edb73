//! The control channel: how two ends find each other, and the form of what they say.
//!
//! It is an ordinary byte stream, over TCP or over the standard input and output of a peer that
//! the client started. Each end opens with a greeting, and then come frames, one a line. Nothing
//! here knows what the frames mean, so any tool with two ends can use it.

mod channel;
mod dial;
mod frame;
mod greeting;
mod launch;
pub mod line;
mod listen;

pub(crate) use channel::{Channel, Side};
pub(crate) use dial::connect;
pub(crate) use frame::{Decoder, Frame};
pub(crate) use greeting::Greeting;
pub(crate) use launch::{Launched, launch};
pub(crate) use listen::{Listener, NOT_A_CLIENT, Service};

pub(crate) const DEFAULT_PORT: u16 = 18515;
