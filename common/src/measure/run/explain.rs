//! What the loops say when they stop. None of it runs while all is well.

use std::fmt::Display;
use std::time::{Duration, Instant};

use super::Worker;
use super::ledger::{Fault, is_receive};
use crate::Failure;
use crate::text::join;
use crate::verbs::{self, Completion, Outcome};

const BLAME_THE_DRIVER: &str =
    "this is a fault of the device or its driver; rdma-cqprobe can narrow it down";
/// How long flushes are searched for the error behind them.
const SEARCH: Duration = Duration::from_millis(100);
/// The queue pairs that a report describes one by one.
const DESCRIBED: usize = 3;

#[cold]
#[inline(never)]
pub(super) fn unsound(fault: Fault, id: u64) -> Failure {
    let kind = if is_receive(id) { "receive" } else { "send" };
    Failure::broke(fault.describe())
        .evidence(format!("its id is {id:#x}, a {kind}'s"))
        .remedy(BLAME_THE_DRIVER)
}

#[cold]
#[inline(never)]
pub(super) fn post_refused(error: verbs::Error, held: u64, depth: u64) -> Failure {
    Failure::broke(error)
        .evidence(format!("{held} of the queue's {depth} slots were taken"))
        .remedy(BLAME_THE_DRIVER)
}

#[cold]
#[inline(never)]
pub(crate) fn broken(error: impl Display) -> Failure {
    Failure::broke(error).remedy(BLAME_THE_DRIVER)
}

#[cold]
#[inline(never)]
pub(crate) fn bad_count(returned: i32, asked: usize, outstanding: u64) -> Failure {
    let cause = match returned {
        ..0 => format!("ibv_poll_cq failed, returning {returned}"),
        _ => format!(
            "ibv_poll_cq returned {returned} completions for {outstanding} outstanding requests"
        ),
    };
    Failure::broke(cause)
        .evidence(format!("it was asked for {asked} at most"))
        .remedy(BLAME_THE_DRIVER)
}

/// An error completion of `what`.
#[cold]
#[inline(never)]
pub(crate) fn failed(completion: &Completion, what: &str) -> Failure {
    let outcome = completion.outcome();
    let remedy = match outcome {
        Outcome::RETRIES_EXCEEDED => {
            "check the far end, the cable and the switch; on a congested fabric raise -u"
        }
        Outcome::RNR_RETRIES_EXCEEDED => {
            "raise -r, or leave --rnr-retry at 7 so that the sender waits"
        }
        Outcome::FLUSHED => {
            "look for the cause in the far end's report, the kernel's log (dmesg) and the cable"
        }
        _ => {
            "see the kernel's log (dmesg) on both ends; with a perftest peer, give both the same flags"
        }
    };
    Failure::broke(format!("{what} failed with {outcome}: {}", outcome.meaning()))
        .evidence(format!(
            "on QP {}, with vendor error {:#x}",
            completion.qp_number(),
            completion.vendor_error()
        ))
        .remedy(remedy)
}

impl Worker {
    /// The first real error, which may lie behind the flushes that it caused.
    #[cold]
    #[inline(never)]
    pub(super) fn first_error(&self, seen: &[Completion]) -> Failure {
        let is_real = |completion: &&Completion| {
            ![Outcome::SUCCESS, Outcome::FLUSHED].contains(&completion.outcome())
        };
        let mut real = seen.iter().find(is_real).cloned();
        let (deadline, mut more) = (Instant::now() + SEARCH, vec![Completion::default(); 64]);
        while real.is_none() && Instant::now() < deadline {
            for cq in &self.lane.cqs {
                let count = cq.poll(&mut more).max(0) as usize;
                real = real.or(more.iter().take(count).find(is_real).cloned());
            }
        }
        let completion = real.as_ref().unwrap_or(&seen[0]);
        let sent =
            self.sender.iter().flat_map(|sender| &sender.accounts).map(|account| account.completed);
        let done =
            sent.sum::<u64>() + self.receiver.as_ref().map_or(0, |receiver| receiver.arrived);
        let when = match done {
            0 => "it was the first message, or among the first: none had completed".to_owned(),
            _ => format!("it came after {done} messages had completed"),
        };
        failed(completion, if is_receive(completion.id()) { "a receive" } else { "a message" })
            .evidence(when)
    }

    pub(super) fn outstanding(&self) -> u64 {
        let sends = self.sender.as_ref().map_or(0, |sender| sender.posted - sender.completed);
        let receives = self.receiver.iter().flat_map(|receiver| &receiver.accounts);
        sends + receives.map(|account| account.outstanding()).sum::<u64>()
    }

    /// The queue pairs' states, those with sends outstanding first.
    pub(super) fn describe_queues(&self) -> String {
        let held = |index: usize| {
            let account = self.sender.as_ref().and_then(|sender| sender.accounts.get(index));
            account.map_or(0, |account| account.posted - account.completed)
        };
        let (busy, idle): (Vec<_>, Vec<_>) =
            (0..self.lane.qps.len()).partition(|&index| held(index) > 0);
        let describe = |index: usize| {
            let qp = &self.lane.qps[index];
            let state = qp.query().map_or("unknown".into(), |found| found.state.to_string());
            format!("QP {} is in state {state} with {} sends outstanding", qp.number(), held(index))
        };
        join(busy.into_iter().chain(idle).take(DESCRIBED).map(describe), "; ")
    }

    /// Tells a lost event from a lost completion.
    pub(super) fn poll_once_more(&mut self, asleep: bool) -> String {
        let found: i32 =
            self.lane.cqs.iter().map(|cq| cq.poll(&mut self.completions[..]).max(0)).sum();
        let call = if asleep {
            "asleep in the wait for ibv_get_cq_event"
        } else {
            "polling with ibv_poll_cq"
        };
        match found {
            0 => format!(
                "it was {call}; one more poll found nothing: a completion is lost, or the work never finished"
            ),
            _ if asleep => {
                format!("it was {call}; one more poll found {found} completions: an event was lost")
            }
            _ => format!("it was {call}; one more poll found {found} completions"),
        }
    }
}
