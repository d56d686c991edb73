//! Starting a session under the watchdog, and ending the process when it fails.

use std::process::ExitCode;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use anyhow::Context;

use super::activity::{CALLS, stuck_call};
use super::ending;
use super::supervisor::Supervisor;
use super::watchdog::{Trouble, Watchdog};
use crate::control::NOT_A_CLIENT;
use crate::host::diagnose;
use crate::os::{self, Signals};
use crate::record::Printer;
use crate::verbs::{self, Call};
use crate::{Failure, Result, Status, text};

/// After this the bare cause is printed, since gathering the evidence has itself got stuck.
const LONGEST_ENDING: Duration = Duration::from_secs(5);

pub(crate) struct Settings {
    /// The longest wait without progress.
    pub(crate) timeout: Duration,
    /// The kinds of frame that the session reads, besides `hello`, `verdict` and `bye`.
    pub(crate) frame_kinds: Vec<&'static str>,
    /// Whether the peer speaks for this end, as it does for the peer of `--via`.
    pub(crate) is_quiet: bool,
    /// Whether this process serves one caller of a listener, which may turn out to be no client.
    pub(crate) serves_a_caller: bool,
    /// For a failure, which in some formats is a record too.
    pub(crate) printer: Printer,
}

fn follow_calls() {
    verbs::follow_calls(&CALLS, |call| {
        if let Call::NotReleased(error) = call {
            text::warn(error);
        }
    });
}

/// Runs `session` on a thread of its own and watches it. A failure ends the process from here.
pub(crate) fn run(
    settings: Settings,
    session: impl FnOnce(&Supervisor) -> Result<Status> + Send + 'static,
) -> Result<ExitCode> {
    follow_calls();
    let supervisor = Arc::new(Supervisor::new(settings.timeout, settings.is_quiet)?);
    let signals = Signals::catch().context("catching signals")?;
    report_panics_to(supervisor.clone());
    let mut watchdog = Watchdog::new(supervisor.clone(), signals, settings.frame_kinds.clone());
    let work = move || {
        supervisor.conclude(session(&supervisor));
        // A peer that this thread started lives only as long as the thread.
        os::park_for_ever()
    };
    thread::Builder::new().spawn(work).context("starting a thread")?;
    match (watchdog.watch(), watchdog.signal) {
        (Ok(_), Some((signal, _))) => os::die_by(signal),
        (Ok(status), None) => Ok(ExitCode::from(status as u8)),
        (Err(trouble), _) => end(watchdog, trouble, &settings),
    }
}

/// Makes a panic on any thread but the calling one a failure like another, which the peer hears of.
fn report_panics_to(supervisor: Arc<Supervisor>) {
    let (watchdog, usual) = (thread::current().id(), std::panic::take_hook());
    std::panic::set_hook(Box::new(move |panic| {
        if thread::current().id() == watchdog {
            return usual(panic);
        }
        let raised = panic.payload().downcast_ref::<Failure>().cloned();
        supervisor
            .fail(raised.unwrap_or_else(|| Failure::broke(format_args!("this program {panic}"))));
        os::park_for_ever()
    }));
}

fn end(mut watchdog: Watchdog, trouble: Trouble, settings: &Settings) -> ! {
    let bare = exit_if_the_ending_sticks();
    let failure = ending::first_account(&watchdog, &trouble);
    let _ = bare.set(failure.clone());
    let failure = ending::full_account(&mut watchdog, trouble, failure);
    if let Some((signal, _)) = watchdog.signal {
        os::die_by(signal);
    }
    let is_introduced = watchdog.supervisor.peer.host().is_some();
    if settings.serves_a_caller && !is_introduced {
        os::exit_now(NOT_A_CLIENT.into());
    }
    if !settings.is_quiet || !is_introduced {
        failure.report();
    }
    if !settings.is_quiet {
        settings.printer.print_failure(&failure);
    }
    os::exit_now(failure.status as i32)
}

/// Ends the process after [`LONGEST_ENDING`], with the failure that has been set by then.
fn exit_if_the_ending_sticks() -> Arc<OnceLock<Failure>> {
    let bare = Arc::new(OnceLock::new());
    let known = bare.clone();
    let _ = thread::Builder::new().spawn(move || {
        thread::sleep(LONGEST_ENDING);
        let failure = known.get_or_init(|| Failure::broke("the run failed, and so did saying why"));
        failure.report();
        os::exit_now(failure.status as i32)
    });
    bare
}

/// Makes a few verbs calls where there is no watchdog, and names the one that does not return.
pub(crate) fn within_deadline(
    limit: Duration,
    calls: impl FnOnce() -> Result<()> + Send + 'static,
) -> Result<()> {
    follow_calls();
    diagnose::within(limit, calls).map_err(|failure| stuck_call(limit).unwrap_or(failure))
}
