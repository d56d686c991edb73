//! Refusing the options that would have no effect, by the rules in their rows.

use super::command::Command;
use super::options::Opt;
use super::row::Need;
use super::start::Role;
use super::values::Style;
use crate::measure::session::Start;
use crate::measure::spec::TestSpec;
use crate::{Failure, Result};

/// `spec` is the test that `command` describes.
pub(super) fn check(command: &Command, spec: &TestSpec) -> Result<()> {
    let given =
        Vec::from_iter(Opt::ALL.iter().copied().filter(|&option| command.given.has(option)));
    for option in &given {
        if let Some(other) = option.row().excludes.iter().find(|other| given.contains(other)) {
            return Err(Failure::usage(format!(
                "{option} and {other} exclude each other; give one"
            )));
        }
    }
    for option in &given {
        if let Some(&need) = option.row().needs.iter().find(|&&need| !is_met(need, command, spec)) {
            return Err(Failure::usage(format!("{option} {}", complaint(need))));
        }
    }
    Ok(())
}

/// `--peer-gpu` is a part of the test, so its row cannot say that only a client may give it.
pub(super) fn check_listener(command: &Command) -> Result<()> {
    match command.given.has(Opt::PeerGpu) {
        true => Err(Failure::usage(format!("{} {}", Opt::PeerGpu, complaint(Need::Client)))),
        false => Ok(()),
    }
}

fn is_met(need: Need, Command { options, role, .. }: &Command, spec: &TestSpec) -> bool {
    match need {
        Need::Tcp(_) => role.listens() || matches!(role, Role::Session(Start::Connect { .. })),
        Need::Via => matches!(role, Role::Session(Start::Via(_))),
        Need::Client | Need::ChoosesBursts => !role.listens(),
        Need::Receives => spec.uses_receives(),
        Need::RetrySettings => spec.transport.has_retry_settings(),
        Need::CmTransport => spec.transport.connects_through_cm(),
        Need::MulticastTransport => spec.transport.has_multicast() && spec.qps == 1,
        Need::Multicast => spec.multicast.is_some(),
        Need::CompletionForEachArrival => !spec.is_ping_pong() || spec.uses_receives(),
        Need::OneSize => !spec.sizes.are_several(),
        Need::RoomForMargins => {
            spec.margin.map(|margin| margin.saturating_mul(2)) < options.duration
        }
        // A server may be asked for a GPU by its client.
        Need::Gpu => role.listens() || spec.gpus.is_at_either_end(),
        Need::File => options.mmap.is_some(),
        Need::RecordFormat => options.format != Some(Style::Perftest),
        Need::PerftestFormat => options.format == Some(Style::Perftest),
    }
}

/// What follows the option's name.
fn complaint(need: Need) -> String {
    let complaint = match need {
        Need::Tcp(what) => {
            return format!("has no effect here: only a TCP control channel has {what}");
        }
        Need::Via => "has no effect here: it needs --via",
        Need::Client => "has no effect here: only the client chooses for the peer",
        Need::ChoosesBursts => "has no effect on a server; give it to the client",
        Need::Receives => "needs receives, which a WRITE uses only with --imm or --verify",
        Need::RetrySettings => "needs -c RC, since only RC has settings for its retries",
        Need::CmTransport => "needs -c RC",
        Need::MulticastTransport => "needs -c UD and one queue pair",
        Need::Multicast => "needs --mcg",
        Need::CompletionForEachArrival => "needs --imm here, since a plain WRITE gives no event",
        Need::OneSize => "needs a single size",
        Need::RoomForMargins => "needs a --duration of more than twice it",
        Need::Gpu => "needs --gpu or --peer-gpu",
        Need::File => "needs --mmap",
        Need::RecordFormat => "does not apply to --format perftest",
        Need::PerftestFormat => "needs --format perftest",
    };
    complaint.to_owned()
}
