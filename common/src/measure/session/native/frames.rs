//! The frames of a burst, from values and back. What is read comes from the peer, and is checked.

use std::time::Duration;

use crate::Result;
use crate::control::Frame;
use crate::host::{COUNTER_COLUMNS, Counters};
use crate::measure::engine::{Histogram, QueueSettings, Sample};
use crate::measure::spec::{Amount, Burst};

/// The kinds of frame that this protocol reads, besides those of `connect` and `supervise`.
pub(crate) const FRAME_KINDS: [&str; 13] = [
    "test", "gpu", "list", "inline", "target", "group", "lane", "burst", "ready", "go", "sent",
    "buckets", "sample",
];

/// Keeps a frame of buckets inside a line.
const BUCKETS_IN_A_FRAME: usize = 2000;
/// What a work request's id can count.
const MAX_COUNT: u64 = (1 << 48) - 1;

pub(super) fn burst_frame(burst: &Burst) -> Frame {
    let frame = Frame::new("burst").with("size", burst.size).with("warmup", burst.is_warmup);
    match burst.amount {
        Amount::Count(count) => frame.with("count", count),
        Amount::Time(time) => frame.with("ns", time.as_nanos()),
    }
}

/// The buffers were made for `sizes`, so no other is accepted.
pub(super) fn read_burst(frame: &Frame, sizes: &[u32]) -> Result<Burst> {
    let size = frame.get("size")?;
    if !sizes.contains(&size) {
        return Err(frame.bad("size"));
    }
    let amount = match frame.optional("count")? {
        Some(count @ 1..=MAX_COUNT) => Amount::Count(count),
        Some(_) => return Err(frame.bad("count")),
        None => Amount::Time(Duration::from_nanos(frame.get("ns")?)),
    };
    Ok(Burst { size, amount, is_warmup: frame.get("warmup")? })
}

pub(super) fn ready_frame(queues: &QueueSettings) -> Frame {
    Frame::new("ready")
        .with_some("tx_depth", queues.tx_depth)
        .with_some("rx_depth", queues.rx_depth)
        .with_some("cq_depth", queues.cq_depth)
        .with_some("thread_domain", queues.thread_domain.map(u8::from))
        .with_some("cqs", queues.cqs)
        .with_some("post_list", queues.post_list)
        .with_some("cq_mod", queues.cq_mod)
        .with_some("inline", queues.inline.map(u8::from))
        .with_some("post_calls", queues.post_calls)
}

/// The settings are only shown, so one that cannot be read is unknown.
pub(super) fn read_ready(frame: &Frame) -> QueueSettings {
    let switch = |key| frame.get::<u8>(key).ok().map(|value| value != 0);
    QueueSettings {
        tx_depth: frame.get("tx_depth").ok(),
        rx_depth: frame.get("rx_depth").ok(),
        cq_depth: frame.get("cq_depth").ok(),
        cqs: frame.get("cqs").ok(),
        post_list: frame.get("post_list").ok(),
        cq_mod: frame.get("cq_mod").ok(),
        inline: switch("inline"),
        thread_domain: switch("thread_domain"),
        post_calls: frame.get("post_calls").ok(),
    }
}

/// Its `buckets`, if it has latencies, and then the `sample` itself.
pub(super) fn sample_frames(sample: &Sample) -> Vec<Frame> {
    let mut frames = Vec::new();
    let mut frame = Frame::new("sample")
        .with("sent", sample.sent)
        .with("arrived", sample.arrived)
        .with("last", sample.is_last)
        .with("window-ns", sample.window_ns)
        .with("peak", sample.peak)
        .with("cpu-ns", sample.cpu_ns)
        .with("wall-ns", sample.wall_ns)
        .with("paused-ns", sample.paused_ns)
        .with_some("page-faults", sample.page_faults);
    for (name, value) in COUNTER_COLUMNS.iter().zip(sample.counters.0) {
        frame = frame.with_some(name, value);
    }
    if let Some(latencies) = &sample.latencies {
        for chunk in Vec::from_iter(latencies.filled()).chunks(BUCKETS_IN_A_FRAME) {
            let buckets = Frame::new("buckets").with_list("at", chunk.iter().map(|(at, _)| at));
            frames.push(buckets.with_list("counts", chunk.iter().map(|(_, count)| count)));
        }
        frame = frame
            .with("min-ns", latencies.min)
            .with("max-ns", latencies.max)
            .with("sum-ns", latencies.sum);
    }
    frames.push(frame);
    frames
}

/// Puts a sample together from its frames.
#[derive(Default)]
pub(super) struct SampleReader(Option<Histogram>);

impl SampleReader {
    pub(super) fn add_buckets(&mut self, frame: &Frame) -> Result<()> {
        let histogram = self.0.get_or_insert_default();
        for (at, count) in frame.list("at")?.into_iter().zip(frame.list("counts")?) {
            if !histogram.restore(at, count) {
                return Err(frame.bad("at"));
            }
        }
        Ok(())
    }

    pub(super) fn finish(&mut self, frame: &Frame) -> Result<Sample> {
        let mut latencies = self.0.take();
        if let Some(histogram) = &mut latencies {
            (histogram.min, histogram.max, histogram.sum) =
                (frame.get("min-ns")?, frame.get("max-ns")?, frame.get("sum-ns")?);
        }
        Ok(Sample {
            sent: frame.get("sent")?,
            arrived: frame.get("arrived")?,
            window_ns: frame.get("window-ns")?,
            peak: frame.optional("peak")?.filter(|peak: &f64| peak.is_finite()).unwrap_or(0.0),
            cpu_ns: frame.get("cpu-ns")?,
            wall_ns: frame.get("wall-ns")?,
            paused_ns: frame.optional("paused-ns")?.unwrap_or(0),
            counters: Counters(COUNTER_COLUMNS.map(|name| frame.get(name).ok())),
            page_faults: frame.optional("page-faults")?,
            latencies,
            is_last: frame.get("last")?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::control::Decoder;
    use crate::measure::spec::PostCalls;

    fn frame(line: &str) -> Frame {
        Frame::decode(line.as_bytes()).unwrap()
    }

    #[test]
    fn a_sample_with_every_bucket_filled_crosses_whole() {
        let (mut random, mut latencies) = (fastrand::Rng::with_seed(1), Histogram::default());
        for _ in 0..200_000 {
            latencies.record(random.u64(..) >> random.u32(..64));
        }
        let sample = Sample {
            sent: 1,
            arrived: 2,
            window_ns: 3,
            peak: 2.5,
            cpu_ns: 4,
            wall_ns: 5,
            paused_ns: 8,
            counters: Counters([Some(6), None, Some(0), Some(7), Some(9), None, Some(10)]),
            page_faults: Some(9),
            latencies: Some(latencies),
            is_last: true,
        };
        let stream: String = sample_frames(&sample).iter().map(Frame::encode).collect();
        let (frames, mut reader) =
            (Decoder::default().feed(stream.as_bytes()).unwrap(), SampleReader::default());
        let (last, buckets) = frames.split_last().unwrap();
        assert!(buckets.len() > 1);
        for frame in buckets {
            reader.add_buckets(frame).unwrap();
        }
        assert!(reader.finish(last).unwrap() == sample);
        assert!(reader.add_buckets(&frame("buckets at=99999 counts=1")).is_err());
    }

    #[test]
    fn the_released_ready_frame_is_read_and_written() {
        let line = "ready tx_depth=128 cq_depth=129 thread_domain=1 cqs=2 post_list=4 cq_mod=8 \
                    inline=0 post_calls=extended";
        let queues = read_ready(&frame(line));
        assert_eq!((queues.rx_depth, queues.inline), (None, Some(false)));
        assert_eq!((queues.cq_mod, queues.post_calls), (Some(8), Some(PostCalls::Extended)));
        assert_eq!(ready_frame(&queues), frame(line));
    }

    #[test]
    fn a_server_runs_only_bursts_that_its_buffers_and_ids_can_hold() {
        let burst = Burst { size: 64, amount: Amount::Count(MAX_COUNT), is_warmup: true };
        assert_eq!(read_burst(&burst_frame(&burst), &[8, 64]).unwrap(), burst);
        for wrong in
            ["size=65 count=1", "size=64 count=0", "size=64 count=281474976710656", "size=64"]
        {
            assert!(
                read_burst(&frame(&format!("burst {wrong} warmup=false")), &[64]).is_err(),
                "{wrong}"
            );
        }
    }
}
