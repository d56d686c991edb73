//! What every column of every tool is for, and which way each figure is better.

use common::record::Row;
use common::{Failure, Result};

/// Records of different kinds are never compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Bandwidth,
    Latency,
    Probe,
    InlineProbe,
    Ports,
    Gids,
    Gpus,
    Counters,
    Suspects,
    /// A mesh's flows as a whole, since the record of one that failed does not name its test.
    Flows,
    MeshBandwidth,
    MeshLatency,
}

impl Kind {
    /// That of a record's figures.
    pub(crate) fn of(row: &Row) -> Result<Self> {
        let has = |names: &str| names.split(' ').any(|name| row.has(name));
        let is_latency =
            has("min_us p50_us mean_us p99_us p999_us max_us stdev_us from_us samples");
        if has("figure result") {
            return Err(row.wrong("these are rdma-diff's own records"));
        }
        if has("counter") {
            return Err(row.wrong("a raw counter has no better or worse; leave --raw out"));
        }
        // The first that fits is taken, so that any choice of --columns has a kind.
        Ok(match () {
            _ if has("from") && has("to") && is_latency => Self::MeshLatency,
            _ if has("from") && has("to") => Self::MeshBandwidth,
            _ if has("probe") => Self::Probe,
            _ if has("granted verified") || has("verdict") && has("op") => Self::InlineProbe,
            _ if is_latency => Self::Latency,
            _ if has("tx_gbps rx_gbps tx_mpps rx_mpps tx_bytes rx_bytes") => Self::Counters,
            _ if has("verdict") && has("dir kind") => Self::Suspects,
            _ if has("verdict") => Self::Probe,
            _ if has("op dir bytes messages mpps") => Self::Bandwidth,
            _ if has("distance") => Self::Gpus,
            _ if has("type") => Self::Gids,
            _ if has("gbps") && !has("state netdev pcie driver") => Self::Bandwidth,
            _ if has("gbps state netdev pcie driver") && !has("errors") => Self::Ports,
            _ => Self::Counters,
        })
    }

    pub(crate) fn subject(self) -> &'static str {
        match self {
            Self::Bandwidth => "bandwidths",
            Self::Latency => "latencies",
            Self::Probe => "probes",
            Self::InlineProbe => "inline limits",
            Self::Ports => "ports",
            Self::Gids => "GIDs",
            Self::Gpus => "GPUs",
            Self::Counters => "counters",
            Self::Suspects => "suspects",
            Self::Flows | Self::MeshBandwidth | Self::MeshLatency => "a mesh",
        }
    }

    pub(crate) fn is_of_a_mesh(self) -> bool {
        matches!(self, Self::Flows | Self::MeshBandwidth | Self::MeshLatency)
    }
}

/// What a column that is no figure says of its record.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// What was tested. Records match only if they agree in it.
    Test,
    /// How, or where. It tells tests apart only if it varies within one file.
    Setting,
    /// It never tells tests apart, and a difference is only reported.
    Circumstance,
}

/// The two ends of a mesh's flow.
pub(crate) const ENDS: [&str; 4] = ["from", "from_device", "to", "to_device"];
const TEST: &str = "probe op dir bytes qps";
/// In the order in which they are used to tell tests apart: those that others follow from first.
const SETTINGS: &str = "host device peer_host peer_device transport threads gpu peer_gpu odp rdma_cm \
    events imm srq verify mcg_qps rate_limit mtu sl tclass outs post_list cq_mod inline tx_depth \
    rx_depth cq_depth gid_index peer_gid_index gpu_path peer_gpu_path";
/// The tools choose `post_calls` anew in each run.
const CIRCUMSTANCES: &str = "firmware peer_firmware kernel driver link link_gbps peer_link_gbps \
    gid peer_gid address netdev netdev_mtu max_mtu numa lid pci pcie max_pcie post_calls cqs \
    thread_domain trip gpu_distance peer_gpu_distance gpu_index gpu_name auto nearest";
/// They say when and how long, or repeat other columns.
const IGNORED: &str = "time at_s seconds messages out_messages in_messages samples from_us to_us \
    tx_bytes rx_bytes tx_packets rx_packets try round pass detail switch rerun";
/// Labels that a spreadsheet may have written as `65,536` or `1.00`.
const NUMBERS: &str = "bytes qps threads odp rdma_cm events imm srq verify mcg_qps rate_limit mtu sl \
    tclass outs post_list cq_mod inline tx_depth rx_depth cq_depth gid_index peer_gid_index \
    link_gbps peer_link_gbps netdev_mtu max_mtu numa lid cqs thread_domain gpu_index auto nearest";

#[derive(Clone, Copy)]
pub(crate) struct Label {
    pub(crate) name: &'static str,
    pub(crate) role: Role,
    pub(crate) is_number: bool,
}

pub(crate) fn labels(kind: Kind) -> Vec<Label> {
    let own = match kind {
        Kind::Gids => "gid_index type",
        Kind::Gpus => "gpu",
        Kind::Suspects => "host device kind peer peer_device",
        Kind::InlineProbe => "transport",
        _ => "",
    };
    let ends = ENDS.into_iter().filter(|_| kind.is_of_a_mesh());
    let mut named: Vec<_> = ends.chain(own.split_whitespace()).map(|it| (it, Role::Test)).collect();
    let lists =
        [(TEST, Role::Test), (SETTINGS, Role::Setting), (CIRCUMSTANCES, Role::Circumstance)];
    for (names, role) in lists.into_iter().filter(|_| kind != Kind::Flows) {
        for name in names.split(' ') {
            // A mesh names its ends itself, and a container's own host name changes with each run.
            let is_an_end =
                kind.is_of_a_mesh() && ["host", "peer_host", "peer_device"].contains(&name);
            let is_figure = figures(kind).iter().any(|figure| figure.name == name);
            if !is_an_end && !is_figure && named.iter().all(|(known, _)| *known != name) {
                named.push((name, role));
            }
        }
    }
    let is_number = |name| NUMBERS.split(' ').any(|number| number == name);
    named.into_iter().map(|(name, role)| Label { name, role, is_number: is_number(name) }).collect()
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Nature {
    /// More is better.
    Rate,
    /// Less is better.
    Latency,
    /// Less is better, and it counts no events.
    Cost,
    /// Less is better, and some is usual.
    Count,
    /// A count that is worse if there is any where there was none.
    Fault,
    /// More is better, and it has no noise.
    Limit,
    /// One of these words, from the best to the worst.
    Word(&'static [&'static str]),
    Verdict,
}

impl Nature {
    pub(crate) fn is_speed(self) -> bool {
        matches!(self, Self::Rate | Self::Latency)
    }
}

pub(crate) const VERDICTS: [&str; 4] = ["SKIP", "PASS", "NOTE", "FAIL"];

#[derive(Clone, Copy)]
pub(crate) struct Figure {
    pub(crate) name: &'static str,
    pub(crate) nature: Nature,
    /// Whether it is judged without `--figures`.
    pub(crate) is_main: bool,
}

/// A nature's main figures, and its others.
type Figures = (Nature, &'static str, &'static str);

const COUNTS: [Figures; 3] = [
    (Nature::Fault, "errors discards flaps peer_errors peer_discards peer_flaps", ""),
    (
        Nature::Count,
        "lost retransmits rnr sequence_errors peer_retransmits peer_rnr peer_sequence_errors \
         page_faults peer_page_faults",
        "congestion peer_congestion rx_pauses tx_pauses",
    ),
    (Nature::Cost, "", "xmit_wait rx_pause_us tx_pause_us cpu_pct peer_cpu_pct"),
];
/// Only some settings give them a value.
pub(crate) const CONDITIONAL: [&str; 3] = ["lost", "page_faults", "peer_page_faults"];
const VERDICT: Figures = (Nature::Verdict, "verdict", "");
const STATE: Figures = (Nature::Word(&["active", "armed", "init", "down"]), "state", "");

pub(crate) fn figures(kind: Kind) -> Vec<Figure> {
    let lists: &[Figures] = match kind {
        Kind::Bandwidth | Kind::MeshBandwidth => {
            &[(Nature::Rate, "gbps", "mpps link_pct out_gbps in_gbps")]
        }
        Kind::Latency | Kind::MeshLatency => {
            &[(Nature::Latency, "p50_us mean_us p99_us", "p999_us max_us min_us stdev_us")]
        }
        Kind::Counters => &[(Nature::Rate, "tx_gbps rx_gbps", "tx_mpps rx_mpps link_pct"), STATE],
        Kind::InlineProbe => {
            &[VERDICT, (Nature::Limit, "granted verified extended_granted extended_verified", "")]
        }
        Kind::Ports => &[STATE, (Nature::Limit, "gbps mtu pcie_gbps", "")],
        Kind::Gpus => &[(Nature::Word(&["PIX", "PXB", "PHB", "NODE", "SYS"]), "distance", "")],
        Kind::Gids => &[],
        Kind::Probe | Kind::Suspects | Kind::Flows => &[VERDICT],
    };
    let has_counts = lists.iter().any(|(nature, ..)| nature.is_speed());
    let mut figures = Vec::new();
    for &(nature, main, others) in lists.iter().chain(if has_counts { &COUNTS[..] } else { &[] }) {
        for (names, is_main) in [(main, true), (others, false)] {
            figures.extend(names.split_whitespace().map(|name| Figure { name, nature, is_main }));
        }
    }
    figures
}

fn is_figure(name: &str) -> bool {
    let kinds = [
        Kind::Bandwidth,
        Kind::Latency,
        Kind::Counters,
        Kind::InlineProbe,
        Kind::Ports,
        Kind::Gpus,
    ];
    kinds.into_iter().flat_map(figures).any(|figure| figure.name == name)
}

pub(crate) fn is_known(name: &str) -> bool {
    let kinds = [Kind::Gids, Kind::Suspects, Kind::Flows];
    IGNORED.split(' ').any(|ignored| ignored == name)
        || is_figure(name)
        || kinds.into_iter().flat_map(labels).any(|label| label.name == name)
}

/// What the user has chosen to judge, and how strictly.
pub(crate) struct Criteria {
    percent: Option<f64>,
    pub(crate) chosen: Option<Vec<String>>,
}

impl Criteria {
    pub(crate) fn new(percent: Option<f64>, chosen: Option<&[String]>) -> Result<Self> {
        let chosen = chosen.map(|names| Vec::from_iter(names.iter().map(|it| it.to_lowercase())));
        if let Some(name) = chosen.iter().flatten().find(|name| !is_figure(name)) {
            return Err(Failure::usage(format!(
                "--figures: '{name}' is no figure that is better one way; rdma-diff(1) lists them"
            )));
        }
        Ok(Self { percent, chosen })
    }

    /// A verdict is always judged.
    pub(crate) fn allows(&self, figure: &Figure) -> bool {
        let is_chosen = |names: &Vec<String>| names.iter().any(|name| name == figure.name);
        figure.nature == Nature::Verdict || self.chosen.as_ref().is_none_or(is_chosen)
    }

    /// As a share of the value before.
    pub(crate) fn tolerance(&self, nature: Nature) -> f64 {
        match nature {
            Nature::Rate => self.percent.unwrap_or(5.0) / 100.0,
            Nature::Latency | Nature::Cost | Nature::Count | Nature::Fault => {
                self.percent.unwrap_or(10.0) / 100.0
            }
            Nature::Limit | Nature::Word(_) | Nature::Verdict => 0.0,
        }
    }
}
