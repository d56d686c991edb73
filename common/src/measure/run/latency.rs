//! The latency loops: one message at a time, and one clock read for each.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Histogram;
use super::gauge::Call;
use super::volley::Cue;
use super::worker::{Run, Worker};
use crate::measure::plan::Amount;
use crate::measure::watch::Event;
use crate::{Result, os};

/// Empty polls between looks at the clock, where an answer may be lost.
const POLLS_PER_LOOK: u32 = 1024;

/// How one end learns of the other's message, and tells it from an earlier one.
pub(super) struct Rally {
    /// Where the last byte lies in the buffer that is sent, and in the one that receives.
    pub(super) sent_byte: usize,
    pub(super) landed_byte: usize,
    /// Whether that byte carries the message's number. It must when nothing else shows an
    /// arrival, or when a late answer could pass for the next.
    tagged: bool,
    /// Whether the number travels as immediate data instead, since all bytes are being verified.
    labelled: bool,
    pub(super) last_tag: u8,
    pub(super) seen: u64,
    pub(super) cue: Option<Cue>,
}

/// The leader's samples. Each runs from the end of the one before.
pub(super) struct Stopwatch {
    then: u64,
    /// When an interval or the burst ends.
    pub(super) pause_at: u64,
    histogram: Histogram,
}

impl Stopwatch {
    #[inline(always)]
    pub(super) fn lap(&mut self, now: u64) {
        self.histogram.record(now - std::mem::replace(&mut self.then, now));
    }
}

impl Worker {
    pub(super) fn ping_pong(&mut self, run: &Run<'_>) -> Result<()> {
        let (plan, last) = (run.plan, run.burst.size as usize - 1);
        let labelled = plan.lossy() && plan.given.verify;
        let tagged = plan.watches_memory() || (plan.lossy() && !labelled && !plan.foreign);
        let landed_byte = last + plan.header() as usize;
        let cue = self.cue(plan);
        let mut rally =
            Rally { sent_byte: last, landed_byte, tagged, labelled, last_tag: 0, seen: 0, cue };
        if run.side == plan.leader {
            self.lead(run, &mut rally)
        } else {
            self.echo(run, &mut rally)
        }
    }

    #[inline(never)]
    fn lead(&mut self, run: &Run<'_>, rally: &mut Rally) -> Result<()> {
        let nanoseconds = |time: Duration| time.as_nanos() as u64;
        let (count, duration) = match run.burst.amount {
            Amount::Count(count) => (count, u64::MAX),
            Amount::Time(time) => (u64::MAX, nanoseconds(time)),
        };
        let interval =
            run.plan.interval.filter(|_| !run.burst.warmup).map_or(u64::MAX, nanoseconds);
        let patience = (run.plan.lossy() && !run.plan.foreign).then_some(run.linger);
        let (answered, histogram) = (run.plan.ping_pong(), Histogram::default());
        self.gauge.receiving.store(patience.is_some(), Relaxed);
        let mut number = if run.plan.foreign && answered { self.join_in(run, rally)? } else { 1 };
        run.window.open();
        let then = os::now_ns();
        let end = then.saturating_add(duration);
        // A last interval that would be short joins the one before it.
        let pause = |at: u64| if at.saturating_add(interval / 2) < end { at } else { end };
        let mut stopwatch =
            Stopwatch { then, pause_at: pause(then.saturating_add(interval)), histogram };
        while number <= count {
            self.send_one(rally, number as u32)?;
            number += self.volleys(rally, Some(&mut stopwatch), count - number)?;
            let arrived = if answered {
                self.await_answer(rally, number as u32, patience)?
            } else {
                self.drain()?
            };
            let now = os::now_ns();
            if arrived {
                stopwatch.lap(now);
            }
            stopwatch.then = now;
            self.gauge.completed.store(number, Relaxed);
            self.gauge.arrived.store(rally.seen, Relaxed);
            if now >= end || self.is_asked_to_stop() {
                break;
            }
            if now >= stopwatch.pause_at {
                run.watch.tell(Event::Interval(std::mem::take(&mut stopwatch.histogram), number));
                stopwatch.then = os::now_ns();
                let passed = (stopwatch.then - stopwatch.pause_at) / interval + 1;
                stopwatch.pause_at = pause(stopwatch.pause_at + interval * passed);
            }
            number += 1;
        }
        run.window.extend();
        self.drain()?;
        self.publish();
        run.watch.tell(Event::Samples(stopwatch.histogram));
        run.watch.tell(Event::Drained);
        Ok(())
    }

    /// perftest's first message may come long after this end is ready, so it is not timed. Gives
    /// the number of this end's next.
    fn join_in(&mut self, run: &Run<'_>, rally: &mut Rally) -> Result<u64> {
        if !run.plan.awaits_first {
            self.send_one(rally, 1)?;
        }
        self.await_answer(rally, 1, None)?;
        Ok(2 - u64::from(run.plan.awaits_first))
    }

    /// Answers each message until the leader says that it has finished.
    #[inline(never)]
    fn echo(&mut self, run: &Run<'_>, rally: &mut Rally) -> Result<()> {
        loop {
            self.volleys(rally, None, u64::MAX)?;
            if let Some(number) = self.arrival(rally) {
                self.send_one(rally, number)?;
                self.gauge.arrived.store(rally.seen, Relaxed);
            } else if self
                .gauge
                .expected()
                .is_some_and(|sent| rally.seen >= sent || run.plan.lossy())
            {
                return self.drain().map(drop);
            } else {
                self.look(Duration::MAX)?;
            }
        }
    }

    #[inline(always)]
    fn send_one(&mut self, rally: &Rally, number: u32) -> Result<()> {
        // The answer needs a receive. Otherwise refilling waits until the message is on its way.
        if self.receiver.as_ref().is_some_and(|receiver| receiver.accounts[0].outstanding() == 0) {
            self.refill()?;
        }
        while self.sender.as_ref().is_some_and(|sender| !sender.has_room()) {
            self.look(Duration::MAX)?;
        }
        let Some(sender) = &mut self.sender else { return Ok(()) };
        if rally.tagged {
            sender.source.write(rally.sent_byte, &[number as u8]);
        } else if rally.labelled {
            sender.payload.label = Some(number);
        }
        self.gauge.enter(Call::PostSend);
        sender.post(&self.lane.qps[0], 0, 1)?;
        self.refill()
    }

    /// The number of a message that has come since the last call, as far as it carries one.
    #[inline(always)]
    fn arrival(&self, rally: &mut Rally) -> Option<u32> {
        let tag = |rally: &Rally| {
            self.lane.target.as_ref().map_or(0, |target| target.watch(rally.landed_byte))
        };
        let Some(receiver) = &self.receiver else {
            rally.last_tag = Some(tag(rally)).filter(|&tag| tag != rally.last_tag)?;
            rally.seen += 1;
            return Some(rally.last_tag.into());
        };
        if receiver.arrived == rally.seen {
            return None;
        }
        rally.seen += 1;
        Some(if rally.tagged { tag(rally).into() } else { receiver.label })
    }

    /// Whether the answer to message `number` came before `patience`, or the far end's messages,
    /// ran out.
    #[inline(always)]
    fn await_answer(
        &mut self,
        rally: &mut Rally,
        number: u32,
        patience: Option<Duration>,
    ) -> Result<bool> {
        let (mut polls, mut since) = (0u32, None);
        loop {
            match self.arrival(rally) {
                Some(answer) if patience.is_none() || answer as u8 == number as u8 => {
                    return Ok(true);
                }
                Some(_) => self.refill()?,
                None if self.gauge.is_let_go() || self.gauge.expected() == Some(rally.seen) => {
                    return Ok(false);
                }
                None => self.look(patience.unwrap_or(Duration::MAX))?,
            }
            let Some(patience) = patience else { continue };
            polls += 1;
            // In event mode a turn may be a long sleep; the first few are the usual ones.
            if polls % POLLS_PER_LOOK == 0 || (self.lane.channel.is_some() && polls > 3) {
                let now = os::now_ns();
                if now - *since.get_or_insert(now) >= patience.as_nanos() as u64 {
                    return Ok(false);
                }
            }
        }
    }

    /// Waits for all sends to complete, which for a read or an atomic is the answer.
    #[inline(always)]
    fn drain(&mut self) -> Result<bool> {
        while self.sender.as_ref().is_some_and(|sender| sender.completed < sender.posted) {
            self.look(Duration::MAX)?;
        }
        Ok(true)
    }

    #[inline(never)]
    fn look(&mut self, longest_sleep: Duration) -> Result<()> {
        if !self.poll()? {
            self.is_asked_to_stop();
            self.idle(longest_sleep)?;
        }
        Ok(())
    }
}
