//! What a child process is told, and its life from start to end.
//!
//! The child has the parent's arguments, its job in a variable, the status page as its standard
//! input, and a pipe for its messages as its standard output.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::Context;

use super::context::ProbeContext;
use super::finding::{Finding, Probed};
use super::message::Message;
use super::options::Shared;
use super::survey;
use super::trace::{self, StatusPage};
use crate::control::Frame;
use crate::record::Verdict;
use crate::verbs::AsyncEvent;
use crate::{Failure, Result, os};

pub(super) const VARIABLE: &str = "RDMA_TOOLKIT_PROBE_JOB";

pub(super) struct Job {
    pub(super) port: String,
    pub(super) gid_index: u32,
    /// The port and the GID of the far queue pairs, under `--peer-dev`.
    pub(super) peer: Option<(String, u32)>,
    pub(super) timeout: Duration,
    /// The position among the tool's cases, or `None` to see whether the GID carries traffic.
    pub(super) case: Option<usize>,
}

impl Job {
    pub(super) fn encode(&self) -> String {
        let frame = Frame::new("job")
            .with("port", &self.port)
            .with("gid-index", self.gid_index)
            .with_some("peer", self.peer.as_ref().map(|(port, _)| port))
            .with_some("peer-gid-index", self.peer.as_ref().map(|(_, index)| index))
            .with("timeout-ns", self.timeout.as_nanos())
            .with_some("case", self.case);
        frame.encode()
    }

    /// This process's job, if it is a child.
    pub(super) fn own() -> Option<Self> {
        let frame = Frame::decode(std::env::var(VARIABLE).ok()?.trim_end().as_bytes())?;
        Some(Self {
            port: frame.get("port").ok()?,
            gid_index: frame.get("gid-index").ok()?,
            peer: frame.optional("peer").ok()?.zip(frame.optional("peer-gid-index").ok()?),
            timeout: Duration::from_nanos(frame.get("timeout-ns").ok()?),
            case: frame.optional("case").ok()?,
        })
    }

    /// Does the job and ends the process.
    pub(super) fn work(
        &self,
        shared: &Shared,
        probe: impl Fn(&ProbeContext, usize) -> Probed,
    ) -> ! {
        std::panic::set_hook(Box::new(|panic| {
            Message::Done(Failure::broke(format_args!("this program {panic}")).into()).send();
            os::exit_now(0)
        }));
        let finding = self.find(shared, probe).unwrap_or_else(Finding::from);
        trace::finish();
        Message::Done(finding).send();
        os::exit_now(0)
    }

    fn find(
        &self,
        shared: &Shared,
        probe: impl Fn(&ProbeContext, usize) -> Probed,
    ) -> Result<Finding> {
        let input = io::stdin().as_fd().try_clone_to_owned().context("copying standard input")?;
        trace::start(StatusPage::open(&File::from(input))?, shared.verbose && self.case.is_some());
        let is_global = shared.gid_index.is_some();
        let far = self.peer.as_ref().map(|(port, index)| (port.as_str(), *index));
        let context =
            ProbeContext::open((&self.port, self.gid_index), far, is_global, self.timeout)?;
        let probed = self.case.map_or_else(|| survey::path(&context), |case| probe(&context, case));
        let finding = probed.unwrap_or_else(|early| early);
        if finding.verdict != Verdict::Fail {
            return Ok(finding);
        }
        let far = context.far();
        let fatal = fatal_event(&context).map(|event| (event, &context.port));
        Ok(match fatal.or_else(|| fatal_event(far).map(|event| (event, &far.port))) {
            Some((event, port)) if event.is_port_down() => {
                Failure::broke(event).during(format_args!("probing {port}")).into()
            }
            Some((event, _)) => finding.and(format_args!("meanwhile {event}")),
            None => finding,
        })
    }
}

fn fatal_event(context: &ProbeContext) -> Option<AsyncEvent> {
    let mut events = std::iter::from_fn(|| context.event().ok()?).take(1000);
    events.find(|event| event.is_fatal() && event.concerns(context.port.number))
}
