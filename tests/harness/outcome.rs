//! How a command ended, and the checks on that. Each check returns the outcome, for the next.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use crate::{Record, Signal};

pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    /// From the start of the command to the end of its output.
    pub elapsed: Duration,
    pub(crate) label: String,
}

impl Outcome {
    #[track_caller]
    pub fn ok(&self) -> &Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(&self, status: i32) -> &Self {
        self.check(self.status.code() == Some(status), &format!("exit with status {status}"))
    }

    #[track_caller]
    pub fn dies_of(&self, signal: Signal) -> &Self {
        self.check(self.status.signal() == Some(signal as i32), &format!("die of {signal:?}"))
    }

    /// Checks that standard output contains `text`.
    #[track_caller]
    pub fn prints(&self, text: &str) -> &Self {
        self.check(self.stdout.contains(text), &format!("print {text:?} on standard output"))
    }

    /// Checks that standard error contains `text`.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        self.check(self.stderr.contains(text), &format!("say {text:?} on standard error"))
    }

    /// Standard output, which must hold nothing but headers and records.
    #[track_caller]
    pub fn records(&self) -> Vec<Record> {
        Record::parse(&self.stdout)
    }

    /// The only record.
    #[track_caller]
    pub fn record(&self) -> Record {
        let mut records = self.records();
        self.check(records.len() == 1, "print exactly one record");
        records.remove(0)
    }

    #[track_caller]
    fn check(&self, holds: bool, expectation: &str) -> &Self {
        assert!(holds, "`{}` ({}) did not {expectation}", self.label, self.status);
        self
    }
}
