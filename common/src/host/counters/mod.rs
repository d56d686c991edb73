//! A port's counters, as columns that mean the same with every driver.
//!
//! They cover the whole port, not one test, and are read without a verbs context. `names` says
//! which counters each column sums, `port` finds and reads them, and `reading` subtracts two
//! readings. A change is known only if every one of its counters could be followed, so a zero
//! always means that nothing was counted.

mod names;
mod port;
mod reading;

pub use port::CountedPort;
pub use reading::{Moved, Reading, Unknown};

use super::port::Port;
use super::sysfs::read;

/// The columns that explain a slow result, which the measuring tools have for both ends.
pub(crate) const COUNTER_COLUMNS: [&str; 7] =
    ["retransmits", "rnr", "sequence_errors", "congestion", "errors", "discards", "flaps"];

/// The change in each of [`COUNTER_COLUMNS`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Counters(pub(crate) [Option<u64>; COUNTER_COLUMNS.len()]);

impl Counters {
    pub(crate) const ZERO: Self = Self([Some(0); COUNTER_COLUMNS.len()]);

    pub(crate) fn since(self, earlier: Self) -> Self {
        Self(std::array::from_fn(|column| self.0[column]?.checked_sub(earlier.0[column]?)))
    }

    /// Those that are not zero, in words.
    pub(crate) fn moved(&self) -> Option<String> {
        let named = COUNTER_COLUMNS.iter().zip(self.0).filter(|(_, value)| *value > Some(0));
        let words = named.map(|(name, value)| format!("{name} +{}", value.unwrap_or(0)));
        Some(crate::text::join(words, ", ")).filter(|text| !text.is_empty())
    }
}

impl Port {
    pub(crate) fn counter(&self, path: &str) -> Option<u64> {
        read(&self.folder().join(path))?.parse().ok()
    }

    /// Unknown also where a narrow counter has stopped at its limit.
    pub(crate) fn packets_received(&self) -> Option<u64> {
        let count =
            self.counter("counters/port_rcv_packets").filter(|&count| count != u64::from(u32::MAX));
        self.counter("hw_counters/rcvd_pkts").or(count)
    }

    pub(crate) fn start_counting(&self) -> RunningCounters {
        let port = CountedPort::new(&self.device.sysfs, self.number.into());
        RunningCounters { first: port.read(&COUNTER_COLUMNS), port }
    }
}

/// A port's counters from one moment on. It does not keep the device open.
pub(crate) struct RunningCounters {
    port: CountedPort,
    first: Reading,
}

impl RunningCounters {
    pub(crate) fn so_far(&self) -> Counters {
        let now = self.port.read(&COUNTER_COLUMNS);
        Counters(COUNTER_COLUMNS.map(|column| now.change(&self.first, column).ok()))
    }
}
