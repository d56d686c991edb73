//! Reading sysfs, where a file that is missing, empty or unreadable means "unknown".

use std::path::Path;

pub(super) fn read(path: &Path) -> Option<String> {
    let text = std::fs::read_to_string(path).ok()?.trim().to_owned();
    if text.is_empty() { None } else { Some(text) }
}

/// The names in a folder, sorted; none if it cannot be read.
pub(super) fn entries(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names =
        Vec::from_iter(entries.map(|entry| entry.file_name().to_string_lossy().into_owned()));
    names.sort();
    names
}
