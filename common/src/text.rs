//! Text for people, on standard error.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::OnceLock;

static PROGRAM: OnceLock<&'static str> = OnceLock::new();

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

pub fn warn(message: impl Display) {
    say(format_args!("warning: {}", printable(&message.to_string())));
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
