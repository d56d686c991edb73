//! From two hosts to connected queue pairs.
//!
//! A port has many addresses, and which of them reach the peer cannot be read from any table. So
//! the ends exchange their [`PortTable`]s, rank the pairs of addresses, and try each in turn with
//! real messages. What is then sent over the [`Path`] is the caller's business.
//!
//! Every queue pair of every tool is made through `create` and connected through `pairing`.

mod buffers;
mod causes;
pub(crate) mod create;
pub(crate) mod multicast;
pub(crate) mod pairing;
mod path;
mod port_table;
mod ports;
mod rank;
mod side_qp;
mod trial;

pub(crate) use buffers::Buffers;
pub(crate) use causes::Addresses;
pub(crate) use path::{Path, PathLimits, PathRequest, RetryRequest, Tables};
pub(crate) use port_table::{AddressEntry, Place, PortEntry, PortTable};
pub(crate) use ports::PortChoice;
pub(crate) use side_qp::SideQp;
pub(crate) use trial::{ChosenPath, LONG_PATH, PathSearch};

/// The kinds of frame that this module reads.
pub(crate) const FRAME_KINDS: [&str; 8] =
    ["port", "address", "ports", "try", "qps", "listening", "token", "retime"];
