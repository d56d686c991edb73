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
use crate::verbs::{self, BoundBatch, Completion, CompletionStatus, CpuByte, CqPoller, LoopCall};
use crate::{Result, os};

/// The most round trips between two looks at the watchdog's requests.
const ROUNDS: u64 = 64;

/// Why a series ended early.
enum EarlyEnd {
    /// The time is up, or the watchdog or the peer has something to say.
    Request,
    /// A poll found a completion, but not one that was due.
    Surprise,
    /// A poll for one completion returned this.
    BadCount(i32),
    Refused(verbs::Error),
}

/// All that a series touches, looked up once.
struct Series<'a> {
    cq: CqPoller<'a>,
    request: BoundBatch<'a>,
    status: &'a WorkerStatus,
    /// The round trips that are left.
    rounds: u64,
    sends: Ids,
    /// The id of the burst's first message, and how many more may be posted now.
    first: u64,
    room: u64,
    receives: Ids,
    length: u32,
    /// The id of the receive that the burst's first message completed.
    first_receive: u64,
    /// The id of the receive whose message is answered next. It counts messages that use no
    /// receive all the same.
    awaited: u64,
    /// The bytes that carry a message's number, if any do: the one sent, and the one that lands.
    tag_bytes: Option<(CpuByte<'a>, CpuByte<'a>)>,
    /// The last number that landed.
    last_tag: u8,
    early_end: Option<EarlyEnd>,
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
    let (Ok(request), Some(sends)) =
        (sender.batch.bind(qp, sender.extended), sends.lone_ids(rounds))
    else {
        return Ok(0);
    };
    let depth = if signal == ArrivalSignal::Completion { 1 } else { sender.depth };
    let (receives, length, arrived) = match receiver {
        Some(receiver) => (receiver.accounts[0].ids(), receiver.length, receiver.arrived),
        None => (Ids::default(), 0, 0),
    };
    let first_receive = receives.due.wrapping_sub(arrived);
    let tag_bytes = match &lane.target {
        Some(target) if signal == ArrivalSignal::LastByte => {
            Some((sender.source.cpu_byte(state.sent_byte), target.cpu_byte(state.landed_byte)))
        }
        _ => None,
    };
    let mut series = Series {
        cq: cq.poller(),
        request,
        status: &worker.status,
        rounds,
        sends,
        first: sends.unposted.wrapping_sub(sender.posted),
        room: depth - (sends.unposted - sends.due),
        receives,
        length,
        first_receive,
        awaited: first_receive.wrapping_add(state.seen),
        tag_bytes,
        last_tag: state.last_tag,
        early_end: None,
    };
    series.run(signal, stopwatch, &mut worker.completions[0]);
    series.publish(signal);

    let finished = rounds - series.rounds;
    (state.seen, state.last_tag) = (series.seen(), series.last_tag);
    if let Some(receiver) = receiver {
        receiver.count_run(0, series.receives.due - receives.due);
    }
    let completed = series.sends.due - sends.due;
    let early_end = series.early_end;
    sender.count(finished, completed);
    match early_end {
        None | Some(EarlyEnd::Request) => {}
        Some(EarlyEnd::Surprise) => worker.account_for_surprise(0, 1)?,
        Some(EarlyEnd::BadCount(count)) => return Err(bad_count(count, 1, worker.outstanding())),
        Some(EarlyEnd::Refused(error)) => {
            return Err(post_refused(error, sender.posted - sender.completed, sender.depth));
        }
    }
    Ok(finished)
}

impl Series<'_> {
    /// Each arm gets a loop of its own, without the others' tests.
    /// Kept out of line, so that the loop has the registers to itself.
    #[inline(never)]
    fn run(
        &mut self,
        signal: ArrivalSignal,
        stopwatch: Option<&mut Stopwatch>,
        polled: &mut Completion,
    ) -> Option<()> {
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
    ) -> Option<()> {
        loop {
            self.status.call.enter(LoopCall::PollCq);
            let tag = self.await_message(signal, polled)?;
            while self.room == 0 {
                self.poll(signal, polled)?;
            }
            if let Some(stopwatch) = &mut stopwatch {
                let now = os::now_ns();
                if now >= stopwatch.pause_at {
                    return self.end(EarlyEnd::Request);
                }
                self.send(signal, tag, (self.sends.unposted + 1).wrapping_sub(self.first) as u8)?;
                stopwatch.lap(now);
            } else {
                self.send(signal, tag, tag)?;
            }
            self.rounds -= 1;
            if self.rounds == 0 {
                return Some(());
            }
        }
    }

    /// Gives the number that the message carries, if it is one that does.
    #[inline]
    fn await_message(&mut self, signal: ArrivalSignal, polled: &mut Completion) -> Option<u8> {
        while signal == ArrivalSignal::Receive && self.receives.due == self.awaited {
            self.poll(signal, polled)?;
        }
        let (ArrivalSignal::LastByte, Some((_, landed_byte))) = (signal, self.tag_bytes) else {
            return Some(0);
        };
        loop {
            match landed_byte.get() {
                tag if tag != self.last_tag => return Some(tag),
                // A poll that can find nothing would only delay the next look at the byte.
                _ if self.sends.due == self.sends.unposted => self.idle(signal)?,
                _ => self.poll(signal, polled)?,
            }
        }
    }

    #[inline]
    fn poll(&mut self, signal: ArrivalSignal, polled: &mut Completion) -> Option<()> {
        match self.cq.poll(slice::from_mut(polled)) {
            1 if polled.status() == CompletionStatus::SUCCESS => {}
            1 => return self.end(EarlyEnd::Surprise),
            0 => return self.idle(signal),
            count => return self.end(EarlyEnd::BadCount(count)),
        }
        let id = polled.id();
        if signal == ArrivalSignal::Receive
            && self.receives.is_due(id)
            && polled.bytes() == self.length
        {
            self.receives.due += 1;
        } else if self.sends.is_due(id) {
            self.sends.due += 1;
            self.room += 1;
        } else {
            return self.end(EarlyEnd::Surprise);
        }
        Some(())
    }

    /// Keeps the reason aside, so that the loop carries none in its registers.
    #[cold]
    fn end(&mut self, reason: EarlyEnd) -> Option<()> {
        self.early_end = Some(reason);
        None
    }

    /// How many of the peer's messages were answered.
    #[inline]
    fn seen(&self) -> u64 {
        self.awaited.wrapping_sub(self.first_receive)
    }

    /// Tells the watchdog how far the series has come.
    #[inline]
    fn publish(&self, signal: ArrivalSignal) {
        if signal == ArrivalSignal::Completion {
            self.status.completed.store(self.sends.due.wrapping_sub(self.first), Relaxed);
        } else {
            self.status.arrived.store(self.seen(), Relaxed);
        }
    }

    /// Nothing has come yet, so there is time for the watchdog.
    #[inline]
    fn idle(&mut self, signal: ArrivalSignal) -> Option<()> {
        self.publish(signal);
        let called = self.status.has_request() || self.status.expects_at_most(self.seen());
        if called { self.end(EarlyEnd::Request) } else { Some(()) }
    }

    /// Follows the message that was numbered `landed` with one numbered `tag`.
    #[inline]
    fn send(&mut self, signal: ArrivalSignal, landed: u8, tag: u8) -> Option<()> {
        if let (ArrivalSignal::LastByte, Some((sent_byte, _))) = (signal, self.tag_bytes) {
            sent_byte.set(tag);
            self.last_tag = landed;
        }
        self.status.call.enter(LoopCall::PostSend);
        if let Err(error) = self.request.post_lone(self.sends.unposted) {
            return self.end(EarlyEnd::Refused(error));
        }
        self.sends.unposted += 1;
        self.room -= 1;
        if signal != ArrivalSignal::Completion {
            self.awaited += 1;
        }
        Some(())
    }
}
