//! From options to the typed test, with the defaults that depend on other options.
//!
//! A server fills these defaults in by itself, from the options that its client gave. So a default
//! may change in a later release only if the client then sends the new value.

use std::sync::Arc;
use std::time::Duration;

use super::command::Command;
use super::options::Options;
use super::rules;
use super::tool::Tool;
use crate::Result;
use crate::connect::{PathRequest, RetryRequest};
use crate::measure::spec::{BufferRequest, Direction, Length, Multicast, QueueRequest};
use crate::measure::spec::{GpuRequest, Sizes, TestSpec};
use crate::verbs::{MemoryKind, Transport};

const TIME_FOR_ONE_SIZE: Duration = Duration::from_secs(1);
const TIME_IN_A_SWEEP: Duration = Duration::from_millis(250);

/// The test that `command` describes, or why it is no test.
pub(super) fn to_spec(command: &Command) -> Result<Arc<TestSpec>> {
    let Command { tool, options, given, .. } = command;
    let (sizes, threads) = (sizes(*tool, options), options.threads.unwrap_or(1));
    let mut given = given.options.iter().map(|(option, _)| option.row());
    let spec = TestSpec {
        op: options.atomic_type.unwrap_or(tool.op),
        is_latency: tool.is_latency(),
        transport: options.connection.unwrap_or(Transport::Rc),
        names_transport: options.connection.is_some(),
        direction: direction(options),
        length: length(options, &sizes),
        sizes,
        repeats: options.repeat.unwrap_or(1),
        warmup: options.warmup,
        margin: options.margin,
        interval: options.interval,
        qps: options.qp.unwrap_or(threads),
        threads,
        asks_for_immediate: options.imm,
        multicast: options
            .mcg
            .then(|| Multicast { members: options.mcg_qps.unwrap_or(1), group: options.mgid }),
        verify: options.verify,
        rate_limit: options.rate_limit,
        histogram: options.histogram,
        waives_trials: options.no_check,
        lowers_to_fit: options.cut_to_fit,
        option_not_for_iwarp: given.find(|row| !row.applies_on_iwarp).map(|row| row.flag.long),
        queues: queues(options),
        buffers: buffers(options),
        gpus: gpus(options),
        path: path(*tool, options),
    };
    rules::check(command, &spec)?;
    spec.checked()
}

fn direction(options: &Options) -> Direction {
    match (options.bidirectional, options.reversed) {
        (true, _) => Direction::BothWays,
        (false, true) => Direction::ServerToClient,
        (false, false) => Direction::ClientToServer,
    }
}

fn sizes(tool: Tool, options: &Options) -> Sizes {
    match &options.size {
        Some(sizes) => Sizes::Listed(sizes.clone()),
        None if options.all => Sizes::Sweep,
        None if tool.is_atomic() => Sizes::AtMost(8),
        None if tool.is_latency() => Sizes::AtMost(2),
        None => Sizes::AtMost(65536),
    }
}

fn length(options: &Options, sizes: &Sizes) -> Length {
    match (options.iters, options.duration) {
        (_, period) if options.run_infinitely => Length::Endless { period },
        (Some(count), _) => Length::Count(count),
        (None, Some(time)) => Length::Time(time),
        (None, None) if sizes.are_several() => Length::Time(TIME_IN_A_SWEEP),
        (None, None) => Length::Time(TIME_FOR_ONE_SIZE),
    }
}

fn queues(options: &Options) -> QueueRequest {
    QueueRequest {
        tx_depth: options.tx_depth,
        rx_depth: options.rx_depth,
        cq_depth: options.cq_depth,
        post_list: options.post_list,
        cq_mod: options.cq_mod,
        inline: options.inline_size,
        post_calls: options.post_calls,
        outstanding_reads: options.outs,
        shares_receive_queue: options.use_srq,
        sleeps_on_events: options.events,
    }
}

fn buffers(options: &Options) -> BufferRequest {
    BufferRequest {
        kind: if options.use_hugepages { MemoryKind::HostHugePages } else { MemoryKind::Host },
        is_on_demand: options.odp,
        spread: options.buffer_size,
        allows_relaxed_ordering: !options.disable_pcie_relaxed,
    }
}

fn gpus(options: &Options) -> GpuRequest {
    let is_followed = options.gpu_vendor.is_none();
    let followed = options.gpu.clone().filter(|_| is_followed);
    GpuRequest {
        client: options.gpu.clone().unwrap_or_default(),
        server: options.peer_gpu.clone().or(followed).unwrap_or_default(),
        names_server: options.peer_gpu.is_some(),
        path: options.gpu_path.filter(|_| is_followed).unwrap_or_default(),
    }
}

fn path(tool: Tool, options: &Options) -> PathRequest {
    let usual_reads = if tool.has_outstanding_reads() { u8::MAX } else { 1 };
    PathRequest {
        rdma_cm: options.rdma_cm,
        mtu: options.mtu,
        most_reads: options.outs.unwrap_or(usual_reads),
        service_level: options.sl,
        traffic_class: options.tclass.or(options.tos),
        flow_label: options.flow_label,
        pkey_index: options.pkey_index,
        retries: RetryRequest {
            timeout: options.qp_timeout,
            count: options.retry_count,
            rnr_count: options.rnr_retry,
            rnr_timer: options.min_rnr_timer,
        },
    }
}
