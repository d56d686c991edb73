//! Every option of the measuring tools. Each stays unset unless it was given.

use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use argh::{ArgsInfo, FromArgs};

use super::values::*;
use crate::cli::units::{bytes, cpus, positive_time, sizes, time};
use crate::measure::perftest::Figure;
use crate::measure::plan::PostCalls;
use crate::record::Format;
use crate::verbs::{Op, Transport};

/// A list that one option gives, which argh would otherwise take for a repeated option.
type List<T> = Vec<T>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Style {
    Records(Format),
    Perftest,
}

/// Measure RDMA between two hosts.
#[derive(ArgsInfo, FromArgs, Clone, Debug)]
pub(crate) struct Options {
    /// the host to connect to, perhaps with :PORT; without one, listen
    #[argh(positional)]
    pub(crate) host: Option<String>,
    /// keep serving clients, one at a time
    #[argh(switch)]
    pub(crate) serve: bool,
    /// run both ends on this host
    #[argh(switch)]
    pub(crate) loopback: bool,
    /// start the far end with this command, such as 'ssh node2'
    #[argh(option, arg_name = "command", from_str_fn(command))]
    pub(crate) via: Option<List<String>>,
    /// be the far end of --via, on standard input and output
    #[argh(switch)]
    pub(crate) stdio: bool,
    /// be a client on this inherited socket
    #[argh(option, hidden_help)]
    pub(crate) control_fd: Option<i32>,
    /// serve the client on this inherited socket
    #[argh(option, hidden_help)]
    pub(crate) accepted_fd: Option<i32>,
    /// the greeting that the accepted client sent
    #[argh(option, hidden_help)]
    pub(crate) greeting: Option<String>,

    /// device, device:port or netdev (default: the fastest that reaches the peer)
    #[argh(option, short = 'd', arg_name = "device", from_str_fn(device))]
    pub(crate) ib_dev: Option<String>,
    /// port of the device (default: any active one)
    #[argh(option, short = 'i', arg_name = "n", from_str_fn(port_number))]
    pub(crate) ib_port: Option<u8>,
    /// GID index (default: the best that reaches the peer)
    #[argh(option, short = 'x', arg_name = "n", from_str_fn(byte))]
    pub(crate) gid_index: Option<u8>,
    /// TCP port of the control channel (default 18515)
    #[argh(option, short = 'p', arg_name = "n", from_str_fn(tcp_port))]
    pub(crate) port: Option<u16>,
    /// local address of the control channel (default: all)
    #[argh(option, arg_name = "address", from_str_fn(address))]
    pub(crate) bind: Option<IpAddr>,
    /// CPUs for the threads, such as 2 or 0-3,8 (default: the device's NUMA node)
    #[argh(option, arg_name = "list", from_str_fn(cpus))]
    pub(crate) cpus: Option<List<usize>>,
    /// most memory that a test may use on this end (default 4G)
    #[argh(option, arg_name = "size", from_str_fn(bytes))]
    pub(crate) max_memory: Option<u64>,

    /// the far end's device
    #[argh(option, arg_name = "device", from_str_fn(device))]
    pub(crate) peer_dev: Option<String>,
    /// the far end's GID index
    #[argh(option, arg_name = "n", from_str_fn(byte))]
    pub(crate) peer_gid_index: Option<u8>,
    /// the program that --via runs (default: this tool's name)
    #[argh(option, arg_name = "path")]
    pub(crate) peer_path: Option<String>,

    /// message size, list (64,4K), doubling range (64..1M), or - to read them (default 64K; latency 2)
    #[argh(option, short = 's', arg_name = "sizes", from_str_fn(sizes))]
    pub(crate) size: Option<List<u32>>,
    /// every size from 2 to 8M; on UD, to the MTU
    #[argh(switch, short = 'a')]
    pub(crate) all: bool,
    /// messages for each queue pair and size
    #[argh(option, short = 'n', arg_name = "n", from_str_fn(iterations))]
    pub(crate) iters: Option<u64>,
    /// time for each size (default 1s; 250ms in a sweep)
    #[argh(option, short = 'D', arg_name = "time", from_str_fn(positive_time))]
    pub(crate) duration: Option<Duration>,
    /// unmeasured traffic before each size; 0 for none (default: a little)
    #[argh(option, arg_name = "time", from_str_fn(time))]
    pub(crate) warmup: Option<Duration>,
    /// print a record this often, in place of the total
    #[argh(option, arg_name = "time", from_str_fn(interval))]
    pub(crate) interval: Option<Duration>,
    /// run until stopped, with a record every --interval or -D (default 5s)
    #[argh(switch)]
    pub(crate) run_infinitely: bool,

    /// both ends transmit
    #[argh(switch, short = 'b')]
    pub(crate) bidirectional: bool,
    /// the far end transmits
    #[argh(switch)]
    pub(crate) reversed: bool,
    /// RC, UC or UD, as far as the operation allows (default RC)
    #[argh(option, short = 'c', arg_name = "transport")]
    pub(crate) connection: Option<Transport>,
    /// fetch-add or compare-swap (default fetch-add)
    #[argh(option, short = 'A', arg_name = "op", from_str_fn(atomic))]
    pub(crate) atomic_type: Option<Op>,
    /// queue pairs (default: one for each thread)
    #[argh(option, short = 'q', arg_name = "n", from_str_fn(queue_pairs))]
    pub(crate) qp: Option<u32>,
    /// threads that share the queue pairs out (default 1)
    #[argh(option, arg_name = "n", from_str_fn(threads))]
    pub(crate) threads: Option<u32>,
    /// sleep on completion events instead of polling
    #[argh(switch, short = 'e')]
    pub(crate) events: bool,
    /// add immediate data to each message
    #[argh(switch)]
    pub(crate) imm: bool,
    /// receive through one shared receive queue for each thread
    #[argh(switch)]
    pub(crate) use_srq: bool,
    /// send to a multicast group (needs -c UD)
    #[argh(switch, short = 'g')]
    pub(crate) mcg: bool,
    /// receiving queue pairs in the group (default 1)
    #[argh(option, arg_name = "n", from_str_fn(group_members))]
    pub(crate) mcg_qps: Option<u32>,
    /// the group's address (default: one made up for this run)
    #[argh(option, short = 'M', arg_name = "address", from_str_fn(group))]
    pub(crate) mgid: Option<Ipv6Addr>,
    /// connect the queue pairs through rdma_cm (automatic on iWARP)
    #[argh(switch, short = 'R')]
    pub(crate) rdma_cm: bool,
    /// check every byte of every message
    #[argh(switch)]
    pub(crate) verify: bool,
    /// most Gb/s of payload in each direction
    #[argh(option, arg_name = "gbps", from_str_fn(rate))]
    pub(crate) rate_limit: Option<f64>,
    /// spread the messages over this much memory (default: one message, or a page)
    #[argh(option, arg_name = "size", from_str_fn(bytes))]
    pub(crate) buffer_size: Option<u64>,
    /// put the buffers on 2 MiB pages
    #[argh(switch)]
    pub(crate) use_hugepages: bool,

    /// messages that each send queue holds (default 128; latency 16)
    #[argh(option, short = 't', arg_name = "n", from_str_fn(depth))]
    pub(crate) tx_depth: Option<u32>,
    /// receives that each receive queue holds (default 512; UC and UD 4096)
    #[argh(option, short = 'r', arg_name = "n", from_str_fn(depth))]
    pub(crate) rx_depth: Option<u32>,
    /// entries in each completion queue (default: all that can land on it)
    #[argh(option, arg_name = "n", from_str_fn(cq_depth))]
    pub(crate) cq_depth: Option<u32>,
    /// messages in each post call (default: up to 32)
    #[argh(option, short = 'l', arg_name = "n", from_str_fn(batch))]
    pub(crate) post_list: Option<u32>,
    /// messages for each completion (default: up to 64)
    #[argh(option, short = 'Q', arg_name = "n", from_str_fn(batch))]
    pub(crate) cq_mod: Option<u32>,
    /// largest message to send inline (default: up to 220)
    #[argh(option, short = 'I', arg_name = "size", from_str_fn(inline_size))]
    pub(crate) inline_size: Option<u32>,
    /// reads or atomics outstanding on each queue pair (default: what both devices allow)
    #[argh(option, short = 'o', arg_name = "n", from_str_fn(outstanding))]
    pub(crate) outs: Option<u8>,
    /// classic or extended post calls (default: the cheaper in the warm-up)
    #[argh(option, arg_name = "kind")]
    pub(crate) post_calls: Option<PostCalls>,

    /// path MTU, 256 to 4096 (default: the smaller of the two ports')
    #[argh(option, short = 'm', arg_name = "size", from_str_fn(mtu))]
    pub(crate) mtu: Option<u32>,
    /// service level (default 0)
    #[argh(option, short = 'S', arg_name = "n", from_str_fn(service_level))]
    pub(crate) sl: Option<u8>,
    /// traffic class: DSCP times 4, plus the ECN bits (default 0)
    #[argh(option, arg_name = "n", from_str_fn(byte))]
    pub(crate) tclass: Option<u8>,
    /// the same as --tclass
    #[argh(option, short = 'T', arg_name = "n", from_str_fn(byte))]
    pub(crate) tos: Option<u8>,
    /// index in the partition table (default 0)
    #[argh(option, arg_name = "n", from_str_fn(pkey_index))]
    pub(crate) pkey_index: Option<u16>,
    /// wait 4.096 us times 2^N for an acknowledgement; 0 is for ever (default 14)
    #[argh(option, short = 'u', arg_name = "n", from_str_fn(timer))]
    pub(crate) qp_timeout: Option<u8>,
    /// retries when no acknowledgement comes (default 7)
    #[argh(option, arg_name = "n", from_str_fn(retries))]
    pub(crate) retry_count: Option<u8>,
    /// retries when the receiver is not ready; 7 is for ever (default 7)
    #[argh(option, arg_name = "n", from_str_fn(retries))]
    pub(crate) rnr_retry: Option<u8>,
    /// code of the pause before such a retry (default 12: 0.64 ms)
    #[argh(option, arg_name = "n", from_str_fn(timer))]
    pub(crate) min_rnr_timer: Option<u8>,
    /// skip the trial messages that prove the path and the inline sizes
    #[argh(switch)]
    pub(crate) no_check: bool,

    /// longest wait without progress (default 10s)
    #[argh(option, arg_name = "time", from_str_fn(timeout))]
    pub(crate) timeout: Option<Duration>,
    /// longest wait to reach the peer (default: --timeout)
    #[argh(option, arg_name = "time", from_str_fn(positive_time))]
    pub(crate) connect_timeout: Option<Duration>,
    /// exit with status 1 if a record's column is below the value
    #[argh(option, arg_name = "column=value")]
    pub(crate) min: Vec<String>,
    /// exit with status 1 if a record's column is above the value
    #[argh(option, arg_name = "column=value")]
    pub(crate) max: Vec<String>,

    /// table, tsv, csv, json or perftest (default table)
    #[argh(option, arg_name = "format", from_str_fn(style))]
    pub(crate) format: Option<Style>,
    /// the columns to print, with commas between; 'help' lists them
    #[argh(option, arg_name = "list")]
    pub(crate) columns: Option<String>,
    /// print the distribution, a record for each bucket
    #[argh(switch, short = 'H')]
    pub(crate) histogram: bool,
    /// leave the header line out
    #[argh(switch)]
    pub(crate) no_header: bool,
    /// show the path and the progress, also when not on a terminal
    #[argh(switch, short = 'v')]
    pub(crate) verbose: bool,

    /// perftest's: print only this figure
    #[argh(option, hidden_help)]
    pub(crate) output: Option<Figure>,
    /// perftest's: also write this file
    #[argh(option, hidden_help)]
    pub(crate) out_json_file: Option<String>,
    /// perftest's: add a column of CPU use
    #[argh(switch, hidden_help)]
    pub(crate) cpu_util: bool,
    /// perftest's: add a table for each direction
    #[argh(switch, hidden_help)]
    pub(crate) report_both: bool,
    /// perftest's: the least bandwidth that one row must reach
    #[argh(option, hidden_help, from_str_fn(limit))]
    pub(crate) limit_bw: Option<f64>,
    /// perftest's: the same for the message rate
    #[argh(option, hidden_help, from_str_fn(limit))]
    pub(crate) limit_msgrate: Option<f64>,
    /// perftest's: the port's counters whose change to print
    #[argh(option, hidden_help, from_str_fn(counters))]
    pub(crate) report_counters: Option<List<String>>,
    /// perftest's: the time at each end of -D that is left out
    #[argh(option, hidden_help, from_str_fn(time))]
    pub(crate) margin: Option<Duration>,
    /// perftest's: prefer an IPv6 GID
    #[argh(switch, hidden_help)]
    pub(crate) ipv6: bool,
    /// perftest's: the global header's flow label
    #[argh(option, hidden_help, from_str_fn(flow_label))]
    pub(crate) flow_label: Option<u32>,
    /// perftest's: register memory without relaxed ordering
    #[argh(switch, hidden_help)]
    pub(crate) disable_pcie_relaxed: bool,
    /// perftest's way: lower -m and -o to what is possible
    #[argh(switch, hidden_help)]
    pub(crate) cut_to_fit: bool,

    /// a perftest habit: changes nothing, as no CPU frequency is used
    #[argh(switch, short = 'F', long = "cpu-freq")]
    _cpu_freq: bool,
    /// a perftest habit: changes nothing, as no peak is printed
    #[argh(switch, short = 'N', long = "nopeak")]
    _nopeak: bool,
    /// a perftest habit: Gb/s in its table, and for a perftest peer
    #[argh(switch, long = "report-gbits")]
    pub(crate) report_gbits: bool,
    /// a perftest habit: keeps the warm-up, even with a perftest peer
    #[argh(switch, long = "perform-warm-up")]
    _perform_warm_up: bool,
}

/// The options that describe the test. A client sends these to the far end, which takes no others.
pub(super) const TEST_OPTIONS: [&str; 47] = [
    "size",
    "all",
    "iters",
    "duration",
    "warmup",
    "interval",
    "run-infinitely",
    "bidirectional",
    "reversed",
    "connection",
    "atomic-type",
    "qp",
    "threads",
    "events",
    "imm",
    "use-srq",
    "mcg",
    "mcg-qps",
    "mgid",
    "rdma-cm",
    "verify",
    "rate-limit",
    "buffer-size",
    "use-hugepages",
    "tx-depth",
    "rx-depth",
    "cq-depth",
    "post-list",
    "cq-mod",
    "inline-size",
    "outs",
    "post-calls",
    "mtu",
    "sl",
    "tclass",
    "tos",
    "pkey-index",
    "qp-timeout",
    "retry-count",
    "rnr-retry",
    "min-rnr-timer",
    "no-check",
    "histogram",
    "margin",
    "flow-label",
    "disable-pcie-relaxed",
    "cut-to-fit",
];
