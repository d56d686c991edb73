//! Builds the tools and the simulator, which cargo does not do for a test.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// The top of the source tree.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("tests/ has a parent")
}

/// The folder of the binaries and the simulator. The first call builds them.
pub fn binaries() -> &'static Path {
    static BUILT: LazyLock<Result<PathBuf, String>> = LazyLock::new(build);
    BUILT.as_deref().unwrap_or_else(|errors| panic!("cannot build the binaries:\n{errors}"))
}

/// Cargo's target folder.
pub(crate) fn target() -> PathBuf {
    let suite = env::current_exe().expect("the suite knows its own path");
    suite.ancestors().nth(3).expect("the suite is in TARGET/PROFILE/deps").to_owned()
}

/// Runs a step of a build. The error is what it wrote to standard error.
pub(crate) fn run_step(command: &mut Command) -> Result<(), String> {
    let output = command.output().map_err(|error| format!("cannot run {command:?}: {error}"))?;
    if output.status.success() {
        Ok(())
    } else {
        Err(String::from_utf8_lossy(&output.stderr).into_owned())
    }
}

fn build() -> Result<PathBuf, String> {
    let (profile, folder) = match env::var("RDMA_TEST_PROFILE").as_deref() {
        Err(_) | Ok("dev") => ("dev", "debug"),
        Ok("release") => ("release", "release"),
        Ok(other) => return Err(format!("RDMA_TEST_PROFILE is '{other}'; use dev or release")),
    };
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(repository()).args(["build", "--quiet", "--profile", profile]);
    cargo.arg("--target-dir").arg(target());
    match env::var("RDMA_TEST_PACKAGES") {
        Ok(list) => cargo.args(list.replace(',', " ").split_whitespace().flat_map(|p| ["-p", p])),
        Err(_) => cargo.arg("--workspace"),
    };
    run_step(&mut cargo)?;
    Ok(target().join(folder))
}
