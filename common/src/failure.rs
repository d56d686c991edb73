//! The one form that every failure takes: step, cause, evidence and remedy.

use std::fmt::{self, Display};
use std::ops::{Deref, DerefMut};

use crate::text::printable;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// The exit statuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Yes = 0,
    No = 1,
    Usage = 2,
    CouldNotStart = 3,
    Broke = 4,
}

/// One word, since nearly every function can return one.
#[derive(Clone, Debug)]
pub struct Failure(Box<Parts>);

#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Parts {
    pub(crate) status: Status,
    pub(crate) step: String,
    pub(crate) cause: String,
    pub(crate) evidence: Vec<String>,
    pub(crate) remedy: String,
}

#[doc(hidden)]
impl Deref for Failure {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

#[doc(hidden)]
impl DerefMut for Failure {
    fn deref_mut(&mut self) -> &mut Parts {
        &mut self.0
    }
}

impl Failure {
    pub(crate) fn new(status: Status, cause: impl Display) -> Self {
        let (step, evidence, remedy) = Default::default();
        Self(Box::new(Parts { status, step, cause: cause.to_string(), evidence, remedy }))
    }

    /// The same failure, with some of its parts changed.
    pub(crate) fn edited(mut self, edit: impl FnOnce(&mut Parts)) -> Self {
        edit(&mut self.0);
        self
    }

    pub(crate) fn into_parts(self) -> Parts {
        *self.0
    }

    /// The command line or the input is wrong. `cause` names the option and what would be valid.
    pub fn usage(cause: impl Display) -> Self {
        Self::new(Status::Usage, cause)
    }

    pub fn could_not_start(cause: impl Display) -> Self {
        Self::new(Status::CouldNotStart, cause)
    }

    pub fn broke(cause: impl Display) -> Self {
        Self::new(Status::Broke, cause)
    }

    /// Names the step, unless a more exact one is already known.
    pub fn during(mut self, step: impl Display) -> Self {
        if self.step.is_empty() {
            self.step = step.to_string();
        }
        self
    }

    pub fn evidence(mut self, fact: impl Display) -> Self {
        self.evidence.push(fact.to_string());
        self
    }

    pub fn remedy(mut self, advice: impl Display) -> Self {
        self.remedy = advice.to_string();
        self
    }

    /// Everything on one line, for a `detail` field.
    pub fn one_line(&self) -> String {
        let parts = [self.headline()].into_iter().chain(self.evidence.iter().cloned());
        let parts = parts.chain(Some(self.remedy.clone()).filter(|remedy| !remedy.is_empty()));
        printable(&parts.collect::<Vec<_>>().join("; "))
    }

    pub(crate) fn headline(&self) -> String {
        match self.step.as_str() {
            "" => self.cause.clone(),
            step => format!("{step}: {}", self.cause),
        }
    }
}

/// Any part may hold a peer's text, so control characters are removed here, last.
impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.headline()))?;
        for fact in &self.evidence {
            write!(f, "\n  evidence: {}", printable(fact))?;
        }
        for (index, line) in self.remedy.lines().enumerate() {
            let label = if index == 0 { "remedy:" } else { "" };
            write!(f, "\n  {label:9} {}", printable(line))?;
        }
        Ok(())
    }
}

impl std::error::Error for Failure {}
