//! Starting a child process for one job, and watching it until it ends, hangs or crashes.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::job::{self, Job, Message};
use super::patience::{LONGEST_STEP, Patience};
use super::{Finding, Shared, until};
use crate::os::{self, Board, Signals};
use crate::text::{printable, say};
use crate::{Failure, Result};

/// Allowed on top of `--timeout` outside any verbs call, as when the child is starting.
const SLACK: Duration = Duration::from_secs(10);
/// Allowed for a call whatever `--timeout` says, since the child may be waiting for a processor.
const LEAST_FOR_A_CALL: Duration = Duration::from_secs(1);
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

/// Tells when a board's writer has stopped.
pub(super) struct Pulse {
    beats: u64,
    quiet: Patience,
}

impl Pulse {
    pub(super) fn new() -> Self {
        Self { beats: 0, quiet: Patience::new() }
    }

    pub(super) fn has_stopped(&mut self, board: &Board, timeout: Duration) -> bool {
        let in_a_call = !board.call.get().is_empty();
        let beats = board.beats.load(Relaxed);
        if beats != self.beats {
            *self = Self { beats, quiet: Patience::new() };
        }
        self.quiet.spent()
            >= if in_a_call { timeout.max(LEAST_FOR_A_CALL) } else { timeout + SLACK }
    }
}

struct Running {
    process: Child,
    output: ChildStdout,
    unread: Vec<u8>,
    board: Board,
    ended: Ended,
    done: bool,
}

pub(super) fn run(job: &Job, shared: &Shared, signals: &Signals) -> Result<Ended> {
    let failed = |error| Failure::could_not_start(error).during("starting a process for a probe");
    let mut child = Running::start(job).map_err(failed)?;
    child.watch(shared, signals).map_err(failed)?;
    let _ = child.process.kill();
    let _ = until(TIME_TO_DIE, || Ok(!matches!(child.process.try_wait(), Ok(None))));
    Ok(child.ended)
}

impl Running {
    fn start(job: &Job) -> io::Result<Self> {
        let (board, file) = Board::new()?;
        let mut arguments = std::env::args_os();
        let mut command = Command::new(std::env::current_exe()?);
        command.arg0(arguments.next().unwrap_or_default()).args(arguments);
        command.env(job::VARIABLE, job.encode()).stdin(file).stdout(Stdio::piped());
        os::die_with_parent(&mut command);
        os::ignore_interrupt(&mut command);
        let mut process = command.spawn()?;
        let output = process.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        os::set_nonblocking(output.as_fd())?;
        let ended = Ended { finding: None, columns: Vec::new(), signal: None };
        Ok(Self { process, output, unread: Vec::new(), board, ended, done: false })
    }

    fn watch(&mut self, shared: &Shared, signals: &Signals) -> io::Result<()> {
        let (mut pulse, mut open) = (Pulse::new(), true);
        loop {
            let sources = [signals.as_fd(), self.output.as_fd()];
            os::wait_readable(&sources[..1 + usize::from(open)], LONGEST_STEP);
            self.ended.signal = signals.take();
            let exit = self.process.try_wait()?;
            open = self.read(shared.verbose);
            if self.done || self.ended.signal.is_some() {
                return Ok(());
            }
            let stopped = pulse.has_stopped(&self.board, shared.timeout);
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
        let whole = self.unread.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        let lines: Vec<u8> = self.unread.drain(..whole).collect();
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

    fn hung(&self, timeout: Duration) -> Finding {
        match self.board.call.get().as_str() {
            "" => Failure::broke("a probe's process stopped running").into(),
            call => self.fail(format!("hung: {call} did not return in {timeout:?}")),
        }
    }

    fn died(&self, status: ExitStatus) -> Finding {
        let crash = CRASHES.iter().find(|(signal, _)| status.signal() == Some(*signal));
        match (crash, self.board.call.get().as_str()) {
            (Some((_, name)), "") => self.fail(format!("crashed with {name} between verbs calls")),
            (Some((_, name)), call) => self.fail(format!("crashed with {name} in {call}")),
            (None, call) if !call.is_empty() && status.code().is_some() => {
                self.fail(format!("{call} ended the process ({status})"))
            }
            (None, _) => Failure::broke(format_args!("a probe's process ended ({status})")).into(),
        }
    }

    fn fail(&self, detail: String) -> Finding {
        match self.board.step.get().as_str() {
            "" => Finding::fail(detail),
            step => Finding::fail(detail).under(step),
        }
    }
}
