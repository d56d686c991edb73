//! What the general latency loop and its fast form share.

use super::histogram::Histogram;

/// What shows that the peer's message has come.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ArrivalSignal {
    Receive,
    /// The last byte of the buffer changes.
    LastByte,
    /// This end's read or atomic completes.
    Completion,
}

/// Where a message carries its number. It must when nothing else shows an arrival, or when a late
/// answer could pass for the next.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Numbering {
    None,
    LastByte,
    /// Every byte is being verified, or lies on a GPU.
    Immediate,
}

/// How one end learns of the other's message, and tells it from an earlier one.
pub(super) struct PingPongState {
    /// Where the last byte lies in the buffer that is sent, and in the one that receives.
    pub(super) sent_byte: usize,
    pub(super) landed_byte: usize,
    pub(super) numbering: Numbering,
    /// What that byte held when the last message had landed.
    pub(super) last_tag: u8,
    /// The peer's messages that have been noticed.
    pub(super) seen: u64,
    /// `None` if every round trip of this burst needs the general loop.
    pub(super) fast_signal: Option<ArrivalSignal>,
}

/// The leader's samples. Each runs from the end of the one before, so it costs one clock reading.
pub(super) struct Stopwatch {
    pub(super) lap_began: u64,
    /// When an interval or the burst ends.
    pub(super) pause_at: u64,
    pub(super) histogram: Histogram,
}

impl Stopwatch {
    #[inline]
    pub(super) fn lap(&mut self, now: u64) {
        self.histogram.record(now - std::mem::replace(&mut self.lap_began, now));
    }
}
