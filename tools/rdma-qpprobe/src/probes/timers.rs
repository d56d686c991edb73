//! RC's timers. A device may wait longer than it is told, so only giving up too soon is judged.
//!
//! This program can see a failure only later than it came, so a busy host cannot cause a FAIL.

use std::time::{Duration, Instant};

use common::probe::{Finding, ProbeContext, Probed, SETTLE, Sweep, until};
use common::require;
use common::verbs::Transport::Rc;
use common::verbs::{Attribute, QpState};

use crate::link::Link;
use crate::message::Message;
use crate::mode::{SEND, classic};
use crate::plan::{Plan, in_modes};

/// How long each wait is watched.
const WATCH: Duration = Duration::from_millis(100);
/// A software device's clock is coarse, so it must be early in this many tries.
const TRIES: u32 = 3;

/// The wait that a `min_rnr_timer` stands for.
fn rnr_wait(code: u32) -> Duration {
    let code = if code == 0 { 32 } else { code };
    Duration::from_micros(if code % 2 == 0 { 10 } else { 15 } << (code / 2))
}

/// When each link's send was first seen to have failed, if within `WATCH`.
fn times_to_give_up(links: &[Link<'_>]) -> Probed<Vec<Option<Duration>>> {
    let transfers: Vec<_> = links.iter().map(|link| link.stage(Message::new(SEND, 8))).collect();
    let mut starts = Vec::new();
    for transfer in &transfers {
        starts.push(Instant::now());
        transfer.post()?;
    }
    let mut times = vec![None; links.len()];
    until(WATCH, || {
        for ((link, start), time) in links.iter().zip(&starts).zip(&mut times) {
            if link.near.sent.next(Duration::ZERO)?.is_some() {
                *time = Some(start.elapsed());
            }
        }
        Ok(times.iter().all(Option::is_some))
    })?;
    Ok(times)
}

/// `connect` gives a link on which a send cannot succeed, and `due` the least time that it takes.
fn not_too_soon<'a>(
    plan: &Plan<'a>,
    sweep: &mut Sweep,
    (timer, codes): (Attribute, &[u32]),
    connect: impl Fn(u32) -> Probed<Link<'a>>,
    due: impl Fn(u32) -> Duration,
) -> Probed<()> {
    plan.open()?;
    for some in codes.chunks((plan.limit(|limits| limits.qps) as usize / 4).max(1)) {
        let links = some.iter().map(|&code| connect(code)).collect::<Probed<Vec<_>>>()?;
        let times = times_to_give_up(&links)?;
        drop(links);
        for (&code, mut time) in some.iter().zip(times) {
            sweep.case(format_args!("{timer} {code}"), |_| {
                let is_early = |time: &Duration| *time < due(code).mul_f64(0.7);
                for _ in 1..TRIES {
                    if time.as_ref().is_some_and(is_early) {
                        time = times_to_give_up(&[connect(code)?])?[0];
                    }
                }
                let Some(time) = time.filter(is_early) else { return Ok(()) };
                let due =
                    if code == 0 && timer == Attribute::Timeout { None } else { Some(due(code)) };
                let due = due.map_or("never".into(), |due| format!("no sooner than {due:.1?}"));
                Err(Finding::fail(format!("the send gave up after {time:.1?}; expected {due}")))
            })?;
        }
    }
    Ok(())
}

pub(super) fn rnr(context: &ProbeContext) -> Probed {
    let claim = "a send with one RNR retry waited as long as its receiver's min_rnr_timer";
    in_modes(context, classic(&[Rc]), claim, |plan, sweep| {
        let plan = Plan { depth: 1, ..plan.by_hand()? };
        let connect = |code| {
            let link = plan.unconnected()?;
            link.near.set(Attribute::RnrTimer, 1);
            link.far.set(Attribute::RnrTimer, code);
            link.near.set(Attribute::RnrRetry, 1);
            link.reconnect().map(|()| link)
        };
        let codes: Vec<_> = (22..32).chain([0]).collect();
        not_too_soon(&plan, sweep, (Attribute::RnrTimer, &codes), connect, rnr_wait)
    })
}

pub(super) fn acknowledgement(context: &ProbeContext) -> Probed {
    let claim = "a send with one retry waited twice for as long as its timeout";
    in_modes(context, classic(&[Rc]), claim, |plan, sweep| {
        let plan = Plan { depth: 1, ..plan.by_hand()? };
        let connect = |code| {
            let link = plan.unconnected()?;
            link.near.set(Attribute::Timeout, code);
            link.near.set(Attribute::RetryCount, 1);
            link.near.restart_in(QpState::RTS)?;
            link.far.restart_in(QpState::INIT).map(|()| link)
        };
        let due = |code: u32| Duration::from_nanos(2 * (4096 << if code == 0 { 40 } else { code }));
        let codes = [12, 13, 14, 16, 19, 20, 21, 24, 31, 0];
        not_too_soon(&plan, sweep, (Attribute::Timeout, &codes), connect, due)
    })
}

/// The count is of retries in a row, so each success gives the next message all of them again.
pub(super) fn reload(context: &ProbeContext) -> Probed {
    const TIMER: u32 = 24;
    const MESSAGES: u32 = 3;
    let claim = "each of several messages had the whole of rnr_retry";
    in_modes(context, classic(&[Rc]), claim, |plan, sweep| {
        let link = plan.by_hand()?.open()?;
        link.near.set(Attribute::RnrRetry, 1);
        // On a busy host a receive can come too late, and then the retries are made slower.
        for timer in [TIMER, TIMER + 4, 0] {
            link.far.set(Attribute::RnrTimer, timer);
            link.reconnect()?;
            let mut was_in_time = true;
            for number in 1..=MESSAGES {
                if was_in_time {
                    sweep.case(format_args!("message {number} to wait for a receive"), |_| {
                        was_in_time = waits_once(&link, rnr_wait(timer))?;
                        Ok(())
                    })?;
                }
            }
            if was_in_time {
                return Ok(());
            }
        }
        Err(Finding::skip("this host was too busy"))
    })
}

/// False if the receive was posted too late for the outcome to mean anything.
fn waits_once(link: &Link<'_>, wait: Duration) -> Probed<bool> {
    let (transfer, start) = (link.stage(Message::new(SEND, 8)), Instant::now());
    transfer.post()?;
    link.far.received.stay_empty(SETTLE / 2)?;
    transfer.post_receive()?;
    if start.elapsed() > wait / 2 {
        return Ok(false);
    }
    require!(link.near.sent.has_entry(link.near.context.timeout)?, "it was not sent again");
    transfer.finish().map(|()| true)
}
