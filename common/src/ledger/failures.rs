//! What is said when a post, a poll or a completion is wrong. None of it runs while all is well.

use std::fmt::Display;

use super::accounts::{Fault, is_receive};
use crate::Failure;
use crate::verbs::{self, Completion, CompletionStatus};

const BLAME_THE_DRIVER: &str =
    "this is a fault of the device or its driver; rdma-cqprobe can narrow it down";

#[cold]
pub(crate) fn unsound(fault: Fault, id: u64) -> Failure {
    let kind = if is_receive(id) { "receive" } else { "send" };
    Failure::broke(fault.describe())
        .evidence(format!("its id is {id:#x}, a {kind}'s"))
        .remedy(BLAME_THE_DRIVER)
}

#[cold]
pub(crate) fn post_refused(error: verbs::Error, held: u64, depth: u64) -> Failure {
    Failure::broke(error)
        .evidence(format!("{held} of the queue's {depth} slots were taken"))
        .remedy(BLAME_THE_DRIVER)
}

#[cold]
pub(crate) fn driver_fault(error: impl Display) -> Failure {
    Failure::broke(error).remedy(BLAME_THE_DRIVER)
}

#[cold]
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
pub(crate) fn failed(completion: &Completion, what: &str) -> Failure {
    let status = completion.status();
    let remedy = match status {
        CompletionStatus::RETRIES_EXCEEDED => {
            "check the far end, the cable and the switch; on a congested fabric raise -u"
        }
        CompletionStatus::RNR_RETRIES_EXCEEDED => {
            "raise -r, or leave --rnr-retry at 7 so that the sender waits"
        }
        CompletionStatus::FLUSHED => {
            "look for the cause in the far end's report, the kernel's log (dmesg) and the cable"
        }
        _ => {
            "see the kernel's log (dmesg) on both ends; with a perftest peer, give both the same flags"
        }
    };
    Failure::broke(format!("{what} failed with {status}: {}", status.meaning()))
        .evidence(format!(
            "on QP {}, with vendor error {:#x}",
            completion.qp_number(),
            completion.vendor_error()
        ))
        .remedy(remedy)
}
