//! Working beside perftest: its wire as a session's protocol, and its table as a session's output.
//!
//! The two are independent. A tool of ours can meet a perftest and print records, or meet one of
//! our own and print perftest's table. Its flags are a matter for `cli`.
//!
//! A perftest is never told the test, and says little of its own part. So the test comes from this
//! end's options, the plan is made for a peer with few abilities, and the peer's sample is inferred.

mod follow;
mod json;
mod keys;
mod meet;
mod messages;
mod pauses;
mod phrases;
mod preamble;
mod protocol;
mod support;
mod table;
mod units;
mod wire;

pub(super) use phrases::adopt_phrases;
pub(super) use protocol::PerftestProtocol;
pub(super) use table::{Figure, Table, TableOptions};
pub(super) use units::MEBIBYTES;
