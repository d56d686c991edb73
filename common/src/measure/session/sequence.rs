//! The steps of a session, in order.

use std::time::Duration;

use super::burst::BurstRunner;
use super::memory::{self, Placed};
use super::output::Results;
use super::protocol::{Agreement, PeerProtocol};
use super::read_back::read_back;
use super::settings::Settings;
use crate::connect::Buffers;
use crate::control::{Launched, Side};
use crate::host::diagnose;
use crate::measure::engine::{self, Engine, Lane, QpShape};
use crate::measure::report::{RunContext, caveats};
use crate::measure::spec::{Amount, Burst, LongPath, Plan, lengthened};
use crate::supervise::Supervisor;
use crate::{Failure, Result, Status, os};

/// How long a server that this end started gets to free its queues and exit.
const WAIT_FOR_EXIT: Duration = Duration::from_secs(2);

/// `results` makes this end's output, once the test is known.
pub(crate) fn run(
    supervisor: &Supervisor,
    settings: &Settings,
    protocol: Box<dyn PeerProtocol + '_>,
    launched: Option<Launched>,
    results: &dyn Fn(&Plan) -> Result<Results>,
) -> Result<Status> {
    let status = measure(supervisor, settings, protocol, results)?;
    if let Some(mut server) = launched {
        supervisor.activity.allowing(WAIT_FOR_EXIT, || server.reap(WAIT_FOR_EXIT));
    }
    Ok(status)
}

/// Everything of the device is freed by the time that this returns.
fn measure(
    supervisor: &Supervisor,
    settings: &Settings,
    mut protocol: Box<dyn PeerProtocol + '_>,
    results: &dyn Fn(&Plan) -> Result<Results>,
) -> Result<Status> {
    let mut agreement = protocol.agree()?;
    warn_of_the_path(supervisor, &agreement);
    let Placed { buffers, gpu, peer_gpu } =
        memory::place(supervisor, settings, &mut *protocol, &agreement)?;
    let mut lanes = make_lanes(supervisor, settings, &mut *protocol, &agreement, &buffers)?;
    memory::prefetch(supervisor, &agreement.plan, &lanes);
    supervisor.activity.step("connecting the queue pairs");
    let path = protocol.connect(&agreement, &mut lanes)?;
    let Agreement { plan, layout, chosen } = &mut agreement;
    let context = RunContext {
        plan,
        in_force: read_back(supervisor, plan, &path, &lanes)?,
        path,
        long_path: LongPath::new(plan, chosen.least_round_trip),
        host: os::hostname(),
        peer_host: supervisor.peer.host().unwrap_or_default(),
        gpu,
        peer_gpu,
    };
    if let Some(warning) = caveats::smaller_mtu(&context) {
        supervisor.warn(warning);
    }
    let mut engine = Engine::new(plan, layout, lanes, chosen.side_qp.take())?;
    let runner = BurstRunner {
        supervisor,
        context: &context,
        round_trip: chosen.round_trip,
        shows_progress: settings.shows_progress(),
    };
    let outcome =
        results(plan).and_then(|results| run_bursts(&runner, &mut *protocol, &mut engine, results));
    // The watchdog hears of a failure while the queues still stand, so that the peer is told the
    // cause before it sees them vanish.
    let status = outcome.unwrap_or_else(|failure| {
        supervisor.fail(failure);
        os::park_for_ever()
    });
    supervisor.activity.step("freeing the queues");
    supervisor.device_events.stop();
    Ok(status)
}

fn warn_of_the_path(supervisor: &Supervisor, Agreement { plan, layout, chosen }: &Agreement) {
    let (spec, path) = (&plan.spec, &chosen.path);
    for warning in
        [diagnose::slow_pcie(&path.port), diagnose::broken_bond(&path.port)].into_iter().flatten()
    {
        supervisor.warn_both(warning);
    }
    if path.gid.is_foreign {
        supervisor.warn_both(format_args!(
            "{} of {} belongs to an interface in another network namespace",
            path.gid, path.port
        ));
    }
    // Each end sees this for itself. It is how a link that trained badly looks.
    if let Some((own, far)) =
        path.port.attributes.gbps.zip(path.peer_port.gbps).filter(|(own, far)| own != far)
    {
        supervisor.warn(format_args!(
            "{} runs at {own} Gb/s, and the peer's {} at {far}; link_pct is against the slower",
            path.port, path.peer_port.name
        ));
    }
    let reads = spec.queues.outstanding_reads.map(u32::from);
    for (option, asked, used) in
        [("--mtu", spec.path.mtu, path.mtu), ("--outs", reads, path.reads().into())]
    {
        if let Some(asked) = asked.filter(|&asked| asked > used) {
            supervisor.warn(format_args!(
                "{option} {asked} is above the {used} that both ends have, which is used"
            ));
        }
    }
    let need = layout.fullest_cq();
    if let Some(depth) = spec.queues.cq_depth.filter(|&depth| depth < need) {
        supervisor.warn_both(format_args!(
            "--cq-depth {depth} is below the {need} completions that can land on one queue, \
             so it may overrun"
        ));
    }
}

fn make_lanes(
    supervisor: &Supervisor,
    settings: &Settings,
    protocol: &mut dyn PeerProtocol,
    agreement: &Agreement,
    buffers: &Buffers,
) -> Result<Vec<Lane>> {
    const STEP: &str = "making the queues";
    let Agreement { plan, layout, chosen } = agreement;
    supervisor.activity.step(STEP);
    let shape = QpShape::new(plan, layout, &chosen.domain)?;
    let asked = plan.spec.queues.inline.unwrap_or(0);
    if plan.sends() && asked > shape.inline {
        supervisor.warn_both(format_args!(
            "--inline-size {asked}: the device granted only {}, which is used",
            shape.inline
        ));
    }
    let shape = protocol.prove_shape(agreement, shape)?;
    // Not before: a trial may ruin its queue pair, whose events then go with it.
    supervisor.device_events.watch(&chosen.path.port)?;
    supervisor.activity.step(STEP);
    let device = (&chosen.path.port, &chosen.domain);
    engine::allocate(plan, layout, device, (&shape, buffers), settings.cpus.as_deref())
}

fn run_bursts(
    runner: &BurstRunner<'_>,
    protocol: &mut dyn PeerProtocol,
    engine: &mut Engine<'_>,
    mut results: Results,
) -> Result<Status> {
    let BurstRunner { supervisor, context, .. } = runner;
    if let Some(warning) = caveats::short_interval(context) {
        supervisor.warn(warning);
    }
    let (plan, mut has_explained) = (context.plan, false);
    let bursts = plan.bursts().map(|burst| lengthened(plan, context.long_path, burst));
    let mut planned = bursts.take_while(|_| !supervisor.is_stopping());
    while let Some(burst) = protocol.next_burst(plan, planned.next())? {
        if let (Some(warning), false) = (why_longer(context, &burst), has_explained) {
            supervisor.warn_both(warning);
            has_explained = true;
        }
        runner.run(protocol, engine, burst, &mut results)?;
    }
    let status = results.finish()?;
    // A signal to this end outranks this failure, and ends the process as a signal does.
    if supervisor.is_stopping() {
        let cause = format!("the peer ({}) was interrupted by a signal", context.peer_host);
        return Err(Failure::broke(cause).evidence("the records so far are sound"));
    }
    Ok(status)
}

/// What the client says of a measurement that it has made noticeably longer than was asked.
fn why_longer(context: &RunContext<'_>, burst: &Burst) -> Option<String> {
    let plan = context.plan;
    let (Amount::Time(asked), Amount::Time(time)) = (plan.amount(), burst.amount) else {
        return None;
    };
    if plan.side != Side::Client || burst.is_warmup || time <= asked + asked / 10 {
        return None;
    }
    let (size, seconds) = (burst.size, time.as_secs_f64());
    Some(match context.long_path.filter(|path| path.shortest_window(plan) > asked) {
        Some(LongPath { round_trip }) => format!(
            "{asked:?} is too short for a steady rate over a round trip of {round_trip:.1?}, \
             so the time for each size is extended to {seconds:.2}s"
        ),
        None => format!(
            "{asked:?} does not hold a whole number of messages at this --rate-limit, \
             so it is extended where needed, first to {seconds:.2}s at {size} bytes"
        ),
    })
}
