//! A perftest as the session's partner: its keys, and the barriers that it makes of them.

use std::time::Duration;

use super::messages::Key;
use super::pauses::{self, SLEEPS};
use super::wire::Wire;
use crate::measure::agree::{self, Agreement, Meeting};
use crate::measure::peer::Frame;
use crate::measure::plan::{Burst, LaneLayout, Plan, Side, stride};
use crate::measure::queues::{self, FarLane, InForce, Lane};
use crate::measure::report::Report;
use crate::measure::run::Run;
use crate::measure::session::{Partner, Tally};
use crate::verbs::{Connection, Op};
use crate::{Failure, Result, Status, os};

/// Queue pairs get a target each, as perftest's do, as far as this much memory goes.
const TARGETS: usize = 64 << 20;

pub(super) struct Peer<'a> {
    pub(super) wire: Wire<'a>,
    /// This end's port and address, by their places in its table.
    place: (usize, usize),
    /// The least that each end offers behind an address: the larger of their pages.
    page: usize,
    by_gid: bool,
    /// The unit of bandwidth that the far end is taken to print, in Gb/s.
    pub(super) unit: f64,
    /// Each queue pair's key, and the far one's.
    keys: Vec<(Key, Key)>,
}

impl<'a> Peer<'a> {
    pub(super) fn new(
        wire: Wire<'a>,
        place: (usize, usize),
        page: u32,
        by_gid: bool,
        report_gbits: bool,
    ) -> Self {
        let (page, unit) = (page as usize, super::unit(report_gbits));
        Self { wire, place, page, by_gid, unit, keys: Vec::new() }
    }

    /// The bytes that the far end may reach from the address in a key.
    fn reach(&self, plan: &Plan) -> usize {
        self.page.max(stride(plan.largest()))
    }

    /// The first exchange of keys.
    fn learn_keys(
        &mut self,
        Agreement { plan, path, .. }: &Agreement,
        lanes: &[Lane],
        reads: u8,
    ) -> Result<()> {
        for lane in lanes {
            let (start, reach) = (lane.offered(plan, path.side), self.reach(plan));
            let targets = if plan.op == Op::Send { 1 } else { lane.layout.target_bytes / reach };
            for (qp, target) in lane.qps.iter().zip((0..targets.max(1)).cycle()) {
                let own = Key {
                    lid: path.port.attributes.lid,
                    reads: reads.into(),
                    qp: qp.number(),
                    psn: os::now_ns() as u32 & 0xff_ffff,
                    target: start.at(target * reach),
                    gid: self.by_gid.then_some(path.address.gid),
                };
                let far = self.wire.exchange(&own.encode(), Wire::read_key)?;
                if self.keys.first().is_some_and(|first| first.1.qp == far.qp) {
                    let (has, due) = (self.keys.len(), plan.qps);
                    return Err(self
                        .wire
                        .failure(format_args!("the far end has -q {has}, and this end -q {due}")));
                }
                let is_ipv4 = |key: Key| key.gid.map(|gid| gid.to_ipv4_mapped().is_some());
                if is_ipv4(own) != is_ipv4(far) {
                    let far = far.gid.map_or("none".into(), |gid| gid.to_canonical().to_string());
                    return Err(Failure::could_not_start("the two ends' GIDs are not of one kind")
                        .evidence(format!("this end has {}, and the far end {far}", path.address))
                        .remedy("choose them with -x on both ends"));
                }
                self.keys.push((own, far));
            }
        }
        Ok(())
    }

    fn hear_key(wire: &mut Wire<'_>, known: Key) -> Result<()> {
        if wire.read_key()?.qp == known.qp {
            return Ok(());
        }
        Err(wire.failure("the far end has more queue pairs (-q) than this one, or is another tool"))
    }

    fn repeat_key(&mut self, index: usize) -> Result<()> {
        let (own, far) = self.keys[index];
        self.wire.exchange(&own.encode(), |wire| Self::hear_key(wire, far))
    }

    pub(super) fn barrier(&mut self) -> Result<()> {
        self.repeat_key(0)
    }

    /// The exchanges between connecting and the first burst, which differ from tool to tool.
    fn finish_set_up(&mut self, plan: &Plan) -> Result<()> {
        let (before, after) = match (plan.op == Op::Send, plan.latency) {
            (true, _) => (1, 0),
            (false, false) => (0, 1),
            (false, true) => (1, 1),
        };
        let all = 0..self.keys.len();
        (0..before).chain(all).chain(0..after).try_for_each(|index| self.repeat_key(index))
    }

    fn connect_lanes(
        &self,
        agreement: &Agreement,
        lanes: &mut [Lane],
        reads_served: u8,
    ) -> Result<InForce> {
        let Agreement { plan, path, .. } = agreement;
        let how = path.connection(plan, queues::target_access(plan, path.side));
        let address = queues::datagram_address(agreement, &how)?;
        let mut rest = &self.keys[..];
        for lane in lanes.iter_mut() {
            let keys;
            (keys, rest) = rest.split_at(lane.qps.len());
            for (qp, (own, far)) in lane.qps.iter().zip(keys) {
                let how =
                    Connection { send_psn: own.psn, receive_psn: far.psn, reads_served, ..how };
                qp.connect(&how, far.qp).map_err(|error| {
                    Failure::could_not_start(error)
                        .evidence(format!("the path is {}", how.route))
                        .remedy("check that the two addresses reach each other (ping), or choose others with -d and -x")
                })?;
            }
            lane.far = FarLane {
                qps: keys.iter().map(|(_, far)| far.qp).collect(),
                target: keys[0].1.target,
                target_bytes: self.page.max(plan.largest() as usize),
                rx_depth: 0,
            };
            lane.address = address.clone();
        }
        queues::read_back(agreement, lanes)
    }
}

/// Whether a barrier comes before the burst.
fn starts_together(Run { plan, burst, .. }: &Run<'_>) -> bool {
    !burst.warmup && (plan.uses_receives() || plan.counts_both_ways())
}

impl Partner for Peer<'_> {
    fn choose(&mut self, meeting: &Meeting, _: Duration) -> Result<Agreement> {
        let mut agreement = agree::assume(meeting, self.place, (0, 0))?;
        let Agreement { plan, layout, .. } = &mut agreement;
        let (reach, room) = (self.reach(plan), TARGETS / layout.lanes.len());
        let is_reached = |lane: &&mut LaneLayout| lane.target_bytes > 0 && plan.op != Op::Send;
        for lane in layout.lanes.iter_mut().filter(is_reached) {
            lane.target_bytes = reach * lane.connected.min(room / reach).max(1);
        }
        // An end that takes no part hears of nothing before the last size is over.
        if !plan.sends(meeting.side) && !plan.uses_receives() {
            plan.sizes = vec![plan.largest()];
        }
        Ok(agreement)
    }

    fn connect(&mut self, agreement: &mut Agreement, lanes: &mut [Lane]) -> Result<InForce> {
        let (plan, path, watch) = (&agreement.plan, &agreement.path, self.wire.watch);
        watch.step("connecting the queue pairs");
        // perftest takes this number unchecked, so it is small unless it matters.
        let mut reads = 1;
        if !plan.pushes() && plan.sends(path.side.other()) {
            let far = (path.side == Side::Server).then(|| self.wire.peek_key()).transpose()?;
            let most =
                path.ends.reads.min(far.map_or(u8::MAX.into(), |key| key.reads.clamp(1, 255)));
            reads = plan.given.outs.unwrap_or(most as u8);
        }
        watch.allowing(pauses::preparing(plan), || self.learn_keys(agreement, lanes, reads))?;
        let (far, Agreement { plan, path, .. }) = (self.keys[0].1, &mut *agreement);
        (path.far_port.lid, path.ends.reads) = (far.lid, path.ends.reads.min(far.reads.max(1)));
        plan.given.outs = plan.given.outs.map(|outs| path.ends.reads.min(outs.into()) as u8);
        if let Some(gid) = far.gid {
            (path.far_address.gid, path.far_address.ip) = (gid, gid.to_canonical());
        }
        let in_force = self.connect_lanes(agreement, lanes, reads)?;
        watch.allowing(SLEEPS, || self.finish_set_up(&agreement.plan))?;
        self.wire.status = Status::Broke;
        Ok(in_force)
    }

    fn next_burst(
        &mut self,
        plan: &Plan,
        side: Side,
        planned: Option<Burst>,
    ) -> Result<Option<Burst>> {
        let watch = self.wire.watch;
        if planned.is_some() || watch.is_stopping() {
            return Ok(planned);
        }
        watch.step("waiting for perftest to finish");
        if plan.latency && plan.op == Op::Write {
            // No barrier follows, and its last WRITE may still need this end.
            self.wire.close(watch.timeout());
        } else {
            watch.allowing(pauses::reckoning(plan, side), || self.barrier())?;
            self.wire.close(SLEEPS);
        }
        Ok(None)
    }

    fn swap_ready(&mut self, own: &Frame) -> Result<Frame> {
        Ok(Frame::new(own.kind()))
    }

    fn say_go(&mut self, run: &Run<'_>) {
        if starts_together(run) {
            self.wire.write(&self.keys[0].0.encode());
        }
    }

    fn hear_go(&mut self, run: &Run<'_>) -> Result<()> {
        if starts_together(run) { Self::hear_key(&mut self.wire, self.keys[0].1) } else { Ok(()) }
    }

    fn follow(&mut self, tally: &mut Tally<'_>, report: &mut Report) -> Result<()> {
        self.see_through(tally, report)
    }
}
