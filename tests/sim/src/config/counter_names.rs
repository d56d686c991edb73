//! What the simulator counts, and the files in which each driver shows it.

use super::port::Port;

macro_rules! counters {
    ($($variant:ident)*) => {
        #[derive(Clone, Copy)]
        pub(crate) enum Counter { $($variant),* }

        impl Counter {
            pub(crate) const COUNT: usize = [$(Self::$variant),*].len();
            pub(crate) const ALL: [Self; Self::COUNT] = [$(Self::$variant),*];
        }
    };
}

counters! {
    BytesSent BytesReceived PacketsSent PacketsReceived LinkDowned AckTimeout SequenceNak
    OutOfSequence RnrNak OutOfBuffer RetriesExceeded RnrRetriesExceeded CongestionHeard
}

/// A few of the files that describe an InfiniBand link, which never move.
pub(super) const LINK_FILES: [&str; 3] =
    ["counters/symbol_error", "counters/port_rcv_errors", "counters/port_xmit_discards"];

#[derive(Clone, Copy, Hash)]
pub(crate) enum CounterNames {
    Mlx5,
    Irdma,
    BnxtRe,
    Efa,
}

impl CounterNames {
    pub(super) const ALL: [(&str, Self); 3] =
        [("mlx5", Self::Mlx5), ("irdma", Self::Irdma), ("bnxt_re", Self::BnxtRe)];

    /// A counter's file under a port's directory, if the driver has one.
    pub(crate) fn file(self, counter: Counter, port: &Port) -> Option<&'static str> {
        use Counter::*;
        Some(match (self, counter) {
            (Self::Mlx5, BytesSent) => "counters/port_xmit_data",
            (Self::Mlx5, BytesReceived) => "counters/port_rcv_data",
            (Self::Mlx5, PacketsSent) => "counters/port_xmit_packets",
            (Self::Mlx5, PacketsReceived) => "counters/port_rcv_packets",
            (Self::Mlx5, LinkDowned) => "counters/link_downed",
            (Self::Mlx5, AckTimeout) => "hw_counters/local_ack_timeout_err",
            (Self::Mlx5, SequenceNak) => "hw_counters/packet_seq_err",
            (Self::Mlx5, OutOfSequence) => "hw_counters/out_of_sequence",
            (Self::Mlx5, RnrNak) => "hw_counters/rnr_nak_retry_err",
            (Self::Mlx5, OutOfBuffer) => "hw_counters/out_of_buffer",
            (Self::Mlx5, RetriesExceeded) => "hw_counters/req_transport_retries_exceeded",
            (Self::Mlx5, RnrRetriesExceeded) => "hw_counters/req_rnr_retries_exceeded",
            (Self::Mlx5, CongestionHeard) => "hw_counters/rp_cnp_handled",
            (Self::Irdma, BytesSent) => "hw_counters/ip4OutOctets",
            (Self::Irdma, BytesReceived) => "hw_counters/ip4InOctets",
            (Self::Irdma, PacketsSent) => "hw_counters/ip4OutPkts",
            (Self::Irdma, PacketsReceived) => "hw_counters/ip4InPkts",
            (Self::Irdma, SequenceNak) if port.iwarp => "hw_counters/tcpRetransSegs",
            (Self::Irdma, CongestionHeard) => "hw_counters/cnpHandled",
            (Self::BnxtRe, BytesSent) => "hw_counters/tx_bytes",
            (Self::BnxtRe, BytesReceived) => "hw_counters/rx_bytes",
            (Self::BnxtRe, PacketsSent) => "hw_counters/tx_pkts",
            (Self::BnxtRe, PacketsReceived) => "hw_counters/rx_pkts",
            (Self::BnxtRe, AckTimeout) => "hw_counters/to_retransmits",
            (Self::BnxtRe, SequenceNak) => "hw_counters/seq_err_naks_rcvd",
            (Self::BnxtRe, OutOfSequence) => "hw_counters/oos_drop_count",
            (Self::BnxtRe, RnrNak) => "hw_counters/rnr_naks_rcvd",
            (Self::BnxtRe, OutOfBuffer) => "hw_counters/rx_out_of_buffer",
            (Self::BnxtRe, RetriesExceeded) => "hw_counters/max_retry_exceeded",
            (Self::BnxtRe, CongestionHeard) => "hw_counters/rx_cnp_pkts",
            (Self::Efa, BytesSent) => "hw_counters/tx_bytes",
            (Self::Efa, BytesReceived) => "hw_counters/rx_bytes",
            (Self::Efa, PacketsSent) => "hw_counters/tx_pkts",
            (Self::Efa, PacketsReceived) => "hw_counters/rx_pkts",
            (Self::Efa, OutOfBuffer) => "hw_counters/rx_drops",
            (Self::Efa, SequenceNak) => "hw_counters/retrans_pkts",
            (Self::Efa, AckTimeout) => "hw_counters/retrans_timeout_events",
            (Self::Efa, RetriesExceeded) => "hw_counters/unresponsive_remote_events",
            _ => return None,
        })
    }

    /// The ethtool statistics of the driver's Ethernet interfaces, which never move.
    pub(super) fn ethtool_statistics(self) -> &'static [&'static str] {
        match self {
            Self::Mlx5 => &["rx_discards_phy", "rx_prio3_pause", "tx_prio3_pause"],
            _ => &[],
        }
    }

    /// Further files of the driver's, which may never move.
    pub(super) fn other_files(self) -> &'static [&'static str] {
        match self {
            Self::Mlx5 => &["counters/port_xmit_wait", "hw_counters/np_cnp_sent"],
            Self::Irdma => &[
                "hw_counters/tcpRetransSegs",
                "hw_counters/cnpIgnored",
                "hw_counters/cnpSent",
                "hw_counters/RxECNMrkd",
            ],
            Self::Efa => &["hw_counters/rdma_read_wr_err", "hw_counters/rdma_write_wr_err"],
            Self::BnxtRe => &["hw_counters/tx_cnp_pkts", "hw_counters/rx_ecn_marked_pkts"],
        }
    }
}
