//! Agreeing with the peer: on the test, on a path that works, and on inline sizes that arrive.

mod hello;
mod inline;
mod join;
mod line;
mod path;
mod rank;
mod table;

pub(super) use hello::{Meeting, meet_client, meet_server, own_ports};
pub(super) use inline::prove_inline;
pub(super) use join::join;
pub(super) use line::Line;
pub(super) use path::{Agreement, Path, assume, choose};
pub(super) use table::{AddressEntry, PortEntry, Table};
