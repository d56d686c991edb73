//! The released commits, which `tests/releases` lists, taken from git and built.
//!
//! Each has a folder under `TARGET/releases`, so that it is built only once.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use crate::binaries::{repository, run_step, target};

/// Tests run at once, and share a release's folder.
static BUILDING: Mutex<()> = Mutex::new(());

pub struct Release {
    pub commit: String,
}

impl Release {
    /// Every release, oldest first.
    pub fn all() -> Vec<Release> {
        let list = fs::read_to_string(repository().join("tests/releases")).expect("tests/releases");
        let mut releases = Vec::new();
        for line in list.lines().map(str::trim) {
            if !line.is_empty() && !line.starts_with('#') {
                releases.push(Release { commit: line.to_owned() });
            }
        }
        assert!(!releases.is_empty(), "tests/releases lists no commit");
        releases
    }

    /// Where all that is made from this release is kept.
    pub fn folder(&self) -> PathBuf {
        target().join("releases").join(&self.commit)
    }

    /// The folder of the release's tools. The first call builds them.
    #[track_caller]
    pub fn binaries(&self) -> PathBuf {
        let _turn = BUILDING.lock().unwrap_or_else(PoisonError::into_inner);
        let (source, output) = (self.source(), self.folder().join("build"));
        if let Err(errors) = run_step(cargo_on_tools("build", &source, &output).arg("--locked")) {
            panic!("cannot build the release {}:\n{errors}", self.commit);
        }
        output.join("debug")
    }

    /// Compiles today's workspace with the release's `tools/` in place of its own. Warnings are
    /// allowed. The error is the compiler's.
    #[track_caller]
    pub fn check_tools_against_todays_common(&self) -> Result<(), String> {
        let _turn = BUILDING.lock().unwrap_or_else(PoisonError::into_inner);
        let (source, mixed) = (self.source(), self.folder().join("mixed"));
        make_empty(&mixed);
        for file in ["Cargo.toml", "Cargo.lock"] {
            fs::copy(repository().join(file), mixed.join(file)).expect(file);
        }
        for folder in ["common", "scripts", "tests"] {
            symlink(repository().join(folder), mixed.join(folder)).expect(folder);
        }
        symlink(source.join("tools"), mixed.join("tools")).expect("tools");
        let mut cargo = cargo_on_tools("check", &mixed, &self.folder().join("check"));
        cargo.arg("--all-targets").env("RUSTFLAGS", "--cap-lints=warn");
        run_step(&mut cargo)
    }

    /// The release's source tree.
    #[track_caller]
    fn source(&self) -> PathBuf {
        let (commit, source) = (&self.commit, self.folder().join("source"));
        if source.exists() {
            return source;
        }
        // A run that is interrupted must not leave half a tree under the final name.
        let (unpacked, archive) =
            (self.folder().join("unpacked"), self.folder().join("source.tar"));
        make_empty(&unpacked);
        let mut git = Command::new("git");
        git.current_dir(repository()).args(["archive", "--output"]).arg(&archive).arg(commit);
        if let Err(errors) = run_step(&mut git) {
            panic!(
                "the release {commit} is not in this clone. This test needs git and the whole \
                 history; in a shallow clone, run `git fetch --unshallow`.\n{errors}"
            );
        }
        run_step(Command::new("tar").current_dir(&unpacked).arg("-xf").arg(&archive)).unwrap();
        fs::remove_file(archive).expect("the target folder is writable");
        fs::rename(unpacked, &source).expect("the target folder is writable");
        source
    }
}

/// `cargo ACTION` for every package in the workspace's `tools/`.
fn cargo_on_tools(action: &str, workspace: &Path, output: &Path) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(workspace).args([action, "--quiet", "--target-dir"]).arg(output);
    for tool in fs::read_dir(workspace.join("tools")).expect("a release has tools/") {
        cargo.arg("-p").arg(tool.expect("tools/ is readable").file_name());
    }
    cargo
}

fn make_empty(folder: &Path) {
    if folder.exists() {
        fs::remove_dir_all(folder).expect("the target folder is writable");
    }
    fs::create_dir_all(folder).expect("the target folder is writable");
}
