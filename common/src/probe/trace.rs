//! Following the verbs calls: on a board, so that one that never returns can be named, and under
//! `-v` on standard error.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, OnceLock};

use crate::os::Board;
use crate::text::{join, say};
use crate::verbs::{self, Call};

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
    board: Board,
    /// The lines of each kind so far, if they are being shown.
    counts: Option<Mutex<Counts>>,
}

static TRACE: OnceLock<Trace> = OnceLock::new();

pub(super) fn start(board: Board, verbose: bool) -> &'static Board {
    verbs::observe(|call| match call {
        Call::Entered { verb, arguments } => {
            mark(verb);
            remark(verb, format_args!("{verb}({arguments})"));
        }
        Call::Returned { error, .. } => {
            mark("");
            error.inspect(|error| remark("failed calls", format_args!("  {error}")));
        }
    });
    &TRACE.get_or_init(|| Trace { board, counts: verbose.then(Mutex::default) }).board
}

pub(super) fn beat() {
    TRACE.get().inspect(|trace| _ = trace.board.beats.fetch_add(1, Relaxed));
}

fn mark(call: &str) {
    TRACE.get().inspect(|trace| trace.board.call.set(call));
    beat();
}

/// Makes a call that [`verbs::observe`] does not report, and shows no line for it.
pub(super) fn quietly<T>(verb: &'static str, call: impl FnOnce() -> T) -> T {
    mark(verb);
    let result = call();
    mark("");
    result
}

/// Makes a call that [`verbs::observe`] does not report.
pub fn calling<T>(verb: &'static str, call: impl FnOnce() -> T) -> T {
    remark(verb, format_args!("{verb}()"));
    quietly(verb, call)
}

/// Says what the probe is about to try, for the verdict if it does not come back.
pub fn step(what: impl Display) {
    TRACE.get().inspect(|trace| trace.board.step.set(&what.to_string()));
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
