//! The table of probes, and the command line, which has no options of its own.
//!
//! A probe ends at its first FAIL. So where a driver is known to break a claim, that claim has a
//! probe to itself, and hides no other.

mod access;
mod bind;
mod bounds;
mod domains;
mod invalidate;
mod keys;
mod paging;
mod placement;
mod refusals;
mod registration;
mod reregistration;
mod translation;
mod windowing;
mod windows;

use common::probe::Probe;

use crate::way::{LOCAL, RECEIVES, REMOTE, Role, SINKS, SOURCES};

common::table_options! {
    /// Checks that each active port protects registered memory as the verbs contract requires.
    /// It needs no peer.
    #[argh(example = "rdma-memprobe -d mlx5_0", example = "rdma-memprobe -v bounds-write")]
    pub(crate) struct Options {}
}

pub(crate) static ALL: &[Probe<Options>] = &[
    Probe::new("control", placement::control),
    Probe::new("alignment", placement::alignment),
    Probe::new("large", placement::large),
    Probe::new("many", placement::many),
    Probe::new("register-flags", registration::flags),
    Probe::new("register-range", registration::range),
    Probe::new("register-read-only", registration::read_only),
    Probe::new("access-remote", |context| access::of_region(context, REMOTE)),
    Probe::new("access-local", |context| access::of_region(context, LOCAL)),
    Probe::new("access-qp", access::of_queue_pair),
    Probe::new("access-qp-change", access::changed),
    Probe::new("bounds-write", |context| {
        bounds::edges(context, &[Role::Write, Role::WriteImmediate])
    }),
    Probe::new("bounds-read", |context| bounds::edges(context, &[Role::Read])),
    Probe::new("bounds-atomic", |context| {
        bounds::edges(context, &[Role::FetchAdd, Role::CompareSwap])
    }),
    Probe::new("bounds-source", |context| bounds::edges(context, SOURCES)),
    Probe::new("bounds-sink", |context| bounds::edges(context, SINKS)),
    Probe::new("bounds-receive", |context| bounds::edges(context, RECEIVES)),
    Probe::new("wrap-address", bounds::far_addresses),
    Probe::new("wrap-length", bounds::huge_lengths),
    Probe::new("wrap-sum", bounds::wrapping_sums),
    Probe::new("empty-write", |context| {
        bounds::zero_length(context, &[Role::Write, Role::WriteImmediate])
    }),
    Probe::new("empty-read", |context| bounds::zero_length(context, &[Role::Read])),
    Probe::new("iova", translation::iova),
    Probe::new("zero-based", translation::zero_based),
    Probe::new("overlap", translation::overlap),
    Probe::new("key-remote", |context| keys::wrong(context, REMOTE)),
    Probe::new("key-local", |context| keys::wrong(context, LOCAL)),
    Probe::new("key-list", keys::lists),
    Probe::new("stale-remote", |context| keys::stale(context, REMOTE)),
    Probe::new("stale-local", |context| keys::stale(context, LOCAL)),
    Probe::new("stale-posted", keys::stale_once_posted),
    Probe::new("domain-remote", |context| domains::other(context, REMOTE)),
    Probe::new("domain-local", |context| domains::other(context, LOCAL)),
    Probe::new("domain-srq", domains::of_shared_queue),
    Probe::new("domain-busy", domains::busy),
    Probe::new("status-remote", refusals::status_at_requester),
    Probe::new("status-source", |context| refusals::local_status(context, SOURCES)),
    Probe::new("status-sink", |context| refusals::local_status(context, SINKS)),
    Probe::new("status-receive", |context| refusals::local_status(context, RECEIVES)),
    Probe::new("event-key", |context| refusals::event(context, refusals::OF_KEYS)),
    Probe::new("event-access", |context| refusals::event(context, refusals::OF_ACCESS)),
    Probe::new("refusal-sizes", refusals::at_any_size),
    Probe::new("refusal-stops", refusals::stops),
    Probe::new("rereg-access", reregistration::access),
    Probe::new("rereg-range", reregistration::range),
    Probe::new("rereg-domain", reregistration::domain),
    Probe::new("rereg-invalid", reregistration::invalid),
    Probe::new("window-access", windows::access),
    Probe::new("window-bounds", windows::inside_region),
    Probe::new("window-whole", windows::over_region),
    Probe::new("window-zero-based", windows::zero_based),
    Probe::new("window-key", windows::key),
    Probe::new("window-qp", windows::queue_pairs),
    Probe::new("window-region", windows::holds_region),
    Probe::new("bind-again", bind::again),
    Probe::new("bind-rights", bind::rights),
    Probe::new("bind-domain", bind::domains),
    Probe::new("bind-type", bind::of_types),
    Probe::new("bind-bounds", bind::bounds),
    Probe::new("bind-wrap", bind::wrapping),
    Probe::new("invalidate-local", invalidate::local),
    Probe::new("invalidate-send", invalidate::by_send),
    Probe::new("invalidate-report", invalidate::reported),
    Probe::new("invalidate-invalid", invalidate::invalid),
    Probe::new("invalidate-domain", invalidate::from_other_domain),
    Probe::new("invalidate-region", invalidate::of_region),
    Probe::new("odp-untouched", paging::untouched),
    Probe::new("odp-replaced", paging::replaced),
    Probe::new("odp-unmapped", paging::unmapped),
    Probe::new("odp-protection", paging::protection),
    Probe::new("odp-prefetch", paging::prefetch),
];
