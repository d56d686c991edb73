//! The loops. They know queues and counters; they do not allocate, lock, format or call the
//! kernel, unless they sleep on events or have failed.
//!
//! A release is built for size, so what runs for each message is `#[inline(always)]`, and indexes
//! where an iterator would be left as a call. `scripts/bench instructions` shows what a change costs.

mod credits;
mod cruise;
mod explain;
mod gauge;
mod histogram;
mod latency;
mod ledger;
mod pacer;
mod pattern;
mod payload;
mod race;
mod receiver;
mod sender;
mod stream;
mod turns;
mod volley;
mod worker;

pub(super) use explain::{bad_count, broken, failed};
pub(super) use gauge::{Gauge, Window};
pub(super) use histogram::Histogram;
pub(super) use pacer::first_window;
pub(super) use pattern::Pattern;
pub(super) use worker::{Run, Worker};
