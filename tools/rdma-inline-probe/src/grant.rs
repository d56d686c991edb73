//! Finding the most that `ibv_create_qp` grants. No attribute tells.

use common::host::diagnose::largest;
use common::probe::{Finding, ProbeContext, Probed};
use common::verbs::{self, Capacity, Qp, QpSpec, Transport};

use crate::options::MOST_BYTES;

const DEPTH: u32 = 100;

pub(crate) struct Grant {
    pub(crate) asked: Capacity,
    pub(crate) returned: Capacity,
    queried: Option<Capacity>,
    /// A request that succeeded with less than it asked for, and what it got.
    clamped: Option<(u32, u32)>,
}

/// The grant for `wanted`, or else for the largest request that is met in full.
pub(crate) fn find(
    context: &ProbeContext,
    transport: Transport,
    wanted: Option<u32>,
) -> Probed<Grant> {
    if context.is_iwarp() && transport != Transport::Rc {
        return Err(Finding::skip("iWARP has only RC"));
    }
    let (queue, depth) =
        (context.queue(1, None)?, DEPTH.min(context.port.device.limits.queue_depth));
    let capacity = |inline| Capacity { sends: depth, receives: depth, send_sges: 1, inline };
    let ask =
        |inline| Qp::new(&QpSpec::new(&context.domain, transport, capacity(inline), &queue.cq));
    ask(0).map_err(|error| missing(transport, error))?;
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
        asked: capacity(inline),
        returned: qp.granted(),
        queried: qp.query().ok().map(|queried| queried.capacity),
        clamped: larger.iter().find_map(short),
    })
}

fn missing(transport: Transport, error: verbs::Error) -> Finding {
    if transport != Transport::Rc && (error.errno == libc::EINVAL || error.is_unsupported()) {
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
