//! `--help` under perftest's names. Scripts search it, for a flag or for the values of one, so it
//! has perftest's form: a line for each flag, with its values in angle brackets.

use super::perftest_flags::{self, FLAGS, Meaning};
use super::tool::Tool;
use crate::cli::getopt::Flag;
use crate::text::join;
use crate::verbs::Transport;

/// Each flag with its value, and what it does. Those that are ignored say why in [`FLAGS`].
const LINES: &[(&str, &str)] = &[
    ("port=<port>", "TCP port to listen on or connect to (default 18515)"),
    ("ib-dev=<dev>", "device to use"),
    ("ib-port=<port>", "port of that device"),
    ("gid-index=<index>", "GID to use (default: the best; -R takes it from the address)"),
    ("mtu=<256/512/1024/2048/4096>", "path MTU (default: the ports')"),
    ("connection", "transport (default RC; on EFA, SRD)"),
    ("size=<size>", "bytes in a message (default 65536; latency 2)"),
    ("all", "run every size from 2 to 2^23"),
    ("iters=<iters>", "messages for each queue pair (default 1000; ib_write_bw 5000)"),
    ("duration=<seconds>", "run for this long, in place of --iters"),
    ("margin=<seconds>", "time left out at each end of --duration (default: a quarter)"),
    ("run_infinitely", "run until stopped, with a row every --duration (default 5)"),
    ("bidirectional", "both ends transmit"),
    ("reversed", "the server transmits"),
    ("qp=<num>", "queue pairs (default 1)"),
    ("tx-depth=<depth>", "messages that a send queue holds (default 128; latency 1)"),
    ("rx-depth=<depth>", "receives that a receive queue holds"),
    ("cq-mod=<num>", "messages for each completion (default 100; above 8192 bytes, 1)"),
    ("post_list=<num>", "messages in each post call (default 1)"),
    ("inline_size=<size>", "largest message to send inline (bandwidth: default 0)"),
    ("outs=<num>", "reads or atomics outstanding (default: what both devices allow)"),
    ("atomic_type=<FETCH_AND_ADD/CMP_AND_SWAP>", "operation (default FETCH_AND_ADD)"),
    ("events", "sleep on completion events instead of polling"),
    ("qp-timeout=<0-31>", "wait 4.096 us times 2^N for an acknowledgement (default 14)"),
    ("retry_count=<0-7>", "retries when no acknowledgement comes (default 7)"),
    ("sl=<0-15>", "service level (default 0)"),
    ("tclass=<0-255>", "traffic class (default 0)"),
    ("tos=<0-255>", "traffic class under -R (default 0)"),
    ("flow_label=<label>", "flow label of the global header"),
    ("ipv6", "prefer an IPv6 GID"),
    ("pkey_index=<index>", "index in the partition table (default 0)"),
    ("rdma_cm", "connect the queue pairs through rdma_cm"),
    ("use-srq", "receive through a shared receive queue"),
    ("write_with_imm", "add immediate data to each WRITE"),
    ("send_with_imm", "add immediate data to each SEND"),
    ("mcg", "send to a multicast group, with --qp receivers"),
    ("MGID=<gid>", "address of that group"),
    ("data_validation", "check every byte of every message"),
    ("perform_warm_up", "send unmeasured traffic before each size"),
    ("use_hugepages", "put the buffers on 2 MiB pages"),
    ("odp", "page the buffers on demand"),
    ("use_cuda=<device id>", "put this end's buffers on this NVIDIA GPU"),
    ("use_cuda_bus_id=<bus id>", "the same, by the GPU's PCI address"),
    ("use_cuda_dmabuf", "register that memory as a dma-buf"),
    ("use_cuda_pcie_mapping", "map that dma-buf through BAR1"),
    ("use_rocm=<device id>", "put this end's buffers on this AMD GPU"),
    ("use_rocm_dmabuf", "register that memory as a dma-buf"),
    ("mmap=<file>", "put this end's buffers in this file"),
    ("mmap-offset=<offset>", "where in that file they begin"),
    ("disable_pcie_relaxed", "register memory without relaxed ordering"),
    ("use_old_post_send", "post through ibv_post_send"),
    ("pin_cores=<list>", "CPUs to run on"),
    ("source_ip=<address>", "local address of the TCP connection"),
    ("bind_source_ip=<address>", "the same as --source_ip"),
    ("rate_limit=<rate>", "send no faster than this"),
    ("rate_units=<g/M/p>", "Gb/s, MiB/s or messages a second for --rate_limit (default g)"),
    ("rate_limit_type=<SW>", "what keeps to --rate_limit"),
    ("report_gbits", "report Gb/sec in place of MiB/sec"),
    ("report-both", "add a table for each direction"),
    ("report-histogram", "list the samples in order of size"),
    ("cpu_util", "add a column of CPU use under --duration"),
    ("report-counters=<list>", "print how these counters of the port changed"),
    ("output=<bandwidth/message_rate/latency>", "print only this figure"),
    ("out_json", "also write the result to a JSON file"),
    ("out_json_file=<file>", "name of that file (default perftest_out.json)"),
    ("limit_bw=<value>", "exit with status 1 if the bandwidth stays below this"),
    ("limit_msgrate=<value>", "the same for the message rate"),
    ("timeout=<time>", "longest wait without progress (default 10s)"),
    ("help", "print this help"),
    ("version", "print the version"),
    ("CPU-freq", "no effect: no CPU frequency is used"),
    ("noPeak", "print 0.00 for the peak"),
    ("comm_rdma_cm", "no effect: the ends meet over TCP"),
    ("ipv6-addr", "no effect: an IPv6 address always works"),
    ("no_lock", "no effect: a thread domain is used wherever there is one"),
    ("disable_dynamic_polling", "no effect: a poll always takes up to 64 completions"),
];

fn line(tool: Tool, flag: Flag, meaning: Meaning) -> String {
    let listed = LINES.iter().find(|(name, _)| name.split('=').next() == Some(flag.long));
    let (mut name, does) = match (meaning, listed) {
        (Meaning::Ignored(true, why), _) => (format!("{}=<value>", flag.long), why),
        (Meaning::Ignored(false, why), _) => (flag.long.into(), why),
        (_, listed) => listed.map_or((flag.long.into(), ""), |&(name, does)| (name.into(), does)),
    };
    if flag.long == "connection" {
        let transports = Transport::ALL.into_iter().filter(|it| it.supports(tool.op));
        name += &format!("=<{}>", join(transports, "/"));
    }
    let short = flag.short.map_or("   ".into(), |letter| format!("-{letter},"));
    let ignored = if matches!(meaning, Meaning::Ignored(..)) { "no effect: " } else { "" };
    format!("  {short} --{name:24}  {ignored}{does}\n")
}

pub(super) fn text(tool: Tool, link_name: &str) -> String {
    let flags = perftest_flags::for_getopt().into_iter().zip(FLAGS.iter().map(|flag| flag.2));
    let lines = flags
        .filter(|(_, meaning)| meaning.option().is_none_or(|option| option.applies_to(tool)))
        .map(|(flag, meaning)| line(tool, flag, meaning));
    format!(
        "Usage: {link_name} [OPTIONS] [HOST]\n\n{}\n\
         This is {} with perftest's flags, defaults and table.\n\
         A long name may be shortened.\n\n{}\nrdma-toolkit-perftest(7) says more.\n",
        tool.summary,
        tool.name,
        join(lines, ""),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flag_has_its_values_and_a_line_of_help() {
        for (flag, &(.., meaning)) in perftest_flags::for_getopt().into_iter().zip(FLAGS) {
            let line = line(Tool::SEND_BW, flag, meaning);
            assert_eq!(line.contains("=<"), flag.takes_value, "{line}");
            assert!(!line.ends_with(" \n"), "{line}");
        }
    }
}
