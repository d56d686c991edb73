//! The latency loops' short cut, for round trips in which nothing is out of the ordinary.
//!
//! A volley begins and ends with the next message awaited, so the general loop can take over at
//! any time. It polls one completion at a time, which spares the provider a look at the next.

use std::slice;
use std::sync::atomic::Ordering::Relaxed;

use super::explain::{bad_count, post_refused};
use super::gauge::{Call, Gauge};
use super::latency::{Rally, Stopwatch};
use super::ledger::Ids;
use super::worker::Worker;
use crate::measure::plan::Plan;
use crate::verbs::{self, Completion, Cq, LoneRequest, Memory, Outcome};
use crate::{Result, os};

/// The most round trips between two looks at the watcher's requests.
const ROUNDS: u64 = 64;

/// What shows that the far end's message has come.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cue {
    Receive,
    /// The last byte of the buffer changes.
    Byte,
    /// This end's read or atomic completes.
    Completion,
}

/// Why a volley ended early.
enum Halt {
    /// The time is up, or the watcher or the far end has something to say.
    Called,
    /// A poll returned this, and not what was due.
    Polled(i32),
    Refused(verbs::Error),
}

/// All that a volley touches, looked up once.
struct Volley<'a> {
    cq: &'a Cq,
    request: LoneRequest<'a>,
    gauge: &'a Gauge,
    /// The round trips that are left.
    rounds: u64,
    sends: Ids,
    /// The id of the burst's first message, and how many more may be posted now.
    first: u64,
    room: u64,
    receives: Ids,
    length: u32,
    /// The far end's messages: those that have completed a receive, and those that were answered.
    arrived: u64,
    seen: u64,
    /// The bytes that carry a message's number, and the last number that landed.
    sent_byte: (&'a Memory, usize),
    landed_byte: (&'a Memory, usize),
    last_tag: u8,
}

impl Worker {
    /// `None` if every round trip of this burst needs the general loop.
    pub(super) fn cue(&self, plan: &Plan) -> Option<Cue> {
        let spins = self.lane.channel.is_none() && self.lane.cqs.len() == 1;
        if !spins || plan.lossy() || plan.credits || !self.sender.as_ref()?.is_plain() {
            return None;
        }
        match &self.receiver {
            Some(receiver) => receiver.is_plain().then_some(Cue::Receive),
            None if plan.ping_pong() => Some(Cue::Byte),
            None => Some(Cue::Completion),
        }
    }

    /// Up to `most` times, awaits a message and sends the next. It gives the number that it sent.
    /// The leader has a `stopwatch`. Refills come when a message has just left and there is time.
    #[inline(never)]
    pub(super) fn volleys(
        &mut self,
        rally: &mut Rally,
        mut stopwatch: Option<&mut Stopwatch>,
        most: u64,
    ) -> Result<u64> {
        let Some(cue) = rally.cue else { return Ok(0) };
        let mut done = 0;
        loop {
            self.refill()?;
            let stocked = if let Some(it) = &self.receiver { it.until_refill() } else { ROUNDS };
            let rounds = stocked.min(most - done);
            if rounds == 0 || self.gauge.is_wanted() {
                return Ok(done);
            }
            let played = self.volley(cue, rally, stopwatch.as_deref_mut(), rounds)?;
            done += played;
            if played < rounds {
                return Ok(done);
            }
        }
    }

    #[inline(always)]
    fn volley(
        &mut self,
        cue: Cue,
        rally: &mut Rally,
        stopwatch: Option<&mut Stopwatch>,
        rounds: u64,
    ) -> Result<u64> {
        let Self { sender: Some(sender), receiver, lane, .. } = self else { return Ok(0) };
        let ([qp, ..], [cq], [sends]) = (&*lane.qps, &*lane.cqs, &*sender.accounts) else {
            return Ok(0);
        };
        let (Some(request), Some(sends)) = (sender.batch.alone(qp), sends.lone_ids(rounds)) else {
            return Ok(0);
        };
        let depth = if cue == Cue::Completion { 1 } else { sender.depth };
        let (receives, length, arrived) = match receiver {
            Some(it) => (it.accounts[0].ids(), it.length, it.arrived),
            None => (Ids::default(), 0, 0),
        };
        let mut volley = Volley {
            cq,
            request,
            gauge: &self.gauge,
            rounds,
            sends,
            first: sends.unposted.wrapping_sub(sender.posted),
            room: depth - (sends.unposted - sends.due),
            receives,
            length,
            arrived,
            seen: rally.seen,
            sent_byte: (&sender.source, rally.sent_byte),
            landed_byte: (lane.target.as_ref().unwrap_or(&sender.source), rally.landed_byte),
            last_tag: rally.last_tag,
        };
        let outcome = volley.play(cue, stopwatch, &mut self.completions[0]);

        let played = rounds - volley.rounds;
        (rally.seen, rally.last_tag) = (volley.seen, volley.last_tag);
        if let Some(receiver) = receiver {
            receiver.count_run(0, volley.arrived - arrived);
        }
        let completed = volley.sends.due - sends.due;
        sender.count(played, completed);
        match outcome {
            Ok(()) | Err(Halt::Called) => {}
            Err(Halt::Polled(1)) => self.account_for_surprise(0, 1)?,
            Err(Halt::Polled(count)) => return Err(bad_count(count, 1, self.outstanding())),
            Err(Halt::Refused(error)) => {
                return Err(post_refused(error, sender.posted - sender.completed, sender.depth));
            }
        }
        Ok(played)
    }
}

impl Volley<'_> {
    /// Each arm gets a loop of its own, without the others' tests.
    #[inline(never)]
    fn play(
        &mut self,
        cue: Cue,
        stopwatch: Option<&mut Stopwatch>,
        polled: &mut Completion,
    ) -> Result<(), Halt> {
        match (cue, stopwatch) {
            (Cue::Receive, Some(stopwatch)) => self.rounds(Cue::Receive, Some(stopwatch), polled),
            (Cue::Receive, None) => self.rounds(Cue::Receive, None, polled),
            (Cue::Byte, stopwatch) => self.rounds(Cue::Byte, stopwatch, polled),
            (Cue::Completion, stopwatch) => self.rounds(Cue::Completion, stopwatch, polled),
        }
    }

    #[inline(always)]
    fn rounds(
        &mut self,
        cue: Cue,
        mut stopwatch: Option<&mut Stopwatch>,
        polled: &mut Completion,
    ) -> Result<(), Halt> {
        loop {
            self.gauge.enter(Call::Poll);
            let tag = self.await_message(cue, polled)?;
            while self.room == 0 {
                self.poll(cue, polled)?;
            }
            if let Some(stopwatch) = &mut stopwatch {
                let now = os::now_ns();
                if now >= stopwatch.pause_at {
                    return Err(Halt::Called);
                }
                self.send(cue, tag, (self.sends.unposted + 1).wrapping_sub(self.first) as u8)?;
                stopwatch.lap(now);
            } else {
                self.send(cue, tag, tag)?;
            }
            self.rounds -= 1;
            if self.rounds == 0 {
                return Ok(());
            }
        }
    }

    /// Gives the number that the message carries, if it is one that does.
    #[inline(always)]
    fn await_message(&mut self, cue: Cue, polled: &mut Completion) -> Result<u8, Halt> {
        while cue == Cue::Receive && self.arrived == self.seen {
            self.poll(cue, polled)?;
        }
        if cue != Cue::Byte {
            return Ok(0);
        }
        loop {
            match self.landed_byte.0.watch(self.landed_byte.1) {
                tag if tag != self.last_tag => return Ok(tag),
                // A poll that can find nothing would only delay the next look at the byte.
                _ if self.sends.due == self.sends.unposted => self.heed()?,
                _ => self.poll(cue, polled)?,
            }
        }
    }

    #[inline(always)]
    fn poll(&mut self, cue: Cue, polled: &mut Completion) -> Result<(), Halt> {
        let count = self.cq.poll(slice::from_mut(polled));
        if count != 1 || polled.outcome() != Outcome::SUCCESS {
            return if count == 0 { self.heed() } else { Err(Halt::Polled(count)) };
        }
        let id = polled.id();
        if cue == Cue::Receive && self.receives.is_due(id) && polled.bytes() == self.length {
            self.receives.due += 1;
            self.arrived += 1;
        } else if self.sends.is_due(id) {
            self.sends.due += 1;
            self.room += 1;
        } else {
            return Err(Halt::Polled(1));
        }
        Ok(())
    }

    #[inline(always)]
    fn heed(&self) -> Result<(), Halt> {
        let called = self.gauge.is_wanted() || self.gauge.expects_at_most(self.seen);
        if called { Err(Halt::Called) } else { Ok(()) }
    }

    /// Follows the message that was numbered `landed` with one numbered `tag`.
    #[inline(always)]
    fn send(&mut self, cue: Cue, landed: u8, tag: u8) -> Result<(), Halt> {
        if cue == Cue::Byte {
            self.sent_byte.0.write(self.sent_byte.1, &[tag]);
            self.last_tag = landed;
        }
        self.gauge.enter(Call::PostSend);
        if let Err(error) = self.request.post(self.sends.unposted) {
            return Err(Halt::Refused(error));
        }
        self.sends.unposted += 1;
        self.room -= 1;
        if cue == Cue::Completion {
            self.gauge.completed.store(self.sends.due.wrapping_sub(self.first), Relaxed);
        } else {
            self.seen += 1;
            self.gauge.arrived.store(self.seen, Relaxed);
        }
        Ok(())
    }
}
