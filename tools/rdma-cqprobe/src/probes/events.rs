//! Completion events. The claims are those of ibv_req_notify_cq(3) and ibv_get_cq_event(3).

use std::os::fd::AsFd;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use common::os::set_nonblocking;
use common::probe::{Finding, ProbeContext, Probed, SETTLE, calling, step, until};
use common::text::join;
use common::verbs::{CompletionStatus, Destruction, Op};
use common::{Failure, require};

use super::errors::with_rnr_retry;
use super::polling::batches;
use crate::event_cq::{EventCq, refusal};
use crate::ledger::{all_have, collect, each_once};
use crate::link::{Ids, Link, Shape, depth_or, first, needs_rc};
use crate::options::Options;

/// One arming gives one event, however many completions follow, and no arming gives none.
pub(super) fn once(context: &ProbeContext, options: &Options) -> Probed {
    let count = depth_or(context, options.outstanding, 100);
    let (link, mut event_cq, _far) = EventCq::on_near_end(context, &Shape::deep(count))?;
    for (state, due) in [("never armed", 0), ("armed once", 1), ("not armed again", 0)] {
        if due > 0 {
            event_cq.arm(false)?;
        }
        link.post(link.one_sided()?, first(count))?;
        collect(&mut event_cq.queue, first(count))?;
        let events = event_cq.count(if due > 0 { context.grace() } else { SETTLE })?;
        require!(
            events == due,
            "{count} completions on a CQ {state} gave {events} events; expected {due}"
        );
    }
    Ok(Finding::pass(format!("{count} completions gave 1 event when armed once, and 0 unarmed")))
}

/// A program that arms, drains and then sleeps never sleeps through a completion.
pub(super) fn race(context: &ProbeContext, options: &Options) -> Probed {
    let burst = depth_or(context, options.outstanding, 4);
    let rounds = (1200 / burst).clamp(8, 300);
    let (link, mut event_cq, _far) = EventCq::on_near_end(context, &Shape::deep(burst))?;
    link.one_sided()?;
    let (orders, inbox) = mpsc::channel();
    // After a FAIL the thread is not waited for, since it may be stuck.
    let poster = thread::spawn(move || post_unevenly(&link, inbox));
    let mut sleeps = 0;
    for (round, ids) in batches(rounds, burst) {
        let _ = orders.send(ids.clone());
        match arm_drain_sleep(context, &mut event_cq, ids) {
            Ok(slept) => sleeps += slept,
            Err(_) if poster.is_finished() => break,
            Err(found) => return Err(found.under(format!("round {round}"))),
        }
    }
    drop(orders);
    poster.join().map_err(|_| Failure::broke("the posting thread panicked"))??;
    Ok(Finding::pass(format!(
        "{} completions in {sleeps} sleeps, none slept through",
        rounds * burst
    )))
}

/// Pauses of 0 to 30 µs let completions fall at every point of the other thread's loop.
fn post_unevenly(link: &Link, orders: Receiver<Ids>) -> Probed<()> {
    orders.into_iter().flatten().try_for_each(|id| {
        let due = Instant::now() + Duration::from_nanos(id * 7919 % 30_000);
        while Instant::now() < due {}
        link.post(link.one_sided()?, id..=id)
    })
}

/// Collects `ids` as an event-driven program would, and gives the number of times that it slept.
fn arm_drain_sleep(context: &ProbeContext, event_cq: &mut EventCq, ids: Ids) -> Probed<u32> {
    let (due, mut taken, mut sleeps) = (ids.clone().count(), Vec::new(), 0);
    // Events with nothing behind them are legal, so only time can end a run of those.
    let (mut idle_wakes, mut moved) = (0, Instant::now());
    while idle_wakes < 1000 || moved.elapsed() < context.timeout {
        event_cq.arm(false)?;
        idle_wakes += 1;
        while taken.len() < due && event_cq.queue.poll_into(&mut taken)? {
            (idle_wakes, moved) = (0, Instant::now());
        }
        if taken.len() >= due {
            break;
        }
        sleeps += 1;
        if !(event_cq.has_event_within(context.timeout)? && event_cq.take()?) {
            let (missed, timeout) = (event_cq.queue.poll()?.len(), context.timeout);
            require!(missed == 0, "an armed CQ gained {missed} and gave no event in {timeout:?}");
            break;
        }
    }
    all_have(&taken, CompletionStatus::SUCCESS)?;
    each_once(&taken, ids).map(|()| sleeps)
}

/// With O_NONBLOCK an empty read gives EAGAIN, and poll(2) shows when an event waits.
pub(super) fn nonblocking(context: &ProbeContext, _: &Options) -> Probed {
    let (link, mut event_cq, _far) = EventCq::on_near_end(context, &Shape::deep(1))?;
    let device = &context.port.device;
    for fd in [event_cq.channel.as_fd(), device.event_fd()] {
        set_nonblocking(fd).map_err(Failure::could_not_start)?;
    }
    step("reading with O_NONBLOCK");
    let next = || calling("ibv_get_async_event", || device.next_event()).map_err(refusal);
    require!(
        until(context.timeout, || Ok(next()?.is_none()))?,
        "asynchronous events never ran out"
    );
    require!(!event_cq.take()?, "a new channel gave 1 event; expected EAGAIN");
    event_cq.arm(false)?;
    link.post(link.one_sided()?, first(1))?;
    collect(&mut event_cq.queue, first(1))?;
    require!(
        event_cq.has_event_within(context.grace())?,
        "poll(2) showed 0 events for 1 armed completion"
    );
    require!(event_cq.take()?, "poll(2) showed an event, but reading it gave EAGAIN");
    require!(!event_cq.take()?, "one arming gave 2 events; expected 1 and then EAGAIN");
    Ok(Finding::pass("both empty descriptors gave EAGAIN; poll(2) showed the 1 event that came"))
}

type Provoke = fn(&Link) -> Probed<()>;

/// What must wake a CQ that is armed for solicited completions only.
const SOLICITING: [(&str, Provoke); 3] = [
    ("a solicited receive", |link| send_back(link, true)),
    ("a flushed receive", |link| {
        link.pair.near.post_receive(&link.near_receives(first(1)))?;
        Ok(link.pair.near.fail()?)
    }),
    // It comes last because iWARP has no such error.
    ("a failed send", |link| link.post(Op::Send, first(1))),
];

fn send_back(link: &Link, solicited: bool) -> Probed<()> {
    let mut work = link.sends_back(first(1));
    work[0].solicited = solicited;
    link.pair.near.post_receive(&link.near_receives(first(1)))?;
    Ok(link.pair.far.post_send(&work)?)
}

/// Armed for solicited completions only, a CQ wakes for a solicited receive and for any error.
pub(super) fn solicited(context: &ProbeContext, _: &Options) -> Probed {
    needs_rc(context, "has no solicited events")?;
    let completed = |name: &str, solicited_only, provoke: Provoke| {
        let (link, mut event_cq, _far) = EventCq::on_near_end(context, &with_rnr_retry(1, 0))?;
        event_cq.arm(solicited_only)?;
        provoke(&link)?;
        each_once(&event_cq.queue.take(1)?, first(1)).map_err(|found| found.under(name))?;
        Probed::Ok((link, event_cq))
    };
    let (_link, control) = completed("the control", false, |link| send_back(link, false))?;
    require!(
        control.has_event_within(context.grace())?,
        "an ordinary arming gave 0 events; expected 1"
    );
    let cases = &SOLICITING[..SOLICITING.len() - usize::from(context.is_iwarp())];
    let set_up = cases.iter().map(|&(name, provoke)| Ok((name, completed(name, true, provoke)?)));
    let (set_up, grace) = (set_up.collect::<Probed<Vec<_>>>()?, context.grace());
    let mut asleep: Vec<_> = set_up.iter().collect();
    until(grace, || {
        asleep.retain(|(_, (_, event_cq))| !event_cq.has_event());
        Ok(asleep.is_empty())
    })?;
    let missed = join(asleep.iter().map(|(name, _)| name), " or ");
    require!(missed.is_empty(), "0 events in {grace:?} for {missed}; an ordinary arming gave 1");
    let finding =
        Finding::pass(format!("1 event each for {}", join(cases.iter().map(|it| it.0), ", ")));
    let (_link, event_cq) =
        completed("an unsolicited receive", true, |link| send_back(link, false))?;
    Ok(match event_cq.has_event_within(SETTLE)? {
        true => finding.noting("a needless one for an unsolicited receive"),
        false => finding.and("0 for an unsolicited receive"),
    })
}

/// Destroying a CQ waits until every event that was fetched is acknowledged, singly or together.
pub(super) fn acknowledgement(context: &ProbeContext, _: &Options) -> Probed {
    const HELD: u32 = 3;
    let (link, mut event_cq, _far) = EventCq::on_near_end(context, &Shape::deep(1))?;
    let mut held = Vec::new();
    for id in first(HELD) {
        event_cq.arm(false)?;
        link.post(link.one_sided()?, id..=id)?;
        collect(&mut event_cq.queue, id..=id)?;
        require!(
            event_cq.has_event_within(context.grace())?,
            "arming {id} gave 0 events; expected 1"
        );
        held.push(event_cq.channel.fetch_event().map_err(refusal)?);
    }
    drop(link);
    let mut destruction = Destruction::with_events(event_cq.queue.cq, held);
    for (left, next) in [(HELD, 1), (HELD - 1, HELD - 1)] {
        let early = until(3 * SETTLE, || Ok(destruction.has_returned()))?;
        require!(!early, "ibv_destroy_cq returned with {left} events unacknowledged");
        destruction.acknowledge(next);
    }
    let (returned, timeout) =
        (until(context.timeout, || Ok(destruction.has_returned()))?, context.timeout);
    require!(
        returned,
        "ibv_destroy_cq still waits {timeout:?} after {HELD} of {HELD} were acknowledged"
    );
    Ok(Finding::pass(format!(
        "ibv_destroy_cq waited until {HELD} of {HELD} events were acknowledged"
    )))
}
