//! What posting costs.

use common::probe::{Finding, ProbeContext, Probed};
use common::verbs::{Op, Timed};

use crate::link::{Shape, depth_or, first};
use crate::options::Options;

/// The quickest of these is the one that other programs disturbed least.
const TRIES: u32 = 5;
const REFUSALS: u32 = 1000;

/// The time of one post, overflow check included, and of a refusal, which is little but the check.
pub(super) fn post(context: &ProbeContext, options: &Options) -> Probed {
    let sends = depth_or(context, options.tx_depth, 128);
    let receives = depth_or(context, options.rx_depth, 128);
    let [mut send, mut receive, mut refusal] = [None; 3];
    let mut op = Op::Write;
    for _ in 0..TRIES {
        let (link, ..) = Shape { depth_back: receives, ..Shape::deep(sends) }.open(context)?;
        op = link.one_sided()?;
        let (qp, span) = (&link.pair.near, link.near_receives(first(1))[0].1);
        keep_best(&mut receive, qp.time_receives(span, receives), receives, receives);
        // This fills whatever room rounding has added.
        qp.time_receives(span, 2 * qp.granted().receives + 64);
        keep_best(&mut refusal, qp.time_receives(span, REFUSALS), REFUSALS, 0);
        keep_best(&mut send, qp.time_sends(&link.work(op, first(1))[0], sends), sends, sends);
    }
    let show = |cost: Option<f64>, otherwise: &str| {
        cost.map_or(format!("unknown ({otherwise})"), |ns| format!("{ns:.1} ns"))
    };
    Ok(Finding::note(format!(
        "a receive {}, a refusal by a full receive queue {}, a {op} {}",
        show(receive, "refused"),
        show(refusal, "never refused"),
        show(send, "refused"),
    )))
}

/// A run counts only if as many of its posts were accepted as should have been.
fn keep_best(best: &mut Option<f64>, run: Timed, posts: u32, to_accept: u32) {
    if run.accepted == to_accept {
        let ns = run.elapsed.as_nanos() as f64 / f64::from(posts);
        *best = Some(best.map_or(ns, |best| best.min(ns)));
    }
}
