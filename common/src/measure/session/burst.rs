//! One burst: preparing it, starting both ends together, and running its threads.

use std::thread;
use std::time::Duration;

use super::{Partner, Tally};
use crate::measure::agree::Line;
use crate::measure::peer::Frame;
use crate::measure::plan::{Burst, Layout, Side};
use crate::measure::report::{Report, Setting};
use crate::measure::run::{Run, Window, Worker, first_window};
use crate::measure::watch::Control;
use crate::{Failure, Result};

/// The slowest link that is allowed for when nothing has been measured: 80 Mb/s.
const SLOWEST_NS_PER_BYTE: f64 = 100.0;

/// All that the bursts of one run share.
pub(crate) struct Bursts<'a> {
    pub(super) control: &'a Control,
    pub(crate) setting: &'a Setting<'a>,
    pub(crate) layout: &'a Layout,
    pub(super) round_trip: Option<Duration>,
    pub(super) chatty: bool,
}

impl Bursts<'_> {
    pub(super) fn run(
        &self,
        partner: &mut dyn Partner,
        burst: Burst,
        workers: &mut [Worker],
        line: Option<&mut Line>,
        report: &mut Report,
    ) -> Result<()> {
        let (control, Setting { plan, path, .. }) = (self.control, self.setting);
        let doing = if burst.warmup { "warming up with" } else { "measuring" };
        control.watch.step(format_args!("{doing} {} bytes", burst.size));
        let mut markers = line.filter(|_| plan.uses_markers());
        if let Some(markers) = &mut markers {
            let opening = plan.both_ways && path.side != plan.leader;
            markers.expect_markers(
                u32::from(opening) + u32::from(plan.sends_closing_marker(path.side.other())),
            )?;
        }
        let gauges: Vec<_> = workers.iter().map(|worker| worker.gauge.clone()).collect();
        workers.iter().for_each(|worker| worker.gauge.reset());
        let counters = path.port.counters();
        control.watch.begin_burst(gauges.clone(), counters);
        workers.iter_mut().try_for_each(|worker| worker.prepare(plan, &burst))?;
        let own = self.ready_frame(workers);
        let ready = [own.clone(), partner.swap_ready(&own)?];

        let (window, watch) = (Window::default(), &*control.watch);
        let run =
            Run { plan, side: path.side, burst, window: &window, watch, linger: self.linger() };
        let threads = workers.iter().filter(|worker| worker.is_active()).count();
        let mut tally = Tally::new(self, &run, gauges, counters, threads, &ready);
        tally.announce(report)?;
        watch.allowing(self.allowance(burst.size), || {
            thread::scope(|scope| {
                let (run, active) = (&run, workers.iter_mut().filter(|worker| worker.is_active()));
                let start = move || {
                    for (index, worker) in active.enumerate() {
                        let markers = markers.take();
                        let spawned = thread::Builder::new()
                            .spawn_scoped(scope, move || worker.run(run, index == 0, markers));
                        spawned.map_err(|error| {
                            Failure::could_not_start(error).during("starting a thread")
                        })?;
                    }
                    Ok(())
                };
                // The threads cannot be waited for after a failure, so the watcher hears of it first.
                Self::go(partner, run, threads, start)
                    .and_then(|()| partner.follow(tally.begin(), report))
                    .inspect_err(|failure| watch.fail(failure.clone()))
            })
        })?;
        watch.end_burst();
        Ok(())
    }

    fn ready_frame(&self, workers: &[Worker]) -> Frame {
        let (layout, plan) = (self.layout, self.setting.plan);
        let cqs = || layout.lanes.iter().flat_map(|lane| &lane.cqs);
        let frame = Frame::new("ready")
            .with_some("tx_depth", Some(layout.tx_depth).filter(|&depth| depth > 0))
            .with_some("rx_depth", Some(layout.rx_depth).filter(|&depth| depth > 0))
            .with_some("cq_depth", plan.given.cq_depth.or(cqs().max().map(|&need| need.max(1))))
            .with_some(
                "thread_domain",
                (layout.tx_depth > 0).then_some(u8::from(self.setting.in_force.thread_domain)),
            )
            .with("cqs", cqs().count());
        workers[0].settings(frame)
    }

    /// The client says `go`, which a relay may hold back, and the server answers. The end that
    /// follows is running before it speaks, so that its start is not in the leader's window.
    fn go(
        partner: &mut dyn Partner,
        run: &Run<'_>,
        threads: usize,
        start: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if run.side == Side::Server {
            partner.hear_go(run)?;
        }
        let mut speak = || {
            partner.say_go(run);
            if run.side == Side::Client { partner.hear_go(run) } else { Ok(()) }
        };
        if run.side == run.plan.leader {
            return speak().and_then(|()| start());
        }
        start()?;
        while run.window.threads_started() < threads {
            thread::yield_now();
        }
        speak()
    }

    /// How long the bytes between two completions may take on a slow link, on top of the timeout.
    fn allowance(&self, size: u32) -> Duration {
        let Setting { plan, path, .. } = self.setting;
        let bytes = (first_window(size) * u64::from(size) * u64::from(plan.threads)) as f64;
        let measured =
            self.round_trip.map_or(0.0, |time| time.as_nanos() as f64 / f64::from(path.mtu));
        let limited = plan
            .given
            .rate_limit
            .map_or(0.0, |gbps| 16.0 * f64::from(size) * f64::from(plan.qps) / gbps);
        Duration::from_nanos((bytes * measured.max(SLOWEST_NS_PER_BYTE) + limited) as u64)
    }

    /// How long to wait for a message that may be lost.
    fn linger(&self) -> Duration {
        Duration::from_millis(100) + 4 * self.round_trip.unwrap_or_default()
    }
}
