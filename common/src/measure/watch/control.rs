//! The session's side of the control channel. Its waits end when the watcher ends the process.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{Event, Watch, calls};
use crate::measure::peer::Frame;
use crate::{Failure, Result};

/// The kinds of frame that the session reads. Any other is a later release's, and optional.
pub(super) const KINDS: [&str; 21] = [
    "hello",
    "test",
    "port",
    "address",
    "ports",
    "try",
    "qps",
    "listening",
    "verdict",
    "token",
    "inline",
    "target",
    "group",
    "lane",
    "burst",
    "ready",
    "go",
    "sent",
    "buckets",
    "sample",
    "bye",
];

pub(crate) struct Control {
    pub(crate) watch: Arc<Watch>,
}

impl Control {
    pub(crate) fn send(&self, frame: &Frame) {
        self.watch.send(frame);
    }

    /// Leaves the ending to the watcher, with everything that the caller holds still standing.
    pub(crate) fn fail(&self, failure: Failure) -> ! {
        self.watch.fail(failure);
        loop {
            std::thread::park();
        }
    }

    pub(crate) fn next_event(&self, limit: Duration) -> Option<Event> {
        let event = self.watch.events.take(limit)?;
        if let Event::Frame(_) = event {
            self.watch.backlog.fetch_sub(1, Relaxed);
        }
        Some(event)
    }

    /// The next frame, outside a burst.
    pub(crate) fn next(&self) -> Frame {
        loop {
            if let Some(Event::Frame(frame)) = self.next_event(Duration::MAX) {
                calls::progress();
                return frame;
            }
        }
    }

    pub(crate) fn expect(&self, kind: &str) -> Result<Frame> {
        let frame = self.next();
        if frame.kind() == kind { Ok(frame) } else { Err(frame.out_of_turn()) }
    }

    /// Sends a frame, and gives the far end's of the same kind.
    pub(crate) fn swap(&self, frame: &Frame) -> Result<Frame> {
        self.send(frame);
        self.expect(frame.kind())
    }

    /// Shares the outcome of a step that may fail without ending the run. It has succeeded only if
    /// it has on both ends.
    pub(crate) fn verdict<T>(&self, own: Result<T>) -> Result<Result<T>> {
        let frame = own.as_ref().map_or_else(
            |failure| Frame::from_failure("verdict", failure),
            |_| Frame::new("verdict"),
        );
        let far = self.swap(&frame)?;
        let far = far.text("status").map(|_| far.to_failure());
        Ok(match (own, far) {
            (Ok(_), Some(far)) => Err(far.edited(|it| it.cause.insert_str(0, "at the far end, "))),
            (own, _) => own,
        })
    }
}
