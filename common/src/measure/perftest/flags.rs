//! perftest's flags, and what becomes of each.

use crate::Failure;
use crate::cli::getopt::{self, Flag};

/// What a flag means. A name is that of our option for it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Meaning {
    Switch(&'static str),
    Text(&'static str),
    /// An integer as C writes them.
    Number(&'static str),
    /// The same, with K or M.
    Size(&'static str),
    /// It cannot change what is measured here.
    Nothing,
    /// It takes a value if true. It has no effect, which deserves this warning.
    Ignored(bool, &'static str),
}

use Meaning::*;

const NONE: char = ' ';

/// Spelled as perftest does, since that decides which beginnings are ambiguous.
pub(super) const FLAGS: &[(char, &str, Meaning)] = &[
    ('p', "port", Number("port")),
    ('d', "ib-dev", Text("ib-dev")),
    ('i', "ib-port", Number("ib-port")),
    ('x', "gid-index", Number("gid-index")),
    ('m', "mtu", Number("mtu")),
    ('c', "connection", Text("connection")),
    ('s', "size", Size("size")),
    ('a', "all", Switch("all")),
    ('n', "iters", Number("iters")),
    ('D', "duration", Number("duration")),
    ('f', "margin", Number("margin")),
    (NONE, "run_infinitely", Switch("run-infinitely")),
    ('b', "bidirectional", Switch("bidirectional")),
    (NONE, "reversed", Switch("reversed")),
    ('q', "qp", Number("qp")),
    ('t', "tx-depth", Number("tx-depth")),
    ('r', "rx-depth", Number("rx-depth")),
    ('Q', "cq-mod", Number("cq-mod")),
    ('l', "post_list", Number("post-list")),
    ('I', "inline_size", Number("inline-size")),
    ('o', "outs", Number("outs")),
    ('A', "atomic_type", Text("atomic-type")),
    ('e', "events", Switch("events")),
    ('u', "qp-timeout", Number("qp-timeout")),
    (NONE, "retry_count", Number("retry-count")),
    ('S', "sl", Number("sl")),
    (NONE, "tclass", Number("tclass")),
    ('T', "tos", Number("tos")),
    (NONE, "flow_label", Number("flow-label")),
    (NONE, "ipv6", Switch("ipv6")),
    (NONE, "pkey_index", Number("pkey-index")),
    ('R', "rdma_cm", Switch("rdma-cm")),
    (NONE, "use-srq", Switch("use-srq")),
    (NONE, "write_with_imm", Switch("imm")),
    (NONE, "send_with_imm", Switch("imm")),
    ('g', "mcg", Switch("mcg")),
    ('M', "MGID", Text("mgid")),
    (NONE, "data_validation", Switch("verify")),
    (NONE, "perform_warm_up", Switch("perform-warm-up")),
    (NONE, "use_hugepages", Switch("use-hugepages")),
    (NONE, "disable_pcie_relaxed", Switch("disable-pcie-relaxed")),
    (NONE, "use_old_post_send", Switch("post-calls")),
    (NONE, "pin_cores", Text("cpus")),
    (NONE, "source_ip", Text("bind")),
    (NONE, "bind_source_ip", Text("bind")),
    (NONE, "rate_limit", Text("rate-limit")),
    (NONE, "rate_units", Text("rate-units")),
    (NONE, "rate_limit_type", Text("rate-limit-type")),
    (NONE, "report_gbits", Switch("report-gbits")),
    (NONE, "report-both", Switch("report-both")),
    ('H', "report-histogram", Switch("histogram")),
    (NONE, "cpu_util", Switch("cpu-util")),
    ('W', "report-counters", Text("report-counters")),
    (NONE, "output", Text("output")),
    (NONE, "out_json", Switch("out-json")),
    (NONE, "out_json_file", Text("out-json-file")),
    ('w', "limit_bw", Text("limit-bw")),
    ('y', "limit_msgrate", Text("limit-msgrate")),
    (NONE, "timeout", Text("timeout")),
    ('h', "help", Switch("help")),
    ('V', "version", Switch("version")),
    ('F', "CPU-freq", Nothing),
    ('N', "noPeak", Nothing),
    ('z', "comm_rdma_cm", Nothing),
    (NONE, "ipv6-addr", Nothing),
    (NONE, "no_lock", Nothing),
    (NONE, "disable_dynamic_polling", Nothing),
    (NONE, "recv_post_list", Ignored(true, "receives are posted up to 32 at a time")),
    (NONE, "cqe_poll", Ignored(true, "a poll takes up to 64 completions")),
    (NONE, "burst_size", Ignored(true, "a rate limit spaces the messages evenly")),
    (NONE, "mr_per_qp", Ignored(false, "the queue pairs share one memory region")),
    ('X', "vector", Ignored(true, "completion vector 0 is used")),
    (NONE, "force-link", Ignored(true, "the port says what its link is")),
    (NONE, "wait_destroy", Ignored(true, "the queues are freed at once")),
    ('L', "hop_limit", Ignored(true, "on RoCE the route sets it, and elsewhere it is 255")),
    (NONE, "disable_numa", Ignored(false, "threads keep to the device's NUMA node")),
];

/// Spellings that some releases have.
pub(super) const ALIASES: [(&str, &str); 2] =
    [("--report-histogrm", "--report-histogram"), ("--com_rdma_cm", "--comm_rdma_cm")];

pub(super) fn for_getopt() -> Vec<Flag> {
    let flag = |&(short, long, meaning)| Flag {
        long,
        short: Some(short).filter(|&short| short != NONE),
        takes_value: !matches!(meaning, Switch(_) | Nothing | Ignored(false, _)),
    };
    FLAGS.iter().map(flag).collect()
}

/// What this toolkit lacks, and the flags that ask for it. A `*` stands for any ending.
const LACKING: [(&str, &str); 10] = [
    (
        "accelerator memory",
        "--use-cuda* --cuda-mem-type --use-rocm* --use-neuron* --use-mlu* --use-musa* --use-hl \
         --use-opencl --opencl-platform-id --use-data-direct --gpu-touch --use-ib-dm-dmabuf",
    ),
    (
        "vendor extensions",
        "--log-dci-streams --log-active-dci-streams --aes-* --encrypt-* --sig-* --data-enc-* \
         --kek-* --credentials-* --use-ooo --no-enhanced-reorder --use-null-mr --unsolicited-write \
         --congest-type --ph --tph-mem --cpu-id --inline-recv --typical-pkt-size",
    ),
    ("other kinds of memory", "--odp --mmap* --payload-file-path"),
    (
        "raw Ethernet",
        "--local-* --remote-* --tcp --vlan-* --flows* --promiscuous --raw-* \
         -B -E -J -j -K -k -Y -Z -P -G -v",
    ),
    ("tests on two ports at once", "--dualport --report-per-port -O"),
    ("overrides of the destination", "--dlid --connectionless"),
    ("lists of raw samples", "--report-unsorted --report-cycles -U -C"),
    ("pauses between latency samples", "--latency-gap"),
    ("choice of a NUMA node (numactl has)", "--numa-node"),
    ("way to meet without a greeting", "--dont-xchg-versions"),
];

/// Explains an `unknown` option, if it is a flag of perftest's for something that we lack.
pub(crate) fn explain(unknown: Failure) -> Failure {
    let Some(typed) = getopt::unknown_option(&unknown) else { return unknown };
    let name = typed.replace('_', "-");
    let is_meant = |flag: &str| {
        let shortened = name.len() > 6 && flag.starts_with(&name);
        shortened || flag.strip_suffix('*').map_or(flag == name, |start| name.starts_with(start))
    };
    match LACKING.iter().find(|(_, flags)| flags.split(' ').any(is_meant)) {
        Some((what, _)) => Failure::usage(format!(
            "{typed} is not supported: rdma-toolkit has no {what}; see rdma-toolkit-perftest(7)"
        )),
        None => unknown,
    }
}
