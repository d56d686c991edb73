//! Standing in for perftest, as a translation at the edges.
//!
//! `link` turns its command line into ours, `table` turns our records into its output, and `peer`
//! is the session's partner when the far end is a perftest.

mod defaults;
mod flags;
mod follow;
mod json;
mod link;
mod meet;
mod messages;
mod pauses;
mod peer;
mod preamble;
mod table;
mod wire;

pub(super) use flags::explain;
pub(super) use link::{is_link, read};
pub(super) use meet::meet;
pub(super) use table::{Figure, Table, announce_waiting};

/// perftest's default unit of bandwidth, 2^20 bytes a second, in Gb/s.
const MEBIBYTES: f64 = (8 << 20) as f64 / 1e9;

/// The unit that `--report_gbits` chooses or leaves, in Gb/s.
fn unit(report_gbits: bool) -> f64 {
    if report_gbits { 1.0 } else { MEBIBYTES }
}
