//! Queue and buffer sizes: a pure function of the plan and the device's limits.

use super::{Plan, Side};
use crate::text::bytes;
use crate::verbs::{Limits, Op};
use crate::{Failure, Result};

const CACHE_LINE: usize = 64;
const PAGE: usize = 4096;
/// What the default depths keep a verified run's rings to.
const VERIFY_MEMORY: usize = 64 << 20;
/// Roughly what a provider allocates for one entry of a queue.
const QUEUE_ENTRY: u64 = 64;
/// What the defaults keep the bytes between two completions to.
const UNSIGNALLED_BYTES: u32 = 256 << 10;
/// Credits for one queue pair that can be on their way at once.
const CREDITS_IN_FLIGHT: u32 = 8;

/// The distance between messages in a buffer. Adapters slow down when they share a cache line.
pub(crate) fn stride(size: u32) -> usize {
    (size as usize).next_multiple_of(CACHE_LINE)
}

/// One queue pair's depths, in work requests, and the completion queue of each half.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct QpLayout {
    pub(crate) sends: u32,
    pub(crate) receives: u32,
    pub(crate) send_cq: usize,
    pub(crate) receive_cq: usize,
}

/// All that one thread uses.
#[derive(Clone, Debug)]
pub(crate) struct LaneLayout {
    /// The connected queue pairs, then the members of a multicast group.
    pub(crate) qps: Vec<QpLayout>,
    pub(crate) connected: usize,
    /// The entries that can land on each completion queue.
    pub(crate) cqs: Vec<u32>,
    /// The depth of the queue pair that carries credits; 0 without one.
    pub(crate) credits: u32,
    /// The buffer that this end's requests use, and the one that the far end's use.
    pub(crate) source_bytes: usize,
    pub(crate) target_bytes: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct Layout {
    /// In messages; 0 on an end that sends none.
    pub(crate) tx_depth: u32,
    /// 0 on an end that receives none.
    pub(crate) rx_depth: u32,
    pub(crate) lanes: Vec<LaneLayout>,
}

fn within(asked: u32, limit: u32, option: &str, what: &str) -> Result<u32> {
    if asked <= limit {
        return Ok(asked);
    }
    let cause =
        format!("{option} {asked} is beyond this device, whose limit on {what} allows {limit}");
    Err(Failure::could_not_start(cause).remedy(format!("use {option} {limit} or less")))
}

impl Layout {
    pub(crate) fn new(plan: &Plan, side: Side, limits: &Limits, max_memory: u64) -> Result<Self> {
        check_features(plan, side, limits)?;
        let tx_depth = if plan.sends(side) { tx_depth(plan, limits)? } else { 0 };
        let rx_depth = if plan.receives(side) { rx_depth(plan, limits)? } else { 0 };
        let mut layout = Self { tx_depth, rx_depth, lanes: Vec::new() };
        for thread in 0..plan.threads {
            let qps = plan.qps / plan.threads + u32::from(thread < plan.qps % plan.threads);
            let lane = layout.lane(plan, side, qps, limits)?;
            layout.lanes.push(lane);
        }
        let entries = layout.lanes.iter().flat_map(|lane| &lane.cqs);
        let entries: u64 =
            entries.map(|&need| u64::from(need + plan.given.cq_depth.unwrap_or(need))).sum();
        let need = layout.buffer_bytes().saturating_add(entries * QUEUE_ENTRY);
        if need > max_memory {
            let (need, most) = (bytes(need), bytes(max_memory));
            return Err(Failure::could_not_start(format!(
                "the test needs {need}, and --max-memory is {most}"
            ))
            .remedy("use smaller sizes or queues, or raise --max-memory on the end that refused"));
        }
        Ok(layout)
    }

    pub(crate) fn buffer_bytes(&self) -> u64 {
        let sizes = self.lanes.iter().flat_map(|lane| [lane.source_bytes, lane.target_bytes]);
        sizes.fold(0, |sum, size| sum.saturating_add(size as u64))
    }

    fn lane(&self, plan: &Plan, side: Side, connected: u32, limits: &Limits) -> Result<LaneLayout> {
        let sends = self.tx_depth * plan.requests_per_message();
        let mut depths = vec![(sends, self.rx_depth); connected as usize];
        if let Some(multicast) = plan.multicast {
            depths[0].1 = 0;
            let members = if self.rx_depth > 0 { multicast.members } else { 0 };
            depths.extend(vec![(0, self.rx_depth); members as usize]);
        }
        let (qps, cqs) = assign_cqs(&depths, plan.given.use_srq, limits.cq_depth);
        let most = limits.queue_depth.min(limits.cq_depth / 2) / CREDITS_IN_FLIGHT;
        let credits =
            if plan.credits { within(connected, most, "-q", "queues of credits")? } else { 0 };
        let receivers =
            if plan.given.use_srq { 1 } else { depths.iter().filter(|qp| qp.1 > 0).count() };
        let (source_slots, target_slots) = match plan.op {
            _ if !plan.given.verify => (1, 1),
            Op::Send | Op::Write => {
                (connected as usize * self.tx_depth as usize, receivers * self.rx_depth as usize)
            }
            Op::Read => (connected as usize * self.tx_depth as usize, 4),
            _ => (connected as usize * self.tx_depth as usize, connected as usize),
        };
        let spread =
            plan.given.buffer_size.map_or(PAGE, |size| (size / u64::from(plan.threads)) as usize);
        let slot = stride(plan.largest() + plan.header());
        let area = |used: bool, slots: usize| {
            if used { slot.saturating_mul(slots).max(spread) } else { 0 }
        };
        Ok(LaneLayout {
            qps,
            connected: connected as usize,
            cqs,
            credits: credits * CREDITS_IN_FLIGHT,
            source_bytes: area(plan.sends(side), source_slots),
            target_bytes: area(plan.sends(side.other()), target_slots),
        })
    }
}

fn check_features(plan: &Plan, side: Side, limits: &Limits) -> Result<()> {
    let lacks = |what: &str| {
        Err(Failure::could_not_start(format!("this device has no {what}"))
            .remedy("use a device that has"))
    };
    if plan.is_atomic() && !limits.atomics {
        return lacks("atomic operations");
    }
    if plan.given.use_srq && plan.receives(side) && limits.srq_depth == 0 {
        return lacks("shared receive queues, which --use-srq needs");
    }
    if let Some(multicast) = plan.multicast.filter(|_| plan.receives(side)) {
        if limits.multicast_qps == 0 {
            return lacks("multicast, which --mcg needs");
        }
        within(multicast.members, limits.multicast_qps, "--mcg-qps", "a group's members")?;
    }
    within(plan.given.cq_depth.unwrap_or(0), limits.cq_depth, "--cq-depth", "a completion queue")?;
    within(plan.qps, limits.qps, "-q", "queue pairs").map(drop)
}

/// A default depth, cut so that a verified run's rings stay a moderate size.
fn modest(plan: &Plan, depth: u32) -> u32 {
    let one_slot_each = stride(plan.largest()) * plan.qps as usize * plan.copies() as usize;
    if plan.given.verify { depth.min((VERIFY_MEMORY / one_slot_each).max(2) as u32) } else { depth }
}

fn tx_depth(plan: &Plan, limits: &Limits) -> Result<u32> {
    let most = limits.queue_depth.min(limits.cq_depth) / plan.requests_per_message();
    let given = &plan.given;
    let list = within(given.post_list.unwrap_or(1), most, "-l", "a send queue")?;
    let batch = list.max(within(given.cq_mod.unwrap_or(1), most, "-Q", "a send queue")?);
    let default = modest(plan, if plan.latency { 16 } else { 128 }).max(2 * batch).min(most);
    within(given.tx_depth.unwrap_or(default), most, "-t", "a send queue")
}

fn rx_depth(plan: &Plan, limits: &Limits) -> Result<u32> {
    let most =
        if plan.given.use_srq { limits.srq_depth } else { limits.queue_depth }.min(limits.cq_depth);
    // Without retries, a message that finds no receive is lost.
    let default = modest(plan, if plan.lossy() && !plan.latency { 4096 } else { 512 }).min(most);
    within(plan.given.rx_depth.unwrap_or(default), most, "-r", "a receive queue")
}

/// Puts each queue on the last completion queue, or on a new one if that would pass `limit`.
///
/// A send queue counts in full: when a queue pair fails, unsignalled sends complete too.
fn assign_cqs(depths: &[(u32, u32)], shared: bool, limit: u32) -> (Vec<QpLayout>, Vec<u32>) {
    let mut cqs = vec![0];
    let mut place = |depth: u32| {
        if depth > limit - cqs[cqs.len() - 1] {
            cqs.push(0);
        }
        let last = cqs.len() - 1;
        cqs[last] += depth;
        last
    };
    let shared_cq = shared.then(|| place(depths[0].1));
    let qp = |&(sends, receives): &(u32, u32)| {
        let send_cq = place(sends);
        QpLayout {
            sends,
            receives,
            send_cq,
            receive_cq: shared_cq.unwrap_or_else(|| place(receives)),
        }
    };
    (depths.iter().map(qp).collect(), cqs)
}

/// How messages of one size are grouped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Batching {
    /// Messages in one post call.
    pub(crate) list: u32,
    /// Messages for one completion.
    pub(crate) signal_every: u32,
}

impl Batching {
    /// By default half the queue is in flight while the other half is refilled.
    pub(crate) fn new(plan: &Plan, tx_depth: u32, size: u32) -> Self {
        if plan.latency {
            return Self { list: 1, signal_every: 1 };
        }
        let default = (UNSIGNALLED_BYTES / size).min(64).min(tx_depth / 2).max(1);
        let list = plan.given.post_list.unwrap_or(default.min(32));
        Self {
            list,
            signal_every: plan.given.cq_mod.unwrap_or((default - default % list).max(list)),
        }
    }

    /// The messages that are built beforehand. The last of them is always signalled.
    pub(crate) fn len(self) -> u32 {
        self.list.max(self.signal_every)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::Tool;

    fn random_line(random: &mut fastrand::Rng) -> String {
        let mut line = String::new();
        for flag in ["-b", "--verify", "--imm", "--use-srq", "-c UD", "-c UD --mcg --mcg-qps 9"] {
            line += if random.u8(..4) == 0 { flag } else { "" };
            line += " ";
        }
        for (option, bits) in
            [("-t", 13), ("-r", 13), ("-q", 8), ("--threads", 2), ("-l", 7), ("-Q", 7), ("-s", 12)]
        {
            if random.bool() {
                let most = 1 << random.u32(..=bits);
                line += &format!("{option} {} ", random.u32(1..=most));
            }
        }
        line
    }

    #[test]
    fn every_completion_queue_holds_all_that_can_land_on_it() {
        let (mut checked, mut split) = (0, 0);
        for seed in 0..20_000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let line = random_line(&mut random);
            let Ok(plan) = Plan::of([Tool::SEND_BW, Tool::WRITE_BW][random.usize(..2)], &line)
            else {
                continue;
            };
            let (queue_depth, cq_depth) = (random.u32(2..9000), random.u32(2..40_000));
            let limits = Limits {
                qps: 999,
                queue_depth,
                cq_depth,
                srq_depth: queue_depth,
                multicast_qps: 9,
                ..Limits::default()
            };
            let side = [Side::Client, Side::Server][random.usize(..2)];
            let Ok(layout) = Layout::new(&plan, side, &limits, u64::MAX) else { continue };
            assert_eq!(
                layout.lanes.iter().map(|lane| lane.connected as u32).sum::<u32>(),
                plan.qps
            );
            for lane in &layout.lanes {
                let mut landing = vec![0; lane.cqs.len()];
                for (index, qp) in lane.qps.iter().enumerate() {
                    assert!(qp.sends.max(qp.receives) <= queue_depth, "seed {seed}: {line}");
                    landing[qp.send_cq] += qp.sends;
                    landing[qp.receive_cq] +=
                        if plan.given.use_srq && index > 0 { 0 } else { qp.receives };
                }
                assert_eq!(landing, lane.cqs, "seed {seed}: {line}");
                assert!(landing.iter().all(|&entries| entries <= cq_depth), "seed {seed}: {line}");
                let receivers = lane.qps.iter().filter(|qp| qp.receives > 0).count() as u64;
                assert_eq!(
                    receivers,
                    u64::from(plan.receives(side)) * lane.connected as u64 * plan.copies()
                );
                split += usize::from(lane.cqs.len() > 1);
            }
            let batch = Batching::new(&plan, layout.tx_depth, plan.sizes[0]).len();
            assert!(
                !plan.sends(side) || (1..=layout.tx_depth).contains(&batch),
                "seed {seed}: {line}"
            );
            checked += 1;
        }
        assert!(checked > 5000 && split > 500, "{checked} checked, {split} split");
    }
}
