//! Every column of the measuring tools. A later release may add to these, and never renames one.

use crate::measure::spec::TestSpec;
use crate::record::Column;

const LEADING: [Column; 2] = [
    Column::text("device", 0, "this end's device and port"),
    Column::text("op", 0, "the operation"),
];

const BYTES: Column = Column::number("bytes", 7, "the message size");

const BANDWIDTH: [Column; 19] = [
    Column::text("dir", 0, "out, in or both, as this end sees it"),
    BYTES,
    Column::number("qps", 0, "queue pairs"),
    Column::number("messages", 10, "messages that completed; on UC and UD, that arrived"),
    Column::number("seconds", 11, "the window that they were counted in"),
    Column::number("gbps", 11, "payload, in 10^9 bits a second"),
    Column::number("mpps", 11, "10^6 messages a second"),
    Column::number("link_pct", 9, "gbps as a share of the slower port's data rate"),
    Column::number("out_messages", 0, "the messages that this end started"),
    Column::number("in_messages", 0, "the messages that the peer started"),
    Column::number("out_gbps", 0, "the part of gbps that this end started"),
    Column::number("in_gbps", 0, "the part of gbps that the peer started"),
    Column::number("threads", 0, "threads on each end"),
    Column::number("post_list", 0, "messages in each post call"),
    Column::number("cq_mod", 0, "messages for each completion"),
    Column::text("post_calls", 8, "classic (ibv_post_send) or extended (ibv_wr_*)"),
    Column::number("outs", 0, "reads or atomics outstanding on each queue pair"),
    Column::number("mcg_qps", 0, "receiving queue pairs in the multicast group"),
    Column::number("rate_limit", 0, "the limit in Gb/s"),
];

const LATENCY: [Column; 12] = [
    BYTES,
    Column::number("samples", 8, "round trips that were timed"),
    Column::number("min_us", 8, "the least latency, in microseconds"),
    Column::number("p50_us", 8, "the median"),
    Column::number("mean_us", 8, "the mean"),
    Column::number("p99_us", 8, "the 99th percentile"),
    Column::number("p999_us", 8, "the 99.9th percentile"),
    Column::number("max_us", 8, "the greatest"),
    Column::number("stdev_us", 0, "the standard deviation"),
    Column::number("from_us", 0, "with --histogram, where the bucket begins"),
    Column::number("to_us", 0, "with --histogram, where the next begins"),
    Column::text("trip", 0, "half or whole: how much of a round trip the figures are"),
];

const TRAILING: [Column; 55] = [
    Column::number("lost", 0, "messages that never arrived, on UC and UD"),
    Column::number("at_s", 7, "with --interval, the seconds from the start to the interval's end"),
    Column::text("time", 0, "when the record was made, in UTC"),
    Column::text("host", 0, "this host"),
    Column::text("peer_host", 0, "the peer's host name"),
    Column::text("peer_device", 0, "the peer's device and port"),
    Column::text("firmware", 0, "this device's firmware"),
    Column::text("peer_firmware", 0, "the peer's firmware"),
    Column::number("gid_index", 0, "the index of this end's GID"),
    Column::number("peer_gid_index", 0, "the index of the peer's GID"),
    Column::text("gid", 0, "this end's GID, or under rdma_cm its IP address"),
    Column::text("peer_gid", 0, "the peer's"),
    Column::text("link", 0, "infiniband, roce, iwarp or efa"),
    Column::text("transport", 0, "RC, UC, UD or SRD"),
    Column::number("mtu", 0, "the path MTU"),
    Column::number("sl", 0, "the service level, read back from the queue pair"),
    Column::number("tclass", 0, "the traffic class, read back from the queue pair"),
    Column::number("rdma_cm", 0, "1 if rdma_cm made the connections"),
    Column::number("tx_depth", 0, "messages that each send queue holds"),
    Column::number("rx_depth", 0, "receives that each receive queue holds"),
    Column::number("cq_depth", 0, "entries in this end's largest completion queue"),
    Column::number("cqs", 0, "this end's completion queues"),
    Column::number("inline", 0, "1 if messages of this size went inline"),
    Column::number("events", 0, "1 if the threads slept on events"),
    Column::number("imm", 0, "1 if the messages carried immediate data"),
    Column::number("srq", 0, "1 if receives went to a shared queue"),
    Column::number("verify", 0, "1 if every byte was checked"),
    Column::number("thread_domain", 0, "1 if all the sender's queue pairs were in thread domains"),
    Column::number("cpu_pct", 0, "this end's CPU use; 100 is one CPU"),
    Column::number("peer_cpu_pct", 0, "the peer's"),
    Column::number("retransmits", 0, "change in this port's retransmission counters"),
    Column::number("rnr", 0, "change in its receiver-not-ready counters"),
    Column::number("sequence_errors", 0, "change in its sequence error counters"),
    Column::number("congestion", 0, "change in its congestion counters"),
    Column::number("peer_retransmits", 0, "the same for the peer's port"),
    Column::number("peer_rnr", 0, "the same for the peer's port"),
    Column::number("peer_sequence_errors", 0, "the same for the peer's port"),
    Column::number("peer_congestion", 0, "the same for the peer's port"),
    Column::number("link_gbps", 0, "this port's data rate"),
    Column::number("peer_link_gbps", 0, "the peer's"),
    Column::text("gpu", 0, "the bus id of the GPU that holds this end's buffers"),
    Column::text("gpu_path", 0, "dmabuf or peermem; host for an integrated GPU's memory"),
    Column::text("gpu_distance", 0, "from this end's port to that GPU: PIX, PXB, PHB, NODE or SYS"),
    Column::text("peer_gpu", 0, "the same for the peer"),
    Column::text("peer_gpu_path", 0, "the same for the peer"),
    Column::text("peer_gpu_distance", 0, "the same for the peer"),
    Column::number("errors", 0, "change in this port's counters of damaged symbols and packets"),
    Column::number("discards", 0, "change in its counters of sound packets that it dropped"),
    Column::number("flaps", 0, "times that its link went down, or had to recover"),
    Column::number("peer_errors", 0, "the same for the peer's port"),
    Column::number("peer_discards", 0, "the same for the peer's port"),
    Column::number("peer_flaps", 0, "the same for the peer's port"),
    Column::number("odp", 0, "1 if the buffers were paged on demand"),
    Column::number("page_faults", 0, "with --odp, the pages that this device faulted in"),
    Column::number("peer_page_faults", 0, "the same for the peer's device"),
];

pub(crate) fn all_columns(latency: bool) -> Vec<Column> {
    [&LEADING[..], if latency { &LATENCY } else { &BANDWIDTH }, &TRAILING].concat()
}

pub(crate) fn default_columns(spec: &TestSpec, has_intervals: bool) -> Vec<&'static str> {
    let names = match spec.is_latency {
        false => "device op dir bytes qps messages seconds gbps mpps link_pct",
        true if spec.histogram => "device op bytes from_us to_us samples",
        true => "device op bytes samples min_us p50_us mean_us p99_us p999_us max_us",
    };
    names.split(' ').chain(has_intervals.then_some("at_s")).collect()
}
