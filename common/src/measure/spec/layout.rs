//! Queue and buffer sizes: a pure function of the plan, the device's limits and the machine.
//!
//! All of it is settled before anything is made, so a test that cannot fit is refused at once and by
//! the option's name. Every completion queue has room for all that can land on it.

use super::plan::Plan;
use super::sizing::{Spacing, stride};
use crate::text::bytes;
use crate::verbs::{Limits, Op};
use crate::{Failure, Result};

/// What the default depths keep a verified run's rings to.
const VERIFY_MEMORY: usize = 64 << 20;
/// Roughly what a provider allocates for one entry of a queue.
const QUEUE_ENTRY: u64 = 64;
/// What the defaults keep the bytes between two completions to.
const UNSIGNALLED_BYTES: u32 = 256 << 10;
/// A peer that expects a region for each queue pair gets one, as far as this much memory goes.
const REGIONS_MEMORY: usize = 64 << 20;
/// Credits for one queue pair that can be on their way at once.
const CREDITS_IN_FLIGHT: u32 = 8;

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
    /// The buffer that this end's requests use, and the one that the peer's use.
    pub(crate) source_bytes: usize,
    pub(crate) target_bytes: usize,
    pub(crate) spacing: Spacing,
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
    pub(crate) fn new(
        plan: &Plan,
        limits: &Limits,
        spacing: Spacing,
        max_memory: u64,
    ) -> Result<Self> {
        check_features(plan, limits)?;
        let tx_depth = if plan.sends() { tx_depth(plan, limits)? } else { 0 };
        let rx_depth = if plan.receives() { rx_depth(plan, limits)? } else { 0 };
        let mut layout = Self { tx_depth, rx_depth, lanes: Vec::new() };
        for thread in 0..plan.spec.threads {
            let lane = layout.lane(plan, plan.spec.qps_of_thread(thread), limits, spacing)?;
            layout.lanes.push(lane);
        }
        let entries = layout.lanes.iter().flat_map(|lane| &lane.cqs);
        let entries: u64 =
            entries.map(|&need| u64::from(need + plan.spec.queues.cq_depth.unwrap_or(need))).sum();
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

    /// The most entries that can land on any one completion queue.
    pub(crate) fn fullest_cq(&self) -> u32 {
        self.lanes.iter().flat_map(|lane| &lane.cqs).copied().max().unwrap_or(0)
    }

    pub(crate) fn buffer_bytes(&self) -> u64 {
        let sizes = self.lanes.iter().flat_map(|lane| [lane.source_bytes, lane.target_bytes]);
        sizes.fold(0, |sum, size| sum.saturating_add(size as u64))
    }

    fn lane(
        &self,
        plan: &Plan,
        connected: u32,
        limits: &Limits,
        spacing: Spacing,
    ) -> Result<LaneLayout> {
        let sends = self.tx_depth * plan.requests_per_message();
        let mut depths = vec![(sends, self.rx_depth); connected as usize];
        if let Some(multicast) = plan.spec.multicast {
            depths[0].1 = 0;
            let members = if self.rx_depth > 0 { multicast.members } else { 0 };
            depths.extend(vec![(0, self.rx_depth); members as usize]);
        }
        let (qps, cqs) =
            assign_cqs(&depths, plan.spec.queues.shares_receive_queue, limits.cq_depth);
        let most = limits.queue_depth.min(limits.cq_depth / 2) / CREDITS_IN_FLIGHT;
        let credits =
            if plan.credits { within(connected, most, "-q", "queues of credits")? } else { 0 };
        let receivers = if plan.spec.queues.shares_receive_queue {
            1
        } else {
            depths.iter().filter(|qp| qp.1 > 0).count()
        };
        let (source_slots, target_slots) = match plan.spec.op {
            _ if !plan.spec.verify => (1, 1),
            Op::Send | Op::Write => {
                (connected as usize * self.tx_depth as usize, receivers * self.rx_depth as usize)
            }
            Op::Read => (connected as usize * self.tx_depth as usize, 4),
            _ => (connected as usize * self.tx_depth as usize, connected as usize),
        };
        let slot = plan.slot_bytes();
        let least = match plan.spec.buffers.spread {
            Some(size) => (size / u64::from(plan.spec.threads)) as usize,
            None => spacing.buffer_bytes(slot, connected as usize, plan.sizes.len() > 1),
        };
        let area = |used: bool, slots: usize| {
            if used { slot.saturating_mul(slots).max(least) } else { 0 }
        };
        Ok(LaneLayout {
            qps,
            connected: connected as usize,
            cqs,
            credits: credits * CREDITS_IN_FLIGHT,
            spacing,
            source_bytes: area(plan.sends(), source_slots),
            target_bytes: match plan.peer.least_region {
                Some(least) if plan.peer_sends() && plan.spec.op != Op::Send => {
                    let region = least.max(stride(plan.largest()));
                    let most = REGIONS_MEMORY / plan.spec.threads as usize / region;
                    region * most.min(connected as usize).max(1)
                }
                _ => area(plan.peer_sends(), target_slots),
            },
        })
    }
}

fn check_features(plan: &Plan, limits: &Limits) -> Result<()> {
    let lacks = |what: &str| {
        Err(Failure::could_not_start(format!("this device has no {what}"))
            .remedy("use a device that has"))
    };
    if plan.spec.op.is_atomic() && !limits.atomics {
        return lacks("atomic operations");
    }
    if plan.spec.queues.shares_receive_queue && plan.receives() && limits.srq_depth == 0 {
        return lacks("shared receive queues, which --use-srq needs");
    }
    if let (Some(multicast), true) = (plan.spec.multicast, plan.receives()) {
        if limits.multicast_qps == 0 {
            return lacks("multicast, which --mcg needs");
        }
        within(multicast.members, limits.multicast_qps, "--mcg-qps", "a group's members")?;
    }
    within(
        plan.spec.queues.cq_depth.unwrap_or(0),
        limits.cq_depth,
        "--cq-depth",
        "a completion queue",
    )?;
    within(plan.spec.qps, limits.qps, "-q", "queue pairs").map(drop)
}

/// A default depth, cut so that a verified run's rings stay a moderate size.
fn modest(plan: &Plan, depth: u32) -> u32 {
    let one_slot_each =
        stride(plan.largest()) * plan.spec.qps as usize * plan.spec.copies() as usize;
    if plan.spec.verify { depth.min((VERIFY_MEMORY / one_slot_each).max(2) as u32) } else { depth }
}

fn tx_depth(plan: &Plan, limits: &Limits) -> Result<u32> {
    let most = limits.queue_depth.min(limits.cq_depth) / plan.requests_per_message();
    let asked = &plan.spec.queues;
    let list = within(asked.post_list.unwrap_or(1), most, "-l", "a send queue")?;
    let batch = list.max(within(asked.cq_mod.unwrap_or(1), most, "-Q", "a send queue")?);
    let default =
        modest(plan, if plan.spec.is_latency { 16 } else { 128 }).max(2 * batch).min(most);
    within(asked.tx_depth.unwrap_or(default), most, "-t", "a send queue")
}

fn rx_depth(plan: &Plan, limits: &Limits) -> Result<u32> {
    let most =
        if plan.spec.queues.shares_receive_queue { limits.srq_depth } else { limits.queue_depth }
            .min(limits.cq_depth);
    // Without retries, a message that finds no receive is lost.
    let default = modest(
        plan,
        if plan.spec.may_lose_messages() && !plan.spec.is_latency { 4096 } else { 512 },
    )
    .min(most);
    within(plan.spec.queues.rx_depth.unwrap_or(default), most, "-r", "a receive queue")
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
    pub(crate) const LARGEST_DEFAULT: u32 = 64;

    /// By default half the queue is in flight while the other half is refilled.
    pub(crate) fn new(plan: &Plan, tx_depth: u32, size: u32) -> Self {
        if plan.spec.is_latency {
            return Self { list: 1, signal_every: 1 };
        }
        let default =
            (UNSIGNALLED_BYTES / size).min(Self::LARGEST_DEFAULT).min(tx_depth / 2).max(1);
        let list = plan.spec.queues.post_list.unwrap_or(default.min(32));
        Self {
            list,
            signal_every: plan.spec.queues.cq_mod.unwrap_or((default - default % list).max(list)),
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
    use crate::control::Side;
    use crate::measure::spec::{Direction, Multicast, PeerAbilities, Sizes, TestSpec};
    use crate::verbs::Transport;

    fn random_spec(random: &mut fastrand::Rng) -> TestSpec {
        let mut spec = TestSpec::plain([Op::Send, Op::Write][random.usize(..2)]);
        let mut sometimes = || random.u8(..4) == 0;
        (spec.verify, spec.asks_for_immediate) = (sometimes(), sometimes());
        if sometimes() {
            spec.direction = Direction::BothWays;
        }
        if sometimes() {
            spec.transport = Transport::Ud;
        }
        spec.queues.shares_receive_queue = sometimes() && spec.uses_receives();
        let wants_multicast = sometimes() && !spec.queues.shares_receive_queue;
        let mut number = |bits: u32| {
            let most = 1 << random.u32(..=bits);
            random.bool().then(|| random.u32(1..=most))
        };
        (spec.queues.tx_depth, spec.queues.rx_depth) = (number(13), number(13));
        (spec.queues.post_list, spec.queues.cq_mod) = (number(7), number(7));
        spec.threads = number(2).unwrap_or(1);
        spec.qps = number(8).unwrap_or(spec.threads);
        spec.sizes = number(12).map_or(spec.sizes, |size| Sizes::Listed(vec![size]));
        if wants_multicast && spec.qps == 1 {
            (spec.transport, spec.multicast) =
                (Transport::Ud, Some(Multicast { members: 9, group: None }));
        }
        spec
    }

    #[test]
    fn every_completion_queue_holds_all_that_can_land_on_it() {
        let (mut checked, mut split) = (0, 0);
        for seed in 0..20_000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (spec, side) =
                (random_spec(&mut random), [Side::Client, Side::Server][random.usize(..2)]);
            let Ok(plan) = Plan::on_roce(spec, side, PeerAbilities::FULL) else { continue };
            let (queue_depth, cq_depth) = (random.u32(2..9000), random.u32(2..40_000));
            let limits = Limits {
                qps: 999,
                queue_depth,
                cq_depth,
                srq_depth: queue_depth,
                multicast_qps: 9,
                ..Limits::default()
            };
            let Ok(layout) = Layout::new(&plan, &limits, Spacing::USUAL, u64::MAX) else {
                continue;
            };
            assert_eq!(
                layout.lanes.iter().map(|lane| lane.connected as u32).sum::<u32>(),
                plan.spec.qps
            );
            for lane in &layout.lanes {
                let mut landing = vec![0; lane.cqs.len()];
                for (index, qp) in lane.qps.iter().enumerate() {
                    assert!(qp.sends.max(qp.receives) <= queue_depth, "seed {seed}: {plan:?}");
                    landing[qp.send_cq] += qp.sends;
                    landing[qp.receive_cq] += if plan.spec.queues.shares_receive_queue && index > 0
                    {
                        0
                    } else {
                        qp.receives
                    };
                }
                assert_eq!(landing, lane.cqs, "seed {seed}: {plan:?}");
                assert!(
                    landing.iter().all(|&entries| entries <= cq_depth),
                    "seed {seed}: {plan:?}"
                );
                let receivers = lane.qps.iter().filter(|qp| qp.receives > 0).count() as u64;
                assert_eq!(
                    receivers,
                    u64::from(plan.receives()) * lane.connected as u64 * plan.spec.copies()
                );
                split += usize::from(lane.cqs.len() > 1);
            }
            let batch = Batching::new(&plan, layout.tx_depth, plan.sizes[0]).len();
            assert!(
                !plan.sends() || (1..=layout.tx_depth).contains(&batch),
                "seed {seed}: {plan:?}"
            );
            checked += 1;
        }
        assert!(checked > 5000 && split > 500, "{checked} checked, {split} split");
    }
}
