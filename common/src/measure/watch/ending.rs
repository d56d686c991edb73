//! Ending a run that went wrong, with one message on each end that holds what both of them saw.

use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use super::watcher::Watcher;
use crate::measure::peer::{Frame, NOT_A_CLIENT};
use crate::order::sort_by_key;
use crate::{Failure, Status, os, text};

/// How long the loops get to describe their queues, and the far end to say what it saw.
const REPORT_WAIT: Duration = Duration::from_millis(600);
const ANSWER_WAIT: Duration = Duration::from_millis(1000);
/// After this the bare cause is printed, since gathering the evidence has itself got stuck.
const LAST_RESORT: Duration = Duration::from_secs(5);
const THREADS_DESCRIBED: usize = 4;

pub(super) enum Trouble {
    /// This end failed, perhaps just as other news came.
    Own(Failure, Option<Box<Trouble>>),
    Stalled(Failure),
    /// A fatal asynchronous event came.
    Event,
    Interrupted,
    /// The far end failed.
    Far(Failure),
    /// The far end's evidence, in answer to this end's failure.
    Seen(Vec<String>),
    Closed,
    Silent,
}

/// Ends the process after [`LAST_RESORT`], with the failure that has been set by then.
fn last_resort() -> Arc<OnceLock<Failure>> {
    let bare = Arc::new(OnceLock::new());
    let known = bare.clone();
    let _ = thread::Builder::new().spawn(move || {
        thread::sleep(LAST_RESORT);
        let failure = known.get_or_init(|| Failure::broke("the run failed, and so did saying why"));
        text::say(failure);
        os::exit_now(failure.status as i32)
    });
    bare
}

impl Watcher {
    pub(super) fn end(&mut self, trouble: Trouble) -> ! {
        let bare = last_resort();
        let failure = self.watch.with_step(self.first_account(&trouble));
        let _ = bare.set(failure.clone());
        let failure = match trouble {
            Trouble::Far(_) => self.answer(failure),
            Trouble::Interrupted => self.tell(failure, Duration::ZERO, None),
            Trouble::Closed | Trouble::Silent | Trouble::Seen(_) => {
                let failure = self.with_evidence(failure, false);
                self.tell(failure, Duration::ZERO, None)
            }
            Trouble::Own(_, news) => {
                let failure = self.with_evidence(failure, false);
                self.tell(failure, ANSWER_WAIT, news.map(|news| *news))
            }
            Trouble::Stalled(_) | Trouble::Event => {
                let failure = self.with_evidence(failure, matches!(trouble, Trouble::Stalled(_)));
                self.tell(failure, ANSWER_WAIT, None)
            }
        };
        self.exit(&failure)
    }

    fn exit(&self, failure: &Failure) -> ! {
        if let Some((signal, _)) = self.signal {
            os::die_by(signal);
        }
        let introduced = self.watch.far_host().is_some();
        if self.accepted && !introduced {
            os::exit_now(NOT_A_CLIENT.into());
        }
        if !self.watch.quiet || !introduced {
            text::say(failure);
        }
        if !self.watch.quiet {
            self.printer.print_failure(failure);
        }
        os::exit_now(failure.status as i32)
    }

    fn first_account(&self, trouble: &Trouble) -> Failure {
        let timeout = self.watch.timeout();
        let host = self.watch.far_host();
        // A peer that never introduced itself was not lost: it was never there.
        let lost = if host.is_some() { Status::Broke } else { Status::CouldNotStart };
        let far = host.map_or("the far end".into(), |host| format!("the far end ({host})"));
        match trouble {
            Trouble::Own(failure, _) | Trouble::Stalled(failure) => failure.clone(),
            Trouble::Event => Failure::broke(text::join(
                self.events.iter().filter(|event| event.is_fatal()),
                ", and ",
            ))
            .remedy("see the far end's report, and the kernel's log (dmesg)"),
            Trouble::Interrupted => Failure::broke("it was interrupted by a signal"),
            Trouble::Far(failure) => {
                failure.clone().edited(|it| it.step = format!("{far} failed while {}", it.step))
            }
            Trouble::Closed | Trouble::Seen(_) => {
                Failure::new(lost, format!("{far} is gone: it closed the control channel")).remedy(
                    "it was killed, it crashed, or its output was closed: look at that host",
                )
            }
            Trouble::Silent => Failure::new(lost, format!("{far} has been silent for {timeout:?}"))
                .remedy(
                    "it is frozen, or the network to it is cut: look at that host and the cable",
                ),
        }
    }

    /// Halts the loops, and gives their counts and states and what the port's counters did.
    fn evidence(&mut self, stalled: bool) -> Vec<String> {
        let gauges = self.watch.gauges();
        gauges.iter().for_each(|gauge| gauge.ask_to_report());
        let deadline = Instant::now() + REPORT_WAIT;
        while gauges.iter().any(|gauge| gauge.is_running() && gauge.report().is_none())
            && Instant::now() < deadline
        {
            thread::sleep(Duration::from_millis(1));
        }
        let mut facts = Vec::new();
        let mut numbered: Vec<_> = gauges.iter().enumerate().collect();
        sort_by_key(&mut numbered, |(_, gauge)| (!gauge.is_running(), gauge.completed()));
        for (number, gauge) in numbered.into_iter().take(THREADS_DESCRIBED) {
            let thread =
                if gauges.len() > 1 { format!("thread {number}: ") } else { String::new() };
            let counts = format!("{thread}{}", gauge.counts());
            match gauge.report() {
                Some(report) => {
                    facts.push(format!("{counts}; {}", report.queues));
                    facts.extend(report.last_poll.clone().filter(|_| stalled));
                }
                None if gauge.is_running() => {
                    facts.push(format!("{counts}; it is stuck in {}", gauge.call()))
                }
                None => facts.push(counts),
            }
        }
        if self.longest_turn > self.watch.timeout() {
            let pause = self.longest_turn.as_secs_f64();
            facts.push(format!("this process was suspended, or kept off the CPU, for {pause:.1}s"));
        }
        self.read_events();
        let state = self.watch.state();
        let moved = state
            .port
            .as_ref()
            .zip(state.burst.as_ref())
            .and_then(|(port, burst)| port.0.counters().since(burst.1).moved());
        facts.extend(moved.map(|moved| format!("the port's counters moved: {moved}")));
        facts.extend(state.note.clone());
        facts
    }

    /// Adds this end's evidence. An event that explains all the rest becomes the cause.
    fn with_evidence(&mut self, mut failure: Failure, stalled: bool) -> Failure {
        let facts = self.evidence(stalled);
        let late = self.watch.state().outcome.clone().and_then(Result::err);
        if let Some(late) = late.filter(|late| late.cause != failure.cause) {
            failure.evidence.push(late.into_parts().cause);
        }
        failure.evidence.extend(facts);
        for event in &self.events {
            let named = event.to_string();
            let remedy = match event {
                _ if event.is_cq_overrun() => {
                    "raise --cq-depth or leave it out; without it, the queue is smaller than the driver claims"
                }
                _ if event.is_port_down() => "check the cable and the switch port",
                _ if event.is_device_fatal() => {
                    "see the kernel's log (dmesg); the device may need a reset"
                }
                _ => "",
            };
            let is_cause = failure.cause.contains(&named);
            if !remedy.is_empty() {
                let sign = std::mem::replace(&mut failure.cause, named);
                failure.evidence.splice(..0, Some(sign).filter(|_| !is_cause));
                return failure.edited(|it| it.status = Status::Broke).remedy(remedy);
            }
            failure.evidence.extend(Some(named).filter(|_| !is_cause));
        }
        failure
    }

    /// Tells the far end of a failure, and adds what it says within `patience`.
    fn tell(
        &mut self,
        mut failure: Failure,
        patience: Duration,
        mut news: Option<Trouble>,
    ) -> Failure {
        self.watch.try_send(&Frame::from_failure("error", &failure), Duration::from_millis(200));
        let deadline = Instant::now() + patience;
        let facts = loop {
            let left = deadline.saturating_duration_since(Instant::now());
            match news {
                Some(Trouble::Seen(facts)) => break facts,
                // Data that did not verify explains whatever the other end then ran into.
                Some(Trouble::Far(far))
                    if far.status == Status::No && failure.status != Status::No =>
                {
                    return self.first_account(&Trouble::Far(far));
                }
                Some(Trouble::Far(far)) if far.cause == failure.cause => {
                    break far.into_parts().evidence;
                }
                Some(Trouble::Far(far)) => {
                    let far = far.into_parts();
                    break [far.cause].into_iter().chain(far.evidence).collect();
                }
                Some(Trouble::Closed) => {
                    break vec!["it is gone: it closed the control channel".into()];
                }
                _ if self.reader.is_none() || patience.is_zero() => break Vec::new(),
                _ if left.is_zero() => {
                    break vec!["it does not answer on the control channel".into()];
                }
                _ => news = self.wait(left),
            }
        };
        let new =
            facts.into_iter().filter(|fact| !failure.evidence.contains(fact)).collect::<Vec<_>>();
        failure.evidence.extend(new.into_iter().map(|fact| format!("far end: {fact}")));
        failure
    }

    /// Answers the far end's failure with what this end saw.
    fn answer(&mut self, mut failure: Failure) -> Failure {
        let own = self
            .with_evidence(Failure::broke(""), failure.cause.starts_with("stalled"))
            .into_parts();
        let facts: Vec<_> =
            [own.cause].into_iter().chain(own.evidence).filter(|fact| !fact.is_empty()).collect();
        let seen = Failure::broke("").edited(|it| it.evidence = facts.clone());
        self.watch.try_send(&Frame::from_failure("seen", &seen), Duration::from_millis(200));
        failure.evidence.extend(facts.into_iter().map(|fact| format!("this end: {fact}")));
        failure
    }
}
