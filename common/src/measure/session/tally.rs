//! Following a running burst. The leader takes each sample first, and the other end answers it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::burst::Bursts;
use super::margins::Margins;
use crate::host::Counters;
use crate::measure::peer::Frame;
use crate::measure::plan::Amount;
use crate::measure::report::{Measurement, Report, Sample, SampleReader};
use crate::measure::run::{Gauge, Histogram, Run};
use crate::measure::watch::Event;
use crate::{Result, os, text};

/// The loops end a timed burst themselves. This is for a link that suddenly slows.
const OVERTIME: Duration = Duration::from_millis(20);
const PROGRESS_EVERY: Duration = Duration::from_secs(5);

pub(crate) struct Tally<'a> {
    pub(crate) bursts: &'a Bursts<'a>,
    pub(crate) run: &'a Run<'a>,
    ready: &'a [Frame; 2],
    pub(crate) gauges: Vec<Arc<Gauge>>,
    running: usize,
    /// When the burst began, with the CPU time and the port's counters then.
    began: (Instant, Duration, Counters),
    reader: SampleReader,
    latencies: Option<Histogram>,
    /// Samples that the other end has yet to match: the leader's.
    unmatched: VecDeque<Sample>,
    said_last: bool,
    /// Both ends' samples at the end of the last interval.
    previous: (Sample, Sample),
    intervals: u32,
    margins: Option<Margins>,
    progress_shown: u32,
}

impl<'a> Tally<'a> {
    pub(super) fn new(
        bursts: &'a Bursts<'a>,
        run: &'a Run<'a>,
        gauges: Vec<Arc<Gauge>>,
        counters: Counters,
        running: usize,
        ready: &'a [Frame; 2],
    ) -> Self {
        let (reader, latencies, unmatched, said_last, intervals, progress_shown) =
            Default::default();
        let (began, previous) =
            ((Instant::now(), os::cpu_time(), counters), (Sample::zero(), Sample::zero()));
        Self {
            bursts,
            run,
            ready,
            gauges,
            running,
            began,
            reader,
            latencies,
            unmatched,
            said_last,
            previous,
            intervals,
            margins: Margins::of(run),
            progress_shown,
        }
    }

    fn leads(&self) -> bool {
        self.run.side == self.run.plan.leader
    }

    pub(super) fn announce(&self, report: &mut Report) -> Result<()> {
        if self.run.burst.warmup {
            return Ok(());
        }
        let (setting, size, (own, far)) =
            (self.bursts.setting, self.run.burst.size, Default::default());
        let coming = Measurement { setting, size, ready: self.ready, own, far, at_ns: None };
        report.begin(self.run.watch, &coming)
    }

    pub(super) fn begin(&mut self) -> &mut Self {
        (self.began.0, self.began.1) = (Instant::now(), os::cpu_time());
        self
    }

    pub(crate) fn is_running(&self) -> bool {
        self.running > 0
    }

    /// Whether a timed burst should have ended.
    pub(crate) fn is_overdue(&self) -> bool {
        matches!(self.run.burst.amount, Amount::Time(time) if self.elapsed().saturating_sub(OVERTIME) >= time)
    }

    /// Waits for an event, for `limit` at most, and deals with it unless it is the far end's frame.
    pub(crate) fn turn(&mut self, limit: Duration) -> Option<Frame> {
        let control = self.bursts.control;
        match control.next_event(self.keep_time().min(limit))? {
            Event::Frame(frame) => return Some(frame),
            Event::Drained => {
                let sent = self.gauges.iter().map(|gauge| gauge.completed());
                control.send(&Frame::new("sent").with_list("messages", sent));
            }
            Event::Finished => self.running -= 1,
            Event::Samples(latencies) => self.latencies = Some(latencies),
            Event::Interval(latencies, sent) => {
                self.offer(Sample { sent, latencies: Some(latencies), ..self.sample(false) })
            }
        }
        None
    }

    /// The leader's sample of an interval, for a far end that will not match it.
    pub(crate) fn take_interval(&mut self) -> Option<Sample> {
        self.unmatched.pop_front()
    }

    pub(crate) fn last_sample(&mut self) -> Sample {
        Sample { latencies: self.latencies.take(), ..self.sample(true) }
    }

    /// Both ends' samples for the part between the margins, if only that counts. It gives them once.
    pub(crate) fn between_margins(&mut self) -> Option<(Sample, Sample)> {
        self.margins.take()?.between()
    }

    pub(super) fn follow(&mut self, report: &mut Report) -> Result<()> {
        let control = self.bursts.control;
        loop {
            let mut pair = self.turn(Duration::MAX).map_or(Ok(None), |frame| self.hear(&frame))?;
            if self.running == 0 && self.leads() && !std::mem::replace(&mut self.said_last, true) {
                let last = self.last_sample();
                self.offer(last);
            }
            let answerable = |far: &Sample| !self.leads() && (!far.last || self.running == 0);
            if self.unmatched.front().is_some_and(answerable) {
                pair = self.unmatched.pop_front().map(|far| (self.sample(far.last), far));
                pair.iter().for_each(|(own, _)| own.send(control));
            }
            if let Some((own, far)) = pair {
                let last = own.last;
                self.publish(self.run.burst.size, own, far, report)?;
                if last {
                    return Ok(());
                }
            }
        }
    }

    fn offer(&mut self, sample: Sample) {
        sample.send(self.bursts.control);
        self.unmatched.push_back(sample);
    }

    /// On the leader, gives its own sample and the far end's when that completes a pair.
    fn hear(&mut self, frame: &Frame) -> Result<Option<(Sample, Sample)>> {
        match frame.kind() {
            "sent" => {
                let sent = Some(frame.list::<u64>("messages")?)
                    .filter(|sent| sent.len() == self.gauges.len());
                for (gauge, sent) in
                    self.gauges.iter().zip(sent.ok_or_else(|| frame.bad("messages"))?)
                {
                    gauge.expect(sent.saturating_mul(self.run.plan.copies()));
                }
            }
            "buckets" => self.reader.add_buckets(frame)?,
            "sample" if self.leads() => {
                let own = self.unmatched.pop_front().ok_or_else(|| frame.out_of_turn())?;
                return Ok(Some((own, self.reader.finish(frame)?)));
            }
            "sample" if self.unmatched.is_empty() => {
                self.unmatched.push_back(self.reader.finish(frame)?)
            }
            _ => return Err(frame.out_of_turn()),
        }
        Ok(None)
    }

    fn elapsed(&self) -> Duration {
        self.run
            .window
            .start()
            .map_or(Duration::ZERO, |start| Duration::from_nanos(os::now_ns() - start))
    }

    /// Does what is due by the clock, and gives the time until something next is.
    fn keep_time(&mut self) -> Duration {
        let (plan, burst, elapsed) = (self.run.plan, self.run.burst, self.elapsed());
        let mut wait = PROGRESS_EVERY;
        let end = if let Amount::Time(time) = burst.amount { time } else { Duration::MAX };
        if self.is_overdue() {
            self.gauges.iter().for_each(|gauge| gauge.ask_to_stop());
        } else if self.running > 0 && plan.sends(self.run.side) {
            wait = wait.min(end.saturating_add(OVERTIME) - elapsed);
        }
        // A latency loop hands its intervals over itself, between two samples.
        let timed =
            (self.leads() || plan.foreign) && !plan.latency && !burst.warmup && self.running > 0;
        if let Some(interval) = plan.interval.filter(|_| timed) {
            let passed = (elapsed.as_nanos() / interval.as_nanos()) as u32;
            // The last interval ends with the burst, so that nothing is left over.
            if passed > std::mem::replace(&mut self.intervals, passed)
                && end.saturating_sub(elapsed) > interval / 2
            {
                let sample = self.sample(false);
                if self.has_more_after(&sample) {
                    self.offer(sample);
                }
            }
            wait = wait.min(interval * (passed + 1) - elapsed);
        }
        if let Some(margins) = self.margins.as_mut().filter(|_| self.running > 0) {
            let is_due = margins.take_due(elapsed);
            wait = wait.min(margins.until_due(elapsed));
            if is_due {
                self.offer(self.sample(false));
            }
        }
        let passed = (self.began.0.elapsed().as_secs() / PROGRESS_EVERY.as_secs()) as u32;
        if self.bursts.chatty
            && plan.interval.is_none()
            && passed > std::mem::replace(&mut self.progress_shown, passed)
        {
            let messages: u64 =
                self.gauges.iter().map(|gauge| gauge.completed().max(gauge.arrived())).sum();
            let counted =
                if self.running > 0 { format!(", {messages} messages") } else { String::new() };
            text::say(format_args!(
                "{} bytes: {:?} so far{counted}",
                burst.size,
                PROGRESS_EVERY * passed
            ));
        }
        wait
    }

    /// Whether the window was still open at `sample`. The threads say so only some time after it
    /// has closed, and a sample from then would leave a last interval that runs backwards.
    fn has_more_after(&self, sample: &Sample) -> bool {
        let (plan, amount) = (self.run.plan, self.run.burst.amount);
        let done = if plan.sends(self.run.side) { sample.sent } else { sample.arrived };
        let finished = matches!(amount, Amount::Count(each) if done >= each * u64::from(plan.qps));
        !finished && !self.run.watch.is_stopping()
    }

    /// The time is read before the counts, so work that they lack ends later.
    fn sample(&self, last: bool) -> Sample {
        let nanoseconds = |time: Duration| time.as_nanos() as u64;
        Sample {
            window_ns: if last { self.run.window.length_ns() } else { nanoseconds(self.elapsed()) },
            sent: self.gauges.iter().map(|gauge| gauge.completed()).sum(),
            arrived: self.gauges.iter().map(|gauge| gauge.arrived()).sum(),
            cpu_ns: nanoseconds(os::cpu_time().saturating_sub(self.began.1)),
            wall_ns: nanoseconds(self.began.0.elapsed()),
            counters: self.bursts.setting.path.port.counters().since(self.began.2),
            latencies: None,
            last,
        }
    }

    pub(crate) fn publish(
        &mut self,
        size: u32,
        own: Sample,
        far: Sample,
        report: &mut Report,
    ) -> Result<()> {
        let (setting, watch, warmup) = (self.bursts.setting, self.run.watch, self.run.burst.warmup);
        if let Some(margins) = self.margins.as_mut().filter(|_| !own.last) {
            margins.note(own, far);
            return Ok(());
        }
        let whole = Measurement { setting, size, ready: self.ready, own, far, at_ns: None };
        // A signal may have ended the burst before its first message.
        if warmup || (watch.is_stopping() && whole.own.sent == 0 && whole.far.sent == 0) {
            return Ok(());
        }
        let warnings = if whole.own.last { whole.judge()? } else { Vec::new() };
        let at_ns = Some(if self.leads() { whole.own.window_ns } else { whole.far.window_ns });
        if let Some((own, far)) = self.between_margins() {
            report.print(watch, &Measurement { own, far, at_ns, ..whole })?;
        } else if setting.plan.interval.is_some() {
            let (own, far) = (whole.own.since(&self.previous.0), whole.far.since(&self.previous.1));
            report.print(watch, &Measurement { own, far, at_ns, ..whole })?;
            self.previous = (whole.own, whole.far);
        } else {
            report.print(watch, &whole)?;
        }
        warnings.iter().for_each(|warning| watch.warn(warning));
        Ok(())
    }
}
