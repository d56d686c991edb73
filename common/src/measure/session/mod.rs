//! One test from greeting to goodbye, on its own thread under the watcher.

mod burst;
mod margins;
mod partner;
mod reach;
mod tally;

use std::time::Duration;

use burst::Bursts;
pub(super) use partner::Partner;
pub(super) use tally::Tally;

use super::agree::{self, Agreement, Meeting};
use super::args::Invocation;
use super::plan::Plan;
use super::queues::{self, InForce, QpMaker};
use super::report::{Report, Setting};
use super::run::Worker;
use super::watch::Control;
use crate::host::diagnose;
use crate::{Failure, Result, Status, text};

/// How long a far end that this one started gets to free its queues.
const FAREWELL: Duration = Duration::from_secs(2);

pub(super) fn run(control: &Control, invocation: &Invocation, plan: Plan) -> Result<Status> {
    let (meeting, mut partner, mut launched) = reach::meet(control, invocation, plan)?;
    let mut agreement = partner.choose(&meeting, invocation.connect_timeout())?;
    control.watch.watch_port(&agreement.path.port)?;
    announce(control, invocation, &meeting, &agreement);
    let (mut workers, in_force) =
        set_up(control, &mut *partner, invocation, &meeting, &mut agreement)?;
    // The watcher hears of a failure while the queues still stand, so that the far end is told
    // the cause before it sees them vanish.
    let status = match measure(
        control,
        &mut *partner,
        invocation,
        &meeting,
        &mut agreement,
        &mut workers,
        in_force,
    ) {
        Ok(status) => status,
        Err(failure) => control.fail(failure),
    };
    control.watch.step("freeing the queues");
    control.watch.forget_port();
    drop((workers, agreement, meeting));
    launched
        .iter_mut()
        .for_each(|far_end| _ = control.watch.allowing(FAREWELL, || far_end.reap(FAREWELL)));
    Ok(status)
}

fn announce(
    control: &Control,
    invocation: &Invocation,
    meeting: &Meeting,
    Agreement { plan, path, layout, .. }: &Agreement,
) {
    // A perftest has yet to say where it is.
    if invocation.chatty() && !plan.foreign {
        let trip = if plan.ping_pong() { "; figures are half a round trip" } else { "" };
        text::say(text::printable(&format!(
            "{path} on {}, MTU {}{trip}",
            meeting.far_host, path.mtu
        )));
    }
    if let Some(warning) = diagnose::slow_pcie(&path.port) {
        control.watch.warn_both(warning);
    }
    let limited =
        |plan: &Plan| [("--mtu", plan.given.mtu), ("--outs", plan.given.outs.map(u32::from))];
    for ((option, asked), (_, used)) in limited(&meeting.plan).into_iter().zip(limited(plan)) {
        if let Some((asked, used)) = asked.zip(used).filter(|(asked, used)| asked != used) {
            control.watch.warn(format_args!(
                "{option} {asked} is above the {used} that both ends have, which is used"
            ));
        }
    }
    let need = layout.lanes.iter().flat_map(|lane| &lane.cqs).copied().max().unwrap_or(0);
    if let Some(depth) = plan.given.cq_depth.filter(|&depth| depth < need) {
        control.watch.warn_both(format_args!("--cq-depth {depth} is below the {need} completions that can land on one queue, so it may overrun"));
    }
}

fn set_up(
    control: &Control,
    partner: &mut dyn Partner,
    invocation: &Invocation,
    meeting: &Meeting,
    agreement: &mut Agreement,
) -> Result<(Vec<Worker>, InForce)> {
    let Agreement { plan, layout, domain, path, .. } = &*agreement;
    control.watch.step("making the queues");
    let mut maker = QpMaker::new(plan, layout, domain)?;
    if let Some(asked) =
        plan.given.inline_size.filter(|&asked| layout.tx_depth > 0 && asked > maker.inline)
    {
        control.watch.warn_both(format_args!(
            "--inline-size {asked}: the device granted only {}, which is used",
            maker.inline
        ));
    }
    if meeting.check && plan.pushes() {
        agree::prove_inline(control, agreement, &mut maker)?;
        control.watch.step("making the queues");
    }
    let cpus = invocation.options.cpus.as_deref();
    let mut lanes =
        queues::allocate((plan, path.side, layout), (&path.port, domain), &maker, cpus)?;
    let in_force = partner.connect(agreement, &mut lanes)?;
    let workers =
        lanes.into_iter().map(|lane| Worker::new(&agreement.plan, &agreement.layout, lane));
    Ok((workers.collect::<Result<_>>()?, in_force))
}

fn measure(
    control: &Control,
    partner: &mut dyn Partner,
    invocation: &Invocation,
    meeting: &Meeting,
    agreement: &mut Agreement,
    workers: &mut [Worker],
    in_force: InForce,
) -> Result<Status> {
    let Agreement { plan, layout, path, line, round_trip, .. } = agreement;
    let setting = Setting { plan, path, in_force, far_host: &meeting.far_host };
    let bursts = Bursts {
        control,
        setting: &setting,
        layout,
        round_trip: *round_trip,
        chatty: invocation.chatty(),
    };
    let mut report = Report::new(invocation, plan)?;
    let mut planned = plan.bursts().take_while(|_| !control.watch.is_stopping());
    while let Some(burst) = partner.next_burst(plan, path.side, planned.next())? {
        bursts.run(partner, burst, workers, line.as_mut(), &mut report)?;
    }
    let status = report.finish()?;
    if control.watch.is_stopping() {
        let cause = format!("the far end ({}) was interrupted by a signal", meeting.far_host);
        return Err(Failure::broke(cause).evidence("the records so far are sound"));
    }
    Ok(status)
}
