//! Two samples of a port as records.

use common::host::counters::Unknown;
use common::record::{Column, Record, Value};
use common::text::join;

use crate::ports::Sample;

const DEVICE: Column = Column::text("device", 0, "the device and its port");
const AT: Column = Column::number("at_s", 7, "the seconds from the start to the interval's end");
const SECONDS: Column = Column::number("seconds", 8, "the interval's length");
const TIME: Column = Column::text("time", 0, "when it ended, in UTC");
const HOST: Column = Column::text("host", 0, "this host's name");
const DETAIL: Column = Column::text("detail", 0, "why a counter could not be followed");

pub(crate) const DEFAULTS: [&str; 17] = [
    "device",
    "at_s",
    "tx_gbps",
    "rx_gbps",
    "tx_mpps",
    "rx_mpps",
    "link_pct",
    "errors",
    "discards",
    "flaps",
    "xmit_wait",
    "retransmits",
    "rnr",
    "sequence_errors",
    "congestion",
    "rx_pauses",
    "tx_pauses",
];

pub(crate) const COLUMNS: [Column; 30] = [
    DEVICE,
    AT,
    Column::number("tx_gbps", 10, "sent, with headers, in 10^9 bits a second"),
    Column::number("rx_gbps", 10, "received, likewise"),
    Column::number("tx_mpps", 10, "10^6 packets sent a second"),
    Column::number("rx_mpps", 10, "10^6 packets received a second"),
    Column::number("link_pct", 9, "the busier direction as a share of the link's data rate"),
    Column::number("errors", 0, "damaged symbols and packets"),
    Column::number("discards", 0, "sound packets that the port dropped"),
    Column::number("flaps", 0, "times that the link went down, or had to recover"),
    Column::number("xmit_wait", 0, "ticks in which the port had data, and could not send it"),
    Column::number("retransmits", 0, "timeouts, and packets that were sent again"),
    Column::number("rnr", 0, "messages that found no receive posted"),
    Column::number("sequence_errors", 0, "packets that came out of order"),
    Column::number("congestion", 0, "ECN marks and congestion notices"),
    Column::number("rx_pauses", 0, "pause frames received, of all priorities"),
    Column::number("tx_pauses", 0, "pause frames sent"),
    Column::number("rx_pause_us", 0, "microseconds for which the switch paused this port"),
    Column::number("tx_pause_us", 0, "microseconds for which this port paused the switch"),
    Column::number("tx_bytes", 13, "bytes sent"),
    Column::number("rx_bytes", 13, "bytes received"),
    Column::number("tx_packets", 0, "packets sent"),
    Column::number("rx_packets", 0, "packets received"),
    SECONDS,
    TIME,
    HOST,
    Column::text("state", 0, "active, armed, init or down, at the interval's end"),
    Column::number("link_gbps", 0, "the link's data rate"),
    Column::text("firmware", 0, "the device's firmware"),
    DETAIL,
];

pub(crate) const RAW_DEFAULTS: [&str; 6] =
    ["device", "at_s", "source", "counter", "change", "value"];

pub(crate) const RAW_COLUMNS: [Column; 10] = [
    DEVICE,
    AT,
    Column::text("source", 11, "counters, hw_counters, or the name of an interface"),
    Column::text("counter", 31, "the driver's name for it"),
    Column::number("change", 12, "in the counter's own unit"),
    Column::number("value", 16, "the counter at the interval's end"),
    SECONDS,
    TIME,
    HOST,
    DETAIL,
];

/// The columns that are the change in some counters.
const COUNTS: [&str; 16] = [
    "tx_bytes",
    "rx_bytes",
    "tx_packets",
    "rx_packets",
    "errors",
    "discards",
    "flaps",
    "xmit_wait",
    "retransmits",
    "rnr",
    "sequence_errors",
    "congestion",
    "rx_pauses",
    "tx_pauses",
    "rx_pause_us",
    "tx_pause_us",
];

/// Each rate, the count that it is made from, and the rate of one a second.
const RATES: [(&str, &str, f64); 4] = [
    ("tx_gbps", "tx_bytes", 8e-9),
    ("rx_gbps", "rx_bytes", 8e-9),
    ("tx_mpps", "tx_packets", 1e-6),
    ("rx_mpps", "rx_packets", 1e-6),
];

/// The counts that `columns` need.
pub(crate) fn counted_for(columns: &[&str]) -> Vec<&'static str> {
    let is_needed = |count: &&str| {
        columns.contains(count)
            || RATES.iter().any(|(rate, of, _)| of == count && columns.contains(rate))
            || count.ends_with("_bytes") && columns.contains(&"link_pct")
    };
    COUNTS.into_iter().filter(is_needed).collect()
}

/// One port, from one sample to the next.
pub(crate) struct Interval<'a> {
    pub(crate) earlier: &'a Sample,
    pub(crate) later: &'a Sample,
}

impl Interval<'_> {
    fn seconds(&self) -> Option<f64> {
        let is_unbroken = self.break_in_counting().is_none();
        is_unbroken.then(|| (self.later.taken - self.earlier.taken).as_secs_f64())
    }

    fn break_in_counting(&self) -> Option<&'static str> {
        self.later.reading.break_since(&self.earlier.reading)
    }

    fn change(&self, count: &str) -> Result<u64, Unknown> {
        self.later.reading.change(&self.earlier.reading, count)
    }

    /// Why those of the `counts` are unknown that the driver has counters for.
    pub(crate) fn losses(&self, counts: &[&str]) -> Vec<String> {
        if let Some(why) = self.break_in_counting() {
            return vec![why.into()];
        }
        let loss = |count: &&str| match self.change(count) {
            Err(Unknown::Lost(why)) => Some(format!("{count} is unknown: {why}")),
            _ => None,
        };
        counts.iter().filter_map(loss).collect()
    }

    /// Those of the `counts` that the driver has no counter for.
    pub(crate) fn uncounted<'a>(&self, counts: &[&'a str]) -> Vec<&'a str> {
        let is_uncounted = |count: &&str| self.change(count) == Err(Unknown::NotCounted);
        counts.iter().copied().filter(is_uncounted).collect()
    }

    /// `record` with the port's figures.
    pub(crate) fn summary(&self, mut record: Record, counts: &[&'static str]) -> Record {
        for &count in counts {
            record = record.with(count, self.change(count).ok());
        }
        for (rate, count, scale) in RATES {
            let both = record.get(count).number().zip(self.seconds());
            record = record.with(rate, both.map(|(count, seconds)| count * scale / seconds));
        }
        let both = record.get("tx_gbps").number().zip(record.get("rx_gbps").number());
        let link = self.later.gbps.filter(|_| self.later.gbps == self.earlier.gbps);
        record
            .with("link_pct", both.zip(link).map(|((tx, rx), link)| 100.0 * tx.max(rx) / link))
            .with("link_gbps", self.later.gbps)
            .with("seconds", self.seconds())
            .with("state", self.later.state.clone())
            .with("firmware", self.later.firmware.clone())
            .with("detail", join(self.losses(counts), "; "))
    }

    /// A copy of `record` for each counter that moved.
    pub(crate) fn raw(&self, record: &Record) -> Vec<Record> {
        if self.break_in_counting().is_some() {
            return Vec::new();
        }
        let mut records = Vec::new();
        for moved in self.later.reading.moved(&self.earlier.reading) {
            let detail = moved.change.as_ref().err().map(|why| Value::text(format!("it {why}")));
            let record = record.clone().with("source", moved.source).with("counter", moved.name);
            let record = record.with("change", moved.change.ok()).with("value", moved.value);
            records.push(record.with("seconds", self.seconds()).with("detail", detail));
        }
        records
    }
}
