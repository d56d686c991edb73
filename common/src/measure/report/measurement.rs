//! A burst, or an interval of one, as both ends counted it.

use crate::connect::Path;
use crate::control::Side;
use crate::host::Distance;
use crate::measure::engine::{Histogram, QueueSettings, Sample};
use crate::measure::spec::{LongPath, Plan};
use crate::verbs::{GpuPath, Vendor};
use crate::{Failure, Result};

/// The path's settings as the queue pair reports them; unknown where it reports none.
#[derive(Clone, Debug, Default)]
pub(crate) struct InForce {
    pub(crate) mtu: Option<u32>,
    pub(crate) service_level: Option<u8>,
    pub(crate) traffic_class: Option<u8>,
    /// Each queue pair's number, and the peer's.
    pub(crate) qp_numbers: Vec<(u32, u32)>,
}

/// The GPU that holds one end's buffers.
pub(crate) struct GpuInUse {
    pub(crate) vendor: Vendor,
    pub(crate) index: u32,
    pub(crate) bus_id: String,
    pub(crate) path: GpuPath,
    /// From that end's port.
    pub(crate) distance: Option<Distance>,
}

/// What stays the same for a whole run.
pub(crate) struct RunContext<'a> {
    pub(crate) plan: &'a Plan,
    pub(crate) path: Path,
    pub(crate) long_path: Option<LongPath>,
    pub(crate) in_force: InForce,
    pub(crate) host: String,
    pub(crate) peer_host: &'a str,
    pub(crate) gpu: Option<GpuInUse>,
    pub(crate) peer_gpu: Option<GpuInUse>,
}

pub(crate) struct Measurement<'a> {
    pub(crate) context: &'a RunContext<'a>,
    pub(crate) size: u32,
    /// This end's, with what it lacks taken from the peer's.
    pub(crate) queues: QueueSettings,
    pub(crate) own: Sample,
    pub(crate) peer: Sample,
    /// For a part of a burst, when it ended.
    pub(crate) at_ns: Option<u64>,
}

/// The messages of one direction, or of both.
#[derive(Clone, Copy, Default)]
pub(super) struct Flow {
    /// Those that were due to arrive.
    pub(super) due: u64,
    /// Those that the figures count.
    pub(super) counted: u64,
}

impl Measurement<'_> {
    fn sample(&self, side: Side) -> &Sample {
        if side == self.context.plan.side { &self.own } else { &self.peer }
    }

    pub(super) fn leader(&self) -> &Sample {
        self.sample(self.context.plan.leader())
    }

    pub(super) fn flow_from(&self, side: Side) -> Flow {
        let (plan, spec) = (self.context.plan, &self.context.plan.spec);
        let due = self.sample(side).sent.saturating_mul(spec.copies());
        let arrived = self.sample(side.other()).arrived;
        let counted = if spec.is_latency {
            if side != plan.leader() {
                return Flow::default();
            }
            self.leader().latencies.as_ref().map_or(0, Histogram::samples)
        } else if !spec.may_lose_messages() {
            due
        } else if self.at_ns.is_some() {
            arrived
        } else {
            arrived.min(due)
        };
        Flow { due, counted }
    }

    pub(super) fn total(&self) -> Flow {
        let (one, other) = (self.flow_from(Side::Client), self.flow_from(Side::Server));
        Flow {
            due: one.due.saturating_add(other.due),
            counted: one.counted.saturating_add(other.counted),
        }
    }

    /// The best rate of the messages that `side` started, in Gb/s, and never below their average.
    pub(crate) fn peak_gbps(&self, side: Side) -> f64 {
        let (sample, counted) = (self.sample(side), self.flow_from(side).counted as f64);
        let average = counted * 1e9 / self.leader().window_ns as f64;
        // The sender's peak counts messages that were lost, and not the copies of a multicast.
        let peak = sample.peak * counted / sample.sent.max(1) as f64;
        average.max(peak) * f64::from(self.size) * 8.0 / 1e9
    }

    /// The messages or round trips that the figures count.
    pub(crate) fn counted(&self) -> u64 {
        self.total().counted
    }

    /// Of a whole burst: fails if it proves nothing, and gives what a reader should be warned of.
    /// A latency test's last sample lacks the round trips that were `timed_earlier`.
    pub(crate) fn judge(&self, timed_earlier: u64) -> Result<Vec<String>> {
        let (plan, size, mut warnings) = (self.context.plan, self.size, Vec::new());
        if plan.spec.may_lose_messages() {
            for side in [Side::Client, Side::Server] {
                let Flow { due, counted } = self.flow_from(side);
                warnings
                    .extend(judge_losses(Flow { due, counted: counted + timed_earlier }, size)?);
            }
        }
        if self.counted() + timed_earlier == 0 {
            return Err(Failure::broke(format!(
                "no message of {size} bytes was measured in the time"
            ))
            .remedy("raise -D, or give a number of messages with -n"));
        }
        for (whose, sample) in [("this", &self.own), ("the peer's", &self.peer)] {
            if let Some(moved) = sample.counters.moved() {
                warnings.push(format!("at {size} bytes, {whose} port's counters moved: {moved}"));
            }
        }
        for (place, sample) in [("this end", &self.own), ("the peer", &self.peer)] {
            if let Some(faults @ 1..) = sample.page_faults {
                warnings.push(format!(
                    "at {size} bytes, the figures include {faults} page faults on {place}"
                ));
            }
        }
        Ok(warnings)
    }
}

fn judge_losses(Flow { due, counted }: Flow, size: u32) -> Result<Option<String>> {
    if due > 0 && counted == 0 {
        return Err(Failure::broke(format!("none of {due} messages of {size} bytes arrived"))
            .remedy(
                "check the path with -c RC, which says why; \
             for --mcg, check the switch's multicast settings",
            ));
    }
    Ok((counted < due).then(|| {
        format!(
            "at {size} bytes, {} of {due} messages were lost; the figures count those that arrived",
            due - counted
        )
    }))
}
