//! Work queues that are full.

use common::probe::{Finding, ProbeContext, Probed, Queue, SETTLE, until};
use common::require;
use common::verbs::{Op, Refused, Span};

use super::polling::batches;
use crate::ledger::{collect, nothing_more};
use crate::link::{Link, Shape, depth_or, first, needs_rc};
use crate::options::Options;

const DEPTH: u32 = 16;

/// A full send queue refuses, `bad_wr` says where, and all before it runs (ibv_post_send(3)).
pub(super) fn send_queue(context: &ProbeContext, options: &Options) -> Probed {
    let asked = depth_or(context, options.tx_depth, DEPTH);
    let (link, mut sent, mut received) = Shape::deep(asked).open(context)?;
    let (qp, op) = (&link.pair.near, link.one_sided()?);
    let post = |count| {
        let work = link.work(op, first(count));
        if !context.has_srd() {
            return qp.post_send(&work);
        }
        // SRD takes a list whole or not at all, and frees no slot before it is polled.
        work.chunks(1).enumerate().try_for_each(|(at, one)| {
            qp.post_send(one).map_err(|refused| Refused { at: Some(at), ..refused })
        })
    };
    let overflow = Overflow::provoke(asked, link.pair.near.granted().sends, link.room, post)?;
    overflow.judge(|| {
        collect(&mut sent, first(overflow.accepted))?;
        let marker = overflow.marker();
        link.post_far_receives(marker..=marker)?;
        link.post(Op::Send, marker..=marker)?;
        collect(&mut sent, marker..=marker)?;
        collect(&mut received, marker..=marker)?;
        for id in first(overflow.offered) {
            let (found, due) =
                (link.arrived(op, id), if id <= overflow.accepted.into() { id } else { 0 });
            require!(found == due, "{op} {id} left {found} in memory; expected {due}");
        }
        Ok(())
    })
}

/// The same for a receive queue (ibv_post_recv(3)).
pub(super) fn receive_queue(context: &ProbeContext, options: &Options) -> Probed {
    let asked = depth_or(context, options.rx_depth, DEPTH);
    let (link, sent, received) = Shape::deep(asked).open(context)?;
    let far = &link.pair.far;
    let depths = (asked, far.granted().receives);
    overflow_receives(&link, (sent, received), depths, |list| far.post_receive(list))
}

/// The same for a shared receive queue (ibv_post_srq_recv(3)).
pub(super) fn shared_queue(context: &ProbeContext, options: &Options) -> Probed {
    let limit = context.far().port.device.limits.srq_depth;
    if limit == 0 {
        return Err(Finding::skip("the device has no shared receive queues"));
    }
    let asked = options.rx_depth.unwrap_or(DEPTH.min(limit));
    let srq = context.far().shared_queue(asked)?;
    let (link, sent, received) =
        Shape { srq: Some(srq.clone()), ..Shape::deep(asked) }.open(context)?;
    overflow_receives(&link, (sent, received), (asked, srq.depth()), |list| srq.post_receive(list))
}

fn overflow_receives(
    link: &Link,
    (mut sent, mut received): (Queue, Queue),
    (asked, granted): (u32, u32),
    post: impl Fn(&[(u64, Span<'_>)]) -> Result<(), Refused>,
) -> Probed {
    let offer = |count| post(&link.receives(first(count)));
    let overflow = Overflow::provoke(asked, granted, link.room, offer)?;
    overflow.judge(|| {
        for id in first(overflow.accepted) {
            link.post(Op::Send, id..=id)?;
            collect(&mut sent, id..=id)
                .map_err(|it| it.under(format!("sending to receive {id}")))?;
        }
        collect(&mut received, first(overflow.accepted))?;
        let marker = overflow.marker();
        post(&link.receives(marker..=marker))?;
        link.post(Op::Send, marker..=marker)?;
        collect(&mut received, marker..=marker).map(drop)
    })
}

/// What an empty queue made of one list that was too long. A software queue would drain between
/// separate posts.
struct Overflow {
    granted: u32,
    offered: u32,
    /// Going by `bad_wr`.
    accepted: u32,
    code: Option<i32>,
}

impl Overflow {
    fn provoke(
        asked: u32,
        granted: u32,
        room: u32,
        post: impl FnOnce(u32) -> Result<(), Refused>,
    ) -> Probed<Self> {
        require!(granted >= asked, "a depth of {asked} was asked for, and {granted} granted");
        let offered = (2 * granted + 64).min(room - 1);
        if offered <= granted {
            return Err(Finding::skip(format!("no CQ is large enough for a depth of {granted}")));
        }
        let Err(Refused { verb, code, at }) = post(offered) else {
            return Ok(Self { granted, offered, accepted: offered, code: None });
        };
        let refusal = format!("{verb} returned {code} for {offered} requests");
        let Some(accepted) = at.map(|at| at as u32) else {
            return Err(Finding::fail(format!("{refusal}, and bad_wr points at none of them")));
        };
        let place = accepted + 1;
        require!(accepted >= granted, "{refusal} with bad_wr at {place}, in a queue of {granted}");
        Ok(Self { granted, offered, accepted, code: Some(code) })
    }

    /// The id of a request that follows the list, and so completes after any that wrongly ran.
    fn marker(&self) -> u64 {
        u64::from(self.offered) + 1
    }

    fn judge(&self, only_the_accepted_run: impl FnOnce() -> Probed<()>) -> Probed {
        let Self { granted, offered, accepted, code } = *self;
        let took = format!("a queue of {granted} took {accepted} of {offered} requests");
        only_the_accepted_run().map_err(|found| found.under(&took))?;
        let Some(code) = code else {
            return Ok(Finding::note(format!("{took} and lost none: no overflow check was seen")));
        };
        let mut finding = Finding::pass(format!("{took}, refused the rest ({code}) and lost none"));
        if accepted > granted {
            finding = finding.noting("it holds more than was granted");
        }
        if code != libc::ENOMEM {
            finding = finding.noting(format!("the usual code is ENOMEM ({})", libc::ENOMEM));
        }
        Ok(finding)
    }
}

/// Unsignalled requests give no completion (ibv_create_qp(3)), and polling a later signalled one
/// frees their slots (the IB specification).
pub(super) fn unsignalled(context: &ProbeContext, options: &Options) -> Probed {
    const ROUNDS: u32 = 8;
    needs_rc(context, "takes no unsignalled work")?;
    let (link, mut sent, _far) =
        Shape::deep(depth_or(context, options.tx_depth, DEPTH)).open(context)?;
    let depth = link.pair.near.granted().sends;
    for (round, ids) in batches(ROUNDS, depth) {
        let (last, mut work) = (*ids.end(), link.work(Op::Write, ids));
        work.iter_mut().for_each(|work| work.signalled = work.id == last);
        let circumstances = format!("round {round} of {depth} writes, only the last signalled");
        (link.pair.near.post_send(&work).map_err(Finding::from))
            .and_then(|()| collect(&mut sent, last..=last))
            .map_err(|found| found.under(circumstances))?;
    }
    let stream = unsignalled_stream(&link, 2 * depth + 64)?;
    nothing_more(&mut sent)?;
    let each =
        format!("{ROUNDS} full queues of {depth}, each with 1 signalled, gave 1 completion each");
    Ok(Finding::pass(each).and(stream))
}

/// Adapters jam, and software devices do not. Either is allowed.
fn unsignalled_stream(link: &Link, length: u32) -> Probed<String> {
    let mut work = link.work(Op::Write, first(1));
    work[0].signalled = false;
    for posted in 0..length {
        if !until(SETTLE, || Ok(link.pair.near.post_send(&work).is_ok()))? {
            return Ok(format!("with none signalled the queue jammed after {posted}"));
        }
    }
    Ok(format!("with none signalled it took {length} and did not jam"))
}
