//! The control channel: how the two ends meet, and what they say.

mod channel;
mod dial;
mod frame;
mod listen;

pub(super) use channel::{Channel, Greeting};
pub(super) use dial::{Launched, connect, launch};
pub(super) use frame::{Decoder, Frame};
pub(super) use listen::{NOT_A_CLIENT, listen};

pub(super) const DEFAULT_PORT: u16 = 18515;
