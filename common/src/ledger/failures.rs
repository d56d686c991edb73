//! What is said when a post, a poll or a completion is wrong. None of it runs while all is well.

use std::fmt::Display;

use super::accounts::{Fault, is_receive};
use crate::Failure;
use crate::failure::Kind;
use crate::verbs::{self, Completion, CompletionStatus, Device, EfaError};

const BLAME_THE_DRIVER: &str =
    "this is a fault of the device or its driver; rdma-cqprobe can narrow it down";

/// For a path between two EFAs on which nothing crosses.
pub(crate) const CHECK_SECURITY_GROUP: &str = "check that the instances' security group allows all \
    traffic to and from itself, inbound and outbound, and that they are in one Availability Zone";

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

/// An error completion of `what`, on `device`.
#[cold]
pub(crate) fn failed(device: &Device, completion: &Completion, what: &str) -> Failure {
    let (status, efa_error) = (completion.status(), device.efa_error(completion));
    let meaning = efa_error.map_or(status.meaning(), EfaError::meaning);
    let remedy = match efa_error {
        Some(EfaError::FellSilent | EfaError::NeverAnswered) => CHECK_SECURITY_GROUP,
        Some(EfaError::Aborted | EfaError::NoSuchQp) => {
            "see whether the program at the peer has ended, and why"
        }
        None if device.is_efa() && status == CompletionStatus::RNR_RETRIES_EXCEEDED => {
            "raise -r at the peer: this EFA does not wait for a receive"
        }
        _ => remedy_for(status),
    };
    Failure::broke(format!("{what} failed with {status}: {meaning}"))
        .of_kind(Kind::ErrorCompletion(status.code()))
        .evidence(format!(
            "on QP {}, with vendor error {:#x}",
            completion.qp_number(),
            completion.vendor_error()
        ))
        .remedy(remedy)
}

fn remedy_for(status: CompletionStatus) -> &'static str {
    match status {
        CompletionStatus::RETRIES_EXCEEDED => {
            "check the peer, the cable and the switch; on a congested fabric raise -u"
        }
        CompletionStatus::RNR_RETRIES_EXCEEDED => {
            "raise -r, or leave --rnr-retry at 7 so that the sender waits"
        }
        CompletionStatus::FLUSHED => {
            "look for the cause in the peer's report, the kernel's log (dmesg) and the cable"
        }
        _ => {
            "see the kernel's log (dmesg) on both ends; with a perftest peer, give both the same flags"
        }
    }
}
