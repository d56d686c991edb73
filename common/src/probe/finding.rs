//! What a probe found.

use std::fmt::Display;

use crate::Failure;
use crate::record::Verdict;
use crate::verbs::{self, Refused};

/// An `Err` is a finding that ends the probe early: a FAIL, a SKIP, or trouble setting up.
pub type Probed<T = Finding> = Result<T, Finding>;

#[derive(Clone, Debug)]
pub struct Finding {
    pub verdict: Verdict,
    pub detail: String,
    /// Why the probe could not be run, when that is not the device's choice.
    pub(super) trouble: Option<Failure>,
}

impl Finding {
    pub(crate) fn new(verdict: Verdict, detail: impl Display) -> Self {
        Self { verdict, detail: detail.to_string(), trouble: None }
    }

    pub fn pass(detail: impl Display) -> Self {
        Self::new(Verdict::Pass, detail)
    }

    pub fn fail(detail: impl Display) -> Self {
        Self::new(Verdict::Fail, detail)
    }

    pub fn note(detail: impl Display) -> Self {
        Self::new(Verdict::Note, detail)
    }

    pub fn skip(detail: impl Display) -> Self {
        Self::new(Verdict::Skip, detail)
    }

    /// Says first under which circumstances this was found.
    pub fn under(mut self, circumstances: impl Display) -> Self {
        self.detail = format!("{circumstances}: {}", self.detail);
        self
    }

    pub fn and(mut self, more: impl Display) -> Self {
        self.detail = format!("{}; {more}", self.detail);
        self
    }

    pub fn could_not_run(&self) -> bool {
        self.trouble.is_some()
    }

    /// Both findings as one, with the graver verdict. A SKIP yields to any other, unless it could
    /// not run.
    pub fn joined_with(self, other: Self) -> Self {
        let gravity = |finding: &Self| match finding.verdict {
            Verdict::Fail => 4,
            Verdict::Skip if finding.could_not_run() => 3,
            Verdict::Note => 2,
            Verdict::Pass => 1,
            Verdict::Skip => 0,
        };
        let detail = format!("{}; {}", self.detail, other.detail);
        Self { detail, ..if gravity(&other) > gravity(&self) { other } else { self } }
    }

    /// Adds a free choice or a harmless departure, which turns a PASS into a NOTE.
    pub fn noting(mut self, departure: impl Display) -> Self {
        if self.verdict == Verdict::Pass {
            self.verdict = Verdict::Note;
        }
        self.and(departure)
    }
}

/// Trouble in setting up proves nothing against the device.
impl From<Failure> for Finding {
    fn from(failure: Failure) -> Self {
        let skipped = Self::skip(format_args!("could not run: {}", failure.headline()));
        Self { trouble: Some(failure), ..skipped }
    }
}

impl From<verbs::Error> for Finding {
    fn from(error: verbs::Error) -> Self {
        if error.is_unsupported() { Self::skip(error) } else { Failure::from(error).into() }
    }
}

/// For a post that had room.
impl From<Refused> for Finding {
    fn from(Refused { verb, code, at }: Refused) -> Self {
        let which = at.map_or(String::new(), |at| format!(" at request {}", at + 1));
        Self::fail(format_args!("{verb} returned {code}{which}; expected 0, as the queue had room"))
    }
}

/// Ends a probe with a FAIL unless the condition holds.
#[macro_export]
macro_rules! require {
    ($condition:expr, $($detail:tt)+) => {
        if !$condition {
            return Err($crate::probe::Finding::fail(format_args!($($detail)+)));
        }
    };
}
