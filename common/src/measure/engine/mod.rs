//! Moving the messages: the engine takes a plan, and gives samples.
//!
//! Each thread has a [`Lane`] of queues and buffers that it shares with no other. The caller
//! connects the lanes, and then has the [`Engine`] run one burst after another. It learns what
//! happens from a [`BurstStatus`] and from [`Event`]s, so nothing here talks to the peer or prints.
//!
//! For each message the loops do not allocate, lock, format or call the kernel, unless they sleep
//! on events. They post prebuilt lists, and match every completion to its work in the `ledger`.
//! Each kind of loop has a general form, and a fast one for the common case, which hands anything
//! unusual back. `scripts/bench instructions` shows what a change costs.

mod arrival_check;
mod bandwidth;
mod bandwidth_fast;
mod burst_status;
mod credits;
mod describe;
mod histogram;
mod job;
mod lane;
mod latency;
mod latency_fast;
mod pacer;
mod patience;
mod payload;
mod peak;
mod ping_pong;
mod placement;
mod poll_room;
mod post_call_tuner;
mod qp_shape;
mod receiver;
mod sender;
mod threads;
mod window;
mod worker;
mod worker_status;

pub(super) use burst_status::{BurstStatus, Sample};
pub(super) use histogram::Histogram;
pub(super) use job::{Event, Job};
pub(super) use lane::{Lane, PeerLane, allocate};
pub(super) use pacer::first_window;
pub(super) use patience::BENEFIT_OF_THE_DOUBT;
pub(super) use placement::check_cpus;
pub(super) use qp_shape::QpShape;
pub(super) use threads::{Engine, QueueSettings};
