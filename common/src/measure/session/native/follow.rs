//! The exchange of samples during a burst.
//!
//! The leader takes each sample first, and the other end answers it with one of its own. So both
//! hold the same pairs, and print the same records.

use std::collections::VecDeque;
use std::time::Duration;

use super::frames::{SampleReader, sample_frames};
use crate::Result;
use crate::control::Frame;
use crate::measure::engine::Sample;
use crate::measure::session::monitor::{BurstMonitor, News};
use crate::measure::session::publisher::Publisher;
use crate::supervise::PeerLink;

pub(super) fn follow(
    peer: &PeerLink,
    monitor: &mut BurstMonitor<'_>,
    publisher: &mut Publisher<'_>,
) -> Result<()> {
    let mut exchange = SampleExchange {
        peer,
        reader: SampleReader::default(),
        unanswered: VecDeque::new(),
        has_offered_last: false,
        due: 0,
    };
    loop {
        if let Some((own, theirs)) = exchange.turn(monitor)? {
            let is_last = own.is_last;
            publisher.publish(monitor.burst.size, own, theirs)?;
            if is_last {
                return Ok(());
            }
        }
    }
}

struct SampleExchange<'a> {
    peer: &'a PeerLink,
    reader: SampleReader,
    /// The leader's samples that the other end has yet to answer.
    unanswered: VecDeque<Sample>,
    has_offered_last: bool,
    /// The messages that should have arrived, once the peer has finished sending.
    due: u64,
}

impl SampleExchange<'_> {
    /// Waits for news, and gives this end's sample and the peer's when that completes a pair.
    fn turn(&mut self, monitor: &mut BurstMonitor<'_>) -> Result<Option<(Sample, Sample)>> {
        let mut pair = None;
        match monitor.wait(Duration::MAX) {
            Some(News::Frame(frame)) => pair = self.hear(monitor, &frame)?,
            Some(News::Sample(sample)) => self.offer(sample),
            Some(News::Drained) => {
                let sent = monitor.status.lanes.iter().map(|lane| lane.completed());
                self.peer.send(&Frame::new("sent").with_list("messages", sent));
            }
            None => {}
        }
        if !monitor.is_running() {
            monitor.check_arrivals(self.due)?;
        }
        if !monitor.plan.leads() {
            return Ok(self.answer(monitor));
        }
        if !monitor.is_running() && !std::mem::replace(&mut self.has_offered_last, true) {
            self.offer(monitor.last_sample());
        }
        Ok(pair)
    }

    fn send(&self, sample: &Sample) {
        for frame in sample_frames(sample) {
            self.peer.send(&frame);
        }
    }

    fn offer(&mut self, sample: Sample) {
        self.send(&sample);
        self.unanswered.push_back(sample);
    }

    /// The leader's last sample is answered only when this end's threads have finished too.
    fn answer(&mut self, monitor: &BurstMonitor<'_>) -> Option<(Sample, Sample)> {
        if self.unanswered.front()?.is_last && monitor.is_running() {
            return None;
        }
        let leaders = self.unanswered.pop_front()?;
        let own = monitor.status.sample(leaders.is_last);
        self.send(&own);
        Some((own, leaders))
    }

    fn hear(
        &mut self,
        monitor: &BurstMonitor<'_>,
        frame: &Frame,
    ) -> Result<Option<(Sample, Sample)>> {
        match frame.kind() {
            "sent" => {
                let (sent, lanes) = (frame.list::<u64>("messages")?, &monitor.status.lanes);
                if sent.len() != lanes.len() {
                    return Err(frame.bad("messages"));
                }
                for (lane, sent) in lanes.iter().zip(sent) {
                    let due = sent.saturating_mul(monitor.plan.spec.copies());
                    lane.expect(due);
                    self.due = self.due.saturating_add(due);
                }
            }
            "buckets" => self.reader.add_buckets(frame)?,
            "sample" if monitor.plan.leads() => {
                let own = self.unanswered.pop_front().ok_or_else(|| frame.out_of_turn())?;
                return Ok(Some((own, self.reader.finish(frame)?)));
            }
            "sample" if self.unanswered.is_empty() => {
                self.unanswered.push_back(self.reader.finish(frame)?);
            }
            _ => return Err(frame.out_of_turn()),
        }
        Ok(None)
    }
}
