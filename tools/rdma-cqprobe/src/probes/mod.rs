//! The table of probes. Each is a function that sets up, provokes, observes and judges.

mod capacity;
mod cost;
mod errors;
mod events;
mod full;
mod polling;

use common::probe::{ProbeContext, Probed};

use crate::options::Options;

/// An `Ok` is a PASS or a NOTE.
type Run = fn(&ProbeContext, &Options) -> Probed;

pub(crate) struct Probe {
    pub(crate) name: &'static str,
    pub(crate) run: Run,
    /// The options that change what it does.
    pub(crate) options: &'static [&'static str],
}

const fn probe(name: &'static str, run: Run, options: &'static [&'static str]) -> Probe {
    Probe { name, run, options }
}

pub(crate) static ALL: [Probe; 20] = [
    probe("capacity", capacity::capacity, &["--cq-depth"]),
    probe("overrun", capacity::overrun, &["--cq-depth"]),
    probe("duplex", capacity::duplex, &["--cq-depth", "--tx-depth", "--rx-depth"]),
    probe("poll-count", polling::count, &["--outstanding", "--poll-batch"]),
    probe("poll-empty", polling::empty, &["--outstanding", "--poll-batch"]),
    probe("poll-order", polling::order, &["--outstanding", "--poll-batch"]),
    probe("sq-overflow", full::send_queue, &["--tx-depth"]),
    probe("rq-overflow", full::receive_queue, &["--rx-depth"]),
    probe("srq-overflow", full::shared_queue, &["--rx-depth"]),
    probe("unsignalled", full::unsignalled, &["--tx-depth"]),
    probe("post-cost", cost::post, &["--tx-depth", "--rx-depth"]),
    probe("rnr-forever", errors::rnr_forever, &["--outstanding"]),
    probe("rnr-limit", errors::rnr_limit, &["--outstanding", "--rnr-retry"]),
    probe("retry-limit", errors::retry_limit, &["--outstanding", "--retry-count"]),
    probe("flush", errors::flush, &["--outstanding"]),
    probe("event-once", events::once, &["--outstanding"]),
    probe("event-race", events::race, &["--outstanding"]),
    probe("event-nonblock", events::nonblocking, &[]),
    probe("event-solicited", events::solicited, &[]),
    probe("event-ack", events::acknowledgement, &[]),
];
