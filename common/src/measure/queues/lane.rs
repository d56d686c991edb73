//! Making one thread's queues and buffers, as the layout says.

use std::os::fd::AsFd;
use std::sync::Arc;

use super::multicast::Membership;
use super::{QpMaker, placement};
use crate::host::{Port, diagnose};
use crate::measure::plan::{LaneLayout, Layout, Plan, QpLayout, Side};
use crate::verbs::{
    Access, AddressHandle, Capacity, Channel, Cq, Domain, Memory, Op, Qp, QpSpec, Remote,
};
use crate::verbs::{Srq, Transport, cm};
use crate::{Failure, Result, os};

/// What the far end's matching lane offers.
#[derive(Clone, Debug, Default)]
pub(crate) struct FarLane {
    pub(crate) qps: Vec<u32>,
    pub(crate) target: Remote,
    pub(crate) target_bytes: usize,
    pub(crate) rx_depth: u32,
}

pub(crate) struct CreditQueues {
    pub(crate) qp: Qp,
    pub(crate) cq: Arc<Cq>,
    pub(crate) memory: Arc<Memory>,
}

/// The fields are dropped in order, so the device lets go of the buffers before they go.
pub(crate) struct Lane {
    pub(super) connections: Vec<cm::Id>,
    pub(crate) qps: Vec<Qp>,
    pub(crate) credits: Option<CreditQueues>,
    pub(super) memberships: Vec<Membership>,
    pub(crate) srq: Option<Arc<Srq>>,
    pub(crate) cqs: Vec<Arc<Cq>>,
    pub(crate) channel: Option<Arc<Channel>>,
    /// Where datagrams go.
    pub(crate) address: Option<Arc<AddressHandle>>,
    pub(crate) source: Option<Arc<Memory>>,
    pub(crate) target: Option<Arc<Memory>>,
    pub(crate) layout: LaneLayout,
    pub(crate) far: FarLane,
    pub(crate) inline: u32,
    /// The first pattern stream of this lane, and of the far one.
    pub(crate) streams: (u32, u32),
    pub(crate) cpus: Vec<usize>,
    pub(super) thread_domain: bool,
}

/// What the far end may do to this one's target buffer: only what the test needs.
pub(crate) fn target_access(plan: &Plan, side: Side) -> Access {
    match plan.op {
        _ if !plan.sends(side.other()) => Access::SOURCE,
        Op::Send => Access::LOCAL_WRITE,
        Op::Write => Access::REMOTE_WRITE,
        Op::Read => Access::REMOTE_READ,
        Op::FetchAdd | Op::CompareSwap => Access::REMOTE_ATOMIC,
    }
}

impl Lane {
    /// Where the far end may reach. A buffer that takes only receives is none of its business.
    pub(crate) fn offered(&self, plan: &Plan, side: Side) -> Remote {
        let target =
            self.target.as_ref().filter(|_| target_access(plan, side) != Access::LOCAL_WRITE);
        target.map(|target| target.remote(0)).unwrap_or_default()
    }
}

struct Builder<'a> {
    plan: &'a Plan,
    side: Side,
    layout: &'a Layout,
    domain: &'a Arc<Domain>,
    maker: &'a QpMaker,
}

/// Makes every lane.
pub(crate) fn allocate(
    (plan, side, layout): (&Plan, Side, &Layout),
    (port, domain): (&Port, &Arc<Domain>),
    maker: &QpMaker,
    cpus: Option<&[usize]>,
) -> Result<Vec<Lane>> {
    let builder = Builder { plan, side, layout, domain, maker };
    let (allowed, places) = (os::affinity(), placement::cpus(cpus, port, layout.lanes.len()));
    let lane = |((number, layout), cpus): ((u32, &LaneLayout), Vec<usize>)| {
        os::set_affinity(&cpus).map_err(Failure::could_not_start)?;
        builder.lane(number, layout, cpus)
    };
    let lanes = (0..).zip(&layout.lanes).zip(places).map(lane).collect();
    os::set_affinity(&allowed).map_err(Failure::could_not_start)?;
    lanes
}

impl Builder<'_> {
    fn lane(&self, number: u32, layout: &LaneLayout, cpus: Vec<usize>) -> Result<Lane> {
        let (plan, device) = (self.plan, &self.domain.device);
        let source_access = if plan.pushes() { Access::SOURCE } else { Access::LOCAL_WRITE };
        let source = self.buffer(layout.source_bytes, source_access)?;
        let target = self.buffer(layout.target_bytes, target_access(plan, self.side))?;
        let channel = plan.given.events.then(|| Channel::new(device)).transpose()?;
        channel
            .iter()
            .try_for_each(|channel| os::set_nonblocking(channel.as_fd()))
            .map_err(Failure::could_not_start)?;
        let cq = |&need: &u32| {
            diagnose::make_cq(device, plan.given.cq_depth.unwrap_or(need.max(1)), channel.as_ref())
        };
        let cqs: Vec<_> = layout.cqs.iter().map(cq).collect::<Result<_>>()?;
        let shared = plan.given.use_srq && self.layout.rx_depth > 0;
        let srq =
            shared.then(|| diagnose::make_srq(self.domain, self.layout.rx_depth)).transpose()?;
        // A thread domain only saves locks, so a provider without one loses nothing else.
        let own_domain = source.as_ref().and_then(|_| self.domain.for_one_thread().ok());
        let domain = own_domain.as_ref().unwrap_or(self.domain);
        let qps = layout
            .qps
            .iter()
            .map(|qp| self.qp(domain, qp, &cqs, &srq))
            .collect::<Result<Vec<_>>>()?;
        let stream = |side| u32::from(side == Side::Server) << 31 | number << 16;
        Ok(Lane {
            connections: Vec::new(),
            inline: qps[..layout.connected]
                .iter()
                .fold(self.maker.inline, |most, qp| most.min(qp.granted().inline)),
            qps,
            credits: (layout.credits > 0)
                .then(|| self.credits(layout.credits, channel.as_ref()))
                .transpose()?,
            memberships: Vec::new(),
            srq,
            cqs,
            channel,
            address: None,
            source,
            target,
            layout: layout.clone(),
            far: FarLane::default(),
            streams: (stream(self.side), stream(self.side.other())),
            cpus,
            thread_domain: own_domain.is_some(),
        })
    }

    fn buffer(&self, bytes: usize, access: Access) -> Result<Option<Arc<Memory>>> {
        let plan = self.plan;
        let access = if plan.order_matters() { access } else { access.relaxed() };
        let register = || {
            diagnose::register(
                self.domain,
                bytes,
                access,
                plan.given.use_hugepages,
                self.layout.buffer_bytes(),
            )
        };
        (bytes > 0).then(register).transpose()
    }

    fn qp(
        &self,
        domain: &Arc<Domain>,
        wanted: &QpLayout,
        cqs: &[Arc<Cq>],
        srq: &Option<Arc<Srq>>,
    ) -> Result<Qp> {
        let mut spec = self.maker.spec(domain, wanted.sends, wanted.receives, &cqs[wanted.send_cq]);
        (spec.receive_cq, spec.srq) = (cqs[wanted.receive_cq].clone(), srq.clone());
        if srq.is_some() {
            spec.capacity.receives = 0;
        }
        let qp = diagnose::make_qp(&spec)?;
        let (asked, granted) = (spec.capacity, qp.granted());
        if granted.sends < asked.sends || granted.receives < asked.receives {
            return Err(Failure::broke(
                "the device made a queue pair smaller than it was asked to",
            )
            .evidence(format!("asked for {asked}; granted {granted}"))
            .remedy("lower -t and -r to what it granted"));
        }
        Ok(qp)
    }

    fn credits(&self, depth: u32, channel: Option<&Arc<Channel>>) -> Result<CreditQueues> {
        let cq = diagnose::make_cq(&self.domain.device, 2 * depth, channel)?;
        let capacity = Capacity { sends: depth, receives: depth, send_sges: 1, inline: 0 };
        let qp = diagnose::make_qp(&QpSpec::new(self.domain, Transport::Rc, capacity, &cq))?;
        let bytes = (2 * depth * CreditQueues::MESSAGE) as usize;
        let memory = diagnose::register(
            self.domain,
            bytes,
            Access::LOCAL_WRITE,
            false,
            self.layout.buffer_bytes(),
        )?;
        Ok(CreditQueues { qp, cq, memory })
    }
}

impl CreditQueues {
    /// The bytes of one credit.
    pub(crate) const MESSAGE: u32 = 16;
}
