//! Starting the peer with a command such as ssh, and talking to it through that command.
//!
//! No port is opened, so there is no firewall to pass and nobody else can connect. A login shell
//! may print a banner first, which is skipped up to the greeting.

use std::os::fd::OwnedFd;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use super::channel::Channel;
use super::greeting::Greeting;
use crate::text::{join, warn};
use crate::{Failure, Result, os};

const MAX_BANNER: usize = 64 << 10;

/// A peer that this one started. It is killed when the thread that started it ends.
pub(crate) struct Launched(Child);

impl Launched {
    /// Gives it `limit` to end by itself.
    pub(crate) fn reap(&mut self, limit: Duration) -> Option<ExitStatus> {
        let deadline = Instant::now() + limit;
        while Instant::now() < deadline {
            if let Ok(Some(status)) = self.0.try_wait() {
                return Some(status);
            }
            thread::sleep(Duration::from_millis(1));
        }
        let _ = self.0.kill();
        None
    }
}

/// Runs `words` and `--stdio`, and greets the peer through its standard input and output.
pub(crate) fn launch(words: &[String], limit: Duration) -> Result<(Channel, Launched)> {
    let shown = format!("'{} --stdio'", join(words, " "));
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).arg("--stdio").stdin(Stdio::piped()).stdout(Stdio::piped());
    os::die_with_parent(&mut command);
    os::ignore_interrupt(&mut command);
    let mut child = command.spawn().map_err(|error| {
        Failure::could_not_start(format!("cannot run {shown}: {error}"))
            .remedy("check the first word of --via; no shell reads it")
    })?;
    let pipes = child.stdout.take().map(OwnedFd::from).zip(child.stdin.take().map(OwnedFd::from));
    let (reader, writer) =
        pipes.ok_or_else(|| Failure::could_not_start("the peer has no pipes"))?;
    let mut channel = Channel { reader: reader.into(), writer: writer.into(), route: None };
    let (mut launched, mut heard) = (Launched(child), Vec::new());
    channel.greet();
    let greeted = channel.hear_greeting(&mut heard, MAX_BANNER, Instant::now() + limit)
        == Some(Greeting::Ours);
    let banner = String::from_utf8_lossy(&heard[..heard.len() - if greeted { 16 } else { 0 }]);
    let banner: String = banner.trim().chars().take(200).collect();
    if greeted {
        if !banner.is_empty() {
            warn(format_args!(
                "ignoring a banner that --via printed before the peer started: '{banner}'"
            ));
        }
        return Ok((channel, launched));
    }
    let failure = match launched.reap(Duration::from_millis(500)) {
        Some(status) => {
            Failure::could_not_start(format!("{shown} ended without greeting ({status})"))
        }
        None => Failure::could_not_start(format!("{shown} did not greet within {limit:?}")),
    };
    let failure = if banner.is_empty() {
        failure
    } else {
        failure.evidence(format!("it printed '{banner}'"))
    };
    Err(failure.remedy(
        "the command must pass standard input and output through, with no terminal (no ssh -t);\n\
         give --peer-path if the tool is not on the peer's PATH, or a longer --connect-timeout",
    ))
}
