//! Every option of the measuring tools, each stated once.
//!
//! An entry has the option's help, its name in code, its field and the parser of its value, and
//! then its row: its spellings and where it applies. `--help` lists them in this order. A field
//! stays unset unless the option was given.

use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use super::row::{Need, Row, Slot, named};
use super::tool::Tool;
use super::values::*;
use crate::cli::units::{bytes, cpus, positive_time, sizes, time};
use crate::host::gpu::{GpuChoice, PathChoice};
use crate::measure::perftest::Figure;
use crate::measure::spec::PostCalls;
use crate::verbs::{Op, Transport, Vendor};

macro_rules! options {
    ($($(#[doc = $help:literal])+ $name:ident $field:ident: $slot:ty = $parse:path, $row:expr;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Opt {
            $($name),+
        }

        impl Opt {
            pub(super) const ALL: &[Self] = &[$(Self::$name),+];

            pub(super) fn row(self) -> Row<Self> {
                match self { $(Self::$name => $row),+ }
            }

            pub(super) fn help(self) -> &'static str {
                match self { $(Self::$name => concat!($($help),+)),+ }
            }
        }

        #[derive(Clone, Debug, Default)]
        pub(super) struct Options {
            $(pub(super) $field: $slot),+
        }

        impl Options {
            /// A switch's `text` is empty. The error says what would be valid.
            pub(super) fn set(&mut self, option: Opt, text: &str) -> Result<(), String> {
                match option { $(Opt::$name => self.$field.store($parse(text))),+ }
            }
        }
    };
}

options! {
    /// keep serving clients, one at a time
    Serve serve: bool = switch, named("serve");
    /// run both ends on this host
    Loopback loopback: bool = switch, named("loopback");
    /// start the peer with this command, such as 'ssh node2'
    Via via: Option<Vec<String>> = command, named("via").value("command");
    /// be the peer of --via, on standard input and output
    Stdio stdio: bool = switch, named("stdio");
    /// be a client on this inherited socket
    ControlFd control_fd: Option<i32> = from_text, named("control-fd").value("fd").hidden();
    /// serve the client on this inherited socket
    AcceptedFd accepted_fd: Option<i32> = from_text, named("accepted-fd").value("fd").hidden();
    /// the greeting that the accepted client sent
    Greeting greeting: Option<String> = from_text, named("greeting").value("version").hidden();

    /// device, device:port or netdev (default: the fastest that reaches the peer)
    IbDev ib_dev: Option<String> = device, named("ib-dev").short('d').value("device");
    /// port of the device (default: any active one)
    IbPort ib_port: Option<u8> = port_number, named("ib-port").short('i').value("n");
    /// GID index (default: the best that reaches the peer)
    GidIndex gid_index: Option<u8> = byte, named("gid-index").short('x').value("n");
    /// TCP port of the control channel (default 18515)
    Port port: Option<u16> = tcp_port,
        named("port").short('p').value("n").needs(&[Need::Tcp("a port")]);
    /// local address of the control channel (default: all)
    Bind bind: Option<IpAddr> = address,
        named("bind").value("address").needs(&[Need::Tcp("an address")]);
    /// CPUs for the threads, such as 2 or 0-3,8 (default: the device's NUMA node)
    Cpus cpus: Option<Vec<usize>> = cpus, named("cpus").value("list");
    /// most memory that a test may use on this end (default 4G)
    MaxMemory max_memory: Option<u64> = bytes, named("max-memory").value("size");
    /// put the buffers on this GPU: a number, a bus id, auto for the nearest, or none
    Gpu gpu: Option<GpuChoice> = from_text, named("gpu").value("gpu").sent();
    /// auto, dmabuf or peermem: how GPU memory is registered (default: the first that works)
    GpuPath gpu_path: Option<PathChoice> = from_text,
        named("gpu-path").value("kind").sent().needs(&[Need::Gpu]);

    /// the peer's device
    PeerDev peer_dev: Option<String> = device,
        named("peer-dev").value("device").needs(&[Need::Client]);
    /// the peer's GID index
    PeerGidIndex peer_gid_index: Option<u8> = byte,
        named("peer-gid-index").value("n").needs(&[Need::Client]);
    /// the peer's GPU, or none for host memory (default: its own --gpu, or else this end's)
    PeerGpu peer_gpu: Option<GpuChoice> = from_text, named("peer-gpu").value("gpu").sent();
    /// the program that --via runs (default: this tool's name)
    PeerPath peer_path: Option<String> = from_text,
        named("peer-path").value("path").needs(&[Need::Via]);

    /// message size, list (64,4K), doubling range (64..1M), or - to read them (default 64K; latency
    /// 2)
    Size size: Option<Vec<u32>> = sizes,
        named("size").short('s').value("sizes").sent().only(Tool::has_sizes).excludes(&[Opt::All]);
    /// every size from 2 to 8M; on UD, to the MTU
    All all: bool = switch,
        named("all").short('a').sent().only(Tool::has_sizes).excludes(&[Opt::RunInfinitely]);
    /// messages for each queue pair and size
    Iters iters: Option<u64> = iterations,
        named("iters").short('n').value("n").sent().excludes(&[Opt::Duration, Opt::RunInfinitely]);
    /// time for each size (default 1s; 250ms in a sweep)
    Duration duration: Option<Duration> = positive_time,
        named("duration").short('D').value("time").sent();
    /// measure each size this many times, with a record for each (default 1)
    Repeat repeat: Option<u32> = repeats,
        named("repeat").value("n").excludes(&[Opt::RunInfinitely, Opt::Histogram])
            .needs(&[Need::ChoosesBursts]);
    /// unmeasured traffic before each size; 0 for none (default: a little)
    Warmup warmup: Option<Duration> = time, named("warmup").value("time").sent();
    /// print a record this often, in place of the total
    Interval interval: Option<Duration> = interval, named("interval").value("time").sent();
    /// run until stopped, with a record every --interval or -D (default 5s)
    RunInfinitely run_infinitely: bool = switch,
        named("run-infinitely").sent().only(Tool::is_bandwidth).needs(&[Need::OneSize]);

    /// both ends transmit
    Bidirectional bidirectional: bool = switch,
        named("bidirectional").short('b').sent().only(Tool::is_bandwidth)
            .excludes(&[Opt::Reversed]);
    /// the peer transmits
    Reversed reversed: bool = switch, named("reversed").sent();
    /// RC, UC, UD or SRD, as far as the operation allows (default RC; on EFA, SRD)
    Connection connection: Option<Transport> = from_text,
        named("connection").short('c').value("transport").sent();
    /// fetch-add or compare-swap (default fetch-add)
    AtomicType atomic_type: Option<Op> = atomic,
        named("atomic-type").short('A').value("op").sent().only(Tool::is_atomic);
    /// queue pairs (default: one for each thread)
    Qp qp: Option<u32> = queue_pairs,
        named("qp").short('q').value("n").sent().only(Tool::is_bandwidth);
    /// threads that share the queue pairs out (default 1)
    Threads threads: Option<u32> = threads,
        named("threads").value("n").sent().only(Tool::is_bandwidth);
    /// sleep on completion events instead of polling
    Events events: bool = switch,
        named("events").short('e').sent().needs(&[Need::CompletionForEachArrival]);
    /// add immediate data to each message
    Imm imm: bool = switch, named("imm").sent().only(Tool::carries_payload);
    /// receive through one shared receive queue for each thread
    UseSrq use_srq: bool = switch,
        named("use-srq").sent().only(Tool::carries_payload).needs(&[Need::Receives]);
    /// send to a multicast group (needs -c UD)
    Mcg mcg: bool = switch,
        named("mcg").short('g').sent().only(Tool::can_multicast).excludes(&[Opt::UseSrq])
            .needs(&[Need::MulticastTransport]);
    /// receiving queue pairs in the group (default 1)
    McgQps mcg_qps: Option<u32> = group_members,
        named("mcg-qps").value("n").sent().only(Tool::can_multicast).needs(&[Need::Multicast]);
    /// the group's address (default: one made up for this run)
    Mgid mgid: Option<Ipv6Addr> = group,
        named("mgid").short('M').value("address").sent().only(Tool::can_multicast)
            .needs(&[Need::Multicast]);
    /// connect the queue pairs through rdma_cm (automatic on iWARP)
    RdmaCm rdma_cm: bool = switch,
        named("rdma-cm").short('R').sent().excludes(&[Opt::PkeyIndex, Opt::FlowLabel])
            .needs(&[Need::CmTransport]);
    /// check every byte of every message
    Verify verify: bool = switch, named("verify").sent().excludes(&[Opt::BufferSize]);
    /// most Gb/s of payload in each direction
    RateLimit rate_limit: Option<f64> = rate,
        named("rate-limit").value("gbps").sent().only(Tool::is_bandwidth);
    /// spread the messages over this much memory (default: one message, or a page)
    BufferSize buffer_size: Option<u64> = bytes,
        named("buffer-size").value("size").sent().only(Tool::is_bandwidth);
    /// put the buffers on 2 MiB pages
    UseHugepages use_hugepages: bool = switch, named("use-hugepages").sent();
    /// page the buffers on demand, and pin nothing
    Odp odp: bool = switch, named("odp").sent();

    /// messages that each send queue holds (default 128; latency 16)
    TxDepth tx_depth: Option<u32> = depth, named("tx-depth").short('t').value("n").sent();
    /// receives that each receive queue holds (default 512; UC and UD 4096)
    RxDepth rx_depth: Option<u32> = depth,
        named("rx-depth").short('r').value("n").sent().only(Tool::carries_payload)
            .needs(&[Need::Receives]);
    /// entries in each completion queue (default: all that can land on it)
    CqDepth cq_depth: Option<u32> = cq_depth, named("cq-depth").value("n").sent();
    /// messages in each post call (default: up to 32)
    PostList post_list: Option<u32> = batch,
        named("post-list").short('l').value("n").sent().only(Tool::is_bandwidth);
    /// messages for each completion (default: up to 64)
    CqMod cq_mod: Option<u32> = batch,
        named("cq-mod").short('Q').value("n").sent().only(Tool::is_bandwidth);
    /// largest message to send inline (default: up to 220)
    InlineSize inline_size: Option<u32> = inline_size,
        named("inline-size").short('I').value("size").sent().only(Tool::carries_payload);
    /// reads or atomics outstanding on each queue pair (default: what both devices allow)
    Outs outs: Option<u8> = outstanding,
        named("outs").short('o').value("n").sent().only(Tool::has_outstanding_reads);
    /// classic or extended post calls (default: extended, unless they prove much slower)
    PostCalls post_calls: Option<PostCalls> = from_text,
        named("post-calls").value("kind").sent().only(Tool::chooses_post_calls);

    /// path MTU, 256 to 4096 (default: the smaller of the two ports')
    Mtu mtu: Option<u32> = mtu, named("mtu").short('m').value("size").sent().not_on_iwarp();
    /// service level (default 0)
    Sl sl: Option<u8> = service_level, named("sl").short('S').value("n").sent().not_on_iwarp();
    /// traffic class: DSCP times 4, plus the ECN bits (default 0)
    Tclass tclass: Option<u8> = byte, named("tclass").value("n").sent().excludes(&[Opt::Tos]);
    /// the same as --tclass
    Tos tos: Option<u8> = byte, named("tos").short('T').value("n").sent();
    /// index in the partition table (default 0)
    PkeyIndex pkey_index: Option<u16> = pkey_index,
        named("pkey-index").value("n").sent().not_on_iwarp();
    /// wait 4.096 us times 2^N for an acknowledgement; 0 is for ever (default 14)
    QpTimeout qp_timeout: Option<u8> = timer,
        named("qp-timeout").short('u').value("n").sent().needs(&[Need::RetrySettings])
            .not_on_iwarp();
    /// retries when no acknowledgement comes (default 7)
    RetryCount retry_count: Option<u8> = retries,
        named("retry-count").value("n").sent().needs(&[Need::RetrySettings]).not_on_iwarp();
    /// retries when the receiver is not ready; 7 is for ever (default 7)
    RnrRetry rnr_retry: Option<u8> = retries,
        named("rnr-retry").value("n").sent().only(Tool::carries_payload)
            .needs(&[Need::Receives, Need::RetrySettings]).not_on_iwarp();
    /// code of the pause before such a retry (default 12: 0.64 ms)
    MinRnrTimer min_rnr_timer: Option<u8> = timer,
        named("min-rnr-timer").value("n").sent().only(Tool::carries_payload)
            .needs(&[Need::Receives, Need::RetrySettings]).not_on_iwarp();
    /// skip the trial messages that prove the path and the inline sizes
    NoCheck no_check: bool = switch, named("no-check").sent();

    /// longest wait without progress (default 10s)
    Timeout timeout: Option<Duration> = timeout, named("timeout").value("time");
    /// longest wait to reach the peer (default: --timeout)
    ConnectTimeout connect_timeout: Option<Duration> = positive_time,
        named("connect-timeout").value("time");
    /// exit with status 1 if a record's column is below the value
    Min min: Vec<String> = from_text, named("min").value("column=value");
    /// exit with status 1 if a record's column is above the value
    Max max: Vec<String> = from_text, named("max").value("column=value");

    /// table, tsv, csv, json or perftest (default table)
    Format format: Option<Style> = style, named("format").value("format");
    /// the columns to print, with commas between; 'help' lists them
    Columns columns: Option<String> = from_text,
        named("columns").value("list").needs(&[Need::RecordFormat]);
    /// print the distribution, a record for each bucket
    Histogram histogram: bool = switch,
        named("histogram").short('H').sent().only(Tool::is_latency).excludes(&[Opt::Interval]);
    /// leave the header line out
    NoHeader no_header: bool = switch, named("no-header").needs(&[Need::RecordFormat]);
    /// show the path and the progress, also when not on a terminal
    Verbose verbose: bool = switch, named("verbose").short('v');

    /// perftest's: print only this figure
    Output output: Option<Figure> = from_text,
        named("output").value("figure").hidden().needs(&[Need::PerftestFormat]);
    /// perftest's: also write this file
    OutJsonFile out_json_file: Option<String> = from_text,
        named("out-json-file").value("file").hidden().needs(&[Need::PerftestFormat]);
    /// perftest's: add a column of CPU use
    CpuUtil cpu_util: bool = switch, named("cpu-util").hidden().needs(&[Need::PerftestFormat]);
    /// perftest's: add a table for each direction
    ReportBoth report_both: bool = switch,
        named("report-both").hidden().needs(&[Need::PerftestFormat]);
    /// perftest's: the least bandwidth that one row must reach
    LimitBw limit_bw: Option<f64> = limit,
        named("limit-bw").value("n").hidden().only(Tool::is_bandwidth)
            .needs(&[Need::PerftestFormat]);
    /// perftest's: the same for the message rate
    LimitMsgrate limit_msgrate: Option<f64> = limit,
        named("limit-msgrate").value("n").hidden().only(Tool::is_bandwidth)
            .needs(&[Need::PerftestFormat]);
    /// perftest's: the port's counters whose change to print
    ReportCounters report_counters: Option<Vec<String>> = counters,
        named("report-counters").value("list").hidden().needs(&[Need::PerftestFormat]);
    /// perftest's: the time at each end of -D that is left out
    Margin margin: Option<Duration> = time,
        named("margin").value("time").hidden().sent().only(Tool::is_bandwidth)
            .excludes(&[Opt::Interval, Opt::RunInfinitely]).needs(&[Need::RoomForMargins]);
    /// perftest's: prefer an IPv6 GID
    Ipv6 ipv6: bool = switch, named("ipv6").hidden();
    /// perftest's: the global header's flow label
    FlowLabel flow_label: Option<u32> = flow_label, named("flow-label").value("n").hidden().sent();
    /// perftest's: register memory without relaxed ordering
    DisablePcieRelaxed disable_pcie_relaxed: bool = switch,
        named("disable-pcie-relaxed").hidden().sent();
    /// perftest's way: --gpu is this vendor's, and the peer does not follow it
    GpuVendor gpu_vendor: Option<Vendor> = from_text,
        named("gpu-vendor").value("vendor").hidden().sent().needs(&[Need::Gpu]);
    /// perftest's: map a dma-buf through BAR1
    GpuPcieMapping gpu_pcie_mapping: bool = switch,
        named("gpu-pcie-mapping").hidden().needs(&[Need::Gpu]);
    /// perftest's: put this end's buffers in this file
    Mmap mmap: Option<String> = from_text,
        named("mmap").value("file").hidden().excludes(&[Opt::Gpu, Opt::UseHugepages]);
    /// perftest's: where in that file they begin
    MmapOffset mmap_offset: Option<u64> = from_text,
        named("mmap-offset").value("n").hidden().needs(&[Need::File]);
    /// perftest's way: lower -m and -o to what is possible
    CutToFit cut_to_fit: bool = switch, named("cut-to-fit").hidden().sent();
    /// perftest's way: its phrases follow a failure, and a warning is a note
    PerftestPhrases perftest_phrases: bool = switch, named("perftest-phrases").hidden();

    /// a perftest habit: changes nothing, as no CPU frequency is used
    CpuFreq cpu_freq: bool = switch, named("cpu-freq").short('F');
    /// a perftest habit: no peak in its table
    Nopeak nopeak: bool = switch, named("nopeak").short('N');
    /// a perftest habit: Gb/s in its table, and for a perftest peer
    ReportGbits report_gbits: bool = switch, named("report-gbits");
    /// a perftest habit: keeps the warm-up, even with a perftest peer
    PerformWarmUp perform_warm_up: bool = switch, named("perform-warm-up");
}

impl Opt {
    pub(super) fn long(self) -> &'static str {
        self.row().flag.long
    }

    pub(super) fn from_long(long: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|option| option.long() == long)
    }

    pub(super) fn applies_to(self, tool: Tool) -> bool {
        (self.row().applies_to)(tool)
    }
}

/// As a user types it: `--size`.
impl std::fmt::Display for Opt {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "--{}", self.long())
    }
}
