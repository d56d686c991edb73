//! What is to be measured. Both command lines become this, and both ends hold the same.
//!
//! A field is an `Option` only where its default depends on the path or the device.

use std::net::Ipv6Addr;
use std::time::Duration;

use super::gpus::GpuRequest;
use crate::connect::PathRequest;
use crate::control::Side;
use crate::verbs::{MemoryKind, Op, Transport};

/// An endless run's interval, unless one is given.
const ENDLESS_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    ClientToServer,
    ServerToClient,
    BothWays,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Sizes {
    /// Exactly these.
    Listed(Vec<u32>),
    /// Every power of two from 2 to 8M that the path can carry.
    Sweep,
    /// This one, or the largest that the path can carry.
    AtMost(u32),
}

impl Sizes {
    /// The sizes on a path whose messages have at most `most` bytes. Listed ones are never cut.
    pub(crate) fn up_to(&self, most: u32) -> Vec<u32> {
        match self {
            Self::Listed(sizes) => sizes.clone(),
            Self::Sweep => (1..=23).map(|power| 1 << power).filter(|&size| size <= most).collect(),
            Self::AtMost(size) => vec![most.min(*size)],
        }
    }

    pub(crate) fn are_several(&self) -> bool {
        self.up_to(u32::MAX).len() > 1
    }

    pub(crate) fn largest(&self) -> u32 {
        self.up_to(u32::MAX).into_iter().max().unwrap_or(1)
    }
}

/// How long each size is measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Length {
    /// Messages for each queue pair.
    Count(u64),
    Time(Duration),
    /// Until a signal comes. The `period` stands for an interval.
    Endless {
        period: Option<Duration>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PostCalls {
    Classic,
    Extended,
}

crate::text::names!(PostCalls { Classic = "classic", Extended = "extended" });

#[derive(Clone, Copy, Debug)]
pub(crate) struct Multicast {
    /// The receiving queue pairs.
    pub(crate) members: u32,
    pub(crate) group: Option<Ipv6Addr>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct QueueRequest {
    pub(crate) tx_depth: Option<u32>,
    pub(crate) rx_depth: Option<u32>,
    pub(crate) cq_depth: Option<u32>,
    /// Messages in each post call, and for each completion.
    pub(crate) post_list: Option<u32>,
    pub(crate) cq_mod: Option<u32>,
    /// The largest message to send inline.
    pub(crate) inline: Option<u32>,
    pub(crate) post_calls: Option<PostCalls>,
    /// Reads or atomics outstanding on each queue pair.
    pub(crate) outstanding_reads: Option<u8>,
    pub(crate) shares_receive_queue: bool,
    /// Whether threads sleep on completion events, as against polling.
    pub(crate) sleeps_on_events: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct BufferRequest {
    pub(crate) kind: MemoryKind,
    /// Whether the device faults the pages in, as against their being pinned.
    pub(crate) is_on_demand: bool,
    /// The memory to spread the messages over.
    pub(crate) spread: Option<u64>,
    /// Whether the bytes of a message may land in any order, where the test can bear that.
    pub(crate) allows_relaxed_ordering: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct TestSpec {
    pub(crate) op: Op,
    /// Whether single messages are timed, as against many counted.
    pub(crate) is_latency: bool,
    pub(crate) transport: Transport,
    /// Whether that was asked for. Otherwise it is RC, until the link is known.
    pub(crate) names_transport: bool,
    pub(crate) direction: Direction,
    pub(crate) sizes: Sizes,
    pub(crate) length: Length,
    /// The measurements of each size. Only the client knows it, and asks for each as a burst.
    pub(crate) repeats: u32,
    pub(crate) warmup: Option<Duration>,
    /// The time at each end of a measurement that is left out.
    pub(crate) margin: Option<Duration>,
    pub(crate) interval: Option<Duration>,
    pub(crate) qps: u32,
    pub(crate) threads: u32,
    /// Immediate data as it was asked for. A plan may add it.
    pub(crate) asks_for_immediate: bool,
    pub(crate) multicast: Option<Multicast>,
    pub(crate) verify: bool,
    /// Gb/s of payload in each direction.
    pub(crate) rate_limit: Option<f64>,
    /// Whether each bucket of the latencies gets a record.
    pub(crate) histogram: bool,
    /// Whether the client would do without the trial messages.
    pub(crate) waives_trials: bool,
    /// Whether an MTU or outstanding reads beyond the path's are lowered, as against refused.
    pub(crate) lowers_to_fit: bool,
    /// An option that was given and means nothing on iWARP, by its name for the refusal.
    pub(crate) option_not_for_iwarp: Option<&'static str>,
    pub(crate) queues: QueueRequest,
    pub(crate) buffers: BufferRequest,
    pub(crate) gpus: GpuRequest,
    pub(crate) path: PathRequest,
}

impl TestSpec {
    pub(crate) fn may_lose_messages(&self) -> bool {
        !self.transport.is_reliable()
    }

    /// Whether each message is answered by one like it.
    pub(crate) fn is_ping_pong(&self) -> bool {
        self.is_latency && self.op.carries_payload()
    }

    pub(crate) fn is_bidirectional(&self) -> bool {
        self.direction == Direction::BothWays
    }

    pub(crate) fn is_endless(&self) -> bool {
        matches!(self.length, Length::Endless { .. })
    }

    /// The end that starts the traffic.
    pub(crate) fn initiator(&self) -> Side {
        if self.direction == Direction::ServerToClient { Side::Server } else { Side::Client }
    }

    /// Whether `side` posts the test's messages.
    pub(crate) fn sends_from(&self, side: Side) -> bool {
        side == self.initiator() || self.is_bidirectional() || self.is_ping_pong()
    }

    /// Whether `side` puts more than acknowledgements on the wire.
    pub(crate) fn transmits_from(&self, side: Side) -> bool {
        self.sends_from(side) || !self.op.carries_payload() || self.always_needs_credits()
    }

    /// The time between records, if there is more than one for each size.
    pub(crate) fn record_interval(&self) -> Option<Duration> {
        match self.length {
            Length::Endless { period } => self.interval.or(period).or(Some(ENDLESS_INTERVAL)),
            _ => self.interval,
        }
    }

    /// The queue pairs are shared out as evenly as they can be.
    pub(crate) fn qps_of_thread(&self, thread: u32) -> u32 {
        self.qps / self.threads + u32::from(thread < self.qps % self.threads)
    }

    /// How many times each message arrives.
    pub(crate) fn copies(&self) -> u64 {
        self.multicast.map_or(1, |multicast| multicast.members.into())
    }

    /// Whether a message that needs a number cannot carry it in its last byte.
    pub(crate) fn has_no_free_byte(&self) -> bool {
        self.verify || (self.is_latency && self.gpus.is_at_either_end())
    }

    /// Whether messages should carry immediate data, given that the peer understands why.
    pub(super) fn wants_immediate(&self) -> bool {
        let is_write = self.op == Op::Write;
        // Where messages may be lost, it lets a WRITE be counted, and any message be named.
        let counts_or_names =
            self.may_lose_messages() && (self.has_no_free_byte() || (is_write && !self.is_latency));
        let can_watch_a_byte = self.transport.is_ordered() && !self.gpus.is_at_either_end();
        let shows_arrival = is_write && self.is_latency && !can_watch_a_byte;
        let tells_which = self.verify && self.op.carries_payload() && !self.transport.is_ordered();
        self.asks_for_immediate || counts_or_names || shows_arrival || tells_which
    }

    /// Whether messages use up receives, between two ends of our own.
    pub(crate) fn uses_receives(&self) -> bool {
        self.uses_receives_with(self.wants_immediate())
    }

    pub(crate) fn uses_receives_with(&self, immediate: bool) -> bool {
        self.op == Op::Send || immediate || (self.op == Op::Write && self.verify)
    }

    /// A verified WRITE must not overwrite a slot that the receiver has yet to check.
    pub(super) fn always_needs_credits(&self) -> bool {
        self.verify && self.op == Op::Write && !self.is_latency
    }

    /// Whether some end must follow its last message with a marker, so that the other sees the end.
    pub(crate) fn needs_markers(&self) -> bool {
        !self.is_latency && (self.may_lose_messages() || self.is_bidirectional())
    }

    /// Whether the prebuilt requests can also go through the extended post calls.
    pub(super) fn allows_extended_calls_with(&self, immediate: bool) -> bool {
        let is_plain = !self.is_ping_pong() && !immediate && !self.verify && !self.op.is_atomic();
        is_plain && !self.transport.is_addressed() && !self.transport.has_only_extended_calls()
    }

    /// A bandwidth test of `op` with nothing else asked for.
    #[cfg(test)]
    pub(crate) fn plain(op: Op) -> Self {
        Self {
            op,
            is_latency: false,
            transport: Transport::Rc,
            names_transport: false,
            direction: Direction::ClientToServer,
            sizes: Sizes::AtMost(65536),
            length: Length::Time(Duration::from_secs(1)),
            repeats: 1,
            warmup: None,
            margin: None,
            interval: None,
            qps: 1,
            threads: 1,
            asks_for_immediate: false,
            multicast: None,
            verify: false,
            rate_limit: None,
            histogram: false,
            waives_trials: false,
            lowers_to_fit: false,
            option_not_for_iwarp: None,
            queues: QueueRequest::default(),
            buffers: BufferRequest {
                kind: MemoryKind::Host,
                is_on_demand: false,
                spread: None,
                allows_relaxed_ordering: true,
            },
            gpus: GpuRequest::default(),
            path: PathRequest::default(),
        }
    }
}
