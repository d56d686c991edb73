//! The watcher's loop.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use super::control::KINDS;
use super::deadlines::Deadlines;
use super::ending::Trouble;
use super::{Control, Event, State, Watch, calls};
use crate::mailbox::Mailbox;
use crate::measure::args::{Invocation, Start};
use crate::measure::peer::{Decoder, Frame};
use crate::os::{self, Signals, Waker};
use crate::record::Printer;
use crate::verbs::AsyncEvent;
use crate::{Failure, Result, Status};

const HEARTBEAT: Duration = Duration::from_millis(100);
/// How long a burst gets to finish after a signal.
const WIND_DOWN: Duration = Duration::from_secs(2);
/// The most frames that may wait for the session, and the most warnings of either kind.
const MAX_BACKLOG: usize = 1024;
const MAX_WARNINGS: usize = 32;

pub(super) struct Watcher {
    pub(super) watch: Arc<Watch>,
    pub(super) printer: Printer,
    /// Whether this process serves one caller of a listener.
    pub(super) accepted: bool,
    signals: Signals,
    /// Gone once the far end has said goodbye or closed.
    pub(super) reader: Option<File>,
    decoder: Decoder,
    last_heard: Instant,
    last_beat: Instant,
    deadlines: Deadlines,
    /// The asynchronous events so far, each kind once.
    pub(super) events: Vec<AsyncEvent>,
    warnings: usize,
    pub(super) signal: Option<(i32, Instant)>,
    /// The longest turn of the loop, which is a heartbeat unless the process was stopped.
    pub(super) longest_turn: Duration,
}

/// Runs `session` on a thread of its own and watches it. A failure ends the process from here.
pub(crate) fn supervise(
    invocation: &Invocation,
    printer: Printer,
    session: impl FnOnce(&Control) -> Result<Status> + Send + 'static,
) -> Result<ExitCode> {
    calls::follow();
    let failed = |error| Failure::could_not_start(error).during("starting");
    let watch = Arc::new(Watch {
        state: Mutex::new(State { timeout: invocation.timeout(), ..State::default() }),
        writer: Mutex::default(),
        waker: Waker::new().map_err(failed)?,
        events: Mailbox::new(),
        backlog: 0.into(),
        stopping: false.into(),
        quiet: invocation.start == Start::Stdio,
    });
    let signals = Signals::catch().map_err(failed)?;
    let control = Control { watch: watch.clone() };
    let work = move || {
        control.watch.conclude(session(&control));
        // A far end that this thread started lives only as long as the thread.
        loop {
            thread::park();
        }
    };
    thread::Builder::new().spawn(work).map_err(failed)?;
    let (reader, decoder, deadlines, events, warnings, signal, longest_turn) = Default::default();
    let (last_heard, last_beat) = (Instant::now(), Instant::now());
    let accepted = matches!(invocation.start, Start::Accepted(_));
    Watcher {
        watch,
        printer,
        accepted,
        signals,
        reader,
        decoder,
        last_heard,
        last_beat,
        deadlines,
        events,
        warnings,
        signal,
        longest_turn,
    }
    .run()
}

impl Watcher {
    fn run(mut self) -> Result<ExitCode> {
        let mut last_turn = Instant::now();
        loop {
            let news = self.wait(HEARTBEAT);
            let turn = std::mem::replace(&mut last_turn, Instant::now()).elapsed();
            self.longest_turn = self.longest_turn.max(turn);
            let outcome = self.watch.state().outcome.clone();
            let trouble = match outcome {
                Some(Ok(status)) => match self.signal {
                    Some((signal, _)) => os::die_by(signal),
                    None => return Ok(ExitCode::from(status as u8)),
                },
                Some(Err(failure)) => Some(Trouble::Own(failure, news.map(Box::new))),
                None => news.or_else(|| self.check()),
            };
            if let Some(trouble) = trouble {
                self.end(trouble);
            }
            if self.reader.is_some() && self.last_beat.elapsed() >= HEARTBEAT / 2 {
                self.last_beat = Instant::now();
                self.watch.try_send(
                    &Frame::new("alive").with("progress", self.deadlines.own),
                    Duration::ZERO,
                );
            }
        }
    }

    /// Waits for anything to happen, and deals with it unless it ends the run.
    pub(super) fn wait(&mut self, limit: Duration) -> Option<Trouble> {
        let (reader, event_fd) = {
            let mut state = self.watch.state();
            (state.reader.take(), state.port.as_ref().map(|port| port.1.clone()))
        };
        if reader.is_some() {
            (self.reader, self.last_heard) = (reader, Instant::now());
        }
        let mut fds = vec![self.watch.waker.as_fd(), self.signals.as_fd()];
        fds.extend(event_fd.as_ref().map(|fd| fd.as_fd()));
        fds.extend(self.reader.as_ref().map(|reader| reader.as_fd()));
        let ready = os::wait_readable(&fds, limit);
        if ready[0] {
            self.watch.waker.clear();
        }
        if let Some(signal) = ready[1].then(|| self.signals.take()).flatten() {
            self.interrupt(signal);
        }
        if let Some(trouble) =
            (event_fd.is_some() && ready[2]).then(|| self.read_events()).flatten()
        {
            return Some(trouble);
        }
        (self.reader.is_some() && ready[ready.len() - 1]).then(|| self.read_peer()).flatten()
    }

    fn interrupt(&mut self, signal: i32) {
        if self.signal.is_none() {
            // Without traffic under way there is nothing to wait for.
            let grace = if self.watch.state().port.is_some() { WIND_DOWN } else { Duration::ZERO };
            self.signal = Some((signal, Instant::now() + grace));
            self.watch.try_send(&Frame::new("stop"), HEARTBEAT);
            self.watch.stop();
        }
    }

    fn check(&mut self) -> Option<Trouble> {
        if self.signal.is_some_and(|(_, deadline)| Instant::now() >= deadline) {
            return Some(Trouble::Interrupted);
        }
        if self.reader.is_some() && self.last_heard.elapsed() > self.watch.timeout() {
            return Some(Trouble::Silent);
        }
        self.deadlines.check(&self.watch).map(Trouble::Stalled)
    }

    pub(super) fn read_events(&mut self) -> Option<Trouble> {
        let mut state = self.watch.state();
        let (mut trouble, mut harmless) = (None, Vec::new());
        // A device that has overrun a queue may report it without end.
        for _ in 0..256 {
            let Some((port, _)) = &state.port else { break };
            match port.device.next_event() {
                Ok(None) => break,
                Ok(Some(event))
                    if event.is_routine()
                        || !event.concerns(port.number)
                        || self.events.contains(&event) => {}
                Ok(Some(event)) if event.is_fatal() => {
                    self.events.push(event);
                    trouble = Some(Trouble::Event);
                }
                Ok(Some(event)) => harmless.push(event),
                Err(error) => {
                    let gone = Failure::broke(format!("{port} is gone")).evidence(error);
                    trouble = Some(Trouble::Own(gone.remedy("see the kernel's log (dmesg)"), None));
                    // Closing the device could block, and the process is about to end.
                    std::mem::forget(state.port.take());
                }
            }
        }
        drop(state);
        for event in harmless.into_iter().take(MAX_WARNINGS.saturating_sub(self.events.len())) {
            self.events.push(event);
            self.watch.try_send(&Frame::new("warning").with("text", event), HEARTBEAT);
            self.watch.warn(event);
        }
        trouble
    }

    fn read_peer(&mut self) -> Option<Trouble> {
        let mut bytes = [0; 16 << 10];
        let count = self.reader.as_mut()?.read(&mut bytes).unwrap_or(0);
        let frames = match self.decoder.feed(&bytes[..count]) {
            Ok(frames) if count > 0 => frames,
            ended => {
                self.reader = None;
                return Some(
                    ended.map_or_else(|failure| Trouble::Own(failure, None), |_| Trouble::Closed),
                );
            }
        };
        self.last_heard = Instant::now();
        frames.into_iter().find_map(|frame| self.hear(frame))
    }

    fn hear(&mut self, frame: Frame) -> Option<Trouble> {
        match frame.kind() {
            "alive" => self.deadlines.far = frame.get("progress").unwrap_or(0),
            "hold" => self.deadlines.holds += 1,
            "stop" => self.watch.stop(),
            "error" => return Some(Trouble::Far(frame.to_failure())),
            "seen" => return Some(Trouble::Seen(frame.to_failure().into_parts().evidence)),
            "warning" if self.warnings < MAX_WARNINGS => {
                self.warnings += 1;
                let text: String = frame.text("text")?.chars().take(500).collect();
                self.watch.warn(format_args!("at the far end: {text}"));
            }
            kind if KINDS.contains(&kind) => {
                if self.watch.backlog.fetch_add(1, Relaxed) >= MAX_BACKLOG {
                    return Some(Trouble::Own(
                        frame.out_of_turn().evidence("it sends faster than this end reads"),
                        None,
                    ));
                }
                // Here, since the very next frame may be a failure that has to name the host.
                if let Some(host) = frame.text("host").filter(|_| kind == "hello") {
                    self.watch.introduce(host);
                }
                self.reader.take_if(|_| kind == "bye");
                self.watch.tell(Event::Frame(frame));
            }
            _ => {}
        }
        None
    }
}
