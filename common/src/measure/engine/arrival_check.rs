//! Checking every byte of the messages that a receiver is told of.
//!
//! A message's pattern follows from its queue pair and its number. Where messages arrive in order,
//! that number is a count. Otherwise each brings its own as immediate data, and on a reliable
//! transport every number must then come exactly once.

use super::lane::Lane;
use crate::Result;
use crate::ledger::{AnyOrder, Fault, unsound};
use crate::measure::spec::Plan;
use crate::pattern::{Pattern, wrong_data};
use crate::verbs::{Completion, Memory, Qp};

pub(super) struct ArrivalCheck {
    pub(super) size: u32,
    header: usize,
    immediate: bool,
    may_lose: bool,
    first_stream: u32,
    /// For each receiving queue pair: its number, its stream, and its next message.
    queues: Vec<(u32, u32, u32)>,
    /// The numbers that have come on each stream, if all must come but in no order.
    numbers: Vec<AnyOrder>,
}

/// Which message has arrived.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    stream: u32,
    pub(super) label: u32,
    /// Its place among all of its queue pair's, if that is not simply the next.
    pub(super) number: Option<u64>,
}

impl ArrivalCheck {
    /// `qps` are the lane's receiving queue pairs, each of `depth`.
    pub(super) fn new(plan: &Plan, lane: &Lane, qps: &[Qp], depth: u32) -> Self {
        let stream = |index| if plan.spec.multicast.is_some() { 0 } else { index };
        let mut queues: Vec<_> =
            (0..).zip(qps).map(|(index, qp)| (qp.number(), stream(index), 0)).collect();
        queues.sort_by_key(|queue| queue.0);
        let (transport, mut numbers) = (plan.spec.transport, Vec::new());
        if transport.is_reliable() && !transport.is_ordered() {
            numbers.extend(qps.iter().map(|_| AnyOrder::new(0, depth.into(), true)));
        }
        Self {
            size: 0,
            header: plan.header() as usize,
            immediate: plan.immediate,
            may_lose: plan.spec.may_lose_messages(),
            first_stream: lane.streams.1,
            queues,
            numbers,
        }
    }

    pub(super) fn identify(&mut self, completion: &Completion) -> Result<Arrival> {
        let found = self.queues.binary_search_by_key(&completion.qp_number(), |queue| queue.0);
        let (_, stream, next) =
            &mut self.queues[found.map_err(|_| unsound(Fault::Unknown, completion.id()))?];
        let (stream, due) = (*stream, std::mem::replace(next, next.wrapping_add(1)));
        let (label, number) = match (completion.immediate(), self.numbers.get_mut(stream as usize))
        {
            _ if !self.immediate => (due, None),
            (Some(label), Some(numbers)) => (label, Some(note(numbers, label)?)),
            (Some(label), None) if self.may_lose || label == due => (label, None),
            (other, _) => {
                let cause = format!("message {due} came with the immediate data {other:?}");
                return Err(wrong_data(cause));
            }
        };
        Ok(Arrival { stream, label, number })
    }

    /// `offset` is where the message's receive begins in `target`.
    pub(super) fn check(&self, arrival: Arrival, target: &Memory, offset: usize) -> Result<()> {
        let pattern =
            Pattern { stream: self.first_stream + arrival.stream, message: arrival.label };
        pattern.check(target, offset + self.header, self.size)
    }

    /// How many of a queue pair's messages have come without a gap, if there can be gaps.
    pub(super) fn gapless(&self, queue: usize) -> Option<u64> {
        self.numbers.get(queue).map(AnyOrder::done)
    }
}

fn note(numbers: &mut AnyOrder, label: u32) -> Result<u64> {
    let number = numbers.widen(label);
    match numbers.note(number, u64::MAX) {
        Ok(()) => Ok(number),
        Err(Fault::Repeated) => Err(wrong_data(format!("message {label} arrived twice"))),
        Err(_) => Err(wrong_data(format!(
            "a message came with the number {label}, while {} had yet to arrive",
            numbers.done() as u32
        ))),
    }
}
