//! The port counters that explain a slow result. They cover the whole port, not one test.

use std::path::PathBuf;

use super::port::Port;
use super::sysfs::{entries, read};
use crate::verbs::Link;

/// Each column, and the counters whose sum it is. Drivers name them differently, and each has
/// only its own: these are mlx5's, rxe's, bnxt_re's and irdma's.
pub(crate) const COUNTER_COLUMNS: [(&str, &[&str]); 4] = [
    (
        "retransmits",
        &[
            "local_ack_timeout_err",
            "roce_adp_retrans",
            "completer_retry_err",
            "duplicate_request",
            "to_retransmits",
            "RetransSegs",
            "tcpRetransSegs",
        ],
    ),
    (
        "rnr",
        &[
            "rnr_nak_retry_err",
            "out_of_buffer",
            "rcvd_rnr_err",
            "send_rnr_err",
            "rnr_naks_rcvd",
            "rx_out_of_buffer",
        ],
    ),
    (
        "sequence_errors",
        &[
            "packet_seq_err",
            "implied_nak_seq_err",
            "out_of_sequence",
            "rcvd_seq_err",
            "out_of_seq_request",
            "seq_err_naks_rcvd",
            "oos_drop_count",
        ],
    ),
    (
        "congestion",
        &[
            "np_ecn_marked_roce_packets",
            "np_cnp_sent",
            "rp_cnp_handled",
            "rp_cnp_ignored",
            "rx_ecn_marked_pkts",
            "tx_cnp_pkts",
            "rx_cnp_pkts",
            "np_cnp_pkts",
            "rp_cnp_pkts",
            "RxECNMrkd",
            "cnpSent",
            "cnpHandled",
            "cnpIgnored",
        ],
    ),
];

/// irdma has these in both of its modes, but they count TCP's segments.
const IWARP_ONLY: [&str; 2] = ["RetransSegs", "tcpRetransSegs"];

/// A value for each of [`COUNTER_COLUMNS`]; unknown where the driver has none of its counters.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Counters(pub(crate) [Option<u64>; 4]);

impl Counters {
    pub(crate) fn since(self, earlier: Self) -> Self {
        Self(std::array::from_fn(|column| self.0[column]?.checked_sub(earlier.0[column]?)))
    }

    /// Those that are not zero, in words.
    pub(crate) fn moved(&self) -> Option<String> {
        let named = COUNTER_COLUMNS.iter().zip(self.0).filter(|(_, value)| *value > Some(0));
        let words = named.map(|((name, _), value)| format!("{name} +{}", value.unwrap_or(0)));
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

    pub(crate) fn counter_files(&self) -> CounterFiles {
        CounterFiles { folder: self.folder().join("hw_counters"), link: self.attributes.link }
    }
}

/// Where a port's counters are. It does not keep the device open.
pub(crate) struct CounterFiles {
    folder: PathBuf,
    link: Link,
}

impl CounterFiles {
    pub(crate) fn read(&self) -> Counters {
        let mut present = entries(&self.folder);
        present.retain(|name| self.link == Link::Iwarp || !IWARP_ONLY.contains(&name.as_str()));
        Counters(COUNTER_COLUMNS.map(|(_, names)| {
            let names = present.iter().filter(|name| names.contains(&name.as_str()));
            let values = names.filter_map(|name| read(&self.folder.join(name))?.parse().ok());
            values.reduce(u64::wrapping_add)
        }))
    }
}
