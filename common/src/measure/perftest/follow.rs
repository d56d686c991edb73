//! Following a burst beside a perftest, which says little of its own part.

use std::time::{Duration, Instant};

use super::messages::Outcome;
use super::pauses;
use super::peer::Peer;
use crate::Result;
use crate::host::Port;
use crate::measure::plan::{Amount, Plan, Side};
use crate::measure::report::{Report, Sample};
use crate::measure::run::Run;
use crate::measure::session::Tally;
use crate::verbs::Op;

const GLANCE: Duration = Duration::from_millis(20);
/// After this long without a message, those that are missing count as lost.
const QUIET: Duration = Duration::from_secs(2);

/// The far end's sample, as far as this end's shows it.
fn implied(Run { plan, burst, side, .. }: &Run<'_>, own: &Sample) -> Sample {
    let sent = match burst.amount {
        Amount::Count(count) if plan.receives(*side) && !plan.latency && own.last => {
            own.arrived.max(count * u64::from(plan.qps))
        }
        _ => own.arrived,
    };
    // Of what this end sent on UC or UD, perftest does not say how much arrived.
    Sample { sent, arrived: own.sent, window_ns: own.window_ns, ..Sample::default() }
}

/// What the figures lack, because perftest does not tell it.
fn untold(plan: &Plan, side: Side) -> Option<&'static str> {
    if plan.both_ways && !plan.counts_both_ways() {
        return Some(
            "perftest tells nothing in an endless run, so only what this end sends counts",
        );
    }
    let counts_arrivals = plan.receives(side) && !plan.sends(side);
    (plan.lossy() && !plan.latency && !counts_arrivals)
        .then_some("perftest does not say what arrives, so messages count when they are sent")
}

impl Peer<'_> {
    pub(super) fn see_through(&mut self, tally: &mut Tally<'_>, report: &mut Report) -> Result<()> {
        let (run, port) = (tally.run, &tally.bursts.setting.path.port);
        let (plan, size) = (run.plan, run.burst.size);
        if !run.burst.warmup && size == plan.sizes[0] {
            untold(plan, run.side).iter().for_each(|warning| run.watch.warn(warning));
        }
        self.wait_for_threads(tally, report)?;
        let mut own = tally.last_sample();
        if let Some((part, _)) = tally.between_margins() {
            own = Sample { last: true, ..part };
        }
        if let Some(latencies) = &own.latencies {
            own.sent = latencies.samples();
        }
        let mut far = implied(run, &own);
        let takes_part = plan.sends(run.side) || plan.receives(run.side);
        // Whether this end has seen all the traffic, and so needs no result from the other.
        let whole = takes_part && (!plan.both_ways || plan.uses_receives());
        if run.burst.warmup || run.watch.is_stopping() {
            far.sent = own.arrived;
            return if whole { tally.publish(size, own, far, report) } else { Ok(()) };
        }
        if whole {
            tally.publish(size, own.clone(), far, report)?;
            return self.settle(run, &own, port).map(drop);
        }
        let Some(outcome) = self.settle(run, &own, port)? else { return Ok(()) };
        let size = self.take_in(run, outcome, &mut own, &mut far)?;
        tally.publish(size, own, far, report)
    }

    /// Tells the threads when to stop waiting, since the far end does not.
    fn wait_for_threads(&mut self, tally: &mut Tally<'_>, report: &mut Report) -> Result<()> {
        let run = tally.run;
        let (plan, gauges) = (run.plan, tally.gauges.clone());
        let (mut heard, mut gone) = ((0, Instant::now()), None);
        while tally.is_running() {
            let arrived: u64 = gauges.iter().map(|gauge| gauge.arrived()).sum();
            if arrived != heard.0 {
                heard = (arrived, Instant::now());
            }
            if let Amount::Count(count) = run.burst.amount {
                let over = self.wire.unread() > 0 || (arrived > 0 && heard.1.elapsed() > QUIET);
                // Once it knows the count, a thread waits only briefly for what may be lost.
                if !plan.lossy() || plan.latency || over || arrived >= count * u64::from(plan.qps) {
                    for (gauge, lane) in gauges.iter().zip(&tally.bursts.layout.lanes) {
                        gauge.expect(count * lane.connected as u64);
                    }
                }
            }
            // When its time is up perftest answers nothing more, and posts no more receives.
            let moved = arrived > 0 || gauges.iter().any(|gauge| gauge.completed() > 0);
            let over = run.watch.is_stopping() || (tally.is_overdue() && moved);
            if over && (plan.uses_receives() || plan.ping_pong()) {
                gauges.iter().for_each(|gauge| gauge.let_go());
            }
            tally.turn(GLANCE);
            while let Some(own) = tally.take_interval() {
                let far = implied(run, &own);
                tally.publish(run.burst.size, own, far, report)?;
            }
            self.wire.listen(Duration::ZERO);
            // A ping-pong of WRITEs ends with no barrier, so the far end may just be ahead.
            let grace = if plan.latency && plan.op == Op::Write { QUIET } else { Duration::ZERO };
            if let Some(failure) = self.wire.check().err().filter(|_| tally.is_running()) {
                if gone.get_or_insert_with(Instant::now).elapsed() >= grace {
                    return Err(failure);
                }
            }
        }
        Ok(())
    }

    /// The exchanges that follow a size. Gives the far end's result, if it has one to tell.
    fn settle(&mut self, run: &Run<'_>, own: &Sample, port: &Port) -> Result<Option<Outcome>> {
        let (plan, size) = (run.plan, run.burst.size);
        let (sweep, timed) = (plan.given.all, matches!(plan.amount, Amount::Time(_)));
        // A barrier before the results, the results, and a barrier after them.
        let (before, results, after) = match (plan.uses_receives(), plan.both_ways) {
            _ if plan.latency => (false, false, false),
            (false, false) => (size == plan.largest(), size == plan.largest(), false),
            (false, true) => (sweep, true, false),
            (true, both) if plan.op == Op::Send => (false, both && !timed, sweep),
            (true, both) => (sweep, both && !timed, false),
        };
        let mpps = own.sent as f64 * 1e3 / own.window_ns.max(1) as f64;
        let bandwidth = mpps * f64::from(size) / 125.0 / self.unit;
        let mut words = Outcome { size: size.into(), messages: own.sent, bandwidth, mpps }.encode();
        run.watch.step(format_args!("waiting for perftest to finish {size} bytes"));
        if plan.sends(run.side.other()) && !plan.uses_receives() && !plan.ping_pong() {
            self.wire.follow_traffic(port);
        }
        run.watch.allowing(pauses::reckoning(plan, run.side), || {
            if before {
                self.barrier()?;
            }
            for word in words.iter_mut().filter(|_| results) {
                *word = u64::from_be_bytes(self.wire.swap(word.to_be_bytes())?);
            }
            if after {
                self.barrier()?;
            }
            Ok(results.then(|| Outcome::decode(words)))
        })
    }

    /// Puts the far end's result into the samples, and gives the size that it is for.
    fn take_in(
        &self,
        run: &Run<'_>,
        outcome: Outcome,
        own: &mut Sample,
        far: &mut Sample,
    ) -> Result<u32> {
        let (plan, Outcome { size, messages, bandwidth, mpps }) = (run.plan, outcome);
        let unsound = |what: &str| {
            let reported = format!("it reports {messages} messages of {size} bytes at {mpps} Mpps");
            self.wire.failure(what).evidence(reported)
        };
        let size = u32::try_from(size)
            .ok()
            .filter(|&size| size == run.burst.size || (size > 0 && !plan.both_ways));
        let size = size.ok_or_else(|| unsound("the far end has measured another size"))?;
        let window_ns =
            outcome.window_ns().ok_or_else(|| unsound("the far end has measured nothing"))?;
        (far.sent, far.window_ns) = (messages, window_ns);
        match run.burst.amount {
            _ if !plan.both_ways => {}
            Amount::Count(_) => own.window_ns = own.window_ns.max(window_ns),
            // perftest counts only between its margins.
            Amount::Time(_) => far.sent = (mpps * own.window_ns as f64 / 1e3) as u64,
        }
        own.arrived = far.sent;
        let far_unit = mpps * f64::from(size) / 125.0 / bandwidth;
        if plan.both_ways && !(0.5..2.0).contains(&(far_unit / self.unit)) && size == plan.sizes[0]
        {
            run.watch.warn(
                "only one end has --report_gbits, so the sum that the far end prints is wrong",
            );
        }
        Ok(size)
    }
}
