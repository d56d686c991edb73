//! A measurement as records: the value of every column.

use std::time::SystemTime;

use super::measurement::{Measurement, RunContext};
use crate::host::COUNTER_COLUMNS;
use crate::measure::engine::{Histogram, QueueSettings};
use crate::measure::spec::Amount;
use crate::record::{Record, Value};

/// The columns that are known before any traffic.
fn outline(measurement: &Measurement<'_>) -> Record {
    let record = with_ends(Record::default(), measurement.context);
    let record = with_test(record, measurement.context).with("bytes", measurement.size);
    with_queues(with_gpus(record, measurement.context), &measurement.queues)
}

/// One record, or for a histogram one for each bucket. They are dated `now`.
pub(crate) fn records(measurement: &Measurement<'_>, now: SystemTime) -> Vec<Record> {
    let record = with_circumstances(outline(measurement), measurement)
        .with("time", Value::text(humantime::format_rfc3339_seconds(now)));
    if measurement.context.plan.spec.is_latency {
        with_latency(record, measurement)
    } else {
        vec![with_bandwidth(record, measurement)]
    }
}

fn with_ends(
    record: Record,
    RunContext { plan, path, host, peer_host, .. }: &RunContext<'_>,
) -> Record {
    record
        .with("device", Value::text(&path.port))
        .with("host", host.as_str())
        .with("firmware", path.port.device.firmware.as_str())
        .with("gid_index", path.address.index)
        .with("gid", Value::text(path.address.ip))
        .with("peer_device", path.peer_port.name.as_str())
        .with("peer_host", *peer_host)
        .with("peer_firmware", path.peer_port.firmware.as_str())
        .with("peer_gid_index", plan.peer.names_its_port.then_some(path.peer_address.index))
        .with("peer_gid", path.knows_peer_gid().then(|| Value::text(path.peer_address.ip)))
        .with("link", Value::text(path.limits.link))
        .with("link_gbps", path.port.attributes.gbps)
        .with("peer_link_gbps", path.peer_port.gbps)
}

fn with_gpus(mut record: Record, context: &RunContext<'_>) -> Record {
    for (name, gpu) in [("gpu", &context.gpu), ("peer_gpu", &context.peer_gpu)] {
        if let Some(gpu) = gpu {
            record = record
                .with(name, gpu.bus_id.as_str())
                .with(format!("{name}_path"), Value::text(gpu.path))
                .with(format!("{name}_distance"), gpu.distance.map(Value::text));
        }
    }
    record
}

fn with_test(record: Record, RunContext { plan, path, in_force, .. }: &RunContext<'_>) -> Record {
    let spec = &plan.spec;
    record
        .with("op", Value::text(spec.op))
        .with("qps", spec.qps)
        .with("threads", spec.threads)
        .with("transport", Value::text(spec.transport))
        .with("mtu", in_force.mtu)
        .with("sl", in_force.service_level)
        .with("tclass", in_force.traffic_class)
        .with("outs", plan.limits_reads().then(|| path.reads()))
        .with("mcg_qps", spec.multicast.map(|multicast| multicast.members))
        .with("rate_limit", spec.rate_limit)
        .with("rdma_cm", u8::from(path.socket.is_some()))
        .with("events", u8::from(spec.queues.sleeps_on_events))
        .with("imm", u8::from(plan.immediate))
        .with("srq", u8::from(spec.queues.shares_receive_queue))
        .with("verify", u8::from(spec.verify))
        .with("odp", u8::from(spec.buffers.is_on_demand))
}

fn with_queues(record: Record, queues: &QueueSettings) -> Record {
    record
        .with("tx_depth", queues.tx_depth)
        .with("rx_depth", queues.rx_depth)
        .with("cq_depth", queues.cq_depth)
        .with("cqs", queues.cqs)
        .with("post_list", queues.post_list)
        .with("cq_mod", queues.cq_mod)
        .with("inline", queues.inline.map(u8::from))
        .with("thread_domain", queues.thread_domain.map(u8::from))
        .with("post_calls", queues.post_calls.map(Value::text))
}

fn with_circumstances(mut record: Record, measurement: &Measurement<'_>) -> Record {
    for (prefix, sample) in [("", &measurement.own), ("peer_", &measurement.peer)] {
        let cpu_pct = 100.0 * sample.cpu_ns as f64 / sample.wall_ns as f64;
        record = record.with(format!("{prefix}cpu_pct"), cpu_pct);
        record = record.with(format!("{prefix}page_faults"), sample.page_faults);
        for (name, value) in COUNTER_COLUMNS.iter().zip(sample.counters.0) {
            record = record.with(format!("{prefix}{name}"), value);
        }
    }
    record.with("lost", lost(measurement)).with("at_s", measurement.at_ns.map(|ns| ns as f64 / 1e9))
}

fn lost(measurement: &Measurement<'_>) -> Option<u64> {
    let (plan, total) = (measurement.context.plan, measurement.total());
    // Beside a peer that reports no counts, only a receiver of a known number can tell.
    let only_receives = plan.receives() && !plan.sends();
    let is_told =
        plan.peer.reports_counts || (only_receives && matches!(plan.amount(), Amount::Count(_)));
    // At the edge of an interval, a message on its way cannot be told from a lost one.
    let is_whole = measurement.at_ns.is_none();
    let is_known = !plan.spec.may_lose_messages() || plan.spec.is_latency || (is_whole && is_told);
    is_known.then(|| total.due.saturating_sub(total.counted))
}

/// The Gb/s that the link would count as 100%; unknown if no link is crossed.
fn capacity(RunContext { plan, path, .. }: &RunContext<'_>) -> Option<f64> {
    let slower = path.gbps_for(plan.spec.qps)?;
    let directions = if plan.counts_both_ways() { 2.0 } else { 1.0 };
    // The link carries each multicast message once, however many copies arrive.
    Some(slower * directions * plan.spec.copies() as f64)
}

fn with_bandwidth(record: Record, measurement: &Measurement<'_>) -> Record {
    let plan = measurement.context.plan;
    let (messages, seconds) =
        (measurement.total().counted, measurement.leader().window_ns as f64 / 1e9);
    let gbps = |messages: u64| messages as f64 * f64::from(measurement.size) * 8.0 / seconds / 1e9;
    let outward = measurement.flow_from(plan.side).counted;
    let knows_inward = plan.counts_both_ways() || !plan.spec.is_bidirectional();
    let inward = knows_inward.then(|| measurement.flow_from(plan.side.other()).counted);
    let direction = match plan.sends() {
        _ if plan.counts_both_ways() => "both",
        true => "out",
        false => "in",
    };
    record
        .with("dir", direction)
        .with("messages", messages)
        .with("seconds", seconds)
        .with("gbps", gbps(messages))
        .with("mpps", messages as f64 / seconds / 1e6)
        .with("link_pct", capacity(measurement.context).map(|all| 100.0 * gbps(messages) / all))
        .with("out_messages", outward)
        .with("in_messages", inward)
        .with("out_gbps", gbps(outward))
        .with("in_gbps", inward.map(gbps))
}

fn with_latency(record: Record, measurement: &Measurement<'_>) -> Vec<Record> {
    let (spec, none) = (&measurement.context.plan.spec, Histogram::default());
    let histogram = measurement.leader().latencies.as_ref().unwrap_or(&none);
    let samples = histogram.samples();
    let (trip, ns_per_us) = if spec.is_ping_pong() { ("half", 2000.0) } else { ("whole", 1000.0) };
    let us = |ns: f64| (samples > 0).then(|| ns / ns_per_us);
    let percentile = |thousandths| histogram.percentile(thousandths).and_then(us);
    let record = record
        .with("trip", trip)
        .with("samples", samples)
        .with("min_us", us(histogram.min as f64))
        .with("p50_us", percentile(500))
        .with("mean_us", us(histogram.sum as f64 / samples as f64))
        .with("p99_us", percentile(990))
        .with("p999_us", percentile(999))
        .with("stdev_us", us(histogram.deviation()))
        .with("max_us", us(histogram.max as f64));
    if !spec.histogram {
        return vec![record];
    }
    let bucket = |(bucket, count): (usize, u64)| {
        let (from, to) = Histogram::bounds(bucket);
        record.clone().with("from_us", us(from)).with("to_us", us(to)).with("samples", count)
    };
    histogram.filled().map(bucket).collect()
}
