//! Seeing each planned inline size arrive intact, with the real operation, before relying on it.
//!
//! Some devices grant more inline data than they can send, and such a message hangs or arrives
//! damaged. The trial runs on a queue pair of the test's own shape, since the size of a descriptor
//! follows from that shape, and through every kind of post call that the test may use.

use std::time::Duration;

use crate::connect::{SideQp, create};
use crate::control::{Frame, Side};
use crate::measure::engine::QpShape;
use crate::measure::session::protocol::Agreement;
use crate::measure::spec::Plan;
use crate::pattern::Pattern;
use crate::supervise::{PeerLink, Supervisor};
use crate::verbs::{Access, AddressHandle, Op, Remote, Work};
use crate::{Failure, Result};

const WAIT: Duration = Duration::from_secs(2);
/// Where a message may be lost, each size gets several short tries.
const TRIES_WITH_LOSS: u32 = 8;

/// What one end means to send.
#[derive(Clone, Copy)]
struct Offer {
    limit: u32,
    has_extended_calls: bool,
}

/// `shape` with its inline limit lowered to what arrives. It fails if the user asked for more.
pub(super) fn prove(
    supervisor: &Supervisor,
    agreement: &Agreement,
    mut shape: QpShape,
) -> Result<QpShape> {
    supervisor.activity.step("checking the inline sizes");
    let plan = &agreement.plan;
    let own = Offer { limit: shape.inline, has_extended_calls: shape.has_extended_calls() };
    let frame =
        Frame::new("inline").with("limit", own.limit).with("extended", own.has_extended_calls);
    let frame = supervisor.peer.swap(&frame)?;
    let theirs = Offer { limit: frame.get("limit")?, has_extended_calls: frame.get("extended")? };
    for sender in [Side::Client, Side::Server] {
        let is_sending = sender == plan.side;
        let offer = if is_sending { own } else { theirs };
        let mut sizes = plan.sizes.clone();
        sizes.retain(|&size| size <= offer.limit && plan.spec.sends_from(sender));
        sizes.sort_unstable();
        sizes.dedup();
        let Some(&largest) = sizes.last() else { continue };
        let mut trial = InlineTrial::new(supervisor, agreement, &shape, largest, is_sending)?;
        let bad = trial.first_bad(&sizes, offer.has_extended_calls)?;
        if let (Some((size, failure)), true) = (bad, is_sending) {
            let cause =
                format!("an inline {} of {size} bytes failed: {}", plan.spec.op, failure.cause);
            if plan.spec.queues.inline.is_some() {
                return Err(refusal(cause, &shape));
            }
            shape.inline =
                sizes.iter().copied().take_while(|&good| good < size).last().unwrap_or(0);
            supervisor.warn_both(format_args!("{cause}; falling back to -I {}", shape.inline));
        }
    }
    Ok(shape)
}

fn refusal(cause: String, shape: &QpShape) -> Failure {
    Failure::broke(cause)
        .evidence(format!("the device granted {} inline bytes", shape.granted_inline))
        .remedy("use a smaller -I, or none; rdma-inline-probe finds the largest size that works")
}

struct InlineTrial<'a> {
    peer: &'a PeerLink,
    plan: &'a Plan,
    qp: SideQp,
    is_sending: bool,
    /// The room that a receive needs.
    capacity: u32,
    address: Option<AddressHandle>,
    peer_target: Remote,
    messages: u32,
}

impl<'a> InlineTrial<'a> {
    fn new(
        supervisor: &'a Supervisor,
        Agreement { plan, chosen, .. }: &'a Agreement,
        shape: &QpShape,
        largest: u32,
        is_sending: bool,
    ) -> Result<Self> {
        let (peer, domain) = (&supervisor.peer, &chosen.domain);
        let is_written_to = plan.spec.op == Op::Write && !is_sending;
        let access = if is_written_to { Access::REMOTE_WRITE } else { Access::LOCAL_WRITE };
        let (cq, capacity) =
            (create::cq(&domain.device, 4 * TRIES_WITH_LOSS, None)?, largest + plan.header());
        let mut qp =
            SideQp::new(&shape.lone_spec(domain, &cq), capacity, (Access::SOURCE, access))?;
        qp.connect(supervisor, &chosen.path, access)??;
        let is_addressed = plan.spec.transport.is_addressed();
        let address =
            is_addressed.then(|| AddressHandle::new(domain, &chosen.path.route())).transpose()?;
        let target = qp.incoming.remote(0);
        let theirs = peer
            .swap(&Frame::new("target").with("address", target.address).with("key", target.key))?;
        let peer_target = Remote { address: theirs.get("address")?, key: theirs.get("key")? };
        Ok(Self { peer, plan, qp, is_sending, capacity, address, peer_target, messages: 0 })
    }

    fn first_bad(
        &mut self,
        sizes: &[u32],
        has_extended_calls: bool,
    ) -> Result<Option<(u32, Failure)>> {
        let styles: &[bool] = if has_extended_calls { &[false, true] } else { &[false] };
        for &size in sizes {
            for &extended in styles {
                if let Err(failure) = self.try_size(size, extended)? {
                    return Ok(Some((size, failure)));
                }
            }
        }
        Ok(None)
    }

    /// Both ends share the inner outcome.
    fn try_size(&mut self, size: u32, extended: bool) -> Result<Result<()>> {
        let tries = if self.plan.spec.may_lose_messages() { TRIES_WITH_LOSS } else { 1 };
        for _ in 1..tries {
            if self.try_once(size, extended, WAIT / tries)?.is_ok() {
                return Ok(Ok(()));
            }
        }
        self.try_once(size, extended, WAIT / tries)
    }

    fn try_once(&mut self, size: u32, extended: bool, limit: Duration) -> Result<Result<()>> {
        self.messages += 1;
        let pattern = Pattern { stream: size, message: self.messages };
        if !self.is_sending {
            pattern.spoil(&self.qp.incoming, self.plan.header() as usize, size);
            let needs_receive = self.plan.spec.op == Op::Send || self.plan.immediate;
            if needs_receive && self.qp.has_received_all() {
                self.qp.post_receive(0, self.capacity)?;
            }
        }
        // The sender waits until the receiver is ready.
        self.peer.verdict(Ok(()))??;
        let outcome = match self.is_sending {
            true => self.send(pattern, size, extended, limit),
            false => self.receive(pattern, size, limit),
        };
        self.peer.verdict(outcome)
    }

    fn send(&mut self, pattern: Pattern, size: u32, extended: bool, limit: Duration) -> Result<()> {
        let source = self.qp.outgoing.clone();
        pattern.write(&source, 0, size);
        let mut work = Work::new(0, self.plan.spec.op, source.span(0, size));
        (work.inline, work.remote) = (true, self.peer_target);
        work.immediate = self.plan.immediate.then_some(0);
        work.datagram = self.address.as_ref().zip(self.qp.peer_qp());
        self.qp.post(&[work], extended)?;
        // Inline data belongs to the device as soon as the post returns.
        pattern.spoil(&source, 0, size);
        if self.qp.wait(limit, SideQp::has_sent_all)? {
            return Ok(());
        }
        Err(Failure::broke(format!("it was accepted, but never completed in {limit:?}")))
    }

    fn receive(&mut self, pattern: Pattern, size: u32, limit: Duration) -> Result<()> {
        let header = self.plan.header() as usize;
        let wrong = |qp: &SideQp| pattern.mismatch(&qp.incoming, header, size);
        if self.qp.wait(limit, |qp| qp.has_received_all() && wrong(qp).is_none())? {
            return Ok(());
        }
        Err(Failure::broke(match wrong(&self.qp) {
            Some((at, ..)) => format!("it did not arrive intact: byte {at} is wrong"),
            None => "its receive never completed".into(),
        }))
    }
}
