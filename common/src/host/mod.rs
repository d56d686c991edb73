//! This host: its ports, what sysfs says of them, and why one of them will not work.

mod counters;
pub mod diagnose;
mod port;
mod select;

pub(crate) use counters::{COUNTER_COLUMNS, Counters};
pub(crate) use port::{Address, preference};
pub use port::{Pcie, Port};
pub use select::all_ports;
pub(crate) use select::{active_ports, keep_active};

use std::path::Path;

use crate::order::sort_by_key;

/// A sysfs file's text. A file that is missing or empty means unknown.
fn read(path: &Path) -> Option<String> {
    let text = std::fs::read_to_string(path).ok()?;
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

/// The names in a folder, sorted; none if it cannot be read.
fn entries(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names =
        Vec::from_iter(entries.map(|entry| entry.file_name().to_string_lossy().into_owned()));
    sort_by_key(&mut names, String::clone);
    names
}
