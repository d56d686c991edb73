//! One line of progress on a terminal, which makes way for other output.

use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use common::os;

#[derive(Default)]
pub(crate) struct Progress {
    shown: usize,
}

impl Progress {
    pub(crate) fn show(&mut self, text: &str) {
        // A terminal that is held up (Ctrl-S) must not hold up the hosts.
        if io::stderr().is_terminal() && os::wait_writable(io::stderr().as_fd(), Duration::ZERO) {
            let room = os::terminal_width().unwrap_or(80) - 1;
            let _ = write!(io::stderr(), "\r{:1$}\r{text:.room$}", "", self.shown);
            self.shown = text.len().min(room);
        }
    }

    pub(crate) fn clear(&mut self) {
        if self.shown > 0 {
            self.show("");
        }
    }
}

/// The time left after `done` of `all` equal steps have taken `elapsed`.
pub(crate) fn time_left(elapsed: Duration, done: usize, all: usize) -> String {
    let seconds = (elapsed.as_secs_f64() * (all - done) as f64 / done.max(1) as f64).ceil() as u64;
    match seconds {
        _ if done == 0 => String::new(),
        0..60 => format!(", {seconds}s left"),
        60..3600 => format!(", {}m{:02}s left", seconds / 60, seconds % 60),
        _ => format!(", {}h{:02}m left", seconds / 3600, seconds / 60 % 60),
    }
}
