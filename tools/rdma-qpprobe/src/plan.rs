//! Making the queue pairs that a probe wants, and running a probe in each mode.

use std::cell::RefCell;
use std::fmt::Display;
use std::sync::Arc;

use common::probe::{Finding, ProbeContext, Probed, Queue, Sweep};
use common::verbs::{
    Attribute, Capacity, Channel, Limits, Op, Qp, QpSpec, QpState, Srq, Transport,
};

use crate::bench::Bench;
use crate::end::{Completions, End};
use crate::link::Link;
use crate::mode::{Mode, OPERATIONS, Operation};
use crate::rules::mtu_code;

pub(crate) const NEAR: usize = 0;
pub(crate) const FAR: usize = 1;

/// The bytes in each region, unless a probe needs more.
const REGION: usize = 128 * 1024;
/// An unreliable message must be lost in this many runs of its mode before that is a FAIL.
const ATTEMPTS: u32 = 3;
/// Two seconds, so that a busy host sends nothing twice.
const PATIENT_TIMEOUT: u32 = 19;
/// `IBV_ACCESS_REMOTE_` `WRITE`, `READ` and `ATOMIC`.
pub(crate) const REMOTE_RIGHTS: [u32; 3] = [2, 4, 8];

/// What a probe asks of its queue pairs. Sizes shrink to fit the devices.
#[derive(Clone)]
pub(crate) struct Plan<'a> {
    pub(crate) bench: &'a Bench<'a>,
    pub(crate) mode: Mode,
    pub(crate) depth: u32,
    pub(crate) sges: u32,
    /// Nothing is inline if the device refuses this many bytes.
    pub(crate) inline: u32,
    pub(crate) reads: u32,
    pub(crate) mtu: u32,
    pub(crate) signals_all: bool,
    /// What the far end receives through, and where its receives raise their events.
    pub(crate) srq: Option<Arc<Srq>>,
    pub(crate) channel: Option<Arc<Channel>>,
}

/// Runs a probe's cases in each of `modes`, and states `claim` if they all hold.
pub(crate) fn in_modes(
    context: &ProbeContext,
    modes: Vec<Mode>,
    claim: impl Display,
    cases: impl Fn(Plan<'_>, &mut Sweep) -> Probed<()>,
) -> Probed {
    on_bench(&Bench::new(context, REGION)?, modes, claim, cases)
}

pub(crate) fn on_bench(
    bench: &Bench<'_>,
    modes: Vec<Mode>,
    claim: impl Display,
    cases: impl Fn(Plan<'_>, &mut Sweep) -> Probed<()>,
) -> Probed {
    let mut sweep = Sweep::new();
    let has_srd = bench.context.has_srd();
    for mode in modes.into_iter().filter(|mode| mode.transport != Transport::Srd || has_srd) {
        sweep.case(mode, |sweep| {
            let plan = Plan::new(bench, mode);
            plan.is_possible()?;
            let mut attempt = 1;
            let outcome = loop {
                let outcome = cases(plan.clone(), sweep);
                if !bench.has_lost_a_message.take() || outcome.is_ok() {
                    break outcome;
                } else if attempt == ATTEMPTS {
                    break outcome.map_err(|found| found.and(format!("so in {ATTEMPTS} runs")));
                }
                attempt += 1;
                sweep.note("a message was lost, but not when its cases were run again");
            };
            bench.notes.take().into_iter().for_each(|note| sweep.note(note));
            outcome
        })?;
    }
    sweep.finish(claim)
}

impl<'a> Plan<'a> {
    fn new(bench: &'a Bench<'a>, mode: Mode) -> Self {
        let mtu = bench.context.mtu();
        let (srq, channel, signals_all) = (None, None, false);
        Self {
            bench,
            mode,
            depth: 32,
            sges: 1,
            inline: 0,
            reads: 4,
            mtu,
            signals_all,
            srq,
            channel,
        }
    }

    pub(crate) fn context(&self) -> &'a ProbeContext {
        self.bench.context
    }

    fn sides(&self) -> [&'a ProbeContext; 2] {
        [self.context(), self.context().far()]
    }

    /// The lower of the two devices' limits.
    pub(crate) fn limit(&self, of: impl Fn(&Limits) -> u32) -> u32 {
        let [near, far] = self.sides().map(|side| of(&side.port.device.limits));
        near.min(far)
    }

    pub(crate) fn has(&self, operation: Operation) -> bool {
        let lacks_immediates = self.context().is_iwarp() && operation.has_immediate;
        self.context().supports(self.mode.transport, operation.op) && !lacks_immediates
    }

    /// Those of `wanted` that this mode has; a SKIP if it has none.
    pub(crate) fn operations(&self, wanted: &[Operation]) -> Probed<Vec<Operation>> {
        let found: Vec<_> = wanted.iter().copied().filter(|&it| self.has(it)).collect();
        if found.is_empty() {
            return Err(Finding::skip(format!(
                "{} here has no {}",
                self.mode.transport, wanted[0]
            )));
        }
        Ok(found)
    }

    /// `size`, or the longest message of this kind if that is less.
    pub(crate) fn at_most(&self, operation: Operation, size: u32) -> u32 {
        size.min(self.context().longest_message(self.mode.transport, operation.op))
    }

    /// The most entries in the list of an operation.
    pub(crate) fn longest_list(&self, operation: Operation) -> u32 {
        let is_limited = operation.op == Op::Read
            || self.mode.transport == Transport::Srd && operation.op == Op::Write;
        let most = self.limit(|limits| if is_limited { limits.read_sges } else { limits.sges });
        most.clamp(1, self.sges.min(self.limit(|limits| limits.sges)).max(1))
    }

    /// A SKIP where a program does not set the states and the timers itself.
    pub(crate) fn by_hand(self) -> Probed<Self> {
        if self.context().is_iwarp() {
            return Err(Finding::skip(
                "on iWARP the kernel sets the states, and TCP does the retries",
            ));
        }
        Ok(self)
    }

    /// The same with the smallest path MTU, where a program chooses one.
    pub(crate) fn with_small_packets(self) -> Self {
        let can_choose = self.mode.is_connected() && !self.context().is_iwarp();
        Self { mtu: if can_choose { 256 } else { self.mtu }, ..self }
    }

    /// The same with an SRQ of this depth at the far end; a SKIP if the device has none.
    pub(crate) fn with_srq(&self, depth: u32) -> Probed<(Self, Arc<Srq>)> {
        let far = self.context().far();
        let limits = far.port.device.limits;
        if limits.srq_depth == 0 {
            return Err(Finding::skip("the device has no shared receive queues"));
        }
        let sges = self.sges.min(limits.srq_sges);
        let srq = Srq::with_sges(&far.domain, depth.min(limits.srq_depth), sges)?;
        Ok((Self { sges, srq: Some(srq.clone()), ..self.clone() }, srq))
    }

    /// A SKIP unless both devices make the smallest queue pair of this mode.
    fn is_possible(&self) -> Probed<()> {
        let least = Capacity { sends: 1, receives: 1, send_sges: 1, inline: 0 };
        for side in self.sides().into_iter().take(1 + usize::from(self.context().has_peer())) {
            let plain =
                QpSpec::new(&side.domain, self.mode.transport, least, &side.queue(2, None)?.cq);
            let is_declined = |spec| Qp::new(&spec).is_err_and(|error| error.declines_feature());
            if is_declined(plain.clone()) {
                return Err(Finding::skip(format!("the device has no {}", self.mode.transport)));
            } else if self.mode.is_extended && is_declined(self.with_calls(plain)) {
                return Err(Finding::skip("the device has no ibv_wr_* calls"));
            }
        }
        Ok(())
    }

    fn with_calls(&self, mut spec: QpSpec) -> QpSpec {
        for operation in OPERATIONS.iter().filter(|&&it| self.mode.is_extended && self.has(it)) {
            spec = spec.extended(operation.op, operation.has_immediate);
        }
        spec
    }

    fn queue(&self, side: &ProbeContext, channel: Option<&Arc<Channel>>) -> Probed<Queue> {
        let depth = (4 * self.depth).min(side.port.device.limits.cq_depth);
        if let Some(channel) = channel {
            return side.waking_queue(depth, channel);
        }
        if self.mode.is_extended {
            if let Ok(mut queue) = side.extended_queue(depth) {
                // Going on to the next entry is for rdma-cqprobe to judge.
                queue.batch = 1;
                return Ok(queue);
            }
        }
        Ok(side.queue(depth, None)?)
    }

    /// A queue pair in RESET, on the side `NEAR` or `FAR`.
    pub(crate) fn end(&self, side: usize) -> Probed<End<'a>> {
        let (context, transport) = (self.sides()[side], self.mode.transport);
        let channel = self.channel.as_ref().filter(|_| side == FAR);
        let (sent, received) = (self.queue(context, None)?, self.queue(context, channel)?);
        let depth = self.depth.min(self.limit(|limits| limits.queue_depth));
        let sges = self.sges.min(self.limit(|limits| limits.sges));
        let spec = |inline| {
            let capacity = Capacity { sends: depth, receives: depth, send_sges: sges, inline };
            let mut spec = QpSpec::new(&context.domain, transport, capacity, &sent.cq);
            (spec.receive_cq, spec.receive_sges) = (received.cq.clone(), sges);
            spec.srq = self.srq.clone().filter(|_| side == FAR);
            spec.signals_all = self.signals_all;
            self.with_calls(spec)
        };
        let qp = Qp::new(&spec(self.inline)).or_else(|_| context.queue_pair(&spec(0)))?;
        let values = context.attributes();
        let handle = (transport == Transport::Ud).then(|| values.address_handle(&context.domain));
        let end = End {
            qp,
            mode: self.mode,
            sent: Completions::new(sent),
            received: Completions::new(received),
            values: RefCell::new(values),
            handle: handle.transpose()?,
            context,
            arena: &self.bench.arenas[side],
            bench: self.bench,
        };
        end.set(Attribute::Access, self.rights());
        end.set(Attribute::Mtu, mtu_code(self.mtu));
        end.set(Attribute::Timeout, PATIENT_TIMEOUT);
        end.set(Attribute::ReadsIssued, self.reads_granted());
        end.set(Attribute::ReadsServed, self.reads_granted());
        Ok(end)
    }

    /// The access flags for every operation that the mode has.
    pub(crate) fn rights(&self) -> u32 {
        let has = |op| self.context().supports(self.mode.transport, op);
        let all = [Op::Write, Op::Read, Op::FetchAdd].into_iter().zip(REMOTE_RIGHTS);
        all.filter(|(op, _)| has(*op)).map(|(_, right)| right).sum()
    }

    /// A power of two, since devices round to one in either direction.
    pub(crate) fn reads_granted(&self) -> u32 {
        let most = self.limit(|limits| limits.reads_issued.min(limits.reads_served));
        self.reads.min(most).min(128).checked_ilog2().map_or(0, |power| 1 << power)
    }

    /// Two queue pairs in RESET, whose values would connect them.
    pub(crate) fn unconnected(&self) -> Probed<Link<'a>> {
        Ok(facing(self.end(NEAR)?, self.end(FAR)?))
    }

    /// Two queue pairs in RTS that have carried nothing.
    pub(crate) fn connected(&self) -> Probed<Link<'a>> {
        let mut link = self.unconnected()?;
        if self.context().is_iwarp() || self.mode.transport == Transport::Srd {
            let reads = self.reads_granted() as u8;
            link.stream = Some(self.context().stream(&link.near.qp, &link.far.qp, reads)?);
        } else {
            for end in [&link.near, &link.far] {
                end.advance(&[QpState::INIT, QpState::RTR, QpState::RTS])?;
            }
        }
        Ok(link)
    }

    /// Two queue pairs in RTS that have passed the control.
    pub(crate) fn open(&self) -> Probed<Link<'a>> {
        let link = self.connected()?;
        link.control()?;
        Ok(link)
    }
}

/// Gives two ends the values that would connect them.
pub(crate) fn facing<'a>(near: End<'a>, far: End<'a>) -> Link<'a> {
    near.set(Attribute::PeerQp, far.qp.number());
    far.set(Attribute::PeerQp, near.qp.number());
    let link = Link { near, far, stream: None };
    link.set_psns(0x12_3456, 0xab_cdef);
    link
}
