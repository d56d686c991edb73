//! A test as plain data, checked once. Both ends make the same plan from the client's options.

mod check;
mod layout;
mod path;

use std::net::Ipv6Addr;
use std::time::Duration;

pub(super) use layout::{Batching, LaneLayout, Layout, QpLayout, stride};
pub(super) use path::Ends;

use super::args::{Invocation, Options};
use crate::Result;
use crate::verbs::{Op, Retries, Transport, UD_HEADER};

const FOR_EVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    Client,
    Server,
}

impl Side {
    pub(super) fn other(self) -> Self {
        if self == Self::Client { Self::Server } else { Self::Client }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Amount {
    /// Messages for each queue pair.
    Count(u64),
    Time(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PostCalls {
    Classic,
    Extended,
}

crate::cli::names!(PostCalls { Classic = "classic", Extended = "extended" });

#[derive(Clone, Copy, Debug)]
pub(super) struct Multicast {
    pub(super) members: u32,
    pub(super) group: Option<Ipv6Addr>,
}

/// One stretch of traffic, from an idle queue to an idle queue.
#[derive(Clone, Copy, Debug)]
pub(super) struct Burst {
    pub(super) size: u32,
    pub(super) amount: Amount,
    pub(super) warmup: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Plan {
    pub(super) op: Op,
    pub(super) latency: bool,
    pub(super) transport: Transport,
    /// The end that keeps the time, and the only one to start messages unless `both_ways`.
    pub(super) leader: Side,
    pub(super) both_ways: bool,
    pub(super) sizes: Vec<u32>,
    pub(super) amount: Amount,
    pub(super) interval: Option<Duration>,
    pub(super) qps: u32,
    pub(super) threads: u32,
    pub(super) immediate: bool,
    pub(super) multicast: Option<Multicast>,
    pub(super) traffic_class: Option<u8>,
    /// Whether a sender waits to hear that there is room. iWARP adds to the cases.
    pub(super) credits: bool,
    /// Whether the far end is a perftest, which knows no markers and no tags of ours.
    pub(super) foreign: bool,
    /// Whether such a far end opens a ping-pong that this end times.
    pub(super) awaits_first: bool,
    /// The rest of the test's options, where no default depends on another option.
    pub(super) given: Options,
}

impl Plan {
    pub(super) fn new(invocation: &Invocation) -> Result<Self> {
        let (tool, given) = (invocation.tool, &invocation.options);
        let op = given.atomic_type.unwrap_or(tool.op);
        let transport = given.connection.unwrap_or(Transport::Rc);
        let sizes = match &given.size {
            Some(sizes) => sizes.clone(),
            None if given.all => (1..=23).map(|power| 1 << power).collect(),
            None if tool.op == Op::FetchAdd => vec![8],
            None => vec![if tool.latency { 2 } else { 65536 }],
        };
        let default_time = Duration::from_millis(if sizes.len() > 1 { 250 } else { 1000 });
        let amount = match (given.iters, given.duration) {
            _ if given.run_infinitely => Amount::Time(FOR_EVER),
            (Some(count), _) => Amount::Count(count),
            (None, time) => Amount::Time(time.unwrap_or(default_time)),
        };
        let endless_interval = given.duration.unwrap_or(Duration::from_secs(5));
        // Where messages may be lost, an immediate lets a WRITE be counted and any message be named.
        let needs_immediate = given.verify || (op == Op::Write && !tool.latency);
        let threads = given.threads.unwrap_or(1);
        let plan = Self {
            op,
            latency: tool.latency,
            transport,
            leader: if given.reversed { Side::Server } else { Side::Client },
            both_ways: given.bidirectional,
            sizes,
            amount,
            interval: given.interval.or(given.run_infinitely.then_some(endless_interval)),
            qps: given.qp.unwrap_or(threads),
            threads,
            immediate: given.imm || (transport != Transport::Rc && needs_immediate),
            multicast: given
                .mcg
                .then(|| Multicast { members: given.mcg_qps.unwrap_or(1), group: given.mgid }),
            traffic_class: given.tclass.or(given.tos),
            credits: given.verify && op == Op::Write && !tool.latency,
            foreign: false,
            awaits_first: false,
            given: given.clone(),
        };
        plan.check(invocation)?;
        Ok(plan)
    }

    /// Each size's warm-up, if it has one, and then its measurement.
    pub(super) fn bursts(&self) -> impl Iterator<Item = Burst> {
        self.sizes.iter().flat_map(|&size| {
            let warmup = self.warmup(size).map(|amount| Burst { size, amount, warmup: true });
            warmup.into_iter().chain([Burst { size, amount: self.amount, warmup: false }])
        })
    }

    fn warmup(&self, size: u32) -> Option<Amount> {
        match (self.given.warmup, self.amount) {
            (Some(time), _) => (!time.is_zero()).then_some(Amount::Time(time)),
            (None, Amount::Time(time)) => {
                Some(Amount::Time((time / 10).min(Duration::from_millis(100))))
            }
            (None, Amount::Count(count)) => {
                let messages = if self.latency { 32 } else { 512 }.min((4 << 20) / size);
                Some(Amount::Count(count.min((messages / self.qps).max(1).into())))
            }
        }
    }

    pub(super) fn largest(&self) -> u32 {
        self.sizes.iter().copied().max().unwrap_or(1)
    }

    /// The bytes before the payload in a receive buffer.
    pub(super) fn header(&self) -> u32 {
        if self.transport == Transport::Ud { UD_HEADER } else { 0 }
    }

    pub(super) fn lossy(&self) -> bool {
        self.transport != Transport::Rc
    }

    /// Whether the payload travels with the request, as against coming back with the response.
    pub(super) fn pushes(&self) -> bool {
        matches!(self.op, Op::Send | Op::Write)
    }

    pub(super) fn is_atomic(&self) -> bool {
        matches!(self.op, Op::FetchAdd | Op::CompareSwap)
    }

    pub(super) fn ping_pong(&self) -> bool {
        self.latency && self.pushes()
    }

    /// Whether an empty SEND follows each WRITE, to tell the receiver that it may check the data.
    pub(super) fn trailing_send(&self) -> bool {
        self.op == Op::Write && self.given.verify && !self.immediate
    }

    pub(super) fn requests_per_message(&self) -> u32 {
        1 + u32::from(self.trailing_send())
    }

    pub(super) fn uses_receives(&self) -> bool {
        self.op == Op::Send || self.immediate || self.trailing_send()
    }

    /// Whether arrivals are seen only by watching a message's last byte.
    pub(super) fn watches_memory(&self) -> bool {
        self.ping_pong() && !self.uses_receives()
    }

    /// Whether bytes must reach memory in the order in which they were sent.
    pub(super) fn order_matters(&self) -> bool {
        self.watches_memory()
            || self.given.verify
            || self.is_atomic()
            || self.given.disable_pcie_relaxed
    }

    pub(super) fn sends(&self, side: Side) -> bool {
        side == self.leader || self.both_ways || self.ping_pong()
    }

    /// Whether the figures cover both directions. In an endless run perftest tells of none.
    pub(super) fn counts_both_ways(&self) -> bool {
        self.both_ways && !(self.foreign && self.given.run_infinitely)
    }

    pub(super) fn receives(&self, side: Side) -> bool {
        self.sends(side.other()) && self.uses_receives()
    }

    /// Whether `side` puts more than acknowledgements on the wire.
    pub(super) fn transmits(&self, side: Side) -> bool {
        self.sends(side) || !self.pushes() || self.credits
    }

    /// Whether `side` follows its last message with a marker, so that the leader sees the end.
    pub(super) fn sends_closing_marker(&self, side: Side) -> bool {
        !self.latency && !self.foreign && self.sends(side) && (self.lossy() || side != self.leader)
    }

    pub(super) fn uses_markers(&self) -> bool {
        self.sends_closing_marker(Side::Client) || self.sends_closing_marker(Side::Server)
    }

    /// How many times each message arrives.
    pub(super) fn copies(&self) -> u64 {
        self.multicast.map_or(1, |multicast| multicast.members.into())
    }

    pub(super) fn retries(&self) -> Retries {
        let (given, default) = (&self.given, Retries::default());
        Retries {
            timeout: given.qp_timeout.unwrap_or(default.timeout),
            count: given.retry_count.unwrap_or(default.count),
            rnr_count: given.rnr_retry.unwrap_or(default.rnr_count),
            rnr_timer: given.min_rnr_timer.unwrap_or(default.rnr_timer),
        }
    }

    /// Whether the prebuilt requests can also go through the extended post calls.
    pub(super) fn allows_extended_calls(&self) -> bool {
        let plain = !self.latency && !self.immediate && !self.given.verify && !self.is_atomic();
        plain && self.transport != Transport::Ud
    }

    #[cfg(test)]
    pub(super) fn of(tool: super::Tool, line: &str) -> Result<Self> {
        let words: Vec<_> = line.split_whitespace().map(str::to_owned).collect();
        Self::new(&Invocation::read(tool, &words)?)
    }
}
