//! The latency loops: one message at a time, and one clock reading for each.
//!
//! The leader sends and times. For a READ or an atomic the completion is the answer, and the peer
//! does nothing. For a SEND or a WRITE the peer echoes each message.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::histogram::Histogram;
use super::job::{Event, Job};
use super::latency_fast;
use super::patience::{BENEFIT_OF_THE_DOUBT, Patience};
use super::ping_pong::{Numbering, PingPongState, Stopwatch};
use super::worker::Worker;
use crate::measure::spec::{Amount, Plan};
use crate::verbs::LoopCall;
use crate::{Result, os};

/// Empty polls between looks at the clock, where an answer may be lost.
const POLLS_PER_LOOK: u32 = 256;
/// In event mode, the longest sleep between them.
const LOOK_AFTER: Duration = Duration::from_millis(10);

pub(super) fn run(worker: &mut Worker, job: &Job<'_>) -> Result<()> {
    let (plan, last) = (job.plan, job.burst.size as usize - 1);
    let state = PingPongState {
        sent_byte: last,
        landed_byte: plan.lead() + plan.header() as usize + last,
        numbering: numbering(plan),
        last_tag: 0,
        seen: 0,
        fast_signal: latency_fast::signal(worker, plan),
    };
    let patience =
        plan.gives_up_on_answers().then(|| Patience::new(job.loss_wait, job.crossing_time));
    let mut end = LatencyLoop { worker, job, state, patience };
    if plan.leads() { end.lead() } else { end.echo() }
}

fn numbering(plan: &Plan) -> Numbering {
    if plan.numbers_by_immediate() {
        Numbering::Immediate
    } else if plan.watches_memory() || plan.gives_up_on_answers() {
        Numbering::LastByte
    } else {
        Numbering::None
    }
}

struct LatencyLoop<'a> {
    worker: &'a mut Worker,
    job: &'a Job<'a>,
    state: PingPongState,
    /// `None` where every answer must come.
    patience: Option<Patience>,
}

impl LatencyLoop<'_> {
    fn lead(&mut self) -> Result<()> {
        let Job { plan, burst, status, tell, .. } = *self.job;
        let nanoseconds = |time: Duration| time.as_nanos() as u64;
        let (count, duration) = match burst.amount {
            Amount::Count(count) => (count, u64::MAX),
            Amount::Time(time) => (u64::MAX, nanoseconds(time)),
        };
        let interval = match plan.interval() {
            Some(interval) if !burst.is_warmup => nanoseconds(interval),
            _ => u64::MAX,
        };
        let is_answered = plan.spec.is_ping_pong();
        self.worker.status.receiving.store(self.patience.is_some(), Relaxed);
        let mut number = if plan.untimed_round_trips() > 0 { self.join_in()? } else { 1 };
        status.window.open();
        let start = os::now_ns();
        let end = start.saturating_add(duration);
        // A last interval that would be short joins the one before it.
        let pause = |at: u64| if at.saturating_add(interval / 2) < end { at } else { end };
        let mut stopwatch = Stopwatch {
            lap_began: start,
            pause_at: pause(start.saturating_add(interval)),
            histogram: Histogram::default(),
        };
        while number <= count {
            self.send(number as u32)?;
            let (worker, state) = (&mut *self.worker, &mut self.state);
            number += latency_fast::run(worker, state, Some(&mut stopwatch), count - number)?;
            let has_arrived = match is_answered {
                true if self.patience.is_some() => self.await_or_give_up(number, &mut stopwatch)?,
                true => self.await_answer()?,
                false => self.drain().map(|()| true)?,
            };
            let now = os::now_ns();
            match &mut self.patience {
                Some(patience) if has_arrived => {
                    patience.note_round_trip(now - stopwatch.lap_began)
                }
                Some(patience) => patience.give_up(number as u8, Some(stopwatch.lap_began)),
                None => {}
            }
            if has_arrived {
                stopwatch.lap(now);
            }
            stopwatch.lap_began = now;
            self.worker.status.completed.store(number, Relaxed);
            self.worker.status.arrived.store(self.state.seen, Relaxed);
            if now >= end.saturating_add(self.time_in_doubt()) || self.worker.is_asked_to_stop() {
                break;
            }
            if now >= stopwatch.pause_at && now < end {
                // This allocates, so the next round trip is timed only from after it.
                tell(Event::Interval(std::mem::take(&mut stopwatch.histogram), number));
                stopwatch.lap_began = os::now_ns();
                let passed = (stopwatch.lap_began - stopwatch.pause_at) / interval + 1;
                stopwatch.pause_at = pause(stopwatch.pause_at + interval * passed);
            }
            number += 1;
        }
        status.window.extend();
        self.drain()?;
        self.worker.publish();
        if self.patience.as_ref().is_some_and(Patience::has_given_up) {
            self.see_that_the_path_lives(&mut stopwatch)?;
        }
        tell(Event::LastLatencies(stopwatch.histogram));
        tell(Event::Drained);
        Ok(())
    }

    /// The nanoseconds that the long wait for the first lost message has taken from the burst.
    fn time_in_doubt(&self) -> u64 {
        let has_given_up = self.patience.as_ref().is_some_and(Patience::has_given_up);
        if has_given_up { BENEFIT_OF_THE_DOUBT.as_nanos() as u64 } else { 0 }
    }

    /// Sends uncounted messages until one is answered, which also brings in any late answer. On a
    /// dead path none is, and the watchdog ends the run.
    fn see_that_the_path_lives(&mut self, stopwatch: &mut Stopwatch) -> Result<()> {
        let counted = self.worker.status.completed();
        let mut number = counted;
        while !self.worker.is_asked_to_stop() {
            number += 1;
            stopwatch.lap_began = os::now_ns();
            self.send(number as u32)?;
            if self.await_or_give_up(number, stopwatch)? {
                break;
            }
            if let Some(patience) = &mut self.patience {
                patience.give_up(number as u8, None);
            }
            // So that the watchdog blames the answers, and not this end.
            self.worker.publish();
        }
        self.drain()?;
        if let Some(sender) = &mut self.worker.sender {
            (sender.posted, sender.completed) = (counted, counted);
        }
        self.worker.publish();
        Ok(())
    }

    /// Waits, untimed, for the peer's first message. Gives the number of this end's next.
    fn join_in(&mut self) -> Result<u64> {
        let sends_first = !self.job.plan.peer.opens_ping_pong;
        if sends_first {
            self.send(1)?;
        }
        self.await_answer()?;
        Ok(1 + u64::from(sends_first))
    }

    /// Answers each message until the leader says that it has finished.
    fn echo(&mut self) -> Result<()> {
        let may_lose = self.job.plan.spec.may_lose_messages();
        loop {
            latency_fast::run(self.worker, &mut self.state, None, u64::MAX)?;
            if let Some(number) = self.arrival() {
                self.send(number)?;
                self.worker.status.arrived.store(self.state.seen, Relaxed);
                continue;
            }
            match self.worker.status.expected() {
                Some(sent) if may_lose || self.state.seen >= sent => return self.drain(),
                _ => self.poll_or_idle(Duration::MAX)?,
            }
        }
    }

    fn send(&mut self, number: u32) -> Result<()> {
        // The answer needs a receive. Otherwise refilling waits until the message is on its way.
        let receiver = self.worker.receiver.as_ref();
        if receiver.is_some_and(|receiver| receiver.accounts[0].outstanding() == 0) {
            self.worker.refill()?;
        }
        while self.worker.sender.as_ref().is_some_and(|sender| !sender.has_room()) {
            self.poll_or_idle(Duration::MAX)?;
        }
        // Where a message can be given up, the last may still be leaving the buffer, and would take
        // the new number with it.
        if self.patience.is_some() {
            self.drain()?;
        }
        let Some(sender) = &mut self.worker.sender else { return Ok(()) };
        match self.state.numbering {
            Numbering::None => {}
            Numbering::LastByte => sender.source.cpu_byte(self.state.sent_byte).set(number as u8),
            Numbering::Immediate => sender.payload.label = Some(number),
        }
        self.worker.status.call.enter(LoopCall::PostSend);
        sender.post(&self.worker.lane.qps[0], 0, 1)?;
        self.worker.refill()
    }

    /// The number of a message that has come since the last call, as far as it carries one.
    fn arrival(&mut self) -> Option<u32> {
        let (state, target) = (&mut self.state, self.worker.lane.target.as_ref()?);
        let number = match &self.worker.receiver {
            Some(receiver) if receiver.arrived == state.seen => return None,
            Some(receiver) if state.numbering != Numbering::LastByte => receiver.label,
            Some(_) => target.cpu_byte(state.landed_byte).get().into(),
            None => {
                let tag = target.cpu_byte(state.landed_byte).get();
                if std::mem::replace(&mut state.last_tag, tag) == tag {
                    return None;
                }
                tag.into()
            }
        };
        state.seen += 1;
        Some(number)
    }

    /// Whether an answer came before the peer's messages ran out.
    fn await_answer(&mut self) -> Result<bool> {
        while self.arrival().is_none() {
            let status = &self.worker.status;
            if status.is_released() || status.expected() == Some(self.state.seen) {
                return Ok(false);
            }
            self.poll_or_idle(Duration::MAX)?;
        }
        Ok(true)
    }

    /// Whether the answer to message `number` came in time. Late answers to others are timed too.
    fn await_or_give_up(&mut self, number: u64, stopwatch: &mut Stopwatch) -> Result<bool> {
        let (mut polls, mut deadline, mut is_overdue) = (0u32, None, false);
        loop {
            match self.arrival() {
                Some(answer) if answer as u8 == number as u8 => return Ok(true),
                Some(answer) => {
                    self.time_late_answer(answer as u8, stopwatch);
                    self.worker.refill()?;
                }
                None => self.poll_or_idle(LOOK_AFTER)?,
            }
            polls += 1;
            // In event mode a turn may be a long sleep; the first few are the usual ones.
            if polls % POLLS_PER_LOOK != 0 && (self.worker.lane.channel.is_none() || polls <= 3) {
                continue;
            }
            let now = os::now_ns();
            match (deadline, &self.patience) {
                _ if is_overdue => return Ok(false),
                // It looks once more, in case the time passed while it was kept off the CPU.
                (Some(deadline), _) => is_overdue = now >= deadline,
                (None, Some(patience)) if self.has_sent_all() => {
                    deadline = Some(now + patience.wait_ns(now - stopwatch.lap_began));
                }
                _ => {}
            }
        }
    }

    #[cold]
    fn time_late_answer(&mut self, number: u8, stopwatch: &mut Stopwatch) {
        let Some(patience) = &mut self.patience else { return };
        if let Some(sent_ns) = patience.take_late(number) {
            let round_trip_ns = os::now_ns() - sent_ns;
            patience.note_round_trip(round_trip_ns);
            stopwatch.histogram.record(round_trip_ns);
        }
    }

    fn has_sent_all(&self) -> bool {
        self.worker.sender.as_ref().is_none_or(|sender| sender.completed >= sender.posted)
    }

    /// Waits for all sends to complete, which for a read or an atomic is the answer.
    fn drain(&mut self) -> Result<()> {
        while !self.has_sent_all() {
            self.poll_or_idle(Duration::MAX)?;
        }
        Ok(())
    }

    fn poll_or_idle(&mut self, longest_sleep: Duration) -> Result<()> {
        if !self.worker.poll()? {
            self.worker.is_asked_to_stop();
            self.worker.idle(longest_sleep)?;
        }
        Ok(())
    }
}
