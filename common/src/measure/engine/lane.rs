//! One thread's queues and buffers, made as the layout says.
//!
//! A lane shares nothing with another, so its thread takes no lock and its provider need not.

use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::Context;

use super::placement;
use super::qp_shape::QpShape;
use crate::connect::multicast::Membership;
use crate::connect::pairing::Bond;
use crate::connect::{Buffers, create};
use crate::control::Side;
use crate::host::Port;
use crate::measure::spec::{LaneLayout, Layout, Plan, QpLayout};
use crate::verbs::{
    Access, AddressHandle, Capacity, Channel, Cq, Device, Domain, Memory, MemoryKind,
};
use crate::verbs::{Qp, QpSet, QpSpec, Remote, Srq};
use crate::{Failure, Result, os};

/// What the peer's matching lane offers.
#[derive(Clone, Default)]
pub(crate) struct PeerLane {
    /// Its queue pairs' numbers, unless rdma_cm made the connections.
    pub(crate) qps: Vec<u32>,
    /// The way to them, where each message is addressed.
    pub(crate) address: Option<AddressHandle>,
    pub(crate) target: Remote,
    pub(crate) target_bytes: usize,
    pub(crate) rx_depth: u32,
}

pub(crate) struct CreditQueues {
    pub(crate) qp: Qp,
    pub(super) cq: Arc<Cq>,
    pub(super) memory: Arc<Memory>,
}

impl CreditQueues {
    /// The bytes of one credit.
    pub(super) const MESSAGE: u32 = 16;
}

/// Whoever connects it fills in `bonds`, `memberships` and `peer`.
///
/// The fields are dropped in order, so the device lets go of the buffers before they go.
pub(crate) struct Lane {
    pub(crate) bonds: Vec<Bond>,
    pub(crate) qps: QpSet,
    pub(crate) credits: Option<CreditQueues>,
    pub(crate) memberships: Vec<Membership>,
    pub(super) srq: Option<Arc<Srq>>,
    pub(super) cqs: Vec<Arc<Cq>>,
    pub(super) channel: Option<Arc<Channel>>,
    pub(crate) peer: PeerLane,
    pub(super) source: Option<Arc<Memory>>,
    pub(super) target: Option<Arc<Memory>>,
    pub(crate) layout: LaneLayout,
    /// The largest message to send inline.
    pub(super) inline: u32,
    /// The first pattern stream of this lane, and of the peer's.
    pub(super) streams: (u32, u32),
    pub(super) cpus: Vec<usize>,
}

impl Lane {
    pub(crate) fn buffers(&self) -> impl Iterator<Item = &Arc<Memory>> {
        self.source.iter().chain(&self.target)
    }

    pub(super) fn device(&self) -> &Device {
        &self.cqs[0].device
    }

    /// Where the peer may reach. A buffer that takes only receives is none of its business.
    pub(crate) fn offered(&self, plan: &Plan) -> Remote {
        match &self.target {
            Some(target) if plan.target_access() != Access::LOCAL_WRITE => target.remote(0),
            _ => Remote::default(),
        }
    }
}

/// Makes every lane, each from the CPUs that its thread will have, so that its memory is near them.
pub(crate) fn allocate(
    plan: &Plan,
    layout: &Layout,
    (port, domain): (&Port, &Arc<Domain>),
    (shape, buffers): (&QpShape, &Buffers),
    cpus: Option<&[usize]>,
) -> Result<Vec<Lane>> {
    let builder = Builder { plan, layout, domain, shape, buffers };
    let (allowed, places) = (os::affinity(), placement::cpus(cpus, port, layout.lanes.len()));
    let mut lanes = Vec::new();
    for ((number, layout), cpus) in (0..).zip(&layout.lanes).zip(places) {
        os::set_affinity(&cpus).context("moving to a thread's CPUs")?;
        lanes.push(builder.lane(number, layout, cpus)?);
    }
    os::set_affinity(&allowed).context("moving back from a thread's CPUs")?;
    Ok(lanes)
}

struct Builder<'a> {
    plan: &'a Plan,
    layout: &'a Layout,
    domain: &'a Arc<Domain>,
    shape: &'a QpShape,
    buffers: &'a Buffers,
}

impl Builder<'_> {
    fn lane(&self, number: u32, layout: &LaneLayout, cpus: Vec<usize>) -> Result<Lane> {
        let (plan, asked) = (self.plan, &self.plan.spec.queues);
        let source = self.buffer(layout.source_bytes, plan.source_access())?;
        let target = self.buffer(layout.target_bytes, plan.target_access())?;
        let channel = asked.sleeps_on_events.then(|| self.channel()).transpose()?;
        let cq = |&need: &u32| {
            create::cq(&self.domain.device, asked.cq_depth.unwrap_or(need.max(1)), channel.as_ref())
        };
        let cqs: Vec<_> = layout.cqs.iter().map(cq).collect::<Result<_>>()?;
        let is_shared = asked.shares_receive_queue && self.layout.rx_depth > 0;
        let srq = is_shared.then(|| create::srq(self.domain, self.layout.rx_depth)).transpose()?;
        let mut qps =
            if source.is_some() { QpSet::in_thread_domain(self.domain) } else { QpSet::new() };
        for wanted in &layout.qps {
            self.add_qp(&mut qps, wanted, &cqs, &srq)
                .map_err(|failure| self.with_count(failure, number, qps.len()))?;
        }
        let granted = qps[..layout.connected].iter().map(|qp| qp.granted().inline);
        let credits = (layout.credits > 0).then(|| self.credits(layout.credits, channel.as_ref()));
        let stream = |side| u32::from(side == Side::Server) << 31 | number << 16;
        Ok(Lane {
            bonds: Vec::new(),
            inline: granted.fold(self.shape.inline, u32::min),
            qps,
            credits: credits.transpose()?,
            memberships: Vec::new(),
            srq,
            cqs,
            channel,
            peer: PeerLane::default(),
            source,
            target,
            layout: layout.clone(),
            streams: (stream(plan.side), stream(plan.side.other())),
            cpus,
        })
    }

    /// Says how far it had come, when lane `number` failed after `made` queue pairs.
    fn with_count(&self, failure: Failure, number: u32, made: usize) -> Failure {
        let count = |lanes: &[LaneLayout]| lanes.iter().map(|lane| lane.qps.len()).sum::<usize>();
        let lanes = &self.layout.lanes;
        match count(&lanes[..number as usize]) + made {
            0 => failure,
            made => failure.evidence(format!("{made} of {} queue pairs were made", count(lanes))),
        }
    }

    fn buffer(&self, bytes: usize, access: Access) -> Result<Option<Arc<Memory>>> {
        if bytes == 0 {
            return Ok(None);
        }
        let access = if self.plan.uses_relaxed_ordering() { access.relaxed() } else { access };
        let access = if self.plan.spec.buffers.is_on_demand { access.on_demand() } else { access };
        self.buffers.make(self.domain, bytes, access, self.layout.buffer_bytes()).map(Some)
    }

    fn channel(&self) -> Result<Arc<Channel>> {
        let channel = Channel::new(&self.domain.device)?;
        os::set_nonblocking(channel.as_fd()).context("preparing a completion channel")?;
        Ok(channel)
    }

    fn add_qp(
        &self,
        qps: &mut QpSet,
        wanted: &QpLayout,
        cqs: &[Arc<Cq>],
        srq: &Option<Arc<Srq>>,
    ) -> Result<()> {
        let mut spec =
            self.shape.spec(self.domain, wanted.sends, wanted.receives, &cqs[wanted.send_cq]);
        (spec.receive_cq, spec.srq) = (cqs[wanted.receive_cq].clone(), srq.clone());
        if srq.is_some() {
            spec.capacity.receives = 0;
        }
        let qp = qps.add(&spec).map_err(|error| create::explain_qp(&spec, error))?;
        let (asked, granted) = (spec.capacity, qp.granted());
        if granted.sends < asked.sends || granted.receives < asked.receives {
            return Err(Failure::broke(
                "the device made a queue pair smaller than it was asked to",
            )
            .evidence(format!("asked for {asked}; granted {granted}"))
            .remedy("lower -t and -r to what it granted"));
        }
        Ok(())
    }

    fn credits(&self, depth: u32, channel: Option<&Arc<Channel>>) -> Result<CreditQueues> {
        let cq = create::cq(&self.domain.device, 2 * depth, channel)?;
        let capacity = Capacity { sends: depth, receives: depth, send_sges: 1, inline: 0 };
        let transport = self.domain.device.reliable_transport();
        let qp = create::qp(&QpSpec::new(self.domain, transport, capacity, &cq))?;
        let (bytes, need) =
            ((2 * depth * CreditQueues::MESSAGE) as usize, self.layout.buffer_bytes());
        let memory =
            create::memory(self.domain, MemoryKind::Host, bytes, Access::LOCAL_WRITE, need)?;
        Ok(CreditQueues { qp, cq, memory })
    }
}
