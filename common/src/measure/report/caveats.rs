//! Why a sound figure may still not be the link's: an end that could not run, a run that was
//! hardly longer than its path, queues that cannot fill that path, or a small MTU.

use std::time::Duration;

use super::measurement::{Measurement, RunContext};
use crate::measure::spec::{Amount, Batching, LongPath, Plan};

/// The share of a window that may be lost without a word.
const TOLERANCE: f64 = 0.03;
/// Over a shorter path, nobody expects a handful of messages to give the link's rate.
const FAR: Duration = Duration::from_millis(5);

/// For each end that could not run for a part of the window.
pub(crate) fn pauses(measurement: &Measurement<'_>) -> Vec<String> {
    let Measurement { context, size, own, peer, .. } = measurement;
    let is_latency = context.plan.spec.is_latency;
    let effect =
        if is_latency { "the latencies may be too high" } else { "the rate may be too low" };
    // One round trip can hold the whole of a pause, however long the run.
    let least = if is_latency { 0.0 } else { TOLERANCE * measurement.leader().window_ns as f64 };
    let mut warnings = Vec::new();
    for (whose, sample) in [("this end", own), ("the peer", peer)] {
        if sample.paused_ns as f64 > least {
            let seconds = sample.paused_ns as f64 / 1e9;
            warnings.push(format!(
                "at {size} bytes, {whose} was suspended, or kept off the CPU, \
                 for {seconds:.2}s, so {effect}"
            ));
        }
    }
    warnings
}

/// What the length of the path has done to a whole burst's rate.
pub(crate) fn of_a_long_path(measurement: &Measurement<'_>) -> Vec<String> {
    let Some(path) = measurement.context.long_path else { return Vec::new() };
    [short_count(measurement, path), shallow_queues(measurement, path)]
        .into_iter()
        .flatten()
        .collect()
}

fn is_too_short(window: Duration, plan: &Plan, path: LongPath) -> bool {
    path.round_trip >= FAR && path.filling_time(plan) > window.mul_f64(TOLERANCE)
}

/// Known before the first record, which an endless run needs.
pub(crate) fn short_interval(context: &RunContext<'_>) -> Option<String> {
    let (interval, path) = (context.plan.interval()?, context.long_path?);
    is_too_short(interval, context.plan, path).then(|| {
        format!(
            "--interval {interval:?} is too short for a steady rate over a round trip of {:.1?}, \
             so the first record is too low and the rest may be uneven",
            path.round_trip
        )
    })
}

/// A timed burst is made long enough, but a count is as it was asked for.
fn short_count(measurement: &Measurement<'_>, path: LongPath) -> Option<String> {
    let (plan, size) = (measurement.context.plan, measurement.size);
    let window = Duration::from_nanos(measurement.leader().window_ns);
    (matches!(plan.amount(), Amount::Count(_)) && is_too_short(window, plan, path)).then(|| {
        format!(
            "at {size} bytes, {window:.1?} is too short for a steady rate over a round trip of \
             {:.1?}, so the rate is too low; raise -n, or use -D",
            path.round_trip
        )
    })
}

/// A reliable message holds its slot for a round trip, so the rate shows how many were in flight.
fn shallow_queues(
    measurement: &Measurement<'_>,
    LongPath { round_trip }: LongPath,
) -> Option<String> {
    let Measurement { context, size, queues, .. } = measurement;
    let (plan, path, qps) = (context.plan, &context.path, f64::from(context.plan.spec.qps));
    let trips = measurement.leader().window_ns as f64 / round_trip.as_nanos() as f64;
    let in_flight = measurement.leader().sent as f64 / trips / qps;

    let (depth, batch) = (queues.tx_depth?, queues.cq_mod?.max(queues.post_list?));
    let reads = if plan.limits_reads() { path.reads().into() } else { u32::MAX };
    let receives = if plan.credits { queues.rx_depth? } else { u32::MAX };
    // Slots are freed a batch at a time, and credits half a queue at a time.
    let limits = [
        (depth - batch.min(depth), depth, "-t"),
        (reads.saturating_sub(1), reads, "-o"),
        (receives / 2, receives, "-r"),
    ];
    let (usable, most, option) = limits.into_iter().min_by_key(|limit| limit.0)?;
    let full = 0.9 * f64::from(usable).max(0.1)..1.1 * f64::from(most);

    let link = path.gbps_for(plan.spec.qps).or(path.port.attributes.gbps)?;
    let gbps = plan.spec.rate_limit.map_or(link, |limit| limit.min(link));
    let needed = gbps * round_trip.as_nanos() as f64 / 8.0 / f64::from(*size) / qps;
    if plan.spec.may_lose_messages() || !full.contains(&in_flight) || in_flight > 0.95 * needed {
        return None;
    }
    let advice = deep_enough(measurement, needed.ceil() as u64, batch);
    Some(format!(
        "at {size} bytes, the queues' depth ({option} {most}) limits the rate over a round trip \
         of {round_trip:.1?}; {advice} would fill {gbps} Gb/s"
    ))
}

/// The options that keep `needed` messages in flight for each of the queue pairs that there are now.
fn deep_enough(measurement: &Measurement<'_>, needed: u64, batch: u32) -> String {
    let RunContext { plan, path, .. } = measurement.context;
    let limits = &path.port.device.limits;
    // A deeper queue gets larger batches by default.
    let spare = u64::from(batch).max(needed.min(Batching::LARGEST_DEFAULT.into()));
    let deepest = limits.queue_depth.min(limits.cq_depth) / if plan.credits { 2 } else { 1 };
    let mut each = needed.min(u64::from(deepest).saturating_sub(spare).max(1));
    if plan.limits_reads() {
        each = each.min(path.reads().max(1).into());
    }
    let mut advice = format!("-t {}", (each + spare).min(deepest.into()));
    if plan.credits {
        advice += &format!(" -r {}", (2 * (each + spare)).min(2 * u64::from(deepest)));
    }
    if each < needed {
        advice += &format!(" -q {}", (needed * u64::from(plan.spec.qps)).div_ceil(each));
    }
    advice
}

/// An MTU that nobody asked for, and that is below what one of the ports has.
pub(crate) fn smaller_mtu(RunContext { path, in_force, .. }: &RunContext<'_>) -> Option<String> {
    let (used, own, peer) = (in_force.mtu?, path.port.attributes.mtu, path.peer_port.mtu);
    if used < path.mtu {
        let wanted = if path.request.mtu.is_some() { "--mtu" } else { "the ports'" };
        return Some(format!(
            "the MTU is {used}, not {wanted} {}, because the address's interface allows no more",
            path.mtu
        ));
    }
    (path.request.mtu.is_none() && own != peer)
        .then(|| format!("the MTU is {used}, because this port has {own} and the peer's {peer}"))
}
