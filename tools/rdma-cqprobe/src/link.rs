//! A connection that carries numbered messages: RC, or SRD on a device that has that instead.

use std::ops::RangeInclusive;
use std::sync::Arc;

use common::probe::{Finding, Pair, ProbeContext, Probed, Queue};
use common::verbs::{Capacity, Cq, Memory, Op, QpSpec, Retries, Span, Srq, Work};

/// A message is its own id, which is never 0.
pub(crate) const MESSAGE: u32 = 8;

const NEAR: usize = 0;
const FAR: usize = 1;

pub(crate) type Ids = RangeInclusive<u64>;

pub(crate) fn first(count: u32) -> Ids {
    1..=count.into()
}

/// The depth that the user chose, or else `default` as far as the device allows.
pub(crate) fn depth_or(context: &ProbeContext, chosen: Option<u32>, default: u32) -> u32 {
    let [near, far] = [context, context.far()].map(|end| end.port.device.limits.queue_depth);
    chosen.unwrap_or(default.min(near).min(far))
}

/// A SKIP on a device without RC, for a claim that rests on what SRD `lacks`.
pub(crate) fn needs_rc(context: &ProbeContext, lacks: &str) -> Probed<()> {
    if context.has_srd() {
        return Err(Finding::skip(format!("the device has no RC, and SRD {lacks}")));
    }
    Ok(())
}

#[derive(Clone, Default)]
pub(crate) struct Shape {
    /// The depth of the near send queue and of the far receive queue.
    pub(crate) depth: u32,
    /// The same for the other direction.
    pub(crate) depth_back: u32,
    pub(crate) retries: Retries,
    /// What the peer receives through, in place of its own queue.
    pub(crate) srq: Option<Arc<Srq>>,
}

impl Shape {
    pub(crate) fn deep(depth: u32) -> Self {
        Self { depth, ..Self::default() }
    }

    /// A CQ depth that leaves room for rounding, and for a queue that takes more than it should.
    pub(crate) fn room(&self, context: &ProbeContext) -> u32 {
        let needed = self.depth + self.depth_back;
        let [near, far] = [context, context.far()].map(|end| end.port.device.limits.cq_depth);
        (4 * needed + 256).min(near).min(far).max(needed)
    }

    /// A link, with a roomy CQ for its near end and another for its peer.
    pub(crate) fn open(&self, context: &ProbeContext) -> Probed<(Link, Queue, Queue)> {
        let room = self.room(context);
        let (near, far) = (context.queue(room, None)?, context.far().queue(room, None)?);
        Ok((self.link(context, &near.cq, &far.cq)?, near, far))
    }

    pub(crate) fn link(
        &self,
        context: &ProbeContext,
        near: &Arc<Cq>,
        far: &Arc<Cq>,
    ) -> Probed<Link> {
        let transport = context.port.device.reliable_transport();
        let spec = |end: &ProbeContext, sends: u32, receives: u32, cq| {
            let (sends, receives) = (sends.max(1), receives.max(1));
            let capacity = Capacity { sends, receives, send_sges: 1, inline: 0 };
            QpSpec::new(&end.domain, transport, capacity, cq)
        };
        let mut far = spec(context.far(), self.depth_back, self.depth, far);
        far.srq = self.srq.clone();
        let room = self.room(context);
        let bytes = 2 * room as usize * MESSAGE as usize;
        let one_sided =
            [Op::Write, Op::Read].into_iter().find(|&op| context.supports(transport, op));
        let memory = |end: &ProbeContext| match one_sided {
            Some(Op::Read) => end.open_memory(bytes),
            _ => end.memory(bytes),
        };
        let memory = [memory(context)?, memory(context.far())?];
        let near = spec(context, self.depth, self.depth_back, near);
        Ok(Link { pair: context.pair(&near, &far, self.retries)?, memory, room, one_sided })
    }
}

pub(crate) struct Link {
    pub(crate) pair: Pair,
    /// How many consecutive ids have a source and a target of their own in `memory`.
    pub(crate) room: u32,
    /// The near end's and the peer's.
    memory: [Arc<Memory>; 2],
    /// What needs no receive: WRITE, or READ on a device that has only that.
    one_sided: Option<Op>,
}

impl Link {
    fn source(&self, id: u64) -> usize {
        (id % u64::from(self.room)) as usize * 2 * MESSAGE as usize
    }

    fn target(&self, id: u64) -> usize {
        self.source(id) + MESSAGE as usize
    }

    /// The operation for work that must complete without a receive.
    pub(crate) fn one_sided(&self) -> Probed<Op> {
        self.one_sided.ok_or_else(|| Finding::skip("the device has neither WRITE nor READ"))
    }

    /// Signalled requests, for the near end to post.
    pub(crate) fn work(&self, op: Op, ids: Ids) -> Vec<Work<'_>> {
        self.work_from(NEAR, op, ids)
    }

    /// Signalled sends, for the peer to post.
    pub(crate) fn sends_back(&self, ids: Ids) -> Vec<Work<'_>> {
        self.work_from(FAR, Op::Send, ids)
    }

    fn work_from(&self, end: usize, op: Op, ids: Ids) -> Vec<Work<'_>> {
        let (own, other) = (&self.memory[end], &self.memory[1 - end]);
        let request = |id: u64| {
            let (source, target) = (self.source(id), self.target(id));
            let (holder, local, remote) =
                if op == Op::Read { (other, target, source) } else { (own, source, target) };
            holder.write(source, &id.to_ne_bytes());
            let mut work = Work::new(id, op, own.span(local, MESSAGE));
            work.remote = other.remote(remote);
            work
        };
        ids.map(request).collect()
    }

    /// Receives for the peer to post.
    pub(crate) fn receives(&self, ids: Ids) -> Vec<(u64, Span<'_>)> {
        ids.map(|id| (id, self.memory[FAR].span(self.target(id), MESSAGE))).collect()
    }

    pub(crate) fn near_receives(&self, ids: Ids) -> Vec<(u64, Span<'_>)> {
        ids.map(|id| (id, self.memory[NEAR].span(self.target(id), MESSAGE))).collect()
    }

    /// What the request or the receive with this id has left in memory.
    pub(crate) fn arrived(&self, op: Op, id: u64) -> u64 {
        let mut bytes = [0; MESSAGE as usize];
        self.memory[if op == Op::Read { NEAR } else { FAR }].read(self.target(id), &mut bytes);
        u64::from_ne_bytes(bytes)
    }

    pub(crate) fn post(&self, op: Op, ids: Ids) -> Probed<()> {
        Ok(self.pair.near.post_send(&self.work(op, ids))?)
    }

    pub(crate) fn post_far_receives(&self, ids: Ids) -> Probed<()> {
        Ok(self.pair.far.post_receive(&self.receives(ids))?)
    }
}
