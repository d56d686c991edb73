//! The eight measuring tools, and the traits that decide which options each takes.

use crate::verbs::Op;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tool {
    pub(super) name: &'static str,
    pub(super) summary: &'static str,
    /// For the atomic tools, the default.
    pub(super) op: Op,
    latency: bool,
}

impl Tool {
    pub const WRITE_BW: Self = Self::bandwidth(
        "rdma-writebw",
        Op::Write,
        "Measure the bandwidth and message rate of RDMA WRITE.",
    );
    pub const SEND_BW: Self =
        Self::bandwidth("rdma-sendbw", Op::Send, "Measure the bandwidth and message rate of SEND.");
    pub const READ_BW: Self = Self::bandwidth(
        "rdma-readbw",
        Op::Read,
        "Measure the bandwidth and message rate of RDMA READ.",
    );
    pub const ATOMIC_BW: Self =
        Self::bandwidth("rdma-atomicbw", Op::FetchAdd, "Measure the rate of atomic operations.");
    pub const WRITE_LAT: Self = Self::latency(
        "rdma-writelat",
        Op::Write,
        "Measure the latency of RDMA WRITE, as half a round trip.",
    );
    pub const SEND_LAT: Self = Self::latency(
        "rdma-sendlat",
        Op::Send,
        "Measure the latency of SEND, as half a round trip.",
    );
    pub const READ_LAT: Self = Self::latency(
        "rdma-readlat",
        Op::Read,
        "Measure the latency of RDMA READ, as a whole round trip.",
    );
    pub const ATOMIC_LAT: Self = Self::latency(
        "rdma-atomiclat",
        Op::FetchAdd,
        "Measure the latency of atomic operations, as a whole round trip.",
    );

    pub(super) const ALL: [Self; 8] = [
        Self::WRITE_BW,
        Self::SEND_BW,
        Self::READ_BW,
        Self::ATOMIC_BW,
        Self::WRITE_LAT,
        Self::SEND_LAT,
        Self::READ_LAT,
        Self::ATOMIC_LAT,
    ];

    const fn bandwidth(name: &'static str, op: Op, summary: &'static str) -> Self {
        Self { name, summary, op, latency: false }
    }

    const fn latency(name: &'static str, op: Op, summary: &'static str) -> Self {
        Self { name, summary, op, latency: true }
    }

    pub(super) fn is_latency(self) -> bool {
        self.latency
    }

    pub(super) fn is_bandwidth(self) -> bool {
        !self.latency
    }

    pub(super) fn is_atomic(self) -> bool {
        self.op.is_atomic()
    }

    pub(super) fn has_sizes(self) -> bool {
        !self.is_atomic()
    }

    pub(super) fn carries_payload(self) -> bool {
        self.op.carries_payload()
    }

    pub(super) fn has_outstanding_reads(self) -> bool {
        self.is_bandwidth() && !self.carries_payload()
    }

    pub(super) fn can_multicast(self) -> bool {
        self.is_bandwidth() && self.op == Op::Send
    }

    pub(super) fn chooses_post_calls(self) -> bool {
        self.op == Op::Read || (self.is_bandwidth() && !self.is_atomic())
    }
}
