//! The one form that every failure takes: step, cause, evidence and remedy.
//!
//! Those four are words for people. Code that must react to a failure reads its [`Status`] and its
//! `Kind`, so that a message can be reworded without changing what a tool does.

use std::fmt::{self, Display};
use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;

use crate::text::{printable, say};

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

/// The failures that some code treats apart from the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Other,
    /// Nothing moved for as long as the timeout allows.
    Stall,
    /// libibverbs lists the device, but cannot open it.
    CannotOpenDevice,
    /// rdma_cm cannot be opened, so no other address will do better.
    NoRdmaCm,
    NoServer,
    CannotListen,
    NoDevice,
    PortDown,
    CannotRegister,
    CannotCreateCq,
    CannotCreateQp,
    CannotModifyQp,
    /// No trial message crossed.
    NoPath,
    /// With the completion's status.
    ErrorCompletion(u32),
    /// The peer failed, fell silent or left.
    PeerLost,
}

type Epilogue = Box<dyn Fn(&Failure) -> String + Send + Sync>;

static EPILOGUE: OnceLock<Epilogue> = OnceLock::new();

/// One word, since nearly every function can return one.
#[derive(Clone, Debug)]
pub struct Failure(Box<Parts>);

#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Parts {
    pub(crate) status: Status,
    pub(crate) kind: Kind,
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
    #[cold]
    pub(crate) fn new(status: Status, cause: impl Display) -> Self {
        Self(Box::new(Parts {
            status,
            kind: Kind::Other,
            step: String::new(),
            cause: cause.to_string(),
            evidence: Vec::new(),
            remedy: String::new(),
        }))
    }

    pub(crate) fn of_kind(mut self, kind: Kind) -> Self {
        self.kind = kind;
        self
    }

    pub(crate) fn with_status(mut self, status: Status) -> Self {
        self.status = status;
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
    #[cold]
    pub fn during(mut self, step: impl Display) -> Self {
        if self.step.is_empty() {
            self.step = step.to_string();
        }
        self
    }

    #[cold]
    pub fn evidence(mut self, fact: impl Display) -> Self {
        self.evidence.push(fact.to_string());
        self
    }

    #[cold]
    pub fn remedy(mut self, advice: impl Display) -> Self {
        self.remedy = advice.to_string();
        self
    }

    /// Ends a supervised run from a place that cannot return a failure. The watchdog reports it
    /// like any other.
    #[cold]
    pub(crate) fn raise(self) -> ! {
        std::panic::panic_any(self)
    }

    /// Has every later report of a failure end with the lines that `epilogue` gives for it.
    pub(crate) fn end_reports_with(epilogue: impl Fn(&Self) -> String + Send + Sync + 'static) {
        EPILOGUE.get_or_init(|| Box::new(epilogue));
    }

    /// Prints the failure that ends a run.
    pub(crate) fn report(&self) {
        match EPILOGUE.get() {
            Some(epilogue) => say(format_args!("{self}\n{}", epilogue(self))),
            None => say(self),
        }
    }

    /// Everything on one line, for a `detail` field.
    pub fn one_line(&self) -> String {
        let mut parts = vec![self.headline()];
        parts.extend(self.evidence.iter().cloned());
        if !self.remedy.is_empty() {
            parts.push(self.remedy.clone());
        }
        printable(&parts.join("; "))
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

/// File and process I/O says what it was doing through anyhow's context. Unless it wraps a
/// [`Failure`], such an error means that the tool could not start.
impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        error.downcast().unwrap_or_else(|error| Self::could_not_start(format_args!("{error:#}")))
    }
}
