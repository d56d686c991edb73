//! Following a burst beside a perftest, which says little of its own part.

use std::time::{Duration, Instant};

use super::keys::Keys;
use super::messages::PeerResult;
use super::pauses;
use super::table::has_peak;
use super::wire::Wire;
use crate::Result;
use crate::host::Port;
use crate::measure::engine::Sample;
use crate::measure::session::{BurstMonitor, News, Publisher};
use crate::measure::spec::{Amount, Burst, Plan, Sizes};
use crate::supervise::Supervisor;
use crate::verbs::Op;

/// How often the counts and the connection are looked at.
const LOOK_EVERY: Duration = Duration::from_millis(20);
/// After this long without a message, those that are missing count as lost.
const WAIT_FOR_MORE: Duration = Duration::from_secs(2);

/// What the figures lack, because perftest does not tell it.
fn untold(plan: &Plan) -> Option<&'static str> {
    if plan.spec.is_bidirectional() && !plan.counts_both_ways() {
        return Some(
            "perftest tells nothing in an endless run, so only what this end sends counts",
        );
    }
    let counts_arrivals = plan.receives() && !plan.sends();
    (plan.spec.may_lose_messages() && !plan.spec.is_latency && !counts_arrivals)
        .then_some("perftest does not say what arrives, so messages count when they are sent")
}

pub(super) struct Follower<'a, 'wire> {
    pub(super) supervisor: &'a Supervisor,
    pub(super) wire: &'a mut Wire<'wire>,
    pub(super) keys: &'a Keys,
    /// The unit of bandwidth that the peer is taken to print, in Gb/s.
    pub(super) unit: f64,
    pub(super) plan: &'a Plan,
    pub(super) burst: Burst,
}

impl Follower<'_, '_> {
    pub(super) fn follow(
        &mut self,
        monitor: &mut BurstMonitor<'_>,
        publisher: &mut Publisher<'_>,
    ) -> Result<()> {
        let (plan, size, port) = (self.plan, self.burst.size, &publisher.context.path.port);
        if let (Some(warning), true) = (untold(plan), self.is_first_measurement()) {
            self.supervisor.warn(warning);
        }
        self.wait_for_threads(monitor, publisher)?;
        let mut own = monitor.last_sample();
        if let Some((part, _)) = publisher.between_margins() {
            own = Sample { is_last: true, ..part };
        }
        if let Some(latencies) = &own.latencies {
            own.sent = latencies.samples();
        }
        let mut peer = self.implied(&own);
        // Whether this end has seen all the traffic, and so needs no result from the other.
        let has_seen_all = (plan.sends() || plan.receives())
            && (!plan.spec.is_bidirectional() || plan.uses_receives());
        if self.burst.is_warmup || self.supervisor.is_stopping() {
            peer.sent = own.arrived;
            return if has_seen_all { publisher.publish(size, own, peer) } else { Ok(()) };
        }
        if has_seen_all {
            publisher.publish(size, own.clone(), peer)?;
            return self.finish_size(&own, port).map(drop);
        }
        let Some(result) = self.finish_size(&own, port)? else { return Ok(()) };
        let size = self.take_in(result, &mut own, &mut peer)?;
        publisher.publish(size, own, peer)
    }

    fn is_first_measurement(&self) -> bool {
        !self.burst.is_warmup && self.burst.size == self.plan.sizes[0]
    }

    /// The peer's sample, as far as this end's shows it.
    fn implied(&self, own: &Sample) -> Sample {
        let plan = self.plan;
        let sent = match self.burst.amount {
            Amount::Count(count) if plan.receives() && !plan.spec.is_latency && own.is_last => {
                own.arrived.max(count * u64::from(plan.spec.qps))
            }
            _ => own.arrived,
        };
        // Of what this end sent on UC or UD, perftest does not say how much arrived.
        Sample { sent, arrived: own.sent, window_ns: own.window_ns, ..Sample::default() }
    }

    /// Tells the threads when to stop waiting, since the peer does not.
    fn wait_for_threads(
        &mut self,
        monitor: &mut BurstMonitor<'_>,
        publisher: &mut Publisher<'_>,
    ) -> Result<()> {
        let (spec, status) = (&self.plan.spec, monitor.status);
        let (mut arrived, mut last_arrival, mut gone_since) = (0, Instant::now(), None);
        // A ping-pong of WRITEs ends with no barrier, so a peer that has gone may just be ahead.
        let grace =
            if spec.is_latency && spec.op == Op::Write { WAIT_FOR_MORE } else { Duration::ZERO };
        while monitor.is_running() {
            if std::mem::replace(&mut arrived, status.arrived()) != arrived {
                last_arrival = Instant::now();
            }
            if let Amount::Count(count) = self.burst.amount {
                let is_over = self.wire.unread() > 0
                    || arrived >= count * u64::from(spec.qps)
                    || (arrived > 0 && last_arrival.elapsed() > WAIT_FOR_MORE);
                // Once it knows the count, a thread waits only briefly for what may be lost.
                if !spec.may_lose_messages() || spec.is_latency || is_over {
                    for (index, lane) in (0..).zip(&status.lanes) {
                        lane.expect(count * u64::from(spec.qps_of_thread(index)));
                    }
                }
            }
            // When its time is up perftest answers nothing more, and posts no more receives.
            let has_moved = arrived > 0 || status.completed() > 0;
            let is_over = self.supervisor.is_stopping() || (monitor.is_overdue() && has_moved);
            if is_over && self.plan.is_seen_by_receiver() {
                for lane in &status.lanes {
                    lane.release();
                }
            }
            if let Some(News::Sample(own)) = monitor.wait(LOOK_EVERY) {
                let peer = self.implied(&own);
                publisher.publish(self.burst.size, own, peer)?;
            }
            self.wire.listen(Duration::ZERO);
            if let (Err(failure), true) = (self.wire.check(), monitor.is_running()) {
                if gone_since.get_or_insert_with(Instant::now).elapsed() >= grace {
                    return Err(failure);
                }
            }
        }
        Ok(())
    }

    /// The exchanges that follow a size. Gives the peer's result, if it has one to tell.
    fn finish_size(&mut self, own: &Sample, port: &Port) -> Result<Option<PeerResult>> {
        let (plan, size, activity) = (self.plan, self.burst.size, &self.supervisor.activity);
        let (is_sweep, is_timed) =
            (plan.spec.sizes == Sizes::Sweep, matches!(plan.amount(), Amount::Time(_)));
        // A barrier before the results, the results, and a barrier after them.
        let (before, has_results, after) =
            match (plan.uses_receives(), plan.spec.is_bidirectional()) {
                _ if plan.spec.is_latency => (false, false, false),
                (false, false) => (size == plan.largest(), size == plan.largest(), false),
                (false, true) => (is_sweep, true, false),
                (true, both) if plan.spec.op == Op::Send => (false, both && !is_timed, is_sweep),
                (true, both) => (is_sweep, both && !is_timed, false),
            };
        let mpps = own.sent as f64 * 1e3 / own.window_ns.max(1) as f64;
        let [bandwidth, peak] =
            [mpps, mpps.max(own.peak / 1e6)].map(|mpps| mpps * f64::from(size) / 125.0 / self.unit);
        let peak = if has_peak(plan) { peak } else { 0.0 };
        let own = PeerResult { size: size.into(), messages: own.sent, bandwidth, peak, mpps };
        activity.step(format_args!("waiting for perftest to finish {size} bytes"));
        if plan.peer_sends() && !plan.is_seen_by_receiver() {
            self.wire.follow_traffic(port);
        }
        activity.allowing(pauses::reckoning(plan), || {
            if before {
                self.keys.barrier(self.wire)?;
            }
            let result = has_results.then(|| self.swap_results(&own)).transpose()?;
            if after {
                self.keys.barrier(self.wire)?;
            }
            Ok(result)
        })
    }

    fn swap_results(&mut self, own: &PeerResult) -> Result<PeerResult> {
        let mut words = own.encode();
        for word in &mut words {
            *word = u64::from_be_bytes(self.wire.swap(word.to_be_bytes())?);
        }
        Ok(PeerResult::decode(words))
    }

    /// Puts the peer's result into the samples, and gives the size that it is for.
    fn take_in(&self, result: PeerResult, own: &mut Sample, peer: &mut Sample) -> Result<u32> {
        let PeerResult { size, messages, bandwidth, peak, mpps } = result;
        let both_ways = self.plan.spec.is_bidirectional();
        let unsound = |what: &str| {
            let reported = format!("it reports {messages} messages of {size} bytes at {mpps} Mpps");
            self.wire.failure(what).evidence(reported)
        };
        let size = match u32::try_from(size) {
            Ok(size) if size == self.burst.size || (size > 0 && !both_ways) => size,
            _ => return Err(unsound("the peer has measured another size")),
        };
        let window_ns =
            result.window_ns().ok_or_else(|| unsound("the peer has measured nothing"))?;
        (peer.sent, peer.window_ns) = (messages, window_ns);
        peer.peak = Some(mpps * 1e6 * peak / bandwidth).filter(|it| it.is_finite()).unwrap_or(0.0);
        match self.burst.amount {
            _ if !both_ways => {}
            Amount::Count(_) => own.window_ns = own.window_ns.max(window_ns),
            // perftest counts only between its margins.
            Amount::Time(_) => peer.sent = (mpps * own.window_ns as f64 / 1e3) as u64,
        }
        own.arrived = peer.sent;
        let peer_unit = mpps * f64::from(size) / 125.0 / bandwidth;
        if both_ways
            && !(0.5..2.0).contains(&(peer_unit / self.unit))
            && self.is_first_measurement()
        {
            self.supervisor
                .warn("only one end has --report_gbits, so the sum that the peer prints is wrong");
        }
        Ok(size)
    }
}
