//! What a sender's messages hold, and where they lie at both ends.
//!
//! A plain test settles that once, when its requests are built. With `--verify`, `--buffer-size` or
//! datagrams to several queue pairs, each request is rewritten before it is posted.

use std::sync::Arc;

use super::lane::{Lane, PeerLane};
use crate::Result;
use crate::measure::spec::{Plan, Spacing, stride};
use crate::pattern::{Pattern, wrong_data};
use crate::verbs::{Memory, Op, Remote, SendBatch, Shift};

/// In a verified run, the most slots that a responder fills for reads.
const READ_SLOTS: usize = 1024;

/// The slots of `size` bytes that a verified read goes round, in a buffer of `bytes`.
pub(super) fn read_slots(bytes: usize, size: u32) -> usize {
    (bytes / stride(size)).clamp(1, READ_SLOTS)
}

pub(super) struct Payload {
    op: Op,
    verify: bool,
    immediate: bool,
    is_numbered: bool,
    requests_per_message: usize,
    source: Arc<Memory>,
    source_bytes: usize,
    peer: PeerLane,
    /// Whether each message names its queue pair, as datagrams to several must.
    addressed: bool,
    spread: bool,
    spacing: Spacing,
    /// The patterns of this end's messages, and of what it reads.
    streams: (u32, u32),
    depth: u64,
    /// The distance between a verified run's slots, which suits the largest size.
    slot_bytes: usize,
    size: u32,
    spread_count: usize,
    /// The number to give the next message, in place of its own.
    pub(super) label: Option<u32>,
}

impl Payload {
    pub(super) fn new(plan: &Plan, lane: &Lane, source: &Arc<Memory>, depth: u32) -> Self {
        Self {
            op: plan.spec.op,
            verify: plan.spec.verify,
            immediate: plan.immediate,
            is_numbered: plan.numbers_by_immediate(),
            requests_per_message: plan.requests_per_message() as usize,
            source: source.clone(),
            source_bytes: lane.layout.source_bytes,
            peer: lane.peer.clone(),
            addressed: plan.spec.transport.is_addressed() && lane.layout.connected > 1,
            spread: plan.spec.buffers.spread.is_some(),
            spacing: lane.layout.spacing,
            streams: lane.streams,
            depth: depth.into(),
            slot_bytes: plan.slot_bytes(),
            size: 1,
            spread_count: 0,
            label: None,
        }
    }

    pub(super) fn begin(&mut self, size: u32) {
        self.size = size;
    }

    /// Whether requests need [`Self::prepare`] before each post.
    pub(super) fn varies(&self) -> bool {
        self.verify || self.addressed || self.spread || self.is_numbered
    }

    /// Whether completions need [`Self::check`].
    pub(super) fn comes_back(&self) -> bool {
        self.verify && !self.op.carries_payload()
    }

    /// What takes a batch from the first region to `region`, unless each message is placed anew.
    pub(super) fn shift(&self, region: usize) -> Shift {
        if self.verify || self.spread {
            return Shift::default();
        }
        let start = |bytes| self.offset(bytes, region, 0);
        Shift { local: start(self.source_bytes), remote: start(self.peer.target_bytes) }
    }

    fn offset(&self, bytes: usize, region: usize, index: usize) -> usize {
        self.spacing.offset(self.size, region, index, bytes.saturating_sub(self.size as usize))
    }

    /// Where the `index`-th message of a batch lies in the first region, here and there.
    pub(super) fn place(&self, index: usize) -> (usize, Remote) {
        let offset = |bytes| self.offset(bytes, 0, index);
        (offset(self.source_bytes), self.peer.target.at(offset(self.peer.target_bytes)))
    }

    /// The same for messages that go round the whole of both buffers.
    fn spread_place(&self, index: usize) -> (usize, Remote) {
        let step = stride(self.size);
        let offset = |bytes: usize| index % (bytes / step).max(1) * step;
        (offset(self.source_bytes), self.peer.target.at(offset(self.peer.target_bytes)))
    }

    /// A slot is used again only after its message has completed.
    fn own_slot(&self, queue: usize, message: u64) -> usize {
        (queue * self.depth as usize + (message % self.depth) as usize) * self.slot_bytes
    }

    fn read_pattern(&self, message: u64) -> Pattern {
        let slot = message % read_slots(self.peer.target_bytes, self.size) as u64;
        Pattern { stream: self.streams.1, message: slot as u32 }
    }

    /// Readies the batch for the `count` messages of `queue` from number `first` on.
    pub(super) fn prepare(&mut self, batch: &mut SendBatch, queue: usize, first: u64, count: u64) {
        for (position, message) in (first..first + count).enumerate() {
            let index = position * self.requests_per_message;
            if self.addressed {
                batch.set_peer_qp(index, self.peer.qps[queue]);
            }
            if self.verify {
                self.prepare_verified(batch, index, queue, message);
            } else if self.spread {
                let (local, remote) = self.spread_place(self.spread_count);
                self.spread_count = self.spread_count.wrapping_add(1);
                batch.set_local(index, local);
                match self.op {
                    Op::Send => {}
                    Op::Write | Op::Read => batch.set_remote(index, remote),
                    op => batch.set_atomic(index, remote, (op == Op::FetchAdd).into(), 0),
                }
            } else if let Some(label) = self.label {
                batch.set_immediate(index, label);
            }
        }
    }

    fn prepare_verified(&self, batch: &mut SendBatch, index: usize, queue: usize, message: u64) {
        let local = self.own_slot(queue, message);
        batch.set_local(index, local);
        match self.op {
            Op::Send | Op::Write => {
                let label = self.label.unwrap_or(message as u32);
                Pattern { stream: self.streams.0 + queue as u32, message: label }.write(
                    &self.source,
                    local,
                    self.size,
                );
                if self.immediate {
                    batch.set_immediate(index, label);
                }
                if self.op == Op::Write {
                    let ring = u64::from(self.peer.rx_depth.max(1));
                    let slot = queue * ring as usize + (message % ring) as usize;
                    batch
                        .set_remote(index, self.peer.target.at(slot.wrapping_mul(self.slot_bytes)));
                }
            }
            Op::Read => {
                let pattern = self.read_pattern(message);
                pattern.spoil(&self.source, local, self.size);
                batch.set_remote(
                    index,
                    self.peer.target.at(pattern.message as usize * stride(self.size)),
                );
            }
            // Each queue pair counts up in a word of its own, so each atomic returns its number.
            op => {
                self.source.write(local, &(!message).to_ne_bytes());
                let operand = if op == Op::FetchAdd { 1 } else { message };
                batch.set_atomic(
                    index,
                    self.peer.target.at(queue * self.slot_bytes),
                    operand,
                    message + 1,
                );
            }
        }
    }

    /// Checks what came back for the `count` messages of `queue` from number `first` on.
    pub(super) fn check(&self, queue: usize, first: u64, count: u64) -> Result<()> {
        for message in first..first + count {
            let local = self.own_slot(queue, message);
            if self.op == Op::Read {
                self.read_pattern(message).check(&self.source, local, self.size)?;
                continue;
            }
            let mut bytes = [0; 8];
            self.source.read(local, &mut bytes);
            let value = u64::from_ne_bytes(bytes);
            if value != message {
                return Err(wrong_data(format!(
                    "{} {message} of queue pair {queue} returned {value:#x}, not {message:#x}",
                    self.op
                )));
            }
        }
        Ok(())
    }
}
