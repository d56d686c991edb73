//! Following the verbs calls: on the status page, so that one that never returns can be named,
//! and under `-v` on standard error.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::{Mutex, MutexGuard, OnceLock};

use crate::os::{SharedPage, SharedText};
use crate::text::{join, say};
use crate::verbs::{self, Call, CallMarker};

/// A process's call in progress, and the step of its probe, where its parent can read them.
pub(super) type StatusPage = SharedPage<(CallMarker, SharedText)>;

/// Probes repeat their calls thousands of times. So many lines of a kind are shown, and after
/// that only new ones, up to a limit.
const FIRST_LINES: usize = 6;
const DIFFERENT_LINES: usize = 24;

#[derive(Default)]
struct Lines {
    shown: usize,
    left_out: u64,
    different: BTreeSet<String>,
}

type Counts = BTreeMap<&'static str, Lines>;

struct Trace {
    page: StatusPage,
    /// The lines of each kind so far, if they are being shown.
    counts: Option<Mutex<Counts>>,
}

static TRACE: OnceLock<Trace> = OnceLock::new();

/// Gives the marker that the calls are on from now on.
pub(super) fn start(page: StatusPage, verbose: bool) -> &'static CallMarker {
    let (marker, _) =
        &*TRACE.get_or_init(|| Trace { page, counts: verbose.then(Mutex::default) }).page;
    verbs::follow_calls(marker, |call| match call {
        Call::Entered { verb, arguments } => remark(verb, format_args!("{verb}({arguments})")),
        Call::Failed(error) => remark("failed calls", format_args!("  {error}")),
        Call::NotReleased(_) => {}
    });
    marker
}

pub(super) fn beat() {
    if let Some((marker, _)) = TRACE.get().map(|trace| &*trace.page) {
        marker.beat();
    }
}

/// Makes one of the calls that `verbs` does not follow by itself, such as waiting for an event.
pub fn calling<T>(verb: &'static str, call: impl FnOnce() -> T) -> T {
    remark(verb, format_args!("{verb}()"));
    verbs::marked(verb, call)
}

/// Says what the probe is about to try, for the verdict if it does not come back.
pub fn step(what: impl Display) {
    if let Some((_, step)) = TRACE.get().map(|trace| &*trace.page) {
        step.set(&what.to_string());
    }
}

fn counts() -> Option<MutexGuard<'static, Counts>> {
    TRACE.get()?.counts.as_ref()?.lock().ok()
}

/// Shows a line under `-v`, unless there have been many of its `kind`.
pub fn remark(kind: &'static str, line: impl Display) {
    let Some(mut counts) = counts() else { return };
    let lines = counts.entry(kind).or_default();
    let new = lines.different.len() < DIFFERENT_LINES && lines.different.insert(line.to_string());
    if new || lines.shown < FIRST_LINES {
        lines.shown += 1;
        say(format_args!("    {line}"));
    } else {
        lines.left_out += 1;
    }
}

/// Accounts for the lines that were left out.
pub(super) fn finish() {
    let Some(counts) = counts() else { return };
    let many = counts.iter().filter(|(_, lines)| lines.left_out > 0);
    let totals = join(many.map(|(kind, lines)| format!("{} {kind}", lines.left_out)), ", ");
    if !totals.is_empty() {
        say(format_args!("    not shown: {totals}"));
    }
}
