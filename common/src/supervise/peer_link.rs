//! The session's side of the control channel.
//!
//! The watchdog reads the channel, so that it notices a peer that fails or falls silent whatever
//! the session is doing. It passes the session's frames on through a queue here. The waits on that
//! queue have no limits: they end when the watchdog ends the process.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use super::activity::Activity;
use crate::Result;
use crate::control::{Channel, Frame};
use crate::os::{self, Waker, lock};

/// The most frames that may wait for the session.
const MAX_BACKLOG: usize = 1024;
const MAX_HOST_NAME: usize = 255;

/// The frame of [`PeerLink::verdict`].
pub(super) const VERDICT: &str = "verdict";

pub(crate) struct PeerLink {
    activity: Arc<Activity>,
    watchdog: Arc<Waker>,
    writer: Mutex<Option<File>>,
    /// The channel's reading half, until the watchdog takes it.
    reader: Mutex<Option<File>>,
    /// `None` stands for [`Self::interrupt_wait`].
    inbox: Mutex<Receiver<Option<Frame>>>,
    to_inbox: Sender<Option<Frame>>,
    backlog: AtomicUsize,
    host: OnceLock<String>,
}

impl PeerLink {
    pub(super) fn new(activity: Arc<Activity>, watchdog: Arc<Waker>) -> Self {
        let (to_inbox, inbox) = mpsc::channel();
        Self {
            activity,
            watchdog,
            writer: Mutex::default(),
            reader: Mutex::default(),
            inbox: Mutex::new(inbox),
            to_inbox,
            backlog: AtomicUsize::new(0),
            host: OnceLock::new(),
        }
    }

    /// From now on frames are sent and heard. Until then, those that are sent are dropped.
    pub(crate) fn attach(&self, channel: Channel) {
        *lock(&self.writer) = Some(channel.writer);
        *lock(&self.reader) = Some(channel.reader);
        self.watchdog.wake();
    }

    pub(crate) fn set_host(&self, host: &str) {
        self.host.get_or_init(|| host.chars().take(MAX_HOST_NAME).collect());
    }

    /// The peer's host, once it has introduced itself.
    pub(crate) fn host(&self) -> Option<&str> {
        self.host.get().map(String::as_str)
    }

    /// A frame that cannot be sent is dropped: the watchdog notices a peer that is gone or frozen.
    pub(crate) fn send(&self, frame: &Frame) {
        let timeout = self.activity.timeout();
        write_within(&mut lock(&self.writer), frame, timeout);
    }

    /// The next frame, unless `limit` or [`Self::interrupt_wait`] comes first.
    pub(crate) fn wait(&self, limit: Duration) -> Option<Frame> {
        let frame = lock(&self.inbox).recv_timeout(limit).ok()??;
        self.backlog.fetch_sub(1, Relaxed);
        Some(frame)
    }

    /// Ends one [`Self::wait`], for a thread that has other news for the session.
    pub(crate) fn interrupt_wait(&self) {
        let _ = self.to_inbox.send(None);
    }

    /// The next frame, which counts as progress.
    pub(crate) fn next(&self) -> Frame {
        loop {
            if let Some(frame) = self.wait(Duration::MAX) {
                self.activity.progress();
                return frame;
            }
        }
    }

    pub(crate) fn expect(&self, kind: &str) -> Result<Frame> {
        let frame = self.next();
        if frame.kind() == kind { Ok(frame) } else { Err(frame.out_of_turn()) }
    }

    /// Sends a frame, and gives the peer's of the same kind.
    pub(crate) fn swap(&self, frame: &Frame) -> Result<Frame> {
        self.send(frame);
        self.expect(frame.kind())
    }

    /// Shares the outcome of a step that may fail without ending the run. It has succeeded only if
    /// it has on both ends.
    pub(crate) fn verdict<T>(&self, own: Result<T>) -> Result<Result<T>> {
        let peer = self.swap(&match &own {
            Ok(_) => Frame::new(VERDICT),
            Err(failure) => Frame::from_failure(VERDICT, failure),
        })?;
        if own.is_err() || !peer.has_failure() {
            return Ok(own);
        }
        let mut failure = peer.to_failure();
        failure.cause.insert_str(0, "at the peer, ");
        Ok(Err(failure))
    }

    pub(super) fn take_reader(&self) -> Option<File> {
        lock(&self.reader).take()
    }

    /// Queues a frame for the session, unless the peer is flooding it.
    pub(super) fn deliver(&self, frame: Frame) -> Result<()> {
        if self.backlog.fetch_add(1, Relaxed) >= MAX_BACKLOG {
            return Err(frame.out_of_turn().evidence("it sends faster than this end reads"));
        }
        let _ = self.to_inbox.send(Some(frame));
        Ok(())
    }

    /// For the watchdog, which must not wait for a session that is stuck in a write.
    pub(super) fn try_send(&self, frame: &Frame, limit: Duration) {
        for _ in 0..=limit.as_millis() {
            if let Ok(mut writer) = self.writer.try_lock() {
                return write_within(&mut writer, frame, limit);
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

fn write_within(writer: &mut Option<File>, frame: &Frame, limit: Duration) {
    let Some(file) = writer else { return };
    // A descriptor that is writable takes this much without blocking.
    for piece in frame.encode().as_bytes().chunks(libc::PIPE_BUF) {
        // A signal may end the first wait early.
        let writable =
            os::wait_writable(file.as_fd(), limit) || os::wait_writable(file.as_fd(), limit);
        if !writable || file.write_all(piece).is_err() {
            return;
        }
    }
}
