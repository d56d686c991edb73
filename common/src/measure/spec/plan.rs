//! One end's part in a test, on one path and beside one peer.
//!
//! The rest of the code asks the plan what to do, in questions such as `sends` and `uses_markers`.
//! So every rule that follows from the transport, the link or the peer's program is here.

use std::sync::Arc;
use std::time::Duration;

use super::check::check_credits;
use super::efa;
use super::peer::PeerAbilities;
use super::sizing::stride;
use super::test::{Length, TestSpec};
use crate::connect::PathLimits;
use crate::control::Side;
use crate::verbs::{Access, LinkKind, Op, Transport};
use crate::{Failure, Result};

const FOR_EVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
/// The default warm-up's most in time, and a short run's in bytes.
const LONGEST_WARMUP: Duration = Duration::from_millis(100);
const WARMUP_BYTES: u32 = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Amount {
    /// Messages for each queue pair.
    Count(u64),
    Time(Duration),
}

/// One stretch of traffic, from idle queues to idle queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Burst {
    pub(crate) size: u32,
    pub(crate) amount: Amount,
    pub(crate) is_warmup: bool,
}

#[derive(Debug)]
#[non_exhaustive]
pub(crate) struct Plan {
    pub(crate) spec: Arc<TestSpec>,
    pub(crate) side: Side,
    pub(crate) peer: PeerAbilities,
    pub(crate) sizes: Vec<u32>,
    /// Whether messages carry immediate data.
    pub(crate) immediate: bool,
    /// Whether a sender waits to hear that its receiver has room.
    pub(crate) credits: bool,
    link: LinkKind,
}

fn require(holds: bool, cause: String, remedy: impl std::fmt::Display) -> Result<()> {
    if holds { Ok(()) } else { Err(Failure::could_not_start(cause).remedy(remedy)) }
}

impl Plan {
    /// The plan, or what `spec` asks that a path with these `limits` cannot do.
    pub(crate) fn new(
        spec: &Arc<TestSpec>,
        side: Side,
        peer: PeerAbilities,
        limits: &PathLimits,
    ) -> Result<Self> {
        let spec = &spec.on_link(limits.link)?;
        // These are the limits of the test's own transport, and not only of those that serve it.
        let srd = limits.srd.filter(|_| spec.transport == Transport::Srd);
        srd.map_or(Ok(()), |srd| efa::check_op(spec.op, srd))?;
        let mut sizes = sizes_on_path(spec, limits)?;
        check_outstanding_reads(spec, limits)?;
        let immediate =
            if peer.echoes_numbers { spec.wants_immediate() } else { spec.asks_for_immediate };
        let mut credits = spec.always_needs_credits();
        if limits.link == LinkKind::Iwarp {
            check_for_iwarp(spec, immediate)?;
            // A SEND that finds no receive ends the connection. A ping-pong never outruns its
            // receiver.
            if spec.op == Op::Send && !spec.is_latency {
                check_credits(spec)?;
                credits = true;
            }
        }
        // Such an EFA may fail a message that finds no receive.
        let fails_early_messages = srd.is_some_and(|srd| !srd.retries_rnr);
        if fails_early_messages && spec.uses_receives_with(immediate) && !spec.is_latency {
            credits |= peer.keeps_in_step;
        }
        require(
            spec.transport.is_ordered()
                || !spec.is_ping_pong()
                || spec.uses_receives_with(immediate),
            format!(
                "a WRITE's last byte may land first on {}, so it shows nothing",
                spec.transport
            ),
            "give both ends --write_with_imm, or run rdma-toolkit on both",
        )?;
        // An end that sees no traffic, and is told of none, hears of nothing before the last size.
        if !peer.reports_counts && !spec.sends_from(side) && !spec.uses_receives_with(immediate) {
            sizes = Vec::from_iter(sizes.into_iter().max());
        }
        Ok(Self { spec: spec.clone(), side, peer, sizes, immediate, credits, link: limits.link })
    }

    pub(crate) fn amount(&self) -> Amount {
        match self.spec.length {
            Length::Count(count) => Amount::Count(count),
            Length::Time(time) => Amount::Time(time),
            Length::Endless { .. } => Amount::Time(FOR_EVER),
        }
    }

    /// Each size's warm-up, if it has one, and then its measurements.
    pub(crate) fn bursts(&self) -> impl Iterator<Item = Burst> {
        self.sizes.iter().flat_map(|&size| {
            let warmup = self.warmup(size).map(|amount| Burst { size, amount, is_warmup: true });
            let measurement = Burst { size, amount: self.amount(), is_warmup: false };
            warmup.into_iter().chain(std::iter::repeat_n(measurement, self.spec.repeats as usize))
        })
    }

    fn warmup(&self, size: u32) -> Option<Amount> {
        // A peer that does not keep in step would count any warm-up that it could see.
        if !self.peer.keeps_in_step && (self.is_seen_by_receiver() || !self.sends()) {
            return None;
        }
        match (self.spec.warmup, self.amount()) {
            (Some(time), _) => (!time.is_zero()).then_some(Amount::Time(time)),
            (None, Amount::Time(time)) => Some(Amount::Time((time / 10).min(LONGEST_WARMUP))),
            (None, Amount::Count(count)) => {
                let messages = if self.spec.is_latency { 32 } else { 512 };
                let short = (messages.min(WARMUP_BYTES / size) / self.spec.qps).max(1);
                // A long run can afford several whole batches, which the choice of post calls needs.
                let long = if self.spec.is_latency { 0 } else { (count / 100).min(4096) };
                Some(Amount::Count(count.min(long.max(short.into()))))
            }
        }
    }

    /// The time between records, where this end knows enough to print more than one.
    pub(crate) fn interval(&self) -> Option<Duration> {
        let is_informed = self.peer.reports_counts || self.sends() || self.is_seen_by_receiver();
        if is_informed { self.spec.record_interval() } else { None }
    }

    pub(crate) fn largest(&self) -> u32 {
        self.sizes.iter().copied().max().unwrap_or(1)
    }

    /// The bytes before the payload in a receive buffer.
    pub(crate) fn header(&self) -> u32 {
        self.spec.transport.receive_header()
    }

    /// The bytes left free before that, so that the payload begins on a cache line.
    pub(crate) fn lead(&self) -> usize {
        stride(self.header()) - self.header() as usize
    }

    /// The room for one message of any of the sizes.
    pub(crate) fn slot_bytes(&self) -> usize {
        stride(self.header()) + stride(self.largest())
    }

    /// The end whose window and latencies make the figures.
    pub(crate) fn leader(&self) -> Side {
        if !self.peer.reports_counts && self.sends() { self.side } else { self.spec.initiator() }
    }

    pub(crate) fn leads(&self) -> bool {
        self.leader() == self.side
    }

    /// Whether this end decides when a sample is taken, as against answering the peer's.
    pub(crate) fn keeps_time(&self) -> bool {
        self.leads() || !self.peer.reports_counts
    }

    pub(crate) fn sends(&self) -> bool {
        self.spec.sends_from(self.side)
    }

    pub(crate) fn peer_sends(&self) -> bool {
        self.spec.sends_from(self.side.other())
    }

    pub(crate) fn uses_receives(&self) -> bool {
        self.spec.uses_receives_with(self.immediate)
    }

    pub(crate) fn receives(&self) -> bool {
        self.peer_sends() && self.uses_receives()
    }

    /// Whether the program at the receiving end notices each message.
    pub(crate) fn is_seen_by_receiver(&self) -> bool {
        self.uses_receives() || self.spec.is_ping_pong()
    }

    /// Whether an empty SEND follows each WRITE, to tell the receiver that it may check the data.
    pub(crate) fn has_trailing_send(&self) -> bool {
        self.spec.op == Op::Write && self.spec.verify && !self.immediate
    }

    pub(crate) fn requests_per_message(&self) -> u32 {
        1 + u32::from(self.has_trailing_send())
    }

    /// Whether arrivals are seen only by watching a message's last byte.
    pub(crate) fn watches_memory(&self) -> bool {
        self.spec.is_ping_pong() && !self.uses_receives()
    }

    /// Whether an answer in a ping-pong may be lost, and a late one can be told by its number.
    pub(crate) fn gives_up_on_answers(&self) -> bool {
        self.spec.may_lose_messages() && self.peer.echoes_numbers
    }

    /// Whether each message of a ping-pong has its number as its immediate data.
    pub(crate) fn numbers_by_immediate(&self) -> bool {
        self.spec.is_latency && self.gives_up_on_answers() && self.spec.has_no_free_byte()
    }

    /// The round trips before the timing begins. A peer that does not keep in step may join in
    /// long after this end is ready.
    pub(crate) fn untimed_round_trips(&self) -> u64 {
        (self.spec.is_ping_pong() && !self.peer.keeps_in_step).into()
    }

    /// Whether the bytes of a message may reach memory in any order.
    pub(crate) fn uses_relaxed_ordering(&self) -> bool {
        let needs_order = self.watches_memory() || self.spec.verify || self.spec.op.is_atomic();
        self.spec.buffers.allows_relaxed_ordering && !needs_order
    }

    /// Whether the figures cover both directions. A peer that reports no counts still gives a
    /// result at the end, but an endless run has none.
    pub(crate) fn counts_both_ways(&self) -> bool {
        self.spec.is_bidirectional() && (self.peer.reports_counts || !self.spec.is_endless())
    }

    pub(crate) fn uses_markers(&self) -> bool {
        self.spec.needs_markers() && self.peer.reports_counts
    }

    /// Whether `side` follows its last message with a marker, so that the leader sees the end.
    pub(crate) fn has_closing_marker_from(&self, side: Side) -> bool {
        let is_unacknowledged = self.spec.may_lose_messages() || side != self.leader();
        self.uses_markers() && self.spec.sends_from(side) && is_unacknowledged
    }

    pub(crate) fn reliable_transport(&self) -> Transport {
        if self.link == LinkKind::Efa { Transport::Srd } else { Transport::Rc }
    }

    /// Whether a queue pair limits the test's outstanding messages, apart from its depth.
    pub(crate) fn limits_reads(&self) -> bool {
        !self.spec.op.carries_payload() && self.spec.transport.limits_reads()
    }

    pub(crate) fn allows_extended_calls(&self) -> bool {
        self.spec.allows_extended_calls_with(self.immediate)
    }

    /// What the device may do to the buffer of this end's own requests.
    pub(crate) fn source_access(&self) -> Access {
        match self.spec.op {
            Op::Send | Op::Write => Access::SOURCE,
            // On iWARP the answer to a READ comes as a WRITE into that buffer.
            Op::Read if self.link == LinkKind::Iwarp => Access::REMOTE_WRITE,
            Op::Read | Op::FetchAdd | Op::CompareSwap => Access::LOCAL_WRITE,
        }
    }

    /// What the peer may do to this end's target buffer: only what the test needs.
    pub(crate) fn target_access(&self) -> Access {
        match self.spec.op {
            _ if !self.peer_sends() => Access::SOURCE,
            Op::Send => Access::LOCAL_WRITE,
            Op::Write => Access::REMOTE_WRITE,
            Op::Read => Access::REMOTE_READ,
            Op::FetchAdd | Op::CompareSwap => Access::REMOTE_ATOMIC,
        }
    }
}

fn sizes_on_path(spec: &TestSpec, limits: &PathLimits) -> Result<Vec<u32>> {
    let (mtu, asked) = (limits.mtu, spec.path.mtu.unwrap_or(limits.mtu));
    require(
        asked <= mtu || spec.lowers_to_fit,
        format!("--mtu {asked} is above the {mtu} that both ports have"),
        format_args!("use -m {mtu}, or raise the interfaces' MTU"),
    )?;
    let transport = spec.transport;
    let most = match limits.srd {
        _ if transport.is_limited_to_mtu() => asked.min(mtu),
        Some(srd) if spec.op != Op::Send => srd.max_rdma,
        _ => limits.max_message,
    };
    let sizes = spec.sizes.up_to(most);
    let largest = sizes.iter().copied().max().unwrap_or(1);
    require(
        largest <= most,
        format!(
            "--size {largest} is above the {most} bytes that one {transport} message can be here"
        ),
        format_args!("use -s {most} or less"),
    )?;
    Ok(sizes)
}

fn check_outstanding_reads(spec: &TestSpec, limits: &PathLimits) -> Result<()> {
    let asked = if spec.lowers_to_fit { None } else { spec.queues.outstanding_reads };
    let (least, reads) = (asked.unwrap_or(1), limits.reads);
    require(
        spec.op.carries_payload() || !spec.transport.limits_reads() || u32::from(least) <= reads,
        format!("--outs {least} is above the {reads} outstanding reads that both devices allow"),
        format_args!("use -o {reads} or less"),
    )
}

fn check_for_iwarp(spec: &TestSpec, immediate: bool) -> Result<()> {
    let transport = spec.transport;
    let cause = format!("iWARP has no --connection {transport}");
    require(transport.connects_through_cm(), cause, "use -c RC")?;
    if let Some(option) = spec.option_not_for_iwarp {
        let cause = format!("--{option} has no effect on iWARP, where TCP carries the messages");
        return Err(Failure::could_not_start(cause).remedy("leave it out"));
    }
    require(
        !immediate || spec.asks_for_immediate,
        "--gpu: only immediate data shows a WRITE into GPU memory, and iWARP has none".into(),
        "use rdma-sendlat",
    )?;
    require(!immediate, "--imm: iWARP has no immediate data".into(), "leave it out")
}

#[cfg(test)]
impl Plan {
    /// The plan on a RoCE path with an MTU of 4096.
    pub(crate) fn on_roce(spec: TestSpec, side: Side, peer: PeerAbilities) -> Result<Self> {
        let limits = PathLimits {
            link: LinkKind::Roce,
            mtu: 4096,
            max_message: 1 << 30,
            reads: 16,
            srd: None,
        };
        Self::new(&spec.checked()?, side, peer, &limits)
    }
}
