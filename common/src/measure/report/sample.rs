//! What one end has counted since a burst began, and how the other end hears of it.

use crate::Result;
use crate::host::{COUNTER_COLUMNS, Counters};
use crate::measure::peer::Frame;
use crate::measure::run::Histogram;
use crate::measure::watch::Control;

/// Keeps a frame of buckets inside a line.
const BUCKETS_IN_A_FRAME: usize = 2000;

#[derive(Clone, Debug, Default)]
pub(crate) struct Sample {
    /// This end's messages that have completed, and the far end's that have arrived.
    pub(crate) sent: u64,
    pub(crate) arrived: u64,
    /// The window so far, which counts only on the leader.
    pub(crate) window_ns: u64,
    /// CPU time, and the time over which it was used.
    pub(crate) cpu_ns: u64,
    pub(crate) wall_ns: u64,
    pub(crate) counters: Counters,
    /// The leader's round trips since the last sample.
    pub(crate) latencies: Option<Histogram>,
    /// Whether the burst is over.
    pub(crate) last: bool,
}

impl Sample {
    pub(crate) fn since(&self, earlier: &Self) -> Self {
        Self {
            sent: self.sent.saturating_sub(earlier.sent),
            arrived: self.arrived.saturating_sub(earlier.arrived),
            window_ns: self.window_ns.saturating_sub(earlier.window_ns),
            cpu_ns: self.cpu_ns.saturating_sub(earlier.cpu_ns),
            wall_ns: self.wall_ns.saturating_sub(earlier.wall_ns),
            counters: self.counters.since(earlier.counters),
            ..self.clone()
        }
    }

    /// The sample of a burst that has not begun.
    pub(crate) fn zero() -> Self {
        Self { counters: Counters([Some(0); 4]), ..Self::default() }
    }

    pub(crate) fn send(&self, control: &Control) {
        let mut frame = Frame::new("sample")
            .with("sent", self.sent)
            .with("arrived", self.arrived)
            .with("last", self.last);
        frame = frame
            .with("window-ns", self.window_ns)
            .with("cpu-ns", self.cpu_ns)
            .with("wall-ns", self.wall_ns);
        for ((name, _), value) in COUNTER_COLUMNS.iter().zip(self.counters.0) {
            frame = frame.with_some(name, value);
        }
        if let Some(latencies) = &self.latencies {
            for chunk in Vec::from_iter(latencies.filled()).chunks(BUCKETS_IN_A_FRAME) {
                let buckets =
                    Frame::new("buckets").with_list("at", chunk.iter().map(|bucket| bucket.0));
                control.send(&buckets.with_list("counts", chunk.iter().map(|bucket| bucket.1)));
            }
            frame = frame
                .with("min-ns", latencies.min)
                .with("max-ns", latencies.max)
                .with("sum-ns", latencies.sum);
        }
        control.send(&frame);
    }
}

/// Puts a sample together from its frames.
#[derive(Default)]
pub(crate) struct SampleReader(Option<Histogram>);

impl SampleReader {
    pub(crate) fn add_buckets(&mut self, frame: &Frame) -> Result<()> {
        let histogram = self.0.get_or_insert_default();
        let mut buckets = frame.list("at")?.into_iter().zip(frame.list("counts")?);
        buckets
            .all(|(at, count)| histogram.restore(at, count))
            .then_some(())
            .ok_or_else(|| frame.bad("at"))
    }

    pub(crate) fn finish(&mut self, frame: &Frame) -> Result<Sample> {
        let mut latencies = self.0.take();
        if let Some(histogram) = &mut latencies {
            (histogram.min, histogram.max, histogram.sum) =
                (frame.get("min-ns")?, frame.get("max-ns")?, frame.get("sum-ns")?);
        }
        Ok(Sample {
            sent: frame.get("sent")?,
            arrived: frame.get("arrived")?,
            window_ns: frame.get("window-ns")?,
            cpu_ns: frame.get("cpu-ns")?,
            wall_ns: frame.get("wall-ns")?,
            counters: Counters(COUNTER_COLUMNS.map(|(name, _)| frame.get(name).ok())),
            latencies,
            last: frame.get("last")?,
        })
    }
}
