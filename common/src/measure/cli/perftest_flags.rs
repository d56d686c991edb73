//! perftest's flags, and what becomes of each.

use super::options::Opt;
use crate::Failure;
use crate::cli::getopt::Flag;
use crate::verbs::Vendor;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Meaning {
    /// Our option, with the flag's value if it takes one.
    Same(Opt),
    /// Our option, whose value is an integer as C writes them.
    Number(Opt),
    /// The same, with K or M.
    Size(Opt),
    /// Our option with this value, although the flag takes none.
    Sets(Opt, &'static str),
    /// This vendor's GPU, by its number, or if true by its bus id.
    Gpu(Vendor, bool),
    /// That vendor's GPU is registered as a dma-buf.
    Dmabuf(Vendor),
    /// These modify other flags, and have no option of ours.
    RateUnits,
    RateLimitType,
    OutJson,
    Help,
    Version,
    /// It cannot change what is measured here.
    Nothing,
    /// It takes a value if true. It has no effect, which deserves this warning.
    Ignored(bool, &'static str),
}

impl Meaning {
    pub(super) fn option(self) -> Option<Opt> {
        match self {
            Same(option) | Number(option) | Size(option) | Sets(option, _) => Some(option),
            _ => None,
        }
    }

    fn takes_value(self) -> bool {
        match self {
            Same(option) => option.row().flag.takes_value,
            Number(_) | Size(_) | Gpu(..) | RateUnits | RateLimitType => true,
            Sets(..) | Dmabuf(_) | OutJson | Help | Version | Nothing => false,
            Ignored(takes_value, _) => takes_value,
        }
    }
}

use Meaning::*;

const NONE: char = ' ';

/// Spelled as perftest does, since that decides which beginnings are ambiguous.
pub(super) const FLAGS: &[(char, &str, Meaning)] = &[
    ('p', "port", Number(Opt::Port)),
    ('d', "ib-dev", Same(Opt::IbDev)),
    ('i', "ib-port", Number(Opt::IbPort)),
    ('x', "gid-index", Number(Opt::GidIndex)),
    ('m', "mtu", Number(Opt::Mtu)),
    ('c', "connection", Same(Opt::Connection)),
    ('s', "size", Size(Opt::Size)),
    ('a', "all", Same(Opt::All)),
    ('n', "iters", Number(Opt::Iters)),
    ('D', "duration", Number(Opt::Duration)),
    ('f', "margin", Number(Opt::Margin)),
    (NONE, "run_infinitely", Same(Opt::RunInfinitely)),
    ('b', "bidirectional", Same(Opt::Bidirectional)),
    (NONE, "reversed", Same(Opt::Reversed)),
    ('q', "qp", Number(Opt::Qp)),
    ('t', "tx-depth", Number(Opt::TxDepth)),
    ('r', "rx-depth", Number(Opt::RxDepth)),
    ('Q', "cq-mod", Number(Opt::CqMod)),
    ('l', "post_list", Number(Opt::PostList)),
    ('I', "inline_size", Number(Opt::InlineSize)),
    ('o', "outs", Number(Opt::Outs)),
    ('A', "atomic_type", Same(Opt::AtomicType)),
    ('e', "events", Same(Opt::Events)),
    ('u', "qp-timeout", Number(Opt::QpTimeout)),
    (NONE, "retry_count", Number(Opt::RetryCount)),
    ('S', "sl", Number(Opt::Sl)),
    (NONE, "tclass", Number(Opt::Tclass)),
    ('T', "tos", Number(Opt::Tos)),
    (NONE, "flow_label", Number(Opt::FlowLabel)),
    (NONE, "ipv6", Same(Opt::Ipv6)),
    (NONE, "pkey_index", Number(Opt::PkeyIndex)),
    ('R', "rdma_cm", Same(Opt::RdmaCm)),
    (NONE, "use-srq", Same(Opt::UseSrq)),
    (NONE, "write_with_imm", Same(Opt::Imm)),
    (NONE, "send_with_imm", Same(Opt::Imm)),
    ('g', "mcg", Same(Opt::Mcg)),
    ('M', "MGID", Same(Opt::Mgid)),
    (NONE, "data_validation", Same(Opt::Verify)),
    (NONE, "perform_warm_up", Same(Opt::PerformWarmUp)),
    (NONE, "use_hugepages", Same(Opt::UseHugepages)),
    (NONE, "odp", Same(Opt::Odp)),
    (NONE, "use_cuda", Gpu(Vendor::Nvidia, false)),
    (NONE, "use_cuda_bus_id", Gpu(Vendor::Nvidia, true)),
    (NONE, "use_cuda_dmabuf", Dmabuf(Vendor::Nvidia)),
    (NONE, "use_cuda_pcie_mapping", Same(Opt::GpuPcieMapping)),
    (NONE, "use_rocm", Gpu(Vendor::Amd, false)),
    (NONE, "use_rocm_dmabuf", Dmabuf(Vendor::Amd)),
    (NONE, "mmap", Same(Opt::Mmap)),
    (NONE, "mmap-offset", Number(Opt::MmapOffset)),
    (NONE, "disable_pcie_relaxed", Same(Opt::DisablePcieRelaxed)),
    (NONE, "use_old_post_send", Sets(Opt::PostCalls, "classic")),
    (NONE, "pin_cores", Same(Opt::Cpus)),
    (NONE, "source_ip", Same(Opt::Bind)),
    (NONE, "bind_source_ip", Same(Opt::Bind)),
    (NONE, "rate_limit", Same(Opt::RateLimit)),
    (NONE, "rate_units", RateUnits),
    (NONE, "rate_limit_type", RateLimitType),
    (NONE, "report_gbits", Same(Opt::ReportGbits)),
    (NONE, "report-both", Same(Opt::ReportBoth)),
    ('H', "report-histogram", Same(Opt::Histogram)),
    (NONE, "cpu_util", Same(Opt::CpuUtil)),
    ('W', "report-counters", Same(Opt::ReportCounters)),
    (NONE, "output", Same(Opt::Output)),
    (NONE, "out_json", OutJson),
    (NONE, "out_json_file", Same(Opt::OutJsonFile)),
    ('w', "limit_bw", Same(Opt::LimitBw)),
    ('y', "limit_msgrate", Same(Opt::LimitMsgrate)),
    (NONE, "timeout", Same(Opt::Timeout)),
    ('h', "help", Help),
    ('V', "version", Version),
    ('F', "CPU-freq", Nothing),
    ('N', "noPeak", Same(Opt::Nopeak)),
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
        takes_value: Meaning::takes_value(meaning),
    };
    FLAGS.iter().map(flag).collect()
}

/// What this toolkit lacks, and the flags that ask for it. A `*` stands for any ending.
const LACKING: [(&str, &str); 13] = [
    (
        "memory of other accelerators",
        "--use-neuron* --use-mlu* --use-musa* --use-hl --use-opencl --opencl-platform-id \
         --use-ib-dm-dmabuf",
    ),
    ("Data Direct", "--use-data-direct"),
    ("managed memory, or any on a GPU but the device's own", "--cuda-mem-type"),
    ("kernels that run on a GPU", "--gpu-touch"),
    (
        "vendor extensions",
        "--log-dci-streams --log-active-dci-streams --aes-* --encrypt-* --sig-* --data-enc-* \
         --kek-* --credentials-* --use-ooo --no-enhanced-reorder --use-null-mr --unsolicited-write \
         --congest-type --ph --tph-mem --cpu-id --inline-recv --typical-pkt-size",
    ),
    ("other kinds of memory", "--payload-file-path"),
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

/// Explains an unknown option, if it is a flag of perftest's for something that we lack.
pub(super) fn explain_unknown(typed: &str) -> Option<Failure> {
    let name = typed.replace('_', "-");
    let is_meant = |flag: &str| {
        let shortened = name.len() > 6 && flag.starts_with(&name);
        shortened || flag.strip_suffix('*').map_or(flag == name, |start| name.starts_with(start))
    };
    let is_gpu_flag = |&(_, long, meaning): &(char, &str, Meaning)| {
        matches!(meaning, Gpu(..) | Dmabuf(_) | Same(Opt::GpuPcieMapping))
            && name.strip_prefix("--") == Some(&long.replace('_', "-"))
    };
    // Only under our own names are these unknown in full.
    if FLAGS.iter().any(is_gpu_flag) {
        return Some(Failure::usage(format!(
            "{typed} is for perftest's names; here, use --gpu and --gpu-path"
        )));
    }
    let (what, _) = LACKING.iter().find(|(_, flags)| flags.split(' ').any(is_meant))?;
    Some(Failure::usage(format!(
        "{typed} is not supported: rdma-toolkit has no {what}; see rdma-toolkit-perftest(7)"
    )))
}
