//! perftest's flags, and what becomes of each.

use crate::Failure;
use crate::cli::getopt::Flag;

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

pub(super) const FLAGS: [(char, &str, Meaning); 72] = [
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
    (NONE, "run-infinitely", Switch("run-infinitely")),
    ('b', "bidirectional", Switch("bidirectional")),
    (NONE, "reversed", Switch("reversed")),
    ('q', "qp", Number("qp")),
    ('t', "tx-depth", Number("tx-depth")),
    ('r', "rx-depth", Number("rx-depth")),
    ('Q', "cq-mod", Number("cq-mod")),
    ('l', "post-list", Number("post-list")),
    ('I', "inline-size", Number("inline-size")),
    ('o', "outs", Number("outs")),
    ('A', "atomic-type", Text("atomic-type")),
    ('e', "events", Switch("events")),
    ('u', "qp-timeout", Number("qp-timeout")),
    (NONE, "retry-count", Number("retry-count")),
    ('S', "sl", Number("sl")),
    (NONE, "tclass", Number("tclass")),
    ('T', "tos", Number("tos")),
    (NONE, "pkey-index", Number("pkey-index")),
    ('R', "rdma-cm", Switch("rdma-cm")),
    (NONE, "use-srq", Switch("use-srq")),
    (NONE, "write-with-imm", Switch("imm")),
    (NONE, "send-with-imm", Switch("imm")),
    ('g', "mcg", Switch("mcg")),
    ('M', "mgid", Text("mgid")),
    (NONE, "data-validation", Switch("verify")),
    (NONE, "perform-warm-up", Switch("perform-warm-up")),
    (NONE, "use-hugepages", Switch("use-hugepages")),
    (NONE, "use-old-post-send", Switch("post-calls")),
    (NONE, "pin-cores", Text("cpus")),
    (NONE, "source-ip", Text("bind")),
    (NONE, "bind-source-ip", Text("bind")),
    (NONE, "rate-limit", Text("rate-limit")),
    (NONE, "rate-units", Text("rate-units")),
    (NONE, "rate-limit-type", Text("rate-limit-type")),
    (NONE, "report-gbits", Switch("report-gbits")),
    (NONE, "report-both", Switch("report-both")),
    ('H', "report-histogram", Switch("histogram")),
    (NONE, "cpu-util", Switch("cpu-util")),
    (NONE, "output", Text("output")),
    (NONE, "out-json", Switch("out-json")),
    (NONE, "out-json-file", Text("out-json-file")),
    ('w', "limit-bw", Text("limit-bw")),
    ('y', "limit-msgrate", Text("limit-msgrate")),
    (NONE, "timeout", Text("timeout")),
    ('h', "help", Switch("help")),
    ('V', "version", Switch("version")),
    ('F', "cpu-freq", Nothing),
    ('N', "nopeak", Nothing),
    ('z', "comm-rdma-cm", Nothing),
    (NONE, "ipv6-addr", Nothing),
    (NONE, "no-lock", Nothing),
    (NONE, "disable-dynamic-polling", Nothing),
    ('f', "margin", Ignored(true, "the whole of -D is measured")),
    (NONE, "recv-post-list", Ignored(true, "receives are posted up to 32 at a time")),
    (NONE, "cqe-poll", Ignored(true, "a poll takes up to 64 completions")),
    (NONE, "burst-size", Ignored(true, "a rate limit spaces the messages evenly")),
    (NONE, "mr-per-qp", Ignored(false, "the queue pairs share one memory region")),
    ('X', "vector", Ignored(true, "completion vector 0 is used")),
    (NONE, "ipv6", Ignored(false, "-x chooses a GID")),
    (NONE, "force-link", Ignored(true, "the port says what its link is")),
    (NONE, "wait-destroy", Ignored(true, "the queues are freed at once")),
    ('W', "report-counters", Ignored(true, "a warning names the error counters that move")),
];

/// Spellings that some releases have.
pub(super) const ALIASES: [(&str, &str); 2] =
    [("--report-histogrm", "--report-histogram"), ("--com_rdma_cm", "--comm_rdma_cm")];

pub(super) fn for_getopt() -> Vec<Flag> {
    let flag = |(short, long, meaning)| Flag {
        long,
        short: Some(short).filter(|&short| short != NONE),
        takes_value: !matches!(meaning, Switch(_) | Nothing | Ignored(false, _)),
    };
    FLAGS.map(flag).to_vec()
}

/// What this toolkit lacks, and the beginnings of the flags that ask for it.
const LACKING: [(&str, &str); 9] = [
    (
        "accelerator memory",
        "--use-cuda --cuda- --use-rocm --use-neuron --use-mlu --use-musa --use-hl --use-opencl \
         --opencl- --use-data-direct --gpu-touch --use-ib-dm",
    ),
    (
        "vendor extensions",
        "--log-dci- --log-active-dci- --aes- --encrypt- --sig- --data-enc- --kek- --credentials- \
         --use-ooo --no-enhanced- --use-null-mr --unsolicited- --congest- --ph --tph- --cpu-id \
         --inline-recv --typical-pkt-",
    ),
    ("other kinds of memory", "--odp --mmap --payload-file- --disable-pcie-"),
    (
        "raw Ethernet",
        "--local- --remote- --tcp --vlan- --flows --promiscuous --raw- -B -E -J -j -K -k -Y -Z -P -G",
    ),
    ("tests on two ports at once", "--dualport --report-per-port -O"),
    ("overrides of the address", "--dlid --flow-label --hop-limit --connectionless -L"),
    ("lists of raw samples", "--report-unsorted --report-cycles -U -C"),
    ("pauses between latency samples", "--latency-gap"),
    ("placement other than by CPU", "--numa-node --disable-numa"),
];

/// Explains the first of `arguments` that is a flag of perftest's for something we lack.
pub(crate) fn refusal(arguments: &[String]) -> Option<Failure> {
    arguments.iter().take_while(|word| *word != "--").find_map(|word| {
        let typed = word.split('=').next()?;
        let name = typed.replace('_', "-");
        let asks = |flags: &str| flags.split(' ').any(|flag| name.starts_with(flag));
        let (what, _) = LACKING.iter().find(|(_, flags)| asks(flags))?;
        Some(Failure::usage(format!(
            "{typed} is not supported: rdma-toolkit has no {what}; see rdma-toolkit-perftest(7)"
        )))
    })
}
