//! Text for people: messages on standard error, and the names of things.
//!
//! Much of what the tools print came from a peer, a driver or a file. [`printable`] is the one
//! place that makes such text harmless to a terminal.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// Gives an enum its names: `Display`, and a `FromStr` that ignores case and lists the choices.
macro_rules! names {
    ($kind:ident { $($variant:ident = $name:literal),+ $(,)? }) => {
        impl std::fmt::Display for $kind {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $(Self::$variant => $name),+ })
            }
        }

        impl std::str::FromStr for $kind {
            type Err = String;

            fn from_str(text: &str) -> std::result::Result<Self, String> {
                $(if text.eq_ignore_ascii_case($name) { return Ok(Self::$variant); })+
                Err(format!("expected one of {}", [$($name),+].join(", ")))
            }
        }
    };
}
pub(crate) use names;

/// The second field of a warning's line: `PROGRAM: warning: TEXT`.
const WARNING_TAG: &str = "warning";

static PROGRAM: OnceLock<&'static str> = OnceLock::new();
static WARNINGS_ARE_NOTES: AtomicBool = AtomicBool::new(false);

pub(crate) fn set_program(name: &'static str) {
    PROGRAM.get_or_init(|| name);
}

pub(crate) fn program() -> &'static str {
    PROGRAM.get().unwrap_or(&"rdma-toolkit")
}

/// Writes a message in one piece, so that two ends on one terminal do not interleave.
pub fn say(message: impl Display) {
    // A closed standard error is no reason to stop.
    let _ = io::stderr().write_all(format!("{}: {message}\n", program()).as_bytes());
}

/// From now on a warning has neither of the words by which scripts know a failed run.
pub(crate) fn call_warnings_notes() {
    WARNINGS_ARE_NOTES.store(true, Relaxed);
}

pub fn warn(message: impl Display) {
    let text = printable(&message.to_string());
    if !WARNINGS_ARE_NOTES.load(Relaxed) {
        return say(format_args!("{WARNING_TAG}: {text}"));
    }
    // Counters' names, the system's messages and verbs' constants hold these.
    let milder = [("error", "fault"), ("Error", "Fault"), ("ERROR", "FAULT"), ("warning", "note")];
    let text = milder.iter().fold(text, |text, (word, milder)| text.replace(word, milder));
    say(format_args!("note: {text}"));
}

/// The text that [`warn`] was given, if it wrote `line`. An agent of rdma-mesh passes a tool's
/// standard error on as it is, so the form of that line is a part of the agent protocol.
pub fn decode_warning(line: &str) -> Option<&str> {
    let mut fields = line.splitn(3, ": ").skip(1);
    if fields.next()? == WARNING_TAG { fields.next() } else { None }
}

/// `text` without anything that could steer a terminal or start a new line.
pub fn printable(text: &str) -> String {
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars()
        .map(|c| if c.is_whitespace() { ' ' } else { c })
        .filter(|&c| !c.is_control() && !reorders(c))
        .collect()
}

/// A byte count in the largest binary unit that leaves a whole part.
pub fn bytes(count: u64) -> String {
    for (shift, unit) in [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")] {
        if count >> shift > 0 {
            let digits = usize::from(count.trailing_zeros() < shift);
            return format!("{:.digits$} {unit}", count as f64 / (1u64 << shift) as f64);
        }
    }
    format!("{count} bytes")
}

pub fn join<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}
