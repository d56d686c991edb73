//! Making a verbs call: its error, and the record of it that others may ask for.
//!
//! Providers report failure in several ways, and all become one [`Error`] here. Every call outside
//! the loops goes through [`observed`], so a process that follows its calls can name the one that
//! never returned.

use std::sync::OnceLock;
use std::{fmt, io};

use nix::errno::Errno;

use super::marker::CallMarker;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error {
    pub(crate) verb: &'static str,
    /// Positive, whichever sign the provider used.
    pub errno: i32,
}

impl Error {
    pub(super) fn last(verb: &'static str) -> Self {
        Self { verb, errno: io::Error::last_os_error().raw_os_error().unwrap_or(0) }
    }

    pub fn is_unsupported(&self) -> bool {
        matches!(self.errno, libc::EOPNOTSUPP | libc::ENOSYS)
    }

    /// Whether this is how a provider declines a feature that it need not have. Some say EINVAL,
    /// and bnxt_re sets no errno at all.
    pub fn declines_feature(&self) -> bool {
        self.is_unsupported() || matches!(self.errno, 0 | libc::EINVAL)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.errno {
            0 => write!(f, "{} failed and gave no reason", self.verb),
            errno => write!(f, "{} failed: {}", self.verb, io::Error::from_raw_os_error(errno)),
        }
    }
}

impl std::error::Error for Error {}

/// A post that the provider turned down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refused {
    pub verb: &'static str,
    /// The return value, sign included.
    pub code: i32,
    /// The position in the list that `bad_wr` pointed at, if it pointed into the list.
    pub at: Option<usize>,
}

impl From<Refused> for Error {
    fn from(refused: Refused) -> Self {
        Self { verb: refused.verb, errno: refused.code.saturating_abs() }
    }
}

pub(crate) enum Call<'a> {
    Entered {
        verb: &'static str,
        arguments: fmt::Arguments<'a>,
    },
    Failed(Error),
    /// Follows `Failed` for a call in `Drop`, whose caller cannot hear of it.
    NotReleased(Error),
}

struct Follower {
    marker: &'static CallMarker,
    observer: fn(Call<'_>),
}

static FOLLOWER: OnceLock<Follower> = OnceLock::new();

/// Marks every later call on `marker` and reports it to `observer`, except polling and the
/// prebuilt batches' posts. Only the first request in a process counts.
pub(crate) fn follow_calls(marker: &'static CallMarker, observer: fn(Call<'_>)) {
    FOLLOWER.get_or_init(|| Follower { marker, observer });
}

fn report(call: Call<'_>) {
    if let Some(follower) = FOLLOWER.get() {
        (follower.observer)(call);
    }
}

/// Makes a call with its name on the process's marker, and tells the observer nothing.
pub(crate) fn marked<T>(verb: &'static str, call: impl FnOnce() -> T) -> T {
    match FOLLOWER.get() {
        Some(follower) => follower.marker.around(verb, call),
        None => call(),
    }
}

/// The call that some thread has put on the process's marker, and not returned from.
pub(crate) fn call_under_way() -> Option<String> {
    FOLLOWER.get()?.marker.current()
}

pub(super) fn observed<T>(
    verb: &'static str,
    arguments: fmt::Arguments<'_>,
    call: impl FnOnce() -> Result<T>,
) -> Result<T> {
    report(Call::Entered { verb, arguments });
    // Not every provider sets errno when it fails, and a stale one would mislead.
    Errno::clear();
    marked(verb, call).inspect_err(|&error| report(Call::Failed(error)))
}

/// A call that returns an object, or null and errno.
pub(super) fn create<T>(
    verb: &'static str,
    arguments: fmt::Arguments<'_>,
    call: impl FnOnce() -> *mut T,
) -> Result<*mut T> {
    let made = || Some(call()).filter(|raw| !raw.is_null()).ok_or_else(|| Error::last(verb));
    observed(verb, arguments, made)
}

/// A call that returns 0, an errno of either sign, or -1 and errno.
pub(super) fn status(
    verb: &'static str,
    arguments: fmt::Arguments<'_>,
    call: impl FnOnce() -> i32,
) -> Result<()> {
    observed(verb, arguments, || match call() {
        0 => Ok(()),
        -1 => Err(Error::last(verb)),
        code => Err(Error { verb, errno: code.saturating_abs() }),
    })
}

/// A call in `Drop`, where only the observer can hear of a failure.
pub(super) fn release(verb: &'static str, call: impl FnOnce() -> i32) {
    if let Err(error) = status(verb, format_args!(""), call) {
        report(Call::NotReleased(error));
    }
}

/// The C structs have no `Default`, and their fields vary with the headers.
///
/// # Safety
/// `T` must be a C struct of integers, pointers and optional function pointers.
pub(super) unsafe fn blank<T>() -> T {
    // SAFETY: the caller promises that all zeros is a valid `T`.
    unsafe { std::mem::zeroed() }
}
