//! What a child process is told, what it answers, and its life from start to end.
//!
//! The child has the parent's arguments, its job in a variable, the board as its standard input,
//! and a pipe for its messages as its standard output.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use super::{Bench, Finding, Probed, Shared, survey, trace};
use crate::failure::Parts;
use crate::os::{self, Board};
use crate::record::Verdict;
use crate::text::{join, printable};
use crate::{Failure, Result, Status};

pub(super) const VARIABLE: &str = "RDMA_TOOLKIT_PROBE_JOB";

/// Providers print on standard output too, so our lines are marked.
const MARK: &str = "\u{1}";

pub(super) struct Job {
    pub(super) port: String,
    pub(super) gid_index: u32,
    pub(super) timeout: Duration,
    /// The position among the tool's cases, or `None` to see whether the GID carries traffic.
    pub(super) case: Option<usize>,
}

impl Job {
    pub(super) fn encode(&self) -> String {
        let case = self.case.map_or("path".into(), |case| case.to_string());
        format!("{case} {} {} {}", self.gid_index, self.timeout.as_nanos(), self.port)
    }

    /// This process's job, if it is a child.
    pub(super) fn own() -> Option<Self> {
        let text = std::env::var(VARIABLE).ok()?;
        let mut fields = text.splitn(4, ' ');
        Some(Self {
            case: fields.next()?.parse().ok(),
            gid_index: fields.next()?.parse().ok()?,
            timeout: Duration::from_nanos(fields.next()?.parse().ok()?),
            port: fields.next()?.to_owned(),
        })
    }

    /// Does the job and ends the process.
    pub(super) fn work(&self, shared: &Shared, probe: impl Fn(&Bench, usize) -> Probed) -> ! {
        std::panic::set_hook(Box::new(|panic| {
            Message::Done(Failure::broke(format_args!("this program {panic}")).into()).send();
            os::exit_now(0)
        }));
        let finding = self.find(shared, probe).unwrap_or_else(Finding::from);
        trace::finish();
        Message::Done(finding).send();
        os::exit_now(0)
    }

    fn find(&self, shared: &Shared, probe: impl Fn(&Bench, usize) -> Probed) -> Result<Finding> {
        let input = io::stdin().as_fd().try_clone_to_owned().map(File::from);
        let board = input.and_then(|file| Board::open(&file)).map_err(Failure::broke)?;
        trace::start(board, shared.verbose && self.case.is_some());
        let bench = Bench::open(self, shared.gid_index.is_some())?;
        let probed = self.case.map_or_else(|| survey::path(&bench), |case| probe(&bench, case));
        let finding = probed.unwrap_or_else(|early| early);
        if finding.verdict != Verdict::Fail {
            return Ok(finding);
        }
        let mut events = std::iter::from_fn(|| bench.event().ok()?).take(1000);
        Ok(match events.find(|event| event.is_fatal() && event.concerns(bench.port.number)) {
            Some(event) if event.is_port_down() => {
                Failure::broke(event).during(format_args!("probing {}", self.port)).into()
            }
            Some(event) => finding.and(format_args!("meanwhile {event}")),
            None => finding,
        })
    }
}

pub(super) enum Message {
    Column(String, u32),
    SoFar(Finding),
    Done(Finding),
}

impl Message {
    pub(super) fn send(&self) {
        let fields = match self {
            Self::Column(name, value) => vec!["column".into(), name.clone(), value.to_string()],
            Self::SoFar(finding) => fields("so-far", finding),
            Self::Done(finding) => fields("done", finding),
        };
        let escaped = |field: &String| join(field.lines().map(printable), MARK);
        let line = format!("\n{MARK}{}\n", join(fields.iter().map(escaped), "\t"));
        // If the parent is gone, this process is about to be killed.
        let _ = io::stdout().write_all(line.as_bytes());
    }

    pub(super) fn parse(line: &str) -> Option<Self> {
        let line = line.strip_prefix(MARK)?.replace(MARK, "\n");
        match line.split('\t').collect::<Vec<_>>()[..] {
            ["column", name, value] => Some(Self::Column(name.into(), value.parse().ok()?)),
            ["so-far", ref fields @ ..] => finding(fields).map(Self::SoFar),
            ["done", ref fields @ ..] => finding(fields).map(Self::Done),
            _ => None,
        }
    }
}

fn fields(kind: &str, finding: &Finding) -> Vec<String> {
    let mut fields = vec![kind.into(), finding.verdict.to_string(), finding.detail.clone()];
    if let Some(failure) = &finding.trouble {
        let Parts { status, step, cause, evidence, remedy } = failure.clone().into_parts();
        fields.push((status == Status::Broke).to_string());
        fields.extend([step, cause, remedy].into_iter().chain(evidence));
    }
    fields
}

fn finding(fields: &[&str]) -> Option<Finding> {
    let [verdict, detail, trouble @ ..] = fields else { return None };
    let mut finding = Finding::new(verdict.parse().ok()?, detail);
    if let [broke, step, cause, remedy, evidence @ ..] = trouble {
        let status = if broke.parse().ok()? { Status::Broke } else { Status::CouldNotStart };
        let failure = Failure::new(status, cause).during(step).remedy(remedy);
        finding.trouble = Some(evidence.iter().fold(failure, Failure::evidence));
    }
    Some(finding)
}
