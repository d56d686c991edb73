//! The local process, such as ssh, that stands for one host.

use std::io;
use std::process::{Child, Command, Stdio};
use std::str::FromStr;

use common::{os, text};

use super::wire::{Inlet, Outlet};

const PLACE: &str = "{}";
const KEPT_LINES: usize = 3;

/// The words that run a command on a host.
#[derive(Clone)]
pub(crate) struct Via {
    words: Vec<String>,
    /// As it was typed.
    text: String,
}

impl Default for Via {
    fn default() -> Self {
        Self { words: vec!["ssh".into(), PLACE.into()], text: "ssh {}".into() }
    }
}

impl FromStr for Via {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let words = shell_words::split(text).map_err(|error| error.to_string())?;
        match words.iter().position(|word| word.contains(PLACE)) {
            Some(1..) => Ok(Self { words, text: text.into() }),
            _ => Err("expected a command with {} for the host among its arguments, such as \
                 'ssh {}', 'srun -N1 -n1 -w {}' or 'kubectl exec -i {} --'"
                .into()),
        }
    }
}

impl Via {
    pub(super) fn program(&self) -> &str {
        &self.words[0]
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }
}

/// Dropping it kills the process and all that it started here.
#[derive(Default)]
pub(super) struct Launcher {
    /// Never waited for while it is here, so that its number stays its own.
    child: Option<Child>,
    pub(super) input: Outlet,
    pub(super) output: Inlet,
    pub(super) errors: Inlet,
}

impl Launcher {
    pub(super) fn start(via: &Via, login: &str, agent: &str) -> io::Result<Self> {
        let mut command = Command::new(via.program());
        command.args(via.words[1..].iter().map(|word| word.replace(PLACE, login)));
        command.args([agent, "--agent"]);
        os::detach(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()));
        let mut child = command.spawn()?;
        Ok(Self {
            input: child.stdin.take().map(Outlet::new).transpose()?.unwrap_or_default(),
            output: child.stdout.take().map(Inlet::new).unwrap_or_default(),
            errors: child.stderr.take().map(Inlet::new).unwrap_or_default(),
            child: Some(child),
        })
    }

    /// Asks it to stop, which lets srun cancel its step.
    pub(super) fn terminate(&mut self) {
        self.input = Outlet::default();
        if let Some(child) = &self.child {
            os::signal_group(child, libc::SIGTERM);
            os::signal_group(child, libc::SIGCONT);
        }
    }

    /// The end of its standard error, on one line.
    pub(super) fn last_words(&self) -> Option<String> {
        let errors = String::from_utf8_lossy(&self.errors.buffer);
        let lines: Vec<_> = errors.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        let last = &lines[lines.len().saturating_sub(KEPT_LINES)..];
        (!last.is_empty()).then(|| text::printable(&last.join("; ")))
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            os::signal_group(&child, libc::SIGKILL);
            let _ = child.try_wait();
        }
    }
}
