//! Starting a child process for one job, and watching it until it ends, hangs or crashes.

use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::Context;

use super::finding::Finding;
use super::job::{self, Job};
use super::message::Message;
use super::options::Shared;
use super::trace::StatusPage;
use super::wait::until;
use crate::control::line::take_lines;
use crate::os::{self, Signals};
use crate::supervise::{HangDetector, LONGEST_STEP};
use crate::text::{printable, say};
use crate::verbs::CallMarker;
use crate::{Failure, Result};

/// A process that is stuck in the kernel may never die.
const TIME_TO_DIE: Duration = Duration::from_secs(1);

const CRASHES: [(i32, &str); 6] = [
    (libc::SIGSEGV, "SIGSEGV"),
    (libc::SIGBUS, "SIGBUS"),
    (libc::SIGABRT, "SIGABRT"),
    (libc::SIGILL, "SIGILL"),
    (libc::SIGFPE, "SIGFPE"),
    (libc::SIGTRAP, "SIGTRAP"),
];

pub(super) struct Ended {
    /// Missing only after a signal.
    pub(super) finding: Option<Finding>,
    pub(super) columns: Vec<(String, u32)>,
    /// The SIGINT or SIGTERM that cut the job short.
    pub(super) signal: Option<i32>,
}

struct Running {
    process: Child,
    output: ChildStdout,
    unread: Vec<u8>,
    page: StatusPage,
    ended: Ended,
    done: bool,
}

pub(super) fn run(job: &Job, shared: &Shared, signals: &Signals) -> Result<Ended> {
    let failed = |error| Failure::from(error).during("starting a process for a probe");
    let mut child = Running::start(job).map_err(failed)?;
    child.watch(shared, signals).map_err(failed)?;
    let _ = child.process.kill();
    let _ = until(TIME_TO_DIE, || Ok(!matches!(child.process.try_wait(), Ok(None))));
    Ok(child.ended)
}

impl Running {
    fn start(job: &Job) -> anyhow::Result<Self> {
        let (page, file) = StatusPage::new()?;
        let mut arguments = std::env::args_os();
        let program = std::env::current_exe().context("finding this program")?;
        let mut command = Command::new(&program);
        command.arg0(arguments.next().unwrap_or_default()).args(arguments);
        command.env(job::VARIABLE, job.encode()).stdin(file).stdout(Stdio::piped());
        os::die_with_parent(&mut command);
        let mut process =
            command.spawn().with_context(|| format!("running {}", program.display()))?;
        let output = process.stdout.take().context("it has no pipe")?;
        os::set_nonblocking(output.as_fd()).context("preparing its pipe")?;
        let ended = Ended { finding: None, columns: Vec::new(), signal: None };
        Ok(Self { process, output, unread: Vec::new(), page, ended, done: false })
    }

    fn watch(&mut self, shared: &Shared, signals: &Signals) -> anyhow::Result<()> {
        let (mut detector, mut open) = (HangDetector::new(), true);
        loop {
            let sources = [signals.as_fd(), self.output.as_fd()];
            os::wait_readable(&sources[..1 + usize::from(open)], LONGEST_STEP);
            // In this order, a signal to the whole process group is not taken for the child's crash.
            let exit = self.process.try_wait().context("waiting for it")?;
            self.ended.signal = signals.take();
            open = self.read(shared.verbose);
            if self.done || self.ended.signal.is_some() {
                return Ok(());
            }
            let stopped = detector.has_stopped(self.marker(), shared.timeout);
            self.ended.finding = Some(match exit {
                Some(status) => self.died(status),
                None if stopped => self.hung(shared.timeout),
                None => continue,
            });
            return Ok(());
        }
    }

    /// Takes in what the child has written, and says whether more may come.
    fn read(&mut self, verbose: bool) -> bool {
        let open = self.output.read_to_end(&mut self.unread).is_err();
        let lines = take_lines(&mut self.unread).concat();
        for line in String::from_utf8_lossy(&lines).lines().filter(|line| !line.is_empty()) {
            match Message::parse(line) {
                Some(Message::Column(name, value)) => self.ended.columns.push((name, value)),
                Some(Message::SoFar(finding)) => self.ended.finding = Some(finding),
                Some(Message::Done(finding)) => {
                    (self.ended.finding, self.done) = (Some(finding), true);
                }
                None if verbose => say(format_args!("    provider: {}", printable(line))),
                None => {}
            }
        }
        open
    }

    fn marker(&self) -> &CallMarker {
        let (marker, _) = &*self.page;
        marker
    }

    fn hung(&self, timeout: Duration) -> Finding {
        match self.marker().current() {
            None => Failure::broke("a probe's process stopped running").into(),
            Some(call) => self.fail(format!("hung: {call} did not return in {timeout:?}")),
        }
    }

    fn died(&self, status: ExitStatus) -> Finding {
        let crash = CRASHES.iter().find(|(signal, _)| status.signal() == Some(*signal));
        match (crash, self.marker().current()) {
            (Some((_, name)), None) => {
                self.fail(format!("crashed with {name} between verbs calls"))
            }
            (Some((_, name)), Some(call)) => self.fail(format!("crashed with {name} in {call}")),
            (None, Some(call)) if status.code().is_some() => {
                self.fail(format!("{call} ended the process ({status})"))
            }
            (None, _) => Failure::broke(format_args!("a probe's process ended ({status})")).into(),
        }
    }

    fn fail(&self, detail: String) -> Finding {
        let (_, step) = &*self.page;
        match step.get().as_str() {
            "" => Finding::fail(detail),
            step => Finding::fail(detail).under(step),
        }
    }
}
