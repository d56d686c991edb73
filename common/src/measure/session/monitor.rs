//! Following a running burst from the session's thread.
//!
//! The monitor keeps the time, takes the samples that fall due, and counts the threads out. What is
//! then said to the peer is the protocol's business, so all else is handed on as [`News`].

use std::sync::mpsc::Receiver;
use std::time::Duration;

use super::arrivals::ArrivalWatch;
use super::sample_times::{Edge, SampleTimes};
use crate::control::Frame;
use crate::measure::engine::{BurstStatus, Event, Histogram, Job, Sample};
use crate::measure::spec::{Amount, Burst, Plan, rate_period};
use crate::supervise::{Supervisor, Workload};
use crate::{Result, text};

/// The loops end a timed burst themselves. This is for a link that suddenly slows.
const OVERTIME: Duration = Duration::from_millis(20);
const PROGRESS_EVERY: Duration = Duration::from_secs(5);

pub(crate) enum News {
    Frame(Frame),
    /// Every send of this end has completed.
    Drained,
    /// An interval has ended, or a margin was reached.
    Sample(Sample),
}

pub(crate) struct BurstMonitor<'a> {
    pub(crate) plan: &'a Plan,
    pub(crate) burst: Burst,
    pub(crate) status: &'a BurstStatus,
    supervisor: &'a Supervisor,
    events: Receiver<Event>,
    running_threads: usize,
    sample_times: SampleTimes,
    edge: Edge,
    arrivals: Option<ArrivalWatch>,
    last_latencies: Option<Histogram>,
    /// How often the progress has been shown; `None` if it is not to be.
    progress_shown: Option<u32>,
}

impl<'a> BurstMonitor<'a> {
    /// Whoever sends on `events` must then interrupt the wait for the peer.
    pub(super) fn new(
        supervisor: &'a Supervisor,
        job: &Job<'a>,
        events: Receiver<Event>,
        threads: usize,
        shows_progress: bool,
    ) -> Self {
        let Job { plan, burst, status, .. } = *job;
        Self {
            plan,
            burst,
            status,
            supervisor,
            events,
            running_threads: threads,
            sample_times: SampleTimes::new(plan, &burst),
            edge: Edge::default(),
            arrivals: ArrivalWatch::new(job),
            last_latencies: None,
            progress_shown: (shows_progress && plan.interval().is_none()).then_some(0),
        }
    }

    pub(crate) fn is_running(&self) -> bool {
        self.running_threads > 0
    }

    /// Whether a timed burst should have ended.
    pub(crate) fn is_overdue(&self) -> bool {
        self.until_overdue().is_zero()
    }

    fn until_overdue(&self) -> Duration {
        let Amount::Time(time) = self.burst.amount else { return Duration::MAX };
        let overtime = OVERTIME + rate_period(self.plan, self.burst.size).unwrap_or_default();
        time.saturating_add(overtime).saturating_sub(self.status.window.elapsed())
    }

    /// However short the time, a sender is not stopped before its first message.
    fn has_measured_something(&self) -> bool {
        !self.plan.sends() || self.status.completed() > 0 || self.status.arrived() > 0
    }

    /// Fails if the messages stopped arriving for good, of the `due` that the peer has sent.
    pub(crate) fn check_arrivals(&self, due: u64) -> Result<()> {
        self.arrivals.as_ref().map_or(Ok(()), |arrivals| arrivals.judge(self.status, due))
    }

    /// Waits for something to happen, for `limit` at most. Not all that happens is news.
    pub(crate) fn wait(&mut self, limit: Duration) -> Option<News> {
        let mut limit = limit.min(PROGRESS_EVERY);
        match self.until_overdue() {
            // Such a loop goes on until it has had an answer.
            _ if self.plan.spec.is_latency && self.plan.gives_up_on_answers() => {}
            Duration::ZERO if self.has_measured_something() => self.status.ask_to_stop(),
            Duration::ZERO => limit = limit.min(OVERTIME),
            left if self.is_running() && self.plan.sends() => limit = limit.min(left),
            _ => {}
        }
        self.show_progress();
        if self.is_running() {
            let elapsed = self.status.window.elapsed();
            let done =
                if self.plan.sends() { self.status.completed() } else { self.status.arrived() };
            if self.edge.is_reached(self.sample_times.take_due(elapsed), done) {
                return self.timed_sample().map(News::Sample);
            }
            limit = limit.min(self.sample_times.until_next(elapsed)).min(self.edge.until_look());
            if let Some(arrivals) = &mut self.arrivals {
                arrivals.look(self.status);
                limit = limit.min(ArrivalWatch::LOOK_EVERY);
            }
        }
        if let Some(frame) = self.supervisor.peer.wait(limit) {
            return Some(News::Frame(frame));
        }
        match self.events.try_recv().ok()? {
            Event::Drained => return Some(News::Drained),
            Event::Interval(latencies, sent) => {
                let latencies = Some(latencies);
                return Some(News::Sample(Sample { sent, latencies, ..self.status.sample(false) }));
            }
            Event::LastLatencies(latencies) => self.last_latencies = Some(latencies),
            Event::Finished => self.running_threads -= 1,
            Event::Failed(failure) => self.supervisor.fail(failure),
        }
        None
    }

    /// The sample of the whole burst, once the threads have finished.
    pub(crate) fn last_sample(&mut self) -> Sample {
        Sample { latencies: self.last_latencies.take(), ..self.status.sample(true) }
    }

    /// `None` for an interval that ends after the window has closed. The threads say so only some
    /// time later, and a sample from then would leave a last interval that runs backwards.
    fn timed_sample(&self) -> Option<Sample> {
        let (plan, sample) = (self.plan, self.status.sample(false));
        let done = if plan.sends() { sample.sent } else { sample.arrived };
        let is_finished = matches!(self.burst.amount, Amount::Count(each) if done >= each * u64::from(plan.spec.qps));
        let is_too_late =
            plan.interval().is_some() && (is_finished || self.supervisor.is_stopping());
        (!is_too_late).then_some(sample)
    }

    fn show_progress(&mut self) {
        let passed =
            (self.status.time_since_beginning().as_secs() / PROGRESS_EVERY.as_secs()) as u32;
        if self.progress_shown.is_none_or(|shown| shown >= passed) {
            return;
        }
        self.progress_shown = Some(passed);
        let lanes = self.status.lanes.iter();
        let messages: u64 = lanes.map(|lane| lane.completed().max(lane.arrived())).sum();
        let counted =
            if self.is_running() { format!(", {messages} messages") } else { String::new() };
        text::say(format_args!(
            "{} bytes: {:?} so far{counted}",
            self.burst.size,
            PROGRESS_EVERY * passed
        ));
    }
}
