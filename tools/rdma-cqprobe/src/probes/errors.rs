//! Work that cannot succeed: retries, and the flush that follows an error. The claims are the
//! InfiniBand specification's.

use std::time::{Duration, Instant};

use common::probe::{Finding, ProbeContext, Probed, Queue, SETTLE};
use common::require;
use common::verbs::{Completion, CompletionStatus, Op, Refused, Retries};

use crate::event_cq::EventCq;
use crate::ledger::{all_have, collect, each_once, in_order, nothing_more};
use crate::link::{Ids, Link, Shape, depth_or, first, needs_rc};
use crate::options::Options;

const OUTSTANDING: u32 = 100;
const FOR_EVER: u8 = 7;
/// 4 ms, since nothing will answer. Adapters raise it to their own floor.
const SHORT_TIMEOUT: u8 = 10;

fn needs_retries(context: &ProbeContext) -> Probed<()> {
    needs_rc(context, "has no such retry counts")?;
    if context.is_iwarp() { Err(Finding::skip("iWARP has no retry counts")) } else { Ok(()) }
}

pub(super) fn with_rnr_retry(depth: u32, rnr_count: u8) -> Shape {
    Shape { retries: Retries { rnr_count, ..Retries::default() }, ..Shape::deep(depth) }
}

/// With `rnr_retry` 7 a send waits for a receive, however long that takes.
pub(super) fn rnr_forever(context: &ProbeContext, options: &Options) -> Probed {
    const CONTROLS: u32 = 3;
    needs_retries(context)?;
    let (count, start) = (depth_or(context, options.outstanding, OUTSTANDING), Instant::now());
    let (link, mut sent, mut received) = with_rnr_retry(count, FOR_EVER).open(context)?;
    link.post(Op::Send, first(count))?;
    // The clock is the device's own: the time that it takes to give up with a count of 6.
    for _ in 0..CONTROLS {
        let (control, mut failed, _far) = with_rnr_retry(1, 6).open(context)?;
        control.post(Op::Send, first(1))?;
        failed.take_within(1, context.grace() / CONTROLS)?;
    }
    let waiting = format!("with rnr_retry 7 and no receive, {count} sends");
    nothing_more(&mut sent).map_err(|found| found.under(&waiting))?;
    let waited = start.elapsed().as_millis();
    link.post_far_receives(first(count))?;
    (collect(&mut sent, first(count)).and_then(|_| collect(&mut received, first(count))))
        .map_err(|found| found.under("once receives were posted"))?;
    Ok(Finding::pass(format!(
        "{waiting} waited {waited} ms, and arrived once receives were posted"
    )))
}

/// With `rnr_retry` below 7 the first send fails and the rest are flushed.
pub(super) fn rnr_limit(context: &ProbeContext, options: &Options) -> Probed {
    needs_retries(context)?;
    match options.rnr_retry {
        Some(FOR_EVER) => Ok(rnr_forever(context, options)?.noting("7 means no limit")),
        Some(retries) => rnr_gives_up(context, options, retries),
        None => rnr_gives_up(context, options, 0)
            .and_then(|_| Ok(rnr_gives_up(context, options, 6)?.and("likewise with 0"))),
    }
}

fn rnr_gives_up(context: &ProbeContext, options: &Options, retries: u8) -> Probed {
    let count = depth_or(context, options.outstanding, OUTSTANDING);
    let (link, mut event_cq, _far) =
        EventCq::on_near_end(context, &with_rnr_retry(count, retries))?;
    event_cq.arm(false)?;
    let circumstances = format!("rnr_retry {retries} and no receive");
    let posted = post_doomed(&link, Op::Send, count)?;
    let taken = event_cq.queue.take(posted as usize)?;
    let failed = fails_then_flushes(taken, posted, CompletionStatus::RNR_RETRIES_EXCEEDED)
        .map_err(|found| found.under(&circumstances))?;
    let events = event_cq.count(SETTLE)?;
    Ok(Finding::pass(format!("{circumstances}: {failed}; events for one arming: {events}")))
}

/// Sending to a dead peer ends in an error. No manual page says whether 7 is a limit.
pub(super) fn retry_limit(context: &ProbeContext, options: &Options) -> Probed {
    needs_retries(context)?;
    let count = depth_or(context, options.outstanding, OUTSTANDING);
    let retries = options.retry_count.filter(|&retries| retries != FOR_EVER).unwrap_or(6);
    let (failed, time) = to_dead_peer(context, count, retries, context.timeout)?;
    let circumstances = format!("retry_cnt {retries} and a dead peer");
    let failed = failed.ok_or_else(|| {
        Finding::fail(format!("{circumstances}: 0 of {count} writes completed in {time:.1?}"))
    })?;
    let finding = Finding::pass(format!("{circumstances}: {failed} after {} ms", time.as_millis()));
    if options.retry_count == Some(retries) {
        return Ok(finding);
    }
    let wait = (4 * time).max(context.grace() / 2);
    Ok(match to_dead_peer(context, count, FOR_EVER, wait)? {
        (Some(_), time) => finding.and(format!("with 7, after {} ms", time.as_millis())),
        (None, time) => finding.noting(format!("with 7, none in {} ms", time.as_millis())),
    })
}

/// What came of writes that nothing answers, if anything did within `limit`, and the time taken.
fn to_dead_peer(
    context: &ProbeContext,
    count: u32,
    retries: u8,
    limit: Duration,
) -> Probed<(Option<String>, Duration)> {
    let mut shape = Shape::deep(count);
    (shape.retries.count, shape.retries.timeout) = (retries, SHORT_TIMEOUT);
    let (link, mut sent, _far) = shape.open(context)?;
    // A destroyed queue pair's number could pass to another program, which would get our packets.
    link.pair.far.fail()?;
    let start = Instant::now();
    let posted = post_doomed(&link, Op::Write, count)?;
    let mut taken = sent.take_within(1, limit)?;
    let time = start.elapsed();
    if taken.is_empty() {
        return Ok((None, time));
    }
    taken.extend(sent.take((posted as usize).saturating_sub(taken.len()))?);
    let failed = fails_then_flushes(taken, posted, CompletionStatus::RETRIES_EXCEEDED);
    Ok((Some(failed.map_err(|found| found.under(format!("retry_cnt {retries}")))?), time))
}

/// How many were accepted: the first may fail so soon that the rest are refused.
fn post_doomed(link: &Link, op: Op, count: u32) -> Probed<u32> {
    match link.pair.near.post_send(&link.work(op, first(count))) {
        Err(Refused { at: Some(at @ 1..), .. }) => Ok(at as u32),
        posted => Ok(posted.map(|()| count)?),
    }
}

fn fails_then_flushes(
    taken: Vec<Completion>,
    count: u32,
    culprit: CompletionStatus,
) -> Probed<String> {
    each_once(&taken, first(count))?;
    in_order(&taken)?;
    all_have(&taken[..1], culprit)?;
    all_have(&taken[1..], CompletionStatus::FLUSHED)?;
    Ok(format!("1 {culprit} and {} flushes", count - 1))
}

/// The error state flushes all outstanding work, signalled or not, and leaves no later work stuck.
pub(super) fn flush(context: &ProbeContext, options: &Options) -> Probed {
    needs_rc(context, "promises no flush")?;
    let count = depth_or(context, options.outstanding, 16);
    // Sends are held up by the lack of a receive, which would end an iWARP connection.
    let sends = if context.is_iwarp() { 0 } else { count };
    let (link, mut queue, _far) =
        Shape { depth_back: count, ..Shape::deep(count) }.open(context)?;
    let receives = u64::from(sends) + 1..=u64::from(sends + count);
    let mut work = link.work(Op::Send, first(sends));
    work.iter_mut().for_each(|work| work.signalled = work.id % 2 == 1);
    link.pair.near.post_receive(&link.near_receives(receives.clone()))?;
    link.pair.near.post_send(&work)?;
    nothing_more(&mut queue)?;
    link.pair.near.fail()?;
    let load = format!("{sends} sends ({} unsignalled) and {count} receives", sends / 2);
    flushed(&mut queue, first(sends), receives)
        .map_err(|found| found.under(format!("flushing {load}")))?;
    posted_late(context, &link, &mut queue, Finding::pass(format!("{load} were flushed in order")))
}

fn flushed(queue: &mut Queue, sends: Ids, receives: Ids) -> Probed<()> {
    let taken = queue.take(*receives.end() as usize)?;
    each_once(&taken, 1..=*receives.end())?;
    all_have(&taken, CompletionStatus::FLUSHED)?;
    let (sent, received): (Vec<_>, _) = taken.into_iter().partition(|it| sends.contains(&it.id()));
    in_order(&sent).and(in_order(&received))
}

/// The receive goes first, since some drivers flush it only when a send is posted.
fn posted_late(
    context: &ProbeContext,
    link: &Link,
    queue: &mut Queue,
    mut finding: Finding,
) -> Probed {
    let (qp, mut stuck) = (&link.pair.near, Vec::new());
    for (id, kind) in [(1, "receive"), (2, "send")] {
        let posted = match kind {
            "receive" => qp.post_receive(&link.near_receives(id..=id)),
            _ => qp.post_send(&link.work(Op::Send, id..=id)),
        };
        if let Err(Refused { code, .. }) = posted {
            finding = finding.noting(format!("a {kind} posted later was refused ({code})"));
            continue;
        }
        let mut taken = queue.take_within(1, context.grace())?;
        if !stuck.is_empty() {
            taken.extend(queue.take_within(1, SETTLE)?);
        }
        all_have(&taken, CompletionStatus::FLUSHED)?;
        if taken.iter().any(|entry| entry.id() == id) {
            finding = finding.and(format!("so was a {kind} posted later"));
        } else {
            stuck.push(kind);
        }
    }
    let (stuck, grace) = (stuck.join(" and a "), context.grace());
    let late = format!("earlier work was flushed, but a {stuck} posted in the error state");
    require!(stuck.is_empty(), "{late} got neither a refusal nor a completion in {grace:?}");
    Ok(finding)
}
