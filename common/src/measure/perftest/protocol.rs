//! A perftest as the session's peer.

use std::sync::Arc;

use super::follow::Follower;
use super::keys::Keys;
use super::meet::{self, Opening};
use super::messages::Key;
use super::pauses::{self, SLEEPS};
use super::wire::Wire;
use super::{support, units};
use crate::connect::pairing::{self, Counterpart};
use crate::connect::{Buffers, ChosenPath, Path};
use crate::control::{Channel, Side};
use crate::measure::engine::{Lane, PeerLane, QpShape, QueueSettings};
use crate::measure::report::GpuInUse;
use crate::measure::session::{Agreement, BurstMonitor, PeerProtocol, Publisher, Settings};
use crate::measure::spec::{Burst, Plan, TestSpec, stride};
use crate::supervise::Supervisor;
use crate::verbs::{Connection, Op};
use crate::{Result, Status};

pub(crate) struct PerftestProtocol<'a> {
    supervisor: &'a Supervisor,
    wire: Wire<'a>,
    opening: Opening,
    max_memory: u64,
    /// The unit of bandwidth that the peer is taken to print, in Gb/s.
    unit: f64,
    keys: Keys,
}

impl<'a> PerftestProtocol<'a> {
    /// Goes through the opening that follows the greetings. `spec` is the test with perftest's
    /// defaults, whose failure is reported only once the peer has been named.
    pub(crate) fn meet(
        supervisor: &'a Supervisor,
        settings: &Settings,
        (side, channel): (Side, Channel),
        version: &str,
        spec: Result<Arc<TestSpec>>,
        report_gbits: bool,
    ) -> Result<Self> {
        supervisor.peer.set_host(&meet::peer_host(&channel));
        supervisor.activity.step(format_args!("meeting perftest {version}"));
        let mut wire = Wire::new(&supervisor.activity, side, channel);
        let opening = meet::open(supervisor, settings, &mut wire, version, spec?, report_gbits)?;
        let (max_memory, unit) = (settings.max_memory(), units::unit(report_gbits));
        Ok(Self { supervisor, wire, opening, max_memory, unit, keys: Keys::default() })
    }

    /// The reads that this end lets the peer have outstanding. perftest takes the number
    /// unchecked, so it is small unless it matters.
    fn reads_served(&mut self, plan: &Plan, path: &Path) -> Result<u8> {
        if plan.spec.op.carries_payload() || !plan.peer_sends() {
            return Ok(1);
        }
        if plan.spec.queues.outstanding_reads.is_some() {
            return Ok(path.reads());
        }
        let wanted = match plan.side {
            Side::Server => self.wire.peek_key()?.reads.clamp(1, u8::MAX.into()),
            Side::Client => u8::MAX.into(),
        };
        Ok(path.limits.reads.min(wanted) as u8)
    }

    fn own_keys(&self, plan: &Plan, path: &Path, lanes: &[Lane], reads: u8) -> Vec<Key> {
        // The bytes that the peer may reach from the address in a key.
        let region = self.opening.page.max(stride(plan.largest()));
        let mut keys = Vec::new();
        for lane in lanes {
            let regions =
                if plan.spec.op == Op::Send { 1 } else { lane.layout.target_bytes / region };
            for (index, qp) in lane.qps.iter().enumerate() {
                keys.push(Key {
                    lid: path.port.attributes.lid,
                    reads: reads.into(),
                    qp: qp.number(),
                    psn: pairing::fresh_psn(),
                    target: lane.offered(plan).at(index % regions.max(1) * region),
                    gid: self.opening.goes_by_gid.then_some(path.address.gid),
                });
            }
        }
        keys
    }

    fn connect_lanes(
        &self,
        agreement: &Agreement,
        path: &Path,
        lanes: &mut [Lane],
        reads_served: u8,
    ) -> Result<()> {
        let plan = &agreement.plan;
        let how = Connection { reads_served, ..path.connection(plan.target_access()) };
        let address = agreement.address_handle(path)?;
        let mut rest = &self.keys.0[..];
        for lane in lanes {
            let keys;
            (keys, rest) = rest.split_at(lane.qps.len());
            for (qp, (own, peer)) in lane.qps.iter().zip(keys) {
                let to =
                    Counterpart::Known { qp: peer.qp, send_psn: own.psn, receive_psn: peer.psn };
                pairing::connect(qp, &how, to).map_err(|error| pairing::explain(error, path))?;
            }
            lane.peer = PeerLane {
                qps: keys.iter().map(|(_, peer)| peer.qp).collect(),
                address: address.clone(),
                target: keys[0].1.target,
                target_bytes: self.opening.page.max(plan.largest() as usize),
                rx_depth: 0,
            };
        }
        Ok(())
    }
}

/// Whether a barrier comes before the burst.
fn starts_together(plan: &Plan, burst: &Burst) -> bool {
    !burst.is_warmup && (plan.uses_receives() || plan.counts_both_ways())
}

impl PeerProtocol for PerftestProtocol<'_> {
    fn agree(&mut self) -> Result<Agreement> {
        let Opening { spec, path, page, .. } = &self.opening;
        let abilities = support::abilities(spec, path.side, *page);
        let (plan, layout) = Agreement::plan_on(path, spec, abilities, self.max_memory)?;
        Ok(Agreement { plan, layout, chosen: ChosenPath::untried(path.clone())? })
    }

    fn prove_memory(
        &mut self,
        _: &Agreement,
        _: &Buffers,
        _: Option<&GpuInUse>,
    ) -> Result<Option<GpuInUse>> {
        Ok(None)
    }

    fn prove_shape(&mut self, agreement: &Agreement, shape: QpShape) -> Result<QpShape> {
        agreement.unproved(shape)
    }

    fn connect(&mut self, agreement: &Agreement, lanes: &mut [Lane]) -> Result<Path> {
        let (plan, path, activity) =
            (&agreement.plan, &agreement.chosen.path, &self.supervisor.activity);
        let reads = self.reads_served(plan, path)?;
        let own = self.own_keys(plan, path, lanes, reads);
        self.keys = activity
            .allowing(pauses::preparing(&plan.spec), || Keys::learn(&mut self.wire, path, &own))?;
        let (_, peer) = self.keys.0[0];
        let path = path.to_peer_at(peer.lid, peer.gid, peer.reads.max(1));
        self.connect_lanes(agreement, &path, lanes, reads)?;
        activity.allowing(SLEEPS, || self.keys.finish_set_up(&mut self.wire, plan))?;
        self.wire.status = Status::Broke;
        Ok(path)
    }

    fn next_burst(&mut self, plan: &Plan, planned: Option<Burst>) -> Result<Option<Burst>> {
        let activity = &self.supervisor.activity;
        if planned.is_some() || self.supervisor.is_stopping() {
            return Ok(planned);
        }
        activity.step("waiting for perftest to finish");
        if plan.spec.is_latency && plan.spec.op == Op::Write {
            // No barrier follows, and its last WRITE may still need this end.
            self.wire.close(activity.timeout());
        } else {
            activity.allowing(pauses::reckoning(plan), || self.keys.barrier(&mut self.wire))?;
            self.wire.close(SLEEPS);
        }
        Ok(None)
    }

    fn swap_settings(&mut self, _: &QueueSettings) -> Result<QueueSettings> {
        Ok(QueueSettings::default())
    }

    fn say_go(&mut self, plan: &Plan, burst: &Burst) {
        if starts_together(plan, burst) {
            self.keys.say_first(&mut self.wire);
        }
    }

    fn hear_go(&mut self, plan: &Plan, burst: &Burst) -> Result<()> {
        if starts_together(plan, burst) { self.keys.hear_first(&mut self.wire) } else { Ok(()) }
    }

    fn follow(
        &mut self,
        monitor: &mut BurstMonitor<'_>,
        publisher: &mut Publisher<'_>,
    ) -> Result<()> {
        let Self { supervisor, wire, keys, unit, .. } = self;
        let (plan, burst) = (monitor.plan, monitor.burst);
        Follower { supervisor, wire, keys, unit: *unit, plan, burst }.follow(monitor, publisher)
    }
}
