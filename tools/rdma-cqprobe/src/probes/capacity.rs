//! How much a CQ holds, and what happens beyond that.

use std::time::Duration;

use common::probe::{Finding, ProbeContext, Probed, Queue, SETTLE, step, until};
use common::require;
use common::verbs::{Completion, CompletionStatus, Op, Refused};

use crate::ledger;
use crate::link::{Ids, Link, Shape, depth_or, needs_rc};
use crate::options::Options;

const NO_EVENT: &str = "has no event for an overrun";

/// A CQ holds what was asked for, and what `cq->cqe` reports (ibv_create_cq(3)).
pub(super) fn capacity(context: &ProbeContext, options: &Options) -> Probed {
    let (mut asked, mut held, mut understated) = (Vec::new(), Vec::new(), None);
    for depth in options.cq_depth.map_or(vec![1, 16, 64, 100], |depth| vec![depth]) {
        let queue = context.queue(depth, None)?;
        let reported = queue.cq.depth();
        let count = depth.max(reported);
        let circumstances = format!("a CQ asked for {depth} and reporting {reported}");
        must_hold(context, queue, count, 0).map_err(|found| found.under(&circumstances))?;
        asked.push(depth.to_string());
        held.push(count.to_string());
        understated = understated.or((reported < depth).then_some(circumstances));
    }
    let (asked, held) = (asked.join(", "), held.join(", "));
    let finding = Finding::pass(format!("CQs asked for {asked} held {held} completions"));
    Ok(understated.iter().fold(finding, |all, cq| all.noting(format!("{cq} held the request"))))
}

/// An overrun raises IBV_EVENT_CQ_ERR (ibv_poll_cq(3)).
pub(super) fn overrun(context: &ProbeContext, options: &Options) -> Probed {
    needs_rc(context, NO_EVENT)?;
    let queue = context.queue(options.cq_depth.unwrap_or(16), None)?;
    let depth = queue.cq.depth().max(options.cq_depth.unwrap_or(16));
    let circumstances = format!("{} completions into a CQ of {depth}", 4 * depth);
    Ok(match fill(context, queue, 4 * depth, 0).map_err(|found| found.under(&circumstances))? {
        Filled::Overran => Finding::pass(format!("{circumstances} raised IBV_EVENT_CQ_ERR")),
        Filled::Held => Finding::note(format!("{circumstances} all came back: no overrun")),
    })
}

/// A CQ that serves both of a queue pair's queues needs room for the sum of their depths.
pub(super) fn duplex(context: &ProbeContext, options: &Options) -> Probed {
    let sends = depth_or(context, options.tx_depth, 128);
    let receives = depth_or(context, options.rx_depth, 31);
    let (sum, small) = (sends + receives, options.cq_depth.unwrap_or(receives));
    let load = format!("{sends} sends and {receives} receives");
    let on = |depth| move |found: Finding| found.under(format!("{sum} into a CQ of {depth}"));
    must_hold(context, context.queue(sum, None)?, sends, receives).map_err(on(sum))?;
    let queue = context.queue(small, None)?;
    let reported = queue.cq.depth();
    let sized = format!("a CQ asked for {small} (reporting {reported})");
    let filled = if sum <= small.max(reported) {
        must_hold(context, queue, sends, receives).map(|()| Filled::Held)
    } else if let Err(untried) = needs_rc(context, NO_EVENT) {
        let held = Finding::pass(format!("a CQ asked for their sum, {sum}, held {load}"));
        return Ok(held.and(format!("left out: {}", untried.detail)));
    } else {
        fill(context, queue, sends, receives)
    };
    let finding = match filled.map_err(on(small))? {
        Filled::Overran => Finding::pass(format!("{load} overran {sized}")),
        Filled::Held if small >= sum => Finding::pass(format!("{load} fitted {sized}")),
        Filled::Held => Finding::note(format!("{load} fitted {sized}, which was not promised")),
    };
    Ok(finding.and(format!("one asked for their sum, {sum}, held them")))
}

fn must_hold(context: &ProbeContext, queue: Queue, sends: u32, receives: u32) -> Probed<()> {
    let held = matches!(fill(context, queue, sends, receives)?, Filled::Held);
    require!(held, "it overran; expected it to hold {} completions", sends + receives);
    Ok(())
}

enum Filled {
    Held,
    /// And said so.
    Overran,
}

/// Completes `sends` and `receives` on `queue` before it is first polled. The peers' own CQ
/// shows how far the work has got. It is a FAIL if completions are lost without an event.
fn fill(context: &ProbeContext, queue: Queue, sends: u32, receives: u32) -> Probed<Filled> {
    let total = (sends + receives) as usize;
    step(format_args!("{total} completions into a CQ of {}", queue.cq.depth()));
    while context.event()?.is_some() {}
    let mut flood = Flood::new(context, &queue, sends, receives)?;
    let refused = flood.post().err();
    let overran = || Ok(context.event()?.is_some_and(|event| event.is_cq_overrun()));
    let linger = if total > queue.cq.depth() as usize { context.grace() } else { SETTLE };
    let (mut witnessed, mut taken) = (Vec::new(), Vec::new());
    if take_unless(&mut flood.witnesses, &mut witnessed, total, context.timeout, overran)?
        || until(linger, overran)?
        || take_unless(&mut [queue], &mut taken, total, context.timeout, overran)?
    {
        return Ok(Filled::Overran);
    }
    refused.map_or(Ok(()), Err)?;
    let (came, ran) = (taken.len(), witnessed.len());
    require!(came >= ran, "{came} of {ran} completions came back, and no IBV_EVENT_CQ_ERR");
    ledger::all_have(&taken, CompletionStatus::SUCCESS)?;
    ledger::each_once(&taken, 1..=total as u64).map(|()| Filled::Held)
}

/// Polls until `count` have come or none has for `limit`, and says whether `stop` came first.
fn take_unless(
    queues: &mut [Queue],
    taken: &mut Vec<Completion>,
    count: usize,
    limit: Duration,
    stop: impl Fn() -> Probed<bool>,
) -> Probed<bool> {
    let (mut stopped, mut moving) = (false, true);
    while moving && !stopped && taken.len() < count {
        moving = until(limit, || {
            stopped = stop()?;
            let mut any = stopped;
            for queue in queues.iter_mut().filter(|_| !stopped) {
                any |= queue.poll_into(taken)?;
            }
            Ok(any)
        })?;
    }
    Ok(stopped)
}

/// Enough links for any number of completions, since a queue's slots are freed only by polling.
struct Flood {
    /// Each with the ids of its near end's sends and of its receives.
    links: Vec<(Link, Ids, Ids)>,
    witnesses: Vec<Queue>,
}

impl Flood {
    fn new(
        context: &ProbeContext,
        queue: &Queue,
        mut sends: u32,
        mut receives: u32,
    ) -> Probed<Self> {
        let (most, mut last) = (depth_or(context, None, 4096).max(1), 0);
        let mut flood = Self { links: Vec::new(), witnesses: Vec::new() };
        let mut ids = |count: u32| {
            last += u64::from(count);
            last + 1 - u64::from(count)..=last
        };
        while sends + receives > 0 {
            let shape = Shape { depth_back: receives.min(most), ..Shape::deep(sends.min(most)) };
            let witness = context.far().queue(shape.room(context), None)?;
            let link = shape.link(context, &queue.cq, &witness.cq)?;
            flood.links.push((link, ids(shape.depth), ids(shape.depth_back)));
            flood.witnesses.push(witness);
            (sends, receives) = (sends - shape.depth, receives - shape.depth_back);
        }
        Ok(flood)
    }

    /// An overrun can break the queue pairs while this is still posting.
    fn post(&self) -> Result<(), Refused> {
        self.links.iter().try_for_each(|(link, out, back)| {
            link.pair.far.post_receive(&link.receives(out.clone()))?;
            link.pair.near.post_receive(&link.near_receives(back.clone()))?;
            link.pair.near.post_send(&link.work(Op::Send, out.clone()))?;
            link.pair.far.post_send(&link.sends_back(back.clone()))
        })
    }
}
