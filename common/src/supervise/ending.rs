//! Explaining a run that went wrong, in one message on each end that holds what both of them saw.
//!
//! The end that notices first halts its threads and sends `error` with its evidence. The other
//! halts too, and answers `seen` with its own. Nothing is torn down meanwhile, so that neither end
//! sees the other's queues vanish and takes that for the cause.

use std::time::{Duration, Instant};

use super::watchdog::{OWN_REMEDY, Trouble, Watchdog};
use super::workload::Description;
use crate::control::Frame;
use crate::failure::Kind;
use crate::verbs::AsyncEvent;
use crate::{Failure, Status, text};

/// How long the peer gets to say what it saw, and the channel to take a frame.
const ANSWER_WAIT: Duration = Duration::from_millis(1000);
const SEND_WAIT: Duration = Duration::from_millis(200);

/// The failure as far as it is known before any evidence is gathered.
pub(super) fn first_account(watchdog: &Watchdog, trouble: &Trouble) -> Failure {
    let (activity, host) = (&watchdog.supervisor.activity, watchdog.supervisor.peer.host());
    // A peer that never introduced itself was not lost: it was never there.
    let lost = if host.is_some() { Status::Broke } else { Status::CouldNotStart };
    let peer = host.map_or("the peer".into(), |host| format!("the peer ({host})"));
    activity.with_step(match trouble {
        Trouble::Own(failure, _) | Trouble::Stalled(failure) => failure.clone(),
        Trouble::FatalEvent => {
            let fatal = watchdog.events.iter().filter(|event| event.is_fatal());
            Failure::broke(text::join(fatal, ", and "))
                .remedy("see the peer's report, and the kernel's log (dmesg)")
        }
        Trouble::Interrupted => Failure::broke("it was interrupted by a signal"),
        Trouble::PeerFailed(failure) => {
            let mut failure = failure.clone();
            failure.step = format!("{peer} failed while {}", failure.step);
            if failure.kind == Kind::Other { failure.of_kind(Kind::PeerLost) } else { failure }
        }
        Trouble::PeerClosed | Trouble::PeerSaw(_) => {
            Failure::new(lost, format!("{peer} is gone: it closed the control channel"))
                .of_kind(Kind::PeerLost)
                .remedy("it was killed, it crashed, or its output was closed: look at that host")
        }
        Trouble::PeerSilent => {
            Failure::new(lost, format!("{peer} has been silent for {:?}", activity.timeout()))
                .of_kind(Kind::PeerLost)
                .remedy(
                    "it is frozen, or the network to it is cut: look at that host and the cable",
                )
        }
    })
}

/// Completes `failure`, the first account of `trouble`, with both ends' evidence. A stall has a
/// general remedy only if neither end has found its cause.
pub(super) fn full_account(watchdog: &mut Watchdog, trouble: Trouble, failure: Failure) -> Failure {
    let failure = with_all_evidence(watchdog, trouble, failure);
    match (&watchdog.own_remedy, &watchdog.peer_remedy) {
        _ if failure.kind != Kind::Stall => failure,
        (Some(remedy), _) => failure.remedy(remedy),
        (None, Some(remedy)) => failure.remedy(format_args!("at the peer, {remedy}")),
        (None, None) => failure,
    }
}

fn with_all_evidence(watchdog: &mut Watchdog, trouble: Trouble, failure: Failure) -> Failure {
    // These are the cause already, and are not repeated as evidence.
    let named: Vec<_> = match trouble {
        Trouble::FatalEvent => {
            watchdog.events.iter().copied().filter(AsyncEvent::is_fatal).collect()
        }
        _ => Vec::new(),
    };
    let stalled = matches!(trouble, Trouble::Stalled(_));
    let (wait, news) = match trouble {
        Trouble::PeerFailed(_) => return answer_peer(watchdog, failure),
        Trouble::Interrupted => return tell_peer(watchdog, failure, Duration::ZERO, None),
        Trouble::PeerClosed | Trouble::PeerSilent | Trouble::PeerSaw(_) => (Duration::ZERO, None),
        Trouble::Own(_, news) => (ANSWER_WAIT, news.map(|news| *news)),
        Trouble::Stalled(_) | Trouble::FatalEvent => (ANSWER_WAIT, None),
    };
    let failure = with_own_evidence(watchdog, failure, stalled);
    let failure = with_events(failure, &watchdog.events, &named);
    tell_peer(watchdog, failure, wait, news)
}

/// Halts the workload, and adds its state and whatever else this end knows.
fn with_own_evidence(watchdog: &mut Watchdog, mut failure: Failure, stalled: bool) -> Failure {
    let supervisor = watchdog.supervisor.clone();
    let threads = supervisor.workload().map(|workload| workload.halt_and_describe(stalled));
    supervisor.device_events.catch_up();
    watchdog.hear_device();
    if let Some(Err(late)) = supervisor.outcome() {
        if late.cause != failure.cause {
            failure.evidence.push(late.into_parts().cause);
        }
    }
    let Description { facts, remedy } = threads.unwrap_or_default();
    failure.evidence.extend(facts);
    watchdog.own_remedy = remedy;
    // The peer counts the silence from the last heartbeat, so a shorter pause can be its cause.
    if watchdog.longest_turn > supervisor.activity.timeout() / 2 {
        let pause = watchdog.longest_turn.as_secs_f64();
        let fact = format!("this process was suspended, or kept off the CPU, for {pause:.1}s");
        failure.evidence.push(fact);
    }
    if watchdog.longest_turn > supervisor.activity.timeout() {
        watchdog.own_remedy = Some("let the process run without a stop, or raise --timeout".into());
    }
    failure.evidence.extend(supervisor.activity.notes());
    failure
}

/// Adds the events that are not yet `named`. One that explains all the rest becomes the cause.
fn with_events(mut failure: Failure, events: &[AsyncEvent], named: &[AsyncEvent]) -> Failure {
    for event in events {
        let is_new = !named.contains(event);
        if let Some(remedy) = remedy_for(event) {
            let symptom = std::mem::replace(&mut failure.cause, event.to_string());
            if is_new {
                failure.evidence.insert(0, symptom);
            }
            return failure.with_status(Status::Broke).of_kind(Kind::Other).remedy(remedy);
        }
        if is_new {
            failure.evidence.push(event.to_string());
        }
    }
    failure
}

fn remedy_for(event: &AsyncEvent) -> Option<&'static str> {
    if event.is_cq_overrun() {
        Some(
            "raise --cq-depth or leave it out; \
             without it, the queue is smaller than the driver claims",
        )
    } else if event.is_port_down() {
        Some("check the cable and the switch port")
    } else if event.is_device_fatal() {
        Some("see the kernel's log (dmesg); the device may need a reset")
    } else {
        None
    }
}

fn send(watchdog: &Watchdog, kind: &str, failure: &Failure) {
    let frame =
        Frame::from_failure(kind, failure).with_some(OWN_REMEDY, watchdog.own_remedy.as_ref());
    watchdog.supervisor.peer.try_send(&frame, SEND_WAIT);
}

/// Tells the peer of a failure, and adds what it says within `wait`.
fn tell_peer(
    watchdog: &mut Watchdog,
    mut failure: Failure,
    wait: Duration,
    mut news: Option<Trouble>,
) -> Failure {
    send(watchdog, "error", &failure);
    let deadline = Instant::now() + wait;
    let mut facts = loop {
        let left = deadline.saturating_duration_since(Instant::now());
        match news {
            Some(Trouble::PeerSaw(facts)) => break facts,
            // Data that did not verify explains whatever the other end then ran into.
            Some(Trouble::PeerFailed(peer))
                if peer.status == Status::No && failure.status != Status::No =>
            {
                return first_account(watchdog, &Trouble::PeerFailed(peer));
            }
            Some(Trouble::PeerFailed(peer)) => {
                let mut peer = peer.into_parts();
                if peer.cause != failure.cause {
                    peer.evidence.insert(0, peer.cause);
                }
                break peer.evidence;
            }
            Some(Trouble::PeerClosed) => {
                break vec!["it is gone: it closed the control channel".into()];
            }
            _ if !watchdog.can_hear_peer() || wait.is_zero() => break Vec::new(),
            _ if left.is_zero() => break vec!["it does not answer on the control channel".into()],
            _ => news = watchdog.wait(left),
        }
    };
    facts.retain(|fact| !failure.evidence.contains(fact));
    failure.evidence.extend(facts.into_iter().map(|fact| format!("peer: {fact}")));
    failure
}

/// Answers the peer's failure with what this end saw.
fn answer_peer(watchdog: &mut Watchdog, mut failure: Failure) -> Failure {
    let own = with_own_evidence(watchdog, Failure::broke(""), failure.kind == Kind::Stall);
    let own = with_events(own, &watchdog.events, &[]).into_parts();
    let mut seen = Failure::broke("");
    for fact in [own.cause].into_iter().chain(own.evidence).filter(|fact| !fact.is_empty()) {
        failure.evidence.push(format!("this end: {fact}"));
        seen.evidence.push(fact);
    }
    send(watchdog, "seen", &seen);
    failure
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::os::unix::net::UnixStream;
    use std::sync::Arc;

    use super::super::supervisor::Supervisor;
    use super::super::workload::{ThreadProgress, Workload};
    use super::*;
    use crate::control::{Channel, Decoder};
    use crate::os::Signals;

    struct IdleThreads;

    impl Workload for IdleThreads {
        fn progress(&self) -> Vec<ThreadProgress> {
            Vec::new()
        }

        fn ask_to_stop(&self) {}

        fn halt_and_describe(&self, stalled: bool) -> Description {
            Description { facts: vec![format!("halted, stalled={stalled}")], remedy: None }
        }
    }

    /// A watchdog at the step "testing", and the peer's end of its channel, which has said `lines`.
    fn watchdog_hearing(lines: &str) -> (Watchdog, UnixStream) {
        let supervisor = Arc::new(Supervisor::new(Duration::from_secs(60), true).unwrap());
        let (own, mut peer) = UnixStream::pair().unwrap();
        peer.write_all(lines.as_bytes()).unwrap();
        supervisor.peer.attach(Channel::on_socket(own.into()).unwrap());
        supervisor.activity.step("testing");
        supervisor.begin_workload(Arc::new(IdleThreads));
        (Watchdog::new(supervisor, Signals::catch().unwrap(), vec!["ready"]), peer)
    }

    fn explain(watchdog: &mut Watchdog) -> Failure {
        let trouble = watchdog.watch().unwrap_err();
        let failure = first_account(watchdog, &trouble);
        full_account(watchdog, trouble, failure)
    }

    fn sent(peer: UnixStream, kind: &str) -> Frame {
        let decode = |line: String| Decoder::default().feed((line + "\n").as_bytes()).unwrap();
        let mut frames = BufReader::new(peer).lines().map(Result::unwrap).flat_map(decode);
        frames.find(|frame| frame.kind() == kind).unwrap()
    }

    #[test]
    fn a_peer_s_stall_is_known_by_its_kind_and_answered_with_this_end_s_evidence() {
        for (kind, stalled) in [(" kind=stall", true), ("", false)] {
            let lines = format!("hello host=b\nerror status=4 step=sending cause=stalled{kind}\n");
            let (mut watchdog, peer) = watchdog_hearing(&lines);
            let (failure, fact) = (explain(&mut watchdog), format!("halted, stalled={stalled}"));
            assert_eq!(failure.headline(), "the peer (b) failed while sending: stalled");
            assert_eq!(failure.evidence, [format!("this end: {fact}")]);
            assert_eq!(sent(peer, "seen").text("evidence"), Some(fact.as_str()));
        }
    }

    #[test]
    fn an_own_failure_gains_the_peer_s_evidence_and_yields_only_to_bad_data() {
        for (answer, status, evidence) in [
            ("seen evidence=idle", Status::Broke, "peer: idle"),
            ("error status=4 cause=flushed", Status::Broke, "peer: flushed"),
            ("error status=1 cause=wrong evidence=byte", Status::No, "byte"),
        ] {
            let (mut watchdog, peer) = watchdog_hearing(&format!("{answer}\n"));
            watchdog.supervisor.fail(Failure::broke("no answer"));
            let failure = explain(&mut watchdog);
            assert_eq!(
                (failure.status, failure.evidence.last().unwrap().as_str()),
                (status, evidence)
            );
            assert_eq!(sent(peer, "error").text("step"), Some("testing"));
        }
    }

    #[test]
    fn a_peer_that_leaves_was_lost_only_if_it_had_introduced_itself() {
        for (lines, status) in [("hello host=b\n", Status::Broke), ("", Status::CouldNotStart)] {
            let (mut watchdog, peer) = watchdog_hearing(lines);
            drop(peer);
            assert_eq!(explain(&mut watchdog).status, status);
        }
    }

    #[test]
    fn the_session_gets_its_own_kinds_of_frame_and_a_flood_of_them_is_refused() {
        let (mut watchdog, _peer) =
            watchdog_hearing("newer key=1\nalive progress=1\nready\nstop\n");
        assert!(watchdog.wait(Duration::MAX).is_none());
        assert_eq!(watchdog.supervisor.peer.next().kind(), "ready");
        assert!(watchdog.supervisor.is_stopping());
        let (mut watchdog, _peer) = watchdog_hearing(&"ready\n".repeat(1025));
        assert!(matches!(watchdog.watch(), Err(Trouble::Own(..))));
    }
}
