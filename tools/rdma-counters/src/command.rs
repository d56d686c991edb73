//! The command that is watched: starting it, passing signals on, and learning how it ended.
//!
//! A job may need its time to obey a signal, as to write a checkpoint. So while it runs no signal
//! ends this process, which waits for the job as a shell would.

use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;
use std::{io, thread};

use common::{Failure, Result, os};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

type Signals = SignalsInfo<WithRawSiginfo>;

pub(crate) struct Job(Receiver<ExitStatus>);

impl Job {
    pub(crate) fn start(words: &[String]) -> Result<Self> {
        let failed = |error: io::Error| Failure::could_not_start(error).during("catching signals");
        // A signal that is ignored stays so for the job, as nohup wants of SIGHUP.
        let others = [SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2].into_iter();
        let others = others.filter(|&signal| !os::is_ignored(signal));
        let signals = Signals::new(others.chain([SIGINT, SIGTERM, SIGCHLD])).map_err(failed)?;
        let child = Command::new(&words[0]).args(&words[1..]).spawn().map_err(|error| {
            Failure::could_not_start(format!("cannot run '{}': {error}", words[0]))
                .remedy("name a command after --; a device goes after -d, a time after --interval")
        })?;
        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || attend(signals, child, &sender));
        Ok(Self(receiver))
    }

    /// How the job ended, if it does so in time. It says so once.
    pub(crate) fn wait(&self, time: Duration) -> Option<ExitStatus> {
        self.0.recv_timeout(time).ok()
    }
}

/// One thread signals the job and waits for it, so its number is never used after it is free.
fn attend(mut signals: Signals, mut child: Child, ended: &Sender<ExitStatus>) {
    let ends_us = |signal: &i32| matches!(*signal, SIGINT | SIGTERM);
    let mut ending = None;
    for signal in signals.forever() {
        ending = Some(signal.si_signo).filter(ends_us).or(ending);
        // A terminal sends its keys' signals to the job too, and a second means "at once" to many.
        let is_typed =
            signal.si_code == libc::SI_KERNEL && matches!(signal.si_signo, SIGINT | SIGQUIT);
        if let Ok(Some(status)) = child.try_wait() {
            let _ = ended.send(status);
            break;
        } else if signal.si_signo != SIGCHLD && !is_typed {
            let _ = kill(Pid::from_raw(child.id() as i32), Signal::try_from(signal.si_signo).ok());
        }
    }
    if let Some(signal) = ending.or_else(|| signals.forever().map(|it| it.si_signo).find(ends_us)) {
        // The job's records are still to be printed, and their reader may never take them.
        thread::sleep(os::LONGEST_WIND_DOWN);
        os::die_by(signal);
    }
}

/// Ends this process as a job that failed has ended.
pub(crate) fn pass_on_failure(status: ExitStatus) {
    match (status.code(), status.signal()) {
        (Some(0), _) => {}
        (Some(code), _) => os::exit_now(code),
        // A shell's loop stops only for a child that dies of the signal.
        (_, Some(signal @ (SIGINT | SIGTERM))) => os::die_by(signal),
        (_, signal) => os::exit_now(128 + signal.unwrap_or(0)),
    }
}
