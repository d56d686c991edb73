//! Verdicts in version 13 of the Test Anything Protocol, which kselftest and CI systems read.
//!
//! A FAIL is `not ok`, a SKIP has its directive, and a PASS and a NOTE are `ok`. A run that ends
//! with neither answer bails out, so that a reader who ignores the exit status is not misled.

use super::finding::Finding;
use crate::record::{Verdict, write_stdout};
use crate::text::printable;
use crate::{Failure, Result};

pub(super) struct Tap {
    written: usize,
}

impl Tap {
    pub(super) fn begin(tests: usize) -> Result<Self> {
        write_stdout(&format!("TAP version 13\n1..{tests}\n")).map(|()| Self { written: 0 })
    }

    /// As in kselftest, a test's comments come before its result.
    pub(super) fn test(&mut self, name: &str, finding: &Finding, rerun: &str) -> Result<()> {
        self.written += 1;
        let test = format!("{} {}", self.written, printable(name).replace('#', "\\#"));
        let (detail, rerun) = (printable(&finding.detail), printable(rerun));
        write_stdout(&match finding.verdict {
            Verdict::Skip => format!("ok {test} # SKIP {detail}\n"),
            Verdict::Fail => format!("# FAIL: {detail}\n# rerun: {rerun}\nnot ok {test}\n"),
            verdict => format!("# {verdict}: {detail}\nok {test}\n"),
        })
    }
}

pub(super) fn bail_out(failure: &Failure) {
    // The failure in hand matters more than one in printing it.
    let _ = write_stdout(&format!("Bail out! {}\n", printable(&failure.headline())));
}
