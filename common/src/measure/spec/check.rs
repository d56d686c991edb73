//! The tests that verbs cannot do on any device, refused before one is opened.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use super::gpus::GpuRequest;
use super::sizing::stride;
use super::test::{Length, PostCalls, Sizes, TestSpec};
use crate::control::Side;
use crate::text::join;
use crate::verbs::{MemoryKind, Op, Transport};
use crate::{Failure, Result};

const LARGEST_MTU: u32 = 4096;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

fn require(holds: bool, otherwise: impl Display) -> Result<()> {
    if holds { Ok(()) } else { Err(Failure::usage(otherwise)) }
}

impl TestSpec {
    /// The spec in the form that is passed on, which nothing can change.
    pub(crate) fn checked(self) -> Result<Arc<Self>> {
        check_transport(&self)?;
        if self.always_needs_credits() {
            check_credits(&self)?;
        }
        check_amounts(&self)?;
        check_gpus(&self)?;
        Ok(Arc::new(self))
    }

    /// The same test, with the GPUs that the two ends have settled on.
    pub(crate) fn with_gpus(&self, gpus: GpuRequest) -> Result<Arc<Self>> {
        Self { gpus, ..self.clone() }.checked()
    }
}

fn check_gpus(spec: &TestSpec) -> Result<()> {
    let (ends, inline) = ([Side::Client, Side::Server], spec.queues.inline.unwrap_or(0));
    let sends_from_gpu = ends.iter().any(|&side| spec.gpus.is_at(side) && spec.sends_from(side));
    require(
        inline == 0 || !sends_from_gpu,
        format_args!(
            "--inline-size {inline} cannot work with --gpu: the CPU copies inline data, \
             and cannot read GPU memory"
        ),
    )?;
    require(
        !spec.buffers.is_on_demand || !spec.gpus.is_at_either_end(),
        "--odp cannot work with --gpu: only host memory is paged on demand",
    )?;
    require(
        spec.buffers.kind == MemoryKind::Host || !ends.iter().all(|&side| spec.gpus.is_at(side)),
        "--use-hugepages has no effect here: both ends' buffers are on GPUs",
    )
}

fn check_transport(spec: &TestSpec) -> Result<()> {
    let (op, transport) = (spec.op, spec.transport);
    let valid = join(Transport::ALL.iter().filter(|other| other.supports(op)), " or ");
    require(
        transport.supports(op),
        format_args!("--connection {transport}: {op} works only on {valid}"),
    )?;
    require(
        !(op == Op::Write && spec.verify && spec.may_lose_messages()),
        "--verify needs -c RC here: a lost WRITE would leave the two ends' slots out of step",
    )?;
    require(
        spec.queues.post_calls != Some(PostCalls::Extended)
            || transport.has_only_extended_calls()
            || spec.allows_extended_calls_with(spec.wants_immediate()),
        "--post-calls extended needs RC or UC, without immediates or --verify",
    )?;
    let largest = spec.sizes.largest();
    let must_fit = transport.is_limited_to_mtu() && matches!(spec.sizes, Sizes::Listed(_));
    require(
        !must_fit || largest <= spec.path.mtu.unwrap_or(LARGEST_MTU),
        format_args!(
            "--size {largest}: a {transport} message is at most one MTU, \
             and no MTU is above {LARGEST_MTU}"
        ),
    )
}

/// Credits count one queue pair's receives, which a shared queue does not keep apart.
pub(super) fn check_credits(spec: &TestSpec) -> Result<()> {
    require(
        !spec.queues.shares_receive_queue || spec.qps <= spec.threads,
        "--use-srq needs one queue pair a thread on iWARP and for a verified WRITE",
    )
}

fn check_amounts(spec: &TestSpec) -> Result<()> {
    let (queues, threads) = (&spec.queues, spec.threads);
    require(spec.qps >= threads, format_args!("--qp must be at least --threads ({threads})"))?;
    let depth = queues.tx_depth.unwrap_or(u32::MAX);
    for (option, batch) in [("--post-list", queues.post_list), ("--cq-mod", queues.cq_mod)] {
        require(
            batch <= Some(depth),
            format_args!("{option} must be at most --tx-depth ({depth})"),
        )?;
    }
    require(
        spec.record_interval().is_none_or(|interval| interval >= SHORTEST_INTERVAL),
        "--duration is the interval under --run-infinitely, so at least 10ms",
    )?;
    require(
        spec.interval.is_none() || !matches!(spec.length, Length::Endless { period: Some(_) }),
        "--duration is the interval under --run-infinitely; give it or --interval",
    )?;
    let slot = stride(spec.sizes.largest() + spec.transport.receive_header());
    let least = slot as u64 * u64::from(threads);
    require(
        spec.buffers.spread.is_none_or(|size| size >= least),
        format_args!("--buffer-size must be at least {least}: a message for each thread"),
    )
}
