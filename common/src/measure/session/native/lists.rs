//! Seeing a whole list of requests arrive through the `ibv_wr_*` calls, before relying on them.
//!
//! A provider may offer these calls and get only the first request of a list right, as bnxt_re
//! does. The trial has a queue pair of its own, since such a list ruins the one that it is posted
//! to. The same list goes through `ibv_post_send` first, so that a bad path is not taken for bad
//! calls.

use std::sync::Arc;
use std::time::Duration;

use crate::connect::{SideQp, create};
use crate::control::{Frame, Side};
use crate::measure::engine::QpShape;
use crate::measure::session::protocol::Agreement;
use crate::measure::spec::{Batching, Plan, PostCalls};
use crate::pattern::Pattern;
use crate::supervise::{PeerLink, Supervisor};
use crate::verbs::{Access, Memory, Op, Remote, Work};
use crate::{Failure, Result};

const WAIT: Duration = Duration::from_secs(2);
/// Enough to have a first request, a last one, and neighbours between.
const LONGEST_LIST: u32 = 4;
/// The smallest MTU, so that no message is split.
const LARGEST_MESSAGE: u32 = 256;
/// Where a message may be lost, a list gets several short tries.
const TRIES_WITH_LOSS: u32 = 8;

const BAD_PATH: &str = "check the cable and the peer; rdma-cqprobe tests the driver";

/// `shape`, without the extended calls unless a list has arrived through them.
pub(super) fn prove(
    supervisor: &Supervisor,
    agreement: &Agreement,
    shape: QpShape,
) -> Result<QpShape> {
    supervisor.activity.step("checking the post calls");
    let (plan, tx_depth) = (&agreement.plan, agreement.layout.tx_depth);
    let size = plan.sizes.iter().copied().min().unwrap_or(1);
    let own_length = match shape.has_extended_calls() {
        true => Batching::new(plan, tx_depth, size).list.min(LONGEST_LIST),
        false => 0,
    };
    let answer = supervisor.peer.swap(&Frame::new("list").with("length", own_length))?;
    let peer_length = answer.get::<u32>("length")?.min(LONGEST_LIST);
    let mut proved = shape;
    for sender in [Side::Client, Side::Server] {
        let is_sending = sender == plan.side;
        let length = if is_sending { own_length } else { peer_length };
        if length == 0 || !plan.spec.sends_from(sender) {
            continue;
        }
        let list = List {
            length,
            size: size.min(LARGEST_MESSAGE),
            is_inline: size <= shape.inline.min(LARGEST_MESSAGE),
        };
        let mut trial = None;
        let mut try_calls = |calls| {
            let fresh = || ListTrial::new(supervisor, agreement, &shape, list, is_sending);
            try_list(&mut trial, &fresh, calls, plan)
        };
        let outcome = match try_calls(PostCalls::Classic)? {
            Ok(()) => try_calls(PostCalls::Extended)?,
            // So much is lost that no list can be judged. The test will count the loss.
            Err(_) if plan.spec.may_lose_messages() => {
                proved = if is_sending { agreement.unproved(shape)? } else { proved };
                continue;
            }
            Err(failure) => return Err(failure.remedy(BAD_PATH)),
        };
        if let (Err(failure), true) = (outcome, is_sending) {
            let cause = format!(
                "the ibv_wr_* calls fail with {length} requests at a time: {}",
                failure.cause
            );
            if plan.spec.queues.post_calls.is_some() {
                return Err(Failure::broke(cause)
                    .evidence("the same list arrived through ibv_post_send")
                    .remedy("use --post-calls classic, or -l 1; the provider is at fault"));
            }
            supervisor.warn_both(format_args!("{cause}; falling back to --post-calls classic"));
            proved = shape.without_extended_calls(plan, &agreement.chosen.domain)?;
        }
    }
    Ok(proved)
}

/// Both ends share the inner outcome. A `trial` that has failed is replaced by a `fresh` one.
fn try_list<'a>(
    trial: &mut Option<ListTrial<'a>>,
    fresh: &dyn Fn() -> Result<ListTrial<'a>>,
    calls: PostCalls,
    plan: &Plan,
) -> Result<Result<()>> {
    let tries = if plan.spec.may_lose_messages() { TRIES_WITH_LOSS } else { 1 };
    let mut outcome = Ok(());
    for _ in 0..tries {
        let mut current = trial.take().map_or_else(fresh, Ok)?;
        outcome = current.try_once(calls, WAIT / tries)?;
        if outcome.is_ok() {
            *trial = Some(current);
            break;
        }
    }
    Ok(outcome)
}

/// Each message has a place of its own in both buffers.
#[derive(Clone, Copy)]
struct List {
    length: u32,
    size: u32,
    is_inline: bool,
}

impl List {
    /// Each message's place and contents.
    fn messages(self, calls: PostCalls) -> impl Iterator<Item = (usize, Pattern)> {
        let pattern = move |message| Pattern { stream: calls as u32, message };
        (0..self.length).map(move |message| ((message * self.size) as usize, pattern(message)))
    }
}

struct ListTrial<'a> {
    peer: &'a PeerLink,
    plan: &'a Plan,
    qp: SideQp,
    list: List,
    is_sending: bool,
    peer_target: Remote,
}

impl<'a> ListTrial<'a> {
    fn new(
        supervisor: &'a Supervisor,
        Agreement { plan, chosen, .. }: &'a Agreement,
        shape: &QpShape,
        list: List,
        is_sending: bool,
    ) -> Result<Self> {
        let (peer, domain) = (&supervisor.peer, &chosen.domain);
        let cq = create::cq(&domain.device, 2 * LONGEST_LIST, None)?;
        let spec = shape.spec(domain, shape.sends, list.length, &cq);
        let access = if is_sending { Access::LOCAL_WRITE } else { plan.target_access() };
        let mut qp = SideQp::new(&spec, list.length * list.size, (plan.source_access(), access))?;
        qp.connect(supervisor, &chosen.path, access)??;
        let target = qp.incoming.remote(0);
        let theirs = peer
            .swap(&Frame::new("target").with("address", target.address).with("key", target.key))?;
        let peer_target = Remote { address: theirs.get("address")?, key: theirs.get("key")? };
        Ok(Self { peer, plan, qp, list, is_sending, peer_target })
    }

    /// The buffer that this end fills, or in which it expects the messages.
    fn buffer(&self) -> Arc<Memory> {
        if self.is_sending { &self.qp.outgoing } else { &self.qp.incoming }.clone()
    }

    fn expects_data(&self) -> bool {
        self.is_sending == (self.plan.spec.op == Op::Read)
    }

    /// Both ends share the inner outcome.
    fn try_once(&mut self, calls: PostCalls, limit: Duration) -> Result<Result<()>> {
        for (offset, pattern) in self.list.messages(calls) {
            match self.expects_data() {
                true => pattern.spoil(&self.buffer(), offset, self.list.size),
                false => pattern.write(&self.buffer(), offset, self.list.size),
            }
            if self.plan.spec.op == Op::Send && !self.is_sending {
                self.qp.post_receive(offset, self.list.size)?;
            }
        }
        // The sender waits until the receiver is ready.
        self.peer.verdict(Ok(()))??;
        let outcome = match self.cross(calls, limit) {
            // An error of the classic calls is no loss by chance, and leaves nothing to fall back to.
            Err(failure) if calls == PostCalls::Classic => return Err(failure),
            outcome => outcome.and_then(|arrived| arrived),
        };
        self.peer.verdict(outcome)
    }

    /// The outer failure is an error that the device reported, and the inner is silence.
    fn cross(&mut self, calls: PostCalls, limit: Duration) -> Result<Result<()>> {
        let (list, expects_data) = (self.list, self.expects_data());
        let buffer = self.buffer();
        if self.is_sending {
            let request = |(offset, _)| {
                let mut work = Work::new(0, self.plan.spec.op, buffer.span(offset, list.size));
                (work.inline, work.remote) = (list.is_inline, self.peer_target.at(offset));
                work.signalled = false;
                work
            };
            let work = Vec::from_iter(list.messages(calls).map(request));
            self.qp.post(&work, calls == PostCalls::Extended)?;
        }
        let is_intact = |(offset, pattern): (_, Pattern)| {
            !expects_data || pattern.mismatch(&buffer, offset, list.size).is_none()
        };
        let is_done = |qp: &SideQp| {
            qp.has_sent_all() && qp.has_received_all() && list.messages(calls).all(is_intact)
        };
        Ok(match self.qp.wait(limit, is_done)? {
            true => Ok(()),
            false if self.is_sending && !self.qp.has_sent_all() => Err(Failure::broke(format!(
                "a list was accepted, but never completed in {limit:?}"
            ))),
            false => Err(Failure::broke(format!("a list did not arrive intact in {limit:?}"))),
        })
    }
}
