//! What a perftest at the peer can do, and the tests that it cannot.

use std::time::Duration;

use crate::control::Side;
use crate::host::gpu::GpuChoice;
use crate::measure::session::Settings;
use crate::measure::spec::{Length, PeerAbilities, Sizes, TestSpec};
use crate::verbs::Op;
use crate::{Failure, Result};

/// Versions are in hundredths. This is the first that can be met.
const OLDEST: u32 = 570;
/// The last that is known to lack immediate data.
const WITHOUT_IMMEDIATES: u32 = 606;

/// `side` is this end's, and `page` the larger of the two ends' page sizes.
pub(super) fn abilities(spec: &TestSpec, side: Side, page: usize) -> PeerAbilities {
    PeerAbilities {
        keeps_in_step: false,
        reports_counts: false,
        echoes_numbers: false,
        names_its_port: false,
        // Its client opens a ping-pong of SENDs, and its server one of WRITEs.
        opens_ping_pong: (side == spec.initiator()) == (spec.op == Op::Write),
        least_region: Some(page),
    }
}

/// The time that `-D` gave, if it did.
pub(super) fn duration(spec: &TestSpec) -> Option<Duration> {
    match spec.length {
        Length::Count(_) => None,
        Length::Time(time) => Some(time),
        Length::Endless { period } => period,
    }
}

/// Refuses what cannot work with that version.
pub(super) fn check(spec: &TestSpec, settings: &Settings, side: Side, version: u32) -> Result<()> {
    if version < OLDEST {
        return Err(Failure::could_not_start("that release speaks an older protocol")
            .remedy("use perftest 5.70 or later there (Debian 12 has 6.06), or rdma-toolkit"));
    }
    let is_on_gpu = settings.memory.gpu.as_ref().is_some_and(|gpu| *gpu != GpuChoice::None);
    if is_on_gpu && spec.op == Op::Write && spec.is_latency && !spec.asks_for_immediate {
        return Err(Failure::usage(
            "--gpu needs --imm here, since the CPU cannot watch GPU memory",
        )
        .remedy("give both ends --write_with_imm, or run rdma-toolkit on both"));
    }
    let (both_ways, is_sweep) = (spec.is_bidirectional(), spec.sizes == Sizes::Sweep);
    let is_seen = spec.uses_receives_with(spec.asks_for_immediate) || spec.is_ping_pong();
    // Only an end that sees all the traffic as it goes can cut it into intervals.
    let sees_all = !both_ways && !spec.is_ping_pong() && (is_seen || spec.sends_from(side));
    let has_fraction = duration(spec).is_some_and(|time| time.subsec_nanos() > 0);
    let refusals = [
        ("--verify", spec.verify),
        ("--rdma-cm (-R)", spec.path.rdma_cm),
        ("--mcg", spec.multicast.is_some()),
        ("--buffer-size", spec.buffers.spread.is_some()),
        ("--repeat", spec.repeats > 1),
        ("--peer-dev", settings.peer_device.is_some()),
        ("--peer-gid-index", settings.peer_gid_index.is_some()),
        ("--peer-gpu", spec.gpus.names_server),
        ("--imm", spec.asks_for_immediate && version <= WITHOUT_IMMEDIATES),
        ("--size with several sizes", spec.sizes.are_several() && !is_sweep),
        ("--all with --duration", is_sweep && duration(spec).is_some()),
        ("--duration in parts of a second", has_fraction && (is_seen || both_ways)),
        ("--warmup, in this tool,", is_seen && spec.warmup > Some(Duration::ZERO)),
        ("--interval, in this test,", spec.interval.is_some() && !sees_all && !spec.is_endless()),
        ("--run-infinitely with -b, in this tool,", spec.is_endless() && both_ways && is_seen),
    ];
    match refusals.iter().find(|(_, applies)| *applies) {
        Some((what, _)) => {
            Err(Failure::usage(format!("{what} cannot work with a perftest at the peer"))
                .remedy("leave it out, or run rdma-toolkit on both ends"))
        }
        None => Ok(()),
    }
}
