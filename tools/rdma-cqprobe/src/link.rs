//! An RC connection that carries numbered messages.

use std::ops::RangeInclusive;
use std::sync::Arc;

use common::probe::{Pair, ProbeContext, Probed, Queue};
use common::verbs::{Capacity, Cq, Memory, Op, QpSpec, Retries, Span, Srq, Transport, Work};

/// A message is its own id, which is never 0.
pub(crate) const MESSAGE: u32 = 8;

pub(crate) type Ids = RangeInclusive<u64>;

pub(crate) fn first(count: u32) -> Ids {
    1..=count.into()
}

/// The depth that the user chose, or else `default` as far as the device allows.
pub(crate) fn depth_or(context: &ProbeContext, chosen: Option<u32>, default: u32) -> u32 {
    chosen.unwrap_or(default.min(context.port.device.limits.queue_depth))
}

#[derive(Clone, Default)]
pub(crate) struct Shape {
    /// The depth of the near send queue and of the far receive queue.
    pub(crate) depth: u32,
    /// The same for the other direction.
    pub(crate) depth_back: u32,
    pub(crate) retries: Retries,
    /// What the far end receives through, in place of its own queue.
    pub(crate) srq: Option<Arc<Srq>>,
}

impl Shape {
    pub(crate) fn deep(depth: u32) -> Self {
        Self { depth, ..Self::default() }
    }

    /// A CQ depth that leaves room for rounding, and for a queue that takes more than it should.
    pub(crate) fn room(&self, context: &ProbeContext) -> u32 {
        let needed = self.depth + self.depth_back;
        (4 * needed + 256).min(context.port.device.limits.cq_depth).max(needed)
    }

    /// A link, with a roomy CQ for its near end and another for its far end.
    pub(crate) fn open(&self, context: &ProbeContext) -> Probed<(Link, Queue, Queue)> {
        let queue = || context.queue(self.room(context), None);
        let (near, far) = (queue()?, queue()?);
        Ok((self.link(context, &near.cq, &far.cq)?, near, far))
    }

    pub(crate) fn link(
        &self,
        context: &ProbeContext,
        near: &Arc<Cq>,
        far: &Arc<Cq>,
    ) -> Probed<Link> {
        let spec = |sends: u32, receives: u32, cq| {
            let (sends, receives) = (sends.max(1), receives.max(1));
            let capacity = Capacity { sends, receives, send_sges: 1, inline: 0 };
            QpSpec::new(&context.domain, Transport::Rc, capacity, cq)
        };
        let mut far = spec(self.depth_back, self.depth, far);
        far.srq = self.srq.clone();
        let room = self.room(context);
        let memory = context.memory(2 * room as usize * MESSAGE as usize)?;
        let pair = context.pair(&spec(self.depth, self.depth_back, near), &far, self.retries)?;
        Ok(Link { pair, memory, room })
    }
}

pub(crate) struct Link {
    pub(crate) pair: Pair,
    /// How many consecutive ids have a source and a target of their own in `memory`.
    pub(crate) room: u32,
    memory: Arc<Memory>,
}

impl Link {
    fn source(&self, id: u64) -> usize {
        (id % u64::from(self.room)) as usize * 2 * MESSAGE as usize
    }

    fn target(&self, id: u64) -> usize {
        self.source(id) + MESSAGE as usize
    }

    /// Signalled sends or writes.
    pub(crate) fn work(&self, op: Op, ids: Ids) -> Vec<Work<'_>> {
        let request = |id: u64| {
            self.memory.write(self.source(id), &id.to_ne_bytes());
            let mut work = Work::new(id, op, self.memory.span(self.source(id), MESSAGE));
            work.remote = self.memory.remote(self.target(id));
            work
        };
        ids.map(request).collect()
    }

    pub(crate) fn receives(&self, ids: Ids) -> Vec<(u64, Span<'_>)> {
        ids.map(|id| (id, self.memory.span(self.target(id), MESSAGE))).collect()
    }

    /// What the receive or the write with this id has left in memory.
    pub(crate) fn arrived(&self, id: u64) -> u64 {
        let mut bytes = [0; MESSAGE as usize];
        self.memory.read(self.target(id), &mut bytes);
        u64::from_ne_bytes(bytes)
    }

    pub(crate) fn post(&self, op: Op, ids: Ids) -> Probed<()> {
        Ok(self.pair.near.post_send(&self.work(op, ids))?)
    }

    pub(crate) fn post_far_receives(&self, ids: Ids) -> Probed<()> {
        Ok(self.pair.far.post_receive(&self.receives(ids))?)
    }
}
