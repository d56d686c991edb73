//! Finding the most that `ibv_create_qp` grants. No attribute tells.

use common::host::diagnose::largest;
use common::probe::{Finding, ProbeContext, Probed};
use common::verbs::{self, Capacity, Qp, Transport};

use crate::calls::Calls;
use crate::options::{Case, MOST_BYTES};

const DEPTH: u32 = 100;

pub(crate) struct Grant {
    pub(crate) calls: Calls,
    pub(crate) asked: Capacity,
    pub(crate) returned: Capacity,
    queried: Option<Capacity>,
    /// A request that succeeded with less than it asked for, and what it got.
    clamped: Option<(u32, u32)>,
}

fn capacity(context: &ProbeContext, inline: u32) -> Capacity {
    let depth = DEPTH.min(context.port.device.limits.queue_depth);
    Capacity { sends: depth, receives: depth, send_sges: 1, inline }
}

/// The kinds of queue pair that the device has for `case`, or a SKIP if it lacks the transport.
pub(crate) fn kinds(context: &ProbeContext, case: Case) -> Probed<Vec<Calls>> {
    if context.is_iwarp() && case.transport != Transport::Rc {
        return Err(Finding::skip("iWARP has only RC"));
    }
    if context.has_srd() != (case.transport == Transport::Srd) && case.transport != Transport::Ud {
        return Err(Finding::skip(format!("the device has no {}", case.transport)));
    }
    let queue = context.queue(1, None)?;
    let make = |calls: Calls| Qp::new(&calls.spec(context, case, capacity(context, 0), &queue));
    make(Calls::Classic).map_err(|error| missing(case.transport, error))?;
    for extended in [true, false].map(|has_immediates| Calls::Extended { has_immediates }) {
        match make(extended) {
            Ok(qp) if qp.has_extended_calls() => return Ok(vec![Calls::Classic, extended]),
            Err(error) if !error.declines_feature() => return Err(error.into()),
            _ => {}
        }
    }
    Ok(vec![Calls::Classic])
}

/// The grant for `wanted`, or else for the largest request that is met in full.
pub(crate) fn find(
    context: &ProbeContext,
    case: Case,
    calls: Calls,
    wanted: Option<u32>,
) -> Probed<Grant> {
    let queue = context.queue(1, None)?;
    let ask = |inline| Qp::new(&calls.spec(context, case, capacity(context, inline), &queue));
    let granted = |inline| Some(ask(inline).ok()?.granted().inline);
    let most = || largest(0, MOST_BYTES + 1, |inline| granted(inline) >= Some(inline)).unwrap_or(0);
    let inline = wanted.unwrap_or_else(most);
    let qp = ask(inline).map_err(|error| match wanted {
        Some(_) => Finding::skip(format!("-I {inline}: {error}; the most granted is {}", most())),
        None => error.into(),
    })?;
    let larger = if wanted.is_some() { &[inline][..] } else { &[inline + 1, MOST_BYTES] };
    let short = |&asked: &u32| Some((asked, granted(asked).filter(|&got| got < asked)?));
    Ok(Grant {
        calls,
        asked: capacity(context, inline),
        returned: qp.granted(),
        queried: qp.query().ok().map(|queried| queried.capacity),
        clamped: larger.iter().find_map(short),
    })
}

fn missing(transport: Transport, error: verbs::Error) -> Finding {
    if transport != Transport::Rc && error.declines_feature() {
        return Finding::skip(format!("the device has no {transport}: {error}"));
    }
    error.into()
}

impl Grant {
    /// Where creation succeeded with less than the request, which ibv_create_qp(3) rules out.
    pub(crate) fn shortfall(&self) -> Option<String> {
        let (asked, got) = (self.asked, self.returned);
        if let Some((asked, got)) = self.clamped {
            return Some(format!("a request for {asked} succeeded but was granted {got}"));
        }
        (got.sends < asked.sends
            || got.receives < asked.receives
            || got.send_sges < asked.send_sges)
            .then(|| format!("a request for {asked} succeeded but was granted {got}"))
    }

    /// Adds the capabilities as they were asked for, returned and queried.
    pub(crate) fn describe(&self, finding: Finding) -> Finding {
        let three = |field: fn(Capacity) -> u32| {
            let queried = self.queried.map_or("-".into(), |queried| field(queried).to_string());
            format!("{}/{}/{queried}", field(self.asked), field(self.returned))
        };
        let (inline, sends) = (three(|it| it.inline), three(|it| it.sends));
        let sges = three(|it| it.send_sges);
        let all = format!("asked/returned/queried: inline {inline}, sends {sends}, SGEs {sges}");
        if self.queried.is_some_and(|queried| queried.inline != self.returned.inline) {
            return finding.noting(all);
        }
        finding.and(all)
    }
}
