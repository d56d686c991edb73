//! The bandwidth loop: keep the send queues full, and count what completes and what arrives.
//!
//! The window must hold exactly the messages that are counted. A reliable send's completion shows
//! that it has crossed. Where there is no such proof, or both ends send, markers on a queue pair
//! of their own open and close the window.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::thread;
use std::time::Duration;

use super::bandwidth_fast;
use super::job::{Event, Job};
use super::sender::Sender;
use super::worker::Worker;
use crate::connect::SideQp;
use crate::verbs::LoopCall;
use crate::{Failure, Result, os};

/// In event mode, the longest sleep while something other than an event is awaited.
const SHORT_SLEEP: Duration = Duration::from_millis(1);

pub(super) fn run(
    worker: &mut Worker,
    job: &Job<'_>,
    is_first: bool,
    mut markers: Option<&mut SideQp>,
) -> Result<()> {
    let (plan, window) = (job.plan, &job.status.window);
    let awaits_arrivals = plan.spec.may_lose_messages() && worker.receiver.is_some();
    worker.status.receiving.store(awaits_arrivals, Relaxed);
    if worker.sender.is_some() {
        if is_first {
            open_window(worker, job, markers.as_deref_mut())?;
        }
        let start = await_window(worker, job);
        if let Some(sender) = &mut worker.sender {
            sender.start(plan, &job.burst, job.long_path, start);
        }
        send_all(worker)?;
        while worker.sender.as_ref().is_some_and(Sender::is_ahead_of_its_limit)
            && !worker.is_asked_to_stop()
        {
            poll_or_idle(worker, SHORT_SLEEP)?;
        }
        window.extend();
        if let Some(peak) = worker.sender.as_ref().and_then(|sender| sender.peak) {
            worker.status.peak.store(peak.per_second().to_bits(), Relaxed);
        }
        if window.drained.fetch_add(1, AcqRel) + 1 == plan.spec.threads as usize {
            (job.tell)(Event::Drained);
        }
    }
    if let Some(markers) = markers {
        close_window(worker, job, markers)?;
    }
    if !plan.peer.reports_counts && worker.sender.is_none() {
        return time_arrivals(worker, job);
    }
    receive_rest(worker, job)
}

/// When both ends send, the leader's opening marker starts the other.
fn open_window(worker: &mut Worker, job: &Job<'_>, markers: Option<&mut SideQp>) -> Result<()> {
    let (plan, window) = (job.plan, &job.status.window);
    while window.threads_started() < plan.spec.threads as usize {
        thread::yield_now();
    }
    match markers {
        Some(markers) if plan.spec.is_bidirectional() && plan.leads() => {
            window.open();
            markers.send_marker()?;
        }
        Some(markers) if plan.spec.is_bidirectional() => {
            worker.status.call.enter(LoopCall::PollCq);
            while !markers.take_marker()? {
                worker.is_asked_to_stop();
                thread::yield_now();
            }
            window.open();
        }
        _ => window.open(),
    }
    Ok(())
}

/// Gives the time when the window opened.
fn await_window(worker: &mut Worker, job: &Job<'_>) -> u64 {
    loop {
        if let Some(start) = job.status.window.start() {
            return start;
        }
        worker.is_asked_to_stop();
        thread::yield_now();
    }
}

/// Kept out of line, so that the loop has the registers to itself.
#[inline(never)]
fn send_all(worker: &mut Worker) -> Result<()> {
    worker.status.sending.store(true, Relaxed);
    let is_fast = bandwidth_fast::applies(worker);
    loop {
        if is_fast && worker.sender.as_ref().is_some_and(Sender::is_plain) {
            bandwidth_fast::run(worker)?;
        }
        let must_stop = worker.is_asked_to_stop();
        let Some(sender) = &mut worker.sender else { break };
        if must_stop {
            sender.stop();
        }
        worker.status.call.enter(LoopCall::PostSend);
        sender.fill(&worker.lane.qps)?;
        if sender.is_drained() || (must_stop && worker.status.is_released()) {
            break;
        }
        worker.status.posted.store(sender.posted, Relaxed);
        let longest_sleep = if sender.waits_for_time() { SHORT_SLEEP } else { Duration::MAX };
        poll_or_idle(worker, longest_sleep)?;
    }
    worker.publish();
    worker.status.sending.store(false, Relaxed);
    Ok(())
}

/// Polls once, and refills or idles. It says whether anything came.
#[inline]
fn poll_or_idle(worker: &mut Worker, longest_sleep: Duration) -> Result<bool> {
    let is_busy = worker.poll()?;
    if is_busy {
        worker.publish();
        worker.refill()?;
    } else {
        worker.idle(longest_sleep)?;
    }
    Ok(is_busy)
}

/// The same for the loops that only wait, and so must look for a request to report.
fn keep_receiving(worker: &mut Worker, longest_sleep: Duration) -> Result<bool> {
    worker.is_asked_to_stop();
    poll_or_idle(worker, longest_sleep)
}

/// Keeps the window open until both ends' last messages are known to have crossed.
fn close_window(worker: &mut Worker, job: &Job<'_>, markers: &mut SideQp) -> Result<()> {
    let (plan, window) = (job.plan, &job.status.window);
    let mut to_send = plan.has_closing_marker_from(plan.side);
    let mut to_receive = plan.has_closing_marker_from(plan.side.other());
    loop {
        if to_send && window.drained.load(Acquire) == plan.spec.threads as usize {
            markers.send_marker()?;
            to_send = false;
        }
        to_receive &= !markers.take_marker()?;
        if !to_send && !to_receive && markers.has_sent_all() {
            window.extend();
            return Ok(());
        }
        keep_receiving(worker, SHORT_SLEEP)?;
    }
}

/// Where no sender tells the time, the window runs from the first arrival to the last.
fn time_arrivals(worker: &mut Worker, job: &Job<'_>) -> Result<()> {
    let window = &job.status.window;
    while !keep_receiving(worker, Duration::MAX)? && !worker.status.is_released() {}
    let (early, opens) = (worker.status.arrived(), window.start().is_none());
    if opens {
        window.open();
    }
    receive_rest(worker, job)?;
    if opens && job.plan.spec.threads == 1 {
        window.backdate(early, worker.status.arrived());
    }
    Ok(())
}

/// Receives until all that the peer says it sent has come, or is lost.
fn receive_rest(worker: &mut Worker, job: &Job<'_>) -> Result<()> {
    let (may_lose, mut quiet_since) = (job.plan.spec.may_lose_messages(), None);
    while let Some(arrived) = worker.receiver.as_ref().map(|receiver| receiver.arrived) {
        let expected = worker.status.expected();
        match expected {
            Some(sent) if arrived > sent && !may_lose => {
                let cause = format!("{arrived} messages arrived, but the peer sent only {sent}");
                return Err(
                    Failure::broke(cause).remedy("this is a fault of a device or its driver")
                );
            }
            Some(sent) if arrived >= sent => break,
            _ if worker.status.is_released() => break,
            _ => {}
        }
        let awaits_stragglers = expected.is_some() && may_lose;
        if keep_receiving(worker, if awaits_stragglers { SHORT_SLEEP } else { Duration::MAX })? {
            quiet_since = None;
            // No marker closes the window.
            if !job.plan.peer.reports_counts {
                job.status.window.extend();
            }
        } else if awaits_stragglers {
            let now = os::now_ns();
            if now - *quiet_since.get_or_insert(now)
                > (job.loss_wait + job.crossing_time).as_nanos() as u64
            {
                break;
            }
        }
    }
    Ok(())
}
