//! What all the threads of a burst are given, and what they say.

use std::time::Duration;

use super::burst_status::BurstStatus;
use super::histogram::Histogram;
use crate::Failure;
use crate::measure::spec::{Burst, LongPath, Plan};

pub(crate) enum Event {
    /// Every thread's sends have completed.
    Drained,
    /// The latencies of an interval, and the messages sent since the burst began.
    Interval(Histogram, u64),
    /// The latencies since the last interval, at the end of the burst.
    LastLatencies(Histogram),
    /// One thread has finished.
    Finished,
    /// One thread has failed. It halts with its queues as they are, and is never heard of again.
    Failed(Failure),
}

pub(crate) struct Job<'a> {
    pub(crate) plan: &'a Plan,
    pub(crate) burst: Burst,
    pub(crate) status: &'a BurstStatus,
    pub(crate) long_path: Option<LongPath>,
    /// How long a message that may be lost is waited for, besides the time that its bytes take.
    pub(crate) loss_wait: Duration,
    /// The most that they take, as far as is known before one has been seen to cross.
    pub(crate) crossing_time: Duration,
    /// Any of the threads may call it, but none for each message.
    pub(crate) tell: &'a (dyn Fn(Event) + Sync),
}
