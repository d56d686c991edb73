//! The table of probes. Each is a function that sets up, provokes, observes and judges.

mod capacity;
mod cost;
mod errors;
mod events;
mod full;
mod polling;

use common::probe::Probe;

use crate::options::Options;

pub(crate) static ALL: &[Probe<Options>] = &[
    Probe::with_options("capacity", capacity::capacity, &["--cq-depth"]),
    Probe::with_options("overrun", capacity::overrun, &["--cq-depth"]),
    Probe::with_options("duplex", capacity::duplex, &["--cq-depth", "--tx-depth", "--rx-depth"]),
    Probe::with_options("poll-count", polling::count, &["--outstanding", "--poll-batch"]),
    Probe::with_options("poll-empty", polling::empty, &["--outstanding", "--poll-batch"]),
    Probe::with_options("poll-order", polling::order, &["--outstanding", "--poll-batch"]),
    Probe::with_options("sq-overflow", full::send_queue, &["--tx-depth"]),
    Probe::with_options("rq-overflow", full::receive_queue, &["--rx-depth"]),
    Probe::with_options("srq-overflow", full::shared_queue, &["--rx-depth"]),
    Probe::with_options("unsignalled", full::unsignalled, &["--tx-depth"]),
    Probe::with_options("post-cost", cost::post, &["--tx-depth", "--rx-depth"]),
    Probe::with_options("rnr-forever", errors::rnr_forever, &["--outstanding"]),
    Probe::with_options("rnr-limit", errors::rnr_limit, &["--outstanding", "--rnr-retry"]),
    Probe::with_options("retry-limit", errors::retry_limit, &["--outstanding", "--retry-count"]),
    Probe::with_options("flush", errors::flush, &["--outstanding"]),
    Probe::with_options("event-once", events::once, &["--outstanding"]),
    Probe::with_options("event-race", events::race, &["--outstanding"]),
    Probe::with_options("event-nonblock", events::nonblocking, &[]),
    Probe::with_options("event-solicited", events::solicited, &[]),
    Probe::with_options("event-ack", events::acknowledgement, &[]),
];
