//! One burst: preparing it, starting both ends together, and following it to its records.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use super::monitor::BurstMonitor;
use super::output::Results;
use super::protocol::PeerProtocol;
use super::publisher::Publisher;
use crate::Result;
use crate::control::Side;
use crate::host::PageFaults;
use crate::measure::engine::{BENEFIT_OF_THE_DOUBT, BurstStatus, Engine, Event, Job, first_window};
use crate::measure::report::RunContext;
use crate::measure::spec::Burst;
use crate::supervise::Supervisor;

/// The slowest link that is allowed for when nothing has been measured: 80 Mb/s.
const SLOWEST_NS_PER_BYTE: f64 = 100.0;
const LEAST_LOSS_WAIT: Duration = Duration::from_millis(100);

/// All that the bursts of one run share.
pub(super) struct BurstRunner<'a> {
    pub(super) supervisor: &'a Supervisor,
    pub(super) context: &'a RunContext<'a>,
    /// That of the path's trial, if there was one.
    pub(super) round_trip: Option<Duration>,
    pub(super) shows_progress: bool,
}

impl BurstRunner<'_> {
    pub(super) fn run(
        &self,
        protocol: &mut dyn PeerProtocol,
        engine: &mut Engine<'_>,
        burst: Burst,
        results: &mut Results,
    ) -> Result<()> {
        let Self { supervisor, context, .. } = *self;
        let doing = if burst.is_warmup { "warming up with" } else { "measuring" };
        supervisor.activity.step(format_args!("{doing} {} bytes", burst.size));
        let is_on_demand = context.plan.spec.buffers.is_on_demand;
        let counters = context.path.port.start_counting();
        let status = Arc::new(BurstStatus::new(
            engine.fresh_statuses(),
            counters,
            if is_on_demand { PageFaults::of(&context.path.port.device) } else { None },
            supervisor.pauses.clone(),
        ));
        supervisor.begin_workload(status.clone());
        let own = engine.prepare(&burst)?;
        let queues = own.or(&protocol.swap_settings(&own)?);
        let mut publisher = Publisher::begin(supervisor, context, burst, queues, results)?;

        let (sender, events) = mpsc::channel();
        let tell = |event| match event {
            Event::Failed(failure) => supervisor.fail(failure),
            event => {
                let _ = sender.send(event);
                supervisor.peer.interrupt_wait();
            }
        };
        let (plan, threads) = (context.plan, engine.threads());
        let job = Job {
            plan,
            burst,
            status: &status,
            long_path: context.long_path,
            loss_wait: self.loss_wait(),
            crossing_time: crossing_time(burst.size),
            tell: &tell,
        };
        let mut monitor = BurstMonitor::new(supervisor, &job, events, threads, self.shows_progress);
        let drive = |start: &mut dyn FnMut() -> Result<()>| {
            let mut start = || {
                status.watch_for_pauses();
                start()
            };
            let followed = start_together(protocol, &job, threads, &mut start).and_then(|()| {
                status.begin();
                protocol.follow(&mut monitor, &mut publisher)
            });
            // The threads cannot be waited for after a failure, so the watchdog hears of it first.
            followed.inspect_err(|failure| supervisor.fail(failure.clone()))
        };
        supervisor.activity.allowing(self.allowance(burst.size), || engine.run(&job, drive))?;
        supervisor.end_workload();
        Ok(())
    }

    /// How long the bytes between two completions may take on a slow link, on top of the timeout.
    fn allowance(&self, size: u32) -> Duration {
        let (spec, mtu) = (&self.context.plan.spec, self.context.path.mtu);
        let bytes = (first_window(size) * u64::from(size) * u64::from(spec.threads)) as f64;
        let measured = self.round_trip.map_or(0.0, |time| time.as_nanos() as f64 / f64::from(mtu));
        let limited =
            spec.rate_limit.map_or(0.0, |gbps| 16.0 * f64::from(size) * f64::from(spec.qps) / gbps);
        let slow =
            Duration::from_nanos((bytes * measured.max(SLOWEST_NS_PER_BYTE) + limited) as u64);
        if spec.is_latency && spec.may_lose_messages() {
            // One lost answer is no stall.
            return slow + crossing_time(size) + BENEFIT_OF_THE_DOUBT + self.loss_wait();
        }
        slow
    }

    /// How long to wait for a message that may be lost.
    fn loss_wait(&self) -> Duration {
        LEAST_LOSS_WAIT + 4 * self.round_trip.unwrap_or_default()
    }
}

fn crossing_time(size: u32) -> Duration {
    Duration::from_nanos((f64::from(size) * SLOWEST_NS_PER_BYTE) as u64)
}

/// The client says `go`, which a relay may hold back, and the server answers. The end that
/// follows is running before it speaks, so that its start is not in the leader's window.
fn start_together(
    protocol: &mut dyn PeerProtocol,
    job: &Job<'_>,
    threads: usize,
    start: &mut dyn FnMut() -> Result<()>,
) -> Result<()> {
    let (plan, burst) = (job.plan, &job.burst);
    if plan.side == Side::Server {
        protocol.hear_go(plan, burst)?;
    }
    if !plan.leads() {
        start()?;
        while job.status.window.threads_started() < threads {
            thread::yield_now();
        }
    }
    protocol.say_go(plan, burst);
    if plan.side == Side::Client {
        protocol.hear_go(plan, burst)?;
    }
    if plan.leads() { start() } else { Ok(()) }
}
