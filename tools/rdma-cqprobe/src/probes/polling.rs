//! What polling returns. Every poll is into a poisoned array, which `Queue` checks.

use common::probe::{Finding, ProbeContext, Probed, Queue, step};
use common::record::Verdict;
use common::require;
use common::verbs::Op;

use crate::ledger::{collect, in_order, nothing_more};
use crate::link::{Ids, Link, MESSAGE, Shape, depth_or, first, needs_rc};
use crate::options::Options;

/// Each completion is returned exactly once, and never more than were asked for (ibv_poll_cq(3)).
pub(super) fn count(context: &ProbeContext, options: &Options) -> Probed {
    let outstanding = depth_or(context, options.outstanding, 4);
    let rounds = (8000 / outstanding).clamp(8, 2000);
    both_ways(context, outstanding, |link, sent, _| {
        for (round, ids) in batches(rounds, outstanding) {
            sent.batch = batch(options, round);
            link.post(link.one_sided()?, ids.clone())?;
            let circumstances = || format!("round {round}, {outstanding} outstanding");
            collect(sent, ids).map_err(|found| found.under(circumstances()))?;
        }
        nothing_more(sent)?;
        Ok(format!("{rounds} rounds of {outstanding} requests each completed exactly once"))
    })
}

/// Polling an empty CQ returns 0 at once, whether it is new or drained (ibv_poll_cq(3)).
pub(super) fn empty(context: &ProbeContext, options: &Options) -> Probed {
    const POLLS: u32 = 1000;
    let outstanding = depth_or(context, options.outstanding, 4);
    let stays_empty = |queue: &mut Queue, state: &str| {
        step(format_args!("polling a {state} CQ"));
        for poll in 0..POLLS {
            queue.batch = batch(options, poll);
            let count = queue.poll()?.len();
            require!(count == 0, "polling a {state} CQ returned {count}; expected 0");
        }
        step("");
        Ok(())
    };
    both_ways(context, outstanding, |link, sent, _| {
        stays_empty(sent, "new")?;
        link.post(link.one_sided()?, first(outstanding))?;
        collect(sent, first(outstanding))?;
        stays_empty(sent, "drained")?;
        Ok(format!("{POLLS} polls of a new CQ and {POLLS} of a drained one returned 0"))
    })
}

/// One queue completes in posting order, and RC delivers in that order (the IB specification).
pub(super) fn order(context: &ProbeContext, options: &Options) -> Probed {
    const ROUNDS: u32 = 8;
    needs_rc(context, "keeps no order")?;
    let outstanding = depth_or(context, options.outstanding, 64);
    both_ways(context, outstanding, |link, sent, received| {
        for (round, ids) in batches(ROUNDS, outstanding) {
            (sent.batch, received.batch) = (batch(options, round), batch(options, round));
            link.post_far_receives(ids.clone())?;
            link.post(Op::Send, ids.clone())?;
            in_order(&collect(sent, ids.clone())?)?;
            let receives = collect(received, ids)?;
            in_order(&receives)?;
            for (id, bytes) in receives.iter().map(|entry| (entry.id(), entry.bytes())) {
                let message = link.arrived(Op::Send, id);
                require!(message == id, "receive {id} holds message {message}; expected {id}");
                require!(bytes == MESSAGE, "receive {id} has byte_len {bytes}; expected {MESSAGE}");
            }
        }
        Ok(format!("{} sends and their receives completed in order", ROUNDS * outstanding))
    })
}

/// Each round's number, from 1, and its ids.
pub(super) fn batches(rounds: u32, each: u32) -> impl Iterator<Item = (u32, Ids)> {
    let each = u64::from(each);
    (1..=rounds)
        .map(move |round| (round, u64::from(round - 1) * each + 1..=u64::from(round) * each))
}

/// By default, in turn far more than is there, and less.
fn batch(options: &Options, round: u32) -> usize {
    options.poll_batch.unwrap_or([1, 128, 3, 128][round as usize % 4]) as usize
}

/// Runs `check` through `ibv_poll_cq`, and again through the extended calls if there are any.
fn both_ways(
    context: &ProbeContext,
    depth: u32,
    check: impl Fn(&Link, &mut Queue, &mut Queue) -> Probed<String>,
) -> Probed {
    let shape = Shape::deep(depth);
    let (link, mut near, mut far) = shape.open(context)?;
    let finding = Finding::pass(check(&link, &mut near, &mut far)?);
    let mut near = match context.extended_queue(shape.room(context)) {
        Err(missing) if missing.verdict == Verdict::Skip => {
            return Ok(finding.and("no extended CQ to try"));
        }
        made => made?,
    };
    let mut far = match context.far().extended_queue(shape.room(context)) {
        Err(missing) if missing.verdict == Verdict::Skip => {
            context.far().queue(shape.room(context), None)?
        }
        made => made?,
    };
    let link = shape.link(context, &near.cq, &far.cq)?;
    check(&link, &mut near, &mut far)
        .map_err(|found| found.under("ibv_poll_cq passes, but with ibv_start_poll"))?;
    Ok(finding.and("likewise with ibv_start_poll"))
}
