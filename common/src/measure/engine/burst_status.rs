//! A running burst as other threads see it: its counts so far, and the means to stop it.
//!
//! Nothing here touches a queue, so the session and the watchdog can both use it while a thread is
//! stuck in the provider.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use super::histogram::Histogram;
use super::window::Window;
use super::worker_status::WorkerStatus;
use crate::host::{Counters, PageFaults, RunningCounters};
use crate::os;
use crate::supervise::{Description, Pauses, ThreadProgress, Workload};

/// How long the threads get to describe their queues.
const REPORT_WAIT: Duration = Duration::from_millis(600);
const THREADS_DESCRIBED: usize = 4;

/// What one end has counted since a burst began.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Sample {
    /// This end's messages that have completed, and the peer's that have arrived.
    pub(crate) sent: u64,
    pub(crate) arrived: u64,
    /// The window so far, which counts only on the leader.
    pub(crate) window_ns: u64,
    /// The best rate of `sent` over a short time, in messages a second; 0 if it is unknown.
    pub(crate) peak: f64,
    /// CPU time, and the time over which it was used.
    pub(crate) cpu_ns: u64,
    pub(crate) wall_ns: u64,
    /// The time in which this end's process could not run.
    pub(crate) paused_ns: u64,
    pub(crate) counters: Counters,
    /// Known only under `--odp`, where the driver counts them.
    pub(crate) page_faults: Option<u64>,
    /// The leader's round trips since the last sample.
    pub(crate) latencies: Option<Histogram>,
    /// Whether the burst is over.
    pub(crate) is_last: bool,
}

impl Sample {
    /// The sample of a burst that has not begun.
    pub(crate) fn zero() -> Self {
        Self { counters: Counters::ZERO, page_faults: Some(0), ..Self::default() }
    }

    pub(crate) fn since(&self, earlier: &Self) -> Self {
        Self {
            sent: self.sent.saturating_sub(earlier.sent),
            arrived: self.arrived.saturating_sub(earlier.arrived),
            window_ns: self.window_ns.saturating_sub(earlier.window_ns),
            cpu_ns: self.cpu_ns.saturating_sub(earlier.cpu_ns),
            wall_ns: self.wall_ns.saturating_sub(earlier.wall_ns),
            paused_ns: self.paused_ns.saturating_sub(earlier.paused_ns),
            counters: self.counters.since(earlier.counters),
            page_faults: rise(earlier.page_faults, self.page_faults),
            ..self.clone()
        }
    }
}

fn rise(from: Option<u64>, to: Option<u64>) -> Option<u64> {
    to?.checked_sub(from?)
}

pub(crate) struct BurstStatus {
    /// One for each lane, whether or not it has a thread.
    pub(crate) lanes: Vec<Arc<WorkerStatus>>,
    pub(crate) window: Window,
    counters: RunningCounters,
    page_faults: Option<PageFaults>,
    first_page_faults: Option<u64>,
    /// The time and the CPU time from which CPU use is counted.
    began: OnceLock<(Instant, Duration)>,
    pauses: Arc<Pauses>,
    /// Their total when the threads were started.
    earlier_pauses: OnceLock<Duration>,
}

impl BurstStatus {
    pub(crate) fn new(
        lanes: Vec<Arc<WorkerStatus>>,
        counters: RunningCounters,
        page_faults: Option<PageFaults>,
        pauses: Arc<Pauses>,
    ) -> Self {
        Self {
            lanes,
            window: Window::default(),
            counters,
            page_faults,
            first_page_faults: page_faults.and_then(PageFaults::read),
            began: OnceLock::new(),
            pauses,
            earlier_pauses: OnceLock::new(),
        }
    }

    /// Counts pauses from now on.
    pub(crate) fn watch_for_pauses(&self) {
        self.earlier_pauses.get_or_init(|| self.pauses.total());
    }

    /// Counts CPU use from now on.
    pub(crate) fn begin(&self) {
        self.began.get_or_init(|| (Instant::now(), os::cpu_time()));
    }

    pub(crate) fn time_since_beginning(&self) -> Duration {
        self.began.get().map_or(Duration::ZERO, |(time, _)| time.elapsed())
    }

    pub(crate) fn completed(&self) -> u64 {
        self.lanes.iter().map(|lane| lane.completed()).sum()
    }

    pub(crate) fn arrived(&self) -> u64 {
        self.lanes.iter().map(|lane| lane.arrived()).sum()
    }

    /// The time is read before the counts, so work that they lack ends later.
    pub(crate) fn sample(&self, is_last: bool) -> Sample {
        let nanoseconds = |time: Duration| time.as_nanos() as u64;
        let cpu_time_before = self.began.get().map_or(Duration::MAX, |&(_, cpu_time)| cpu_time);
        let earlier_pauses = self.earlier_pauses.get().copied().unwrap_or(Duration::MAX);
        let window = &self.window;
        Sample {
            window_ns: if is_last { window.length_ns() } else { nanoseconds(window.elapsed()) },
            sent: self.completed(),
            arrived: self.arrived(),
            // Several threads' peaks need not fall at one time.
            peak: match &self.lanes[..] {
                [lane] => f64::from_bits(lane.peak.load(Relaxed)),
                _ => 0.0,
            },
            cpu_ns: nanoseconds(os::cpu_time().saturating_sub(cpu_time_before)),
            wall_ns: nanoseconds(self.time_since_beginning()),
            paused_ns: nanoseconds(self.pauses.total().saturating_sub(earlier_pauses)),
            counters: self.counters.so_far(),
            page_faults: rise(self.first_page_faults, self.page_faults.and_then(PageFaults::read)),
            latencies: None,
            is_last,
        }
    }
}

impl Workload for BurstStatus {
    fn progress(&self) -> Vec<ThreadProgress> {
        self.lanes.iter().map(|lane| lane.progress()).collect()
    }

    fn ask_to_stop(&self) {
        for lane in &self.lanes {
            lane.ask_to_stop();
        }
    }

    fn halt_and_describe(&self, stalled: bool) -> Description {
        for lane in &self.lanes {
            lane.ask_to_report();
        }
        let deadline = Instant::now() + REPORT_WAIT;
        while self.lanes.iter().any(|lane| lane.owes_a_report()) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
        // The threads that are furthest behind say the most.
        let mut numbered: Vec<_> = self.lanes.iter().enumerate().collect();
        numbered.sort_by_cached_key(|(_, lane)| (!lane.is_running(), lane.completed()));
        let mut facts = Vec::new();
        for (number, lane) in numbered.into_iter().take(THREADS_DESCRIBED) {
            let mut described = lane.describe(stalled);
            if self.lanes.len() > 1 {
                described[0].insert_str(0, &format!("thread {number}: "));
            }
            facts.extend(described);
        }
        facts.extend(
            self.counters
                .so_far()
                .moved()
                .map(|moved| format!("the port's counters moved: {moved}")),
        );
        Description { facts, remedy: self.lanes.iter().find_map(|lane| lane.remedy()) }
    }
}
