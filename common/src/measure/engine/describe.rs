//! What a thread finds in its queues when it stops. None of it runs while all is well.

use std::time::{Duration, Instant};

use super::lane::Lane;
use super::poll_room::{POLL, PollRoom, poll_room};
use super::worker_status::LastPoll;
use crate::Failure;
use crate::ledger::{self, SendAccount};
use crate::text::join;
use crate::verbs::{Completion, CompletionStatus};

/// How long flushes are searched for the error behind them.
const SEARCH_TIME: Duration = Duration::from_millis(100);
/// The queue pairs that a report describes one by one.
const QPS_DESCRIBED: usize = 3;

/// The first real error, which may lie behind the flushes that it caused. `seen` begins with a
/// completion in error, and `done` messages had completed before it.
#[cold]
pub(super) fn first_error(lane: &Lane, seen: &[Completion], done: u64) -> Failure {
    let is_real = |completion: &&Completion| {
        ![CompletionStatus::SUCCESS, CompletionStatus::FLUSHED].contains(&completion.status())
    };
    let mut real = seen.iter().find(is_real).cloned();
    let (deadline, mut more) = (Instant::now() + SEARCH_TIME, poll_room());
    while real.is_none() && Instant::now() < deadline {
        for cq in &lane.cqs {
            let count = cq.poll(&mut more[..POLL]).max(0) as usize;
            real = real.or(more[..POLL].iter().take(count).find(is_real).cloned());
        }
    }
    let completion = real.as_ref().unwrap_or(&seen[0]);
    let what = if ledger::is_receive(completion.id()) { "a receive" } else { "a message" };
    ledger::failed(lane.device(), completion, what).evidence(match done {
        0 => "it was the first message, or among the first: none had completed".to_owned(),
        _ => format!("it came after {done} messages had completed"),
    })
}

/// The queue pairs' states, those with sends outstanding first.
pub(super) fn queue_states(lane: &Lane, accounts: &[SendAccount]) -> String {
    let held =
        |index: usize| accounts.get(index).map_or(0, |account| account.posted - account.completed);
    let (busy, idle): (Vec<_>, Vec<_>) = (0..lane.qps.len()).partition(|&index| held(index) > 0);
    let describe = |index: usize| {
        let qp = &lane.qps[index];
        let state = qp.query().map_or("unknown".into(), |found| found.state.to_string());
        format!("QP {} is in state {state} with {} sends outstanding", qp.number(), held(index))
    };
    join(busy.into_iter().chain(idle).take(QPS_DESCRIBED).map(describe), "; ")
}

/// Tells a lost event from a lost completion.
pub(super) fn poll_once_more(lane: &Lane, room: &mut PollRoom, was_asleep: bool) -> LastPoll {
    let found: i32 = lane.cqs.iter().map(|cq| cq.poll(&mut room[..POLL]).max(0)).sum();
    let call = match was_asleep {
        true => "asleep in the wait for ibv_get_cq_event",
        false => "polling with ibv_poll_cq",
    };
    let finding = match found {
        0 => "nothing: a completion is lost, or the work never finished".to_owned(),
        _ if was_asleep => format!("{found} completions: an event was lost"),
        _ => format!("{found} completions"),
    };
    let finding = format!("it was {call}; one more poll found {finding}");
    let remedy = match found {
        0 if lane.device().is_efa() => Some(format!(
            "if nothing crosses any more, {}; otherwise suspect the device or its driver",
            ledger::CHECK_SECURITY_GROUP
        )),
        1.. if was_asleep => {
            Some("the driver lost an event: leave -e out; rdma-cqprobe tests its events".into())
        }
        _ => None,
    };
    LastPoll { finding, remedy }
}
