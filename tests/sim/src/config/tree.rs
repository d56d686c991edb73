//! Files and links in a stand-in for /sys.

use std::fmt::Display;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::{fs, io};

/// A tree that is being written. Paths are from its root.
pub(super) struct Tree<'a>(pub(super) &'a Path);

impl Tree<'_> {
    /// Makes something at `path`, and its directory if need be.
    pub(super) fn make(
        &self,
        path: &str,
        make: impl Fn(&Path) -> io::Result<()>,
    ) -> io::Result<()> {
        let path = self.0.join(path);
        make(&path).or_else(|_| {
            fs::create_dir_all(path.parent().unwrap_or(self.0))?;
            make(&path)
        })
    }

    pub(super) fn put(&self, directory: &str, name: &str, value: impl Display) -> io::Result<()> {
        let line = format!("{value}\n");
        self.make(&format!("{directory}/{name}"), |path| fs::write(path, &line))
    }

    /// The link is relative, since the tree is yet to be renamed. One that is there already stays.
    pub(super) fn link(&self, directory: &str, name: &str, target: &str) -> io::Result<()> {
        let target = "../".repeat(directory.split('/').count()) + target;
        self.make(&format!("{directory}/{name}"), |path| match symlink(&target, path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            result => result,
        })
    }
}
