//! The figures. Both ends work them out from the same two samples, so both print the same.

use std::time::{SystemTime, UNIX_EPOCH};

use super::Sample;
use crate::host::COUNTER_COLUMNS;
use crate::measure::agree::Path;
use crate::measure::peer::Frame;
use crate::measure::plan::{Amount, Plan, Side};
use crate::measure::queues::InForce;
use crate::measure::run::Histogram;
use crate::record::{Record, Value};
use crate::verbs::Access;
use crate::{Failure, Result, os};

/// What stays the same for a whole run.
pub(crate) struct Setting<'a> {
    pub(crate) plan: &'a Plan,
    pub(crate) path: &'a Path,
    pub(crate) in_force: InForce,
    pub(crate) far_host: &'a str,
}

/// A burst, or an interval of one.
pub(crate) struct Measurement<'a> {
    pub(crate) setting: &'a Setting<'a>,
    pub(crate) size: u32,
    /// Each end's `ready` frame, which has its queue settings under their columns' names.
    pub(crate) ready: &'a [Frame; 2],
    pub(crate) own: Sample,
    pub(crate) far: Sample,
    /// For an interval, when it ended.
    pub(crate) at_ns: Option<u64>,
}

impl Measurement<'_> {
    fn sample(&self, side: Side) -> &Sample {
        if side == self.setting.path.side { &self.own } else { &self.far }
    }

    fn leader(&self) -> &Sample {
        self.sample(self.setting.plan.leader)
    }

    /// The messages of `side` that were due to arrive, and those that count.
    fn flow(&self, side: Side) -> (u64, u64) {
        let plan = self.setting.plan;
        let due = self.sample(side).sent.saturating_mul(plan.copies());
        let arrived = self.sample(side.other()).arrived;
        match plan.lossy() {
            _ if plan.latency && side != plan.leader => (0, 0),
            _ if plan.latency => {
                (due, self.leader().latencies.as_ref().map_or(0, Histogram::samples))
            }
            true if self.at_ns.is_some() => (due, arrived),
            true => (due, arrived.min(due)),
            false => (due, due),
        }
    }

    fn total(&self) -> (u64, u64) {
        let (one, other) = (self.flow(Side::Client), self.flow(Side::Server));
        (one.0.saturating_add(other.0), one.1.saturating_add(other.1))
    }

    /// Of a whole burst: fails if it proves nothing, and gives what a reader should be warned of.
    pub(crate) fn judge(&self) -> Result<Vec<String>> {
        let (plan, size, mut warnings) = (self.setting.plan, self.size, Vec::new());
        for side in [Side::Client, Side::Server].into_iter().filter(|_| plan.lossy()) {
            match self.flow(side) {
                _ if plan.latency && plan.interval.is_some() => {}
                (due @ 1.., 0) => {
                    return Err(Failure::broke(format!("none of {due} messages of {size} bytes arrived"))
                        .remedy("check the path with -c RC, which says why; for --mcg, check the switch's multicast settings"));
                }
                (due, arrived) if arrived < due => warnings.push(format!(
                    "at {size} bytes, {} of {due} messages were lost; the figures count those that arrived",
                    due - arrived
                )),
                _ => {}
            }
        }
        for (whose, sample) in [("this", &self.own), ("the far", &self.far)] {
            warnings.extend(
                sample.counters.moved().map(|moved| {
                    format!("at {size} bytes, {whose} port's counters moved: {moved}")
                }),
            );
        }
        Ok(warnings)
    }

    /// The columns that are known before any traffic.
    pub(super) fn outline(&self) -> Record {
        self.settings(self.ends())
    }

    pub(crate) fn records(&self) -> Vec<Record> {
        let record = self.circumstances(self.outline());
        if !self.setting.plan.latency {
            return vec![self.bandwidth(record)];
        }
        let none = Histogram::default();
        self.latency(record, self.leader().latencies.as_ref().unwrap_or(&none))
    }

    fn bandwidth(&self, record: Record) -> Record {
        let Setting { plan, path, .. } = self.setting;
        let (messages, seconds) = (self.total().1, self.leader().window_ns as f64 / 1e9);
        let gbps = |messages: u64| messages as f64 * f64::from(self.size) * 8.0 / seconds / 1e9;
        let (out, inward) = (self.flow(path.side).1, self.flow(path.side.other()).1);
        let inward = Some(inward).filter(|_| plan.counts_both_ways() == plan.both_ways);
        let slower =
            path.port.attributes.gbps.zip(path.far_port.gbps).map(|(own, far)| own.min(far));
        // The link carries each multicast message once, however many copies arrive.
        let capacity = slower.map(|gbps| {
            gbps * f64::from(1 + u8::from(plan.counts_both_ways())) * plan.copies() as f64
        });
        let direction = if plan.counts_both_ways() {
            "both"
        } else if plan.sends(path.side) {
            "out"
        } else {
            "in"
        };
        record
            .with("dir", direction)
            .with("messages", messages)
            .with("seconds", seconds)
            .with("gbps", gbps(messages))
            .with("mpps", messages as f64 / seconds / 1e6)
            .with(
                "link_pct",
                capacity
                    .filter(|_| !path.is_one_port())
                    .map(|capacity| 100.0 * gbps(messages) / capacity),
            )
            .with("out_messages", out)
            .with("in_messages", inward)
            .with("out_gbps", gbps(out))
            .with("in_gbps", inward.map(gbps))
    }

    fn latency(&self, record: Record, histogram: &Histogram) -> Vec<Record> {
        let (plan, samples) = (self.setting.plan, histogram.samples());
        let us =
            |ns: f64| (samples > 0).then(|| ns / if plan.ping_pong() { 2000.0 } else { 1000.0 });
        let percentile = |thousandths| histogram.percentile(thousandths).and_then(us);
        let record = record
            .with("trip", if plan.ping_pong() { "half" } else { "whole" })
            .with("samples", samples)
            .with("min_us", us(histogram.min as f64))
            .with("p50_us", percentile(500))
            .with("mean_us", us(histogram.sum as f64 / samples as f64))
            .with("p99_us", percentile(990))
            .with("p999_us", percentile(999))
            .with("stdev_us", us(histogram.deviation()))
            .with("max_us", us(histogram.max as f64));
        if !plan.given.histogram {
            return vec![record];
        }
        let bucket = |(bucket, count): (usize, u64)| {
            let (from, to) = Histogram::bounds(bucket);
            record.clone().with("from_us", us(from)).with("to_us", us(to)).with("samples", count)
        };
        histogram.filled().map(bucket).collect()
    }

    fn ends(&self) -> Record {
        let Setting { plan, path, far_host, .. } = self.setting;
        Record::default()
            .with("device", Value::text(&path.port))
            .with("host", os::hostname())
            .with("firmware", path.port.device.firmware.as_str())
            .with("gid_index", path.address.index)
            .with("gid", Value::text(path.address.ip))
            .with("peer_device", path.far_port.name.as_str())
            .with("peer_host", *far_host)
            .with("peer_firmware", path.far_port.firmware.as_str())
            .with("peer_gid_index", Some(path.far_address.index).filter(|_| !plan.foreign))
            .with("peer_gid", path.knows_far_gid().then(|| Value::text(path.far_address.ip)))
            .with("link", Value::text(path.ends.link))
    }

    fn settings(&self, record: Record) -> Record {
        let Setting { plan, path, in_force, .. } = self.setting;
        let switches = [
            ("rdma_cm", path.socket.is_some()),
            ("events", plan.given.events),
            ("imm", plan.immediate),
            ("srq", plan.given.use_srq),
            ("verify", plan.given.verify),
        ];
        let mut record =
            switches.into_iter().fold(record, |record, (name, on)| record.with(name, u8::from(on)));
        // Only the end that sends has a send queue, so what this end lacks comes from the other.
        for name in [
            "tx_depth",
            "rx_depth",
            "cq_depth",
            "cqs",
            "post_list",
            "cq_mod",
            "inline",
            "thread_domain",
        ] {
            record =
                record.with(name, self.ready.iter().find_map(|ready| ready.get::<u64>(name).ok()));
        }
        record
            .with("post_calls", self.ready.iter().find_map(|ready| ready.text("post_calls")))
            .with("op", Value::text(plan.op))
            .with("bytes", self.size)
            .with("qps", plan.qps)
            .with("threads", plan.threads)
            .with("transport", Value::text(plan.transport))
            .with("mtu", in_force.mtu)
            .with("sl", in_force.service_level)
            .with("tclass", in_force.traffic_class)
            .with(
                "outs",
                (!plan.pushes()).then(|| path.connection(plan, Access::SOURCE).reads_issued),
            )
            .with("mcg_qps", plan.multicast.map(|multicast| multicast.members))
            .with("rate_limit", plan.given.rate_limit)
    }

    fn circumstances(&self, mut record: Record) -> Record {
        for (prefix, sample) in [("", &self.own), ("peer_", &self.far)] {
            record = record.with(
                format!("{prefix}cpu_pct"),
                100.0 * sample.cpu_ns as f64 / sample.wall_ns as f64,
            );
            for ((name, _), value) in COUNTER_COLUMNS.iter().zip(sample.counters.0) {
                record = record.with(format!("{prefix}{name}"), value);
            }
        }
        let (plan, (due, arrived)) = (self.setting.plan, self.total());
        // At the edge of an interval, a message on its way cannot be told from a lost one.
        // Nor does a perftest say what it has received.
        let side = self.setting.path.side;
        let told = !plan.foreign
            || (plan.receives(side)
                && !plan.sends(side)
                && matches!(plan.amount, Amount::Count(_)));
        let countable = !plan.lossy() || plan.latency || (self.at_ns.is_none() && told);
        let now = SystemTime::now().duration_since(UNIX_EPOCH).ok();
        record
            .with("lost", countable.then(|| due.saturating_sub(arrived)))
            .with("at_s", self.at_ns.map(|ns| ns as f64 / 1e9))
            .with("time", now.map(|now| utc(now.as_secs())))
    }
}

fn utc(seconds: u64) -> String {
    let (mut days, mut year, mut month) = (seconds / 86_400, 1970, 1);
    loop {
        let february = 28 + u64::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0));
        let length = [31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][month - 1];
        if days < length {
            break;
        }
        (days, year, month) = (days - length, year + month / 12, month % 12 + 1);
    }
    let (day, hour, minute, second) =
        (days + 1, seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
    format!("{year}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}Z")
}

#[cfg(test)]
mod tests {
    #[test]
    fn times_follow_the_calendar() {
        assert_eq!(super::utc(951_868_799), "2000-02-29T23:59:59Z");
        assert_eq!(super::utc(4_107_542_400), "2100-03-01T00:00:00Z");
    }
}
