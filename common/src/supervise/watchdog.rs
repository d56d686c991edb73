//! The watchdog's loop: it waits on signals, the peer and the device's events until the run is over.
//!
//! Both ends say ten times a second that they are alive, and how much they have done. So an end
//! that only waits can tell a busy peer from a frozen one, and both from one that has stalled.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::activity::{CALLS, stuck_call};
use super::deadlines::{Deadlines, Observation, Stall};
use super::pauses::TURN;
use super::peer_link::VERDICT;
use super::supervisor::{Supervisor, warning_frame};
use crate::control::{Decoder, Frame};
use crate::failure::Kind;
use crate::os::{self, Signals};
use crate::verbs::AsyncEvent;
use crate::{Failure, Status};

const HEARTBEAT: Duration = Duration::from_millis(100);
/// How long traffic gets to finish after a signal, which leaves time to tell the peer if it has not.
const WIND_DOWN: Duration = os::LONGEST_WIND_DOWN.saturating_sub(HEARTBEAT);
/// The most warnings from the peer, and from the device.
const MAX_WARNINGS: usize = 32;
const MAX_WARNING_CHARS: usize = 500;

/// The key of `error` and `seen` for a remedy that follows from the sender's own evidence.
pub(super) const OWN_REMEDY: &str = "own-remedy";

/// Why a run ends other than by its session's success.
#[derive(Debug)]
pub(super) enum Trouble {
    /// This end failed, perhaps just as other news came.
    Own(Failure, Option<Box<Trouble>>),
    Stalled(Failure),
    FatalEvent,
    Interrupted,
    PeerFailed(Failure),
    /// The peer's evidence, in answer to this end's failure.
    PeerSaw(Vec<String>),
    PeerClosed,
    PeerSilent,
}

pub(super) struct Watchdog {
    pub(super) supervisor: Arc<Supervisor>,
    signals: Signals,
    /// The kinds of frame that the session reads. Any other is a later release's, and optional.
    session_kinds: Vec<&'static str>,
    /// Gone once the peer has said goodbye or closed.
    reader: Option<File>,
    decoder: Decoder,
    last_heard: Instant,
    last_spoke: Instant,
    deadlines: Deadlines,
    peer_warnings: usize,
    /// The device's events so far, each kind once.
    pub(super) events: Vec<AsyncEvent>,
    /// The signal that has come, and when the run must have ended for it.
    pub(super) signal: Option<(i32, Instant)>,
    /// The longest turn of the loop, which is short unless the process was stopped.
    pub(super) longest_turn: Duration,
    /// The remedies for a stall that each end's own evidence has given.
    pub(super) own_remedy: Option<String>,
    pub(super) peer_remedy: Option<String>,
}

impl Watchdog {
    pub(super) fn new(
        supervisor: Arc<Supervisor>,
        signals: Signals,
        session_kinds: Vec<&'static str>,
    ) -> Self {
        Self {
            supervisor,
            signals,
            session_kinds,
            reader: None,
            decoder: Decoder::default(),
            last_heard: Instant::now(),
            last_spoke: Instant::now(),
            deadlines: Deadlines::default(),
            peer_warnings: 0,
            events: Vec::new(),
            signal: None,
            longest_turn: Duration::ZERO,
            own_remedy: None,
            peer_remedy: None,
        }
    }

    /// Returns when the session has ended or is in trouble.
    pub(super) fn watch(&mut self) -> Result<Status, Trouble> {
        let mut last_turn = Instant::now();
        loop {
            let news = self.wait(TURN);
            self.supervisor.pauses.note_turn();
            let turn = std::mem::replace(&mut last_turn, Instant::now()).elapsed();
            self.longest_turn = self.longest_turn.max(turn);
            match self.supervisor.outcome() {
                Some(Ok(status)) => {
                    // Its last warnings may have come since the wait.
                    self.hear_device();
                    return Ok(status);
                }
                Some(Err(failure)) => return Err(Trouble::Own(failure, news.map(Box::new))),
                None => {}
            }
            if let Some(trouble) = news.or_else(|| self.check_deadlines()) {
                return Err(trouble);
            }
            if self.can_hear_peer() && self.last_spoke.elapsed() >= HEARTBEAT - TURN {
                self.last_spoke = Instant::now();
                let alive = Frame::new("alive").with("progress", self.deadlines.own_progress);
                self.supervisor.peer.try_send(&alive, Duration::ZERO);
            }
        }
    }

    pub(super) fn can_hear_peer(&self) -> bool {
        self.reader.is_some()
    }

    /// Waits for anything to happen, and deals with it unless it ends the run.
    pub(super) fn wait(&mut self, limit: Duration) -> Option<Trouble> {
        if let Some(reader) = self.supervisor.peer.take_reader() {
            (self.reader, self.last_heard) = (Some(reader), Instant::now());
        }
        let mut fds = vec![self.supervisor.watchdog.as_fd(), self.signals.as_fd()];
        fds.extend(self.reader.as_ref().map(File::as_fd));
        let ready = os::wait_readable(&fds, limit);
        if ready[0] {
            self.supervisor.watchdog.clear();
        }
        if ready[1] {
            if let Some(signal) = self.signals.take() {
                self.interrupt(signal);
            }
        }
        let trouble = self.hear_device();
        if trouble.is_none() && ready.get(2) == Some(&true) { self.read_peer() } else { trouble }
    }

    fn interrupt(&mut self, signal: i32) {
        if self.signal.is_some() {
            return;
        }
        // Without traffic under way there is nothing to wait for.
        let has_traffic = self.supervisor.device_events.is_watching();
        let grace = if has_traffic { WIND_DOWN } else { Duration::ZERO };
        self.signal = Some((signal, Instant::now() + grace));
        self.supervisor.peer.try_send(&Frame::new("stop"), HEARTBEAT);
        self.supervisor.stop();
    }

    fn check_deadlines(&mut self) -> Option<Trouble> {
        let (now, limits) = (Instant::now(), self.supervisor.activity.limits());
        if self.signal.is_some_and(|(_, deadline)| now >= deadline) {
            return Some(Trouble::Interrupted);
        }
        if self.can_hear_peer() && now - self.last_heard > limits.timeout {
            return Some(Trouble::PeerSilent);
        }
        let threads = self.supervisor.workload().map(|workload| workload.progress());
        let stuck = stuck_call(limits.timeout);
        let stall = self.deadlines.check(&Observation {
            now,
            limits,
            heartbeats: CALLS.heartbeats(),
            is_in_a_call: stuck.is_some(),
            threads: &threads.unwrap_or_default(),
        })?;
        let what = match stall {
            Stall::InACall => return stuck.map(Trouble::Stalled),
            Stall::Completions => "no message completed",
            Stall::Arrivals => "no message arrived",
            Stall::BothEnds => "neither end made progress",
        };
        let failure = Failure::broke(format!("stalled: {what} for {:?}", limits.timeout));
        Some(Trouble::Stalled(failure.of_kind(Kind::Stall).remedy(
            "check the cable and the peer; rdma-cqprobe tests the driver; \
             raise --timeout if the link is that slow",
        )))
    }

    pub(super) fn hear_device(&mut self) -> Option<Trouble> {
        let mut trouble = None;
        for news in self.supervisor.device_events.take_news() {
            match news {
                Err(failure) => trouble = Some(Trouble::Own(failure, None)),
                Ok(event) if event.is_fatal() => {
                    self.events.push(event);
                    trouble = Some(Trouble::FatalEvent);
                }
                Ok(event) if self.events.len() < MAX_WARNINGS => {
                    self.events.push(event);
                    self.supervisor.peer.try_send(&warning_frame(event), HEARTBEAT);
                    self.supervisor.warn(event);
                }
                Ok(_) => {}
            }
        }
        trouble
    }

    fn read_peer(&mut self) -> Option<Trouble> {
        let mut bytes = [0; 16 << 10];
        let count = self.reader.as_mut()?.read(&mut bytes).unwrap_or(0);
        let trouble = match self.decoder.feed(&bytes[..count]) {
            Ok(frames) if count > 0 => {
                self.last_heard = Instant::now();
                return frames.into_iter().find_map(|frame| self.hear(frame));
            }
            Ok(_) => Trouble::PeerClosed,
            Err(failure) => Trouble::Own(failure, None),
        };
        self.reader = None;
        Some(trouble)
    }

    fn hear(&mut self, frame: Frame) -> Option<Trouble> {
        if let Some(remedy) = frame.text(OWN_REMEDY) {
            self.peer_remedy = Some(remedy.chars().take(MAX_WARNING_CHARS).collect());
        }
        match frame.kind() {
            "alive" => self.deadlines.peer_progress = frame.get("progress").unwrap_or(0),
            "hold" => self.deadlines.is_held = true,
            "stop" => self.supervisor.stop(),
            "error" => return Some(Trouble::PeerFailed(frame.to_failure())),
            "seen" => return Some(Trouble::PeerSaw(frame.to_failure().into_parts().evidence)),
            "warning" if self.peer_warnings < MAX_WARNINGS => {
                self.peer_warnings += 1;
                let text: String = frame.text("text")?.chars().take(MAX_WARNING_CHARS).collect();
                self.supervisor.warn(format_args!("at the peer: {text}"));
            }
            // The host is taken here, since the very next frame may be a failure that names it.
            "hello" => {
                if let Some(host) = frame.text("host") {
                    self.supervisor.peer.set_host(host);
                }
                return self.deliver(frame);
            }
            "bye" => {
                self.reader = None;
                return self.deliver(frame);
            }
            kind if kind == VERDICT || self.session_kinds.contains(&kind) => {
                return self.deliver(frame);
            }
            _ => {}
        }
        None
    }

    fn deliver(&self, frame: Frame) -> Option<Trouble> {
        self.supervisor.peer.deliver(frame).err().map(|failure| Trouble::Own(failure, None))
    }
}
