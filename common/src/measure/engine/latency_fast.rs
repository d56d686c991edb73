//! The latency loops' fast form, for round trips in which nothing is out of the ordinary.
//!
//! A series of them begins and ends with the next message awaited, so the general loop can take
//! over at any time. It polls one completion at a time, which spares the provider a look at the
//! next.

use std::slice;
use std::sync::atomic::Ordering::Relaxed;

use super::ping_pong::{ArrivalSignal, PingPongState, Stopwatch};
use super::worker::Worker;
use super::worker_status::WorkerStatus;
use crate::ledger::{Ids, bad_count, post_refused};
use crate::measure::spec::Plan;
use crate::verbs::{self, Completion, CompletionStatus, CpuByte, Cq, LoneRequest, LoopCall};
use crate::{Result, os};

/// The most round trips between two looks at the watchdog's requests.
const ROUNDS: u64 = 64;

/// Why a series ended early.
enum EarlyEnd {
    /// The time is up, or the watchdog or the peer has something to say.
    Request,
    /// A poll returned this, and not what was due.
    Polled(i32),
    Refused(verbs::Error),
}

/// All that a series touches, looked up once.
struct Series<'a> {
    cq: &'a Cq,
    request: LoneRequest<'a>,
    status: &'a WorkerStatus,
    /// The round trips that are left.
    rounds: u64,
    sends: Ids,
    /// The id of the burst's first message, and how many more may be posted now.
    first: u64,
    room: u64,
    receives: Ids,
    length: u32,
    /// The peer end's messages: those that have completed a receive, and those that were answered.
    arrived: u64,
    seen: u64,
    /// The bytes that carry a message's number, and the last number that landed.
    sent_byte: CpuByte<'a>,
    landed_byte: CpuByte<'a>,
    last_tag: u8,
}

/// `None` if every round trip of this burst needs the general loop.
pub(super) fn signal(worker: &Worker, plan: &Plan) -> Option<ArrivalSignal> {
    let spins = worker.lane.channel.is_none() && worker.lane.cqs.len() == 1;
    let is_plain =
        !plan.spec.may_lose_messages() && !plan.credits && worker.sender.as_ref()?.is_plain();
    if !spins || !is_plain {
        return None;
    }
    match &worker.receiver {
        Some(receiver) => receiver.is_plain().then_some(ArrivalSignal::Receive),
        None if plan.spec.is_ping_pong() => Some(ArrivalSignal::LastByte),
        None => Some(ArrivalSignal::Completion),
    }
}

/// Up to `most` times, awaits a message and sends the next. It gives the number that it sent.
/// The leader has a `stopwatch`. Refills come when a message has just left and there is time.
pub(super) fn run(
    worker: &mut Worker,
    state: &mut PingPongState,
    mut stopwatch: Option<&mut Stopwatch>,
    most: u64,
) -> Result<u64> {
    let Some(signal) = state.fast_signal else { return Ok(0) };
    let mut done = 0;
    loop {
        worker.refill()?;
        let stocked = worker.receiver.as_ref().map_or(ROUNDS, |receiver| receiver.until_refill());
        let rounds = stocked.min(most - done);
        if rounds == 0 || worker.status.has_request() {
            return Ok(done);
        }
        let finished = run_series(worker, signal, state, stopwatch.as_deref_mut(), rounds)?;
        done += finished;
        if finished < rounds {
            return Ok(done);
        }
    }
}

fn run_series(
    worker: &mut Worker,
    signal: ArrivalSignal,
    state: &mut PingPongState,
    stopwatch: Option<&mut Stopwatch>,
    rounds: u64,
) -> Result<u64> {
    let Worker { sender: Some(sender), receiver, lane, .. } = worker else { return Ok(0) };
    let ([qp, ..], [cq], [sends]) = (&*lane.qps, &*lane.cqs, &*sender.accounts) else {
        return Ok(0);
    };
    let (Some(request), Some(sends)) = (sender.batch.alone(qp), sends.lone_ids(rounds)) else {
        return Ok(0);
    };
    let depth = if signal == ArrivalSignal::Completion { 1 } else { sender.depth };
    let (receives, length, arrived) = match receiver {
        Some(receiver) => (receiver.accounts[0].ids(), receiver.length, receiver.arrived),
        None => (Ids::default(), 0, 0),
    };
    let mut series = Series {
        cq,
        request,
        status: &worker.status,
        rounds,
        sends,
        first: sends.unposted.wrapping_sub(sender.posted),
        room: depth - (sends.unposted - sends.due),
        receives,
        length,
        arrived,
        seen: state.seen,
        sent_byte: sender.source.cpu_byte(state.sent_byte),
        landed_byte: lane.target.as_ref().unwrap_or(&sender.source).cpu_byte(state.landed_byte),
        last_tag: state.last_tag,
    };
    let outcome = series.run(signal, stopwatch, &mut worker.completions[0]);

    let finished = rounds - series.rounds;
    (state.seen, state.last_tag) = (series.seen, series.last_tag);
    if let Some(receiver) = receiver {
        receiver.count_run(0, series.arrived - arrived);
    }
    let completed = series.sends.due - sends.due;
    sender.count(finished, completed);
    match outcome {
        Ok(()) | Err(EarlyEnd::Request) => {}
        Err(EarlyEnd::Polled(1)) => worker.account_for_surprise(0, 1)?,
        Err(EarlyEnd::Polled(count)) => return Err(bad_count(count, 1, worker.outstanding())),
        Err(EarlyEnd::Refused(error)) => {
            return Err(post_refused(error, sender.posted - sender.completed, sender.depth));
        }
    }
    Ok(finished)
}

impl Series<'_> {
    /// Each arm gets a loop of its own, without the others' tests.
    fn run(
        &mut self,
        signal: ArrivalSignal,
        stopwatch: Option<&mut Stopwatch>,
        polled: &mut Completion,
    ) -> Result<(), EarlyEnd> {
        match (signal, stopwatch) {
            (ArrivalSignal::Receive, Some(stopwatch)) => {
                self.rounds(ArrivalSignal::Receive, Some(stopwatch), polled)
            }
            (ArrivalSignal::Receive, None) => self.rounds(ArrivalSignal::Receive, None, polled),
            (ArrivalSignal::LastByte, stopwatch) => {
                self.rounds(ArrivalSignal::LastByte, stopwatch, polled)
            }
            (ArrivalSignal::Completion, stopwatch) => {
                self.rounds(ArrivalSignal::Completion, stopwatch, polled)
            }
        }
    }

    /// Inlined, so that `signal` and `stopwatch` are constants in each copy.
    #[inline(always)]
    fn rounds(
        &mut self,
        signal: ArrivalSignal,
        mut stopwatch: Option<&mut Stopwatch>,
        polled: &mut Completion,
    ) -> Result<(), EarlyEnd> {
        loop {
            self.status.call.enter(LoopCall::PollCq);
            let tag = self.await_message(signal, polled)?;
            while self.room == 0 {
                self.poll(signal, polled)?;
            }
            if let Some(stopwatch) = &mut stopwatch {
                let now = os::now_ns();
                if now >= stopwatch.pause_at {
                    return Err(EarlyEnd::Request);
                }
                self.send(signal, tag, (self.sends.unposted + 1).wrapping_sub(self.first) as u8)?;
                stopwatch.lap(now);
            } else {
                self.send(signal, tag, tag)?;
            }
            self.rounds -= 1;
            if self.rounds == 0 {
                return Ok(());
            }
        }
    }

    /// Gives the number that the message carries, if it is one that does.
    #[inline]
    fn await_message(
        &mut self,
        signal: ArrivalSignal,
        polled: &mut Completion,
    ) -> Result<u8, EarlyEnd> {
        while signal == ArrivalSignal::Receive && self.arrived == self.seen {
            self.poll(signal, polled)?;
        }
        if signal != ArrivalSignal::LastByte {
            return Ok(0);
        }
        loop {
            match self.landed_byte.get() {
                tag if tag != self.last_tag => return Ok(tag),
                // A poll that can find nothing would only delay the next look at the byte.
                _ if self.sends.due == self.sends.unposted => self.check_requests()?,
                _ => self.poll(signal, polled)?,
            }
        }
    }

    #[inline]
    fn poll(&mut self, signal: ArrivalSignal, polled: &mut Completion) -> Result<(), EarlyEnd> {
        let count = self.cq.poll(slice::from_mut(polled));
        if count != 1 || polled.status() != CompletionStatus::SUCCESS {
            return if count == 0 { self.check_requests() } else { Err(EarlyEnd::Polled(count)) };
        }
        let id = polled.id();
        if signal == ArrivalSignal::Receive
            && self.receives.is_due(id)
            && polled.bytes() == self.length
        {
            self.receives.due += 1;
            self.arrived += 1;
        } else if self.sends.is_due(id) {
            self.sends.due += 1;
            self.room += 1;
        } else {
            return Err(EarlyEnd::Polled(1));
        }
        Ok(())
    }

    #[inline]
    fn check_requests(&self) -> Result<(), EarlyEnd> {
        let called = self.status.has_request() || self.status.expects_at_most(self.seen);
        if called { Err(EarlyEnd::Request) } else { Ok(()) }
    }

    /// Follows the message that was numbered `landed` with one numbered `tag`.
    #[inline]
    fn send(&mut self, signal: ArrivalSignal, landed: u8, tag: u8) -> Result<(), EarlyEnd> {
        if signal == ArrivalSignal::LastByte {
            self.sent_byte.set(tag);
            self.last_tag = landed;
        }
        self.status.call.enter(LoopCall::PostSend);
        if let Err(error) = self.request.post(self.sends.unposted) {
            return Err(EarlyEnd::Refused(error));
        }
        self.sends.unposted += 1;
        self.room -= 1;
        if signal == ArrivalSignal::Completion {
            self.status.completed.store(self.sends.due.wrapping_sub(self.first), Relaxed);
        } else {
            self.seen += 1;
            self.status.arrived.store(self.seen, Relaxed);
        }
        Ok(())
    }
}
