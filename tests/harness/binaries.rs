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

fn build() -> Result<PathBuf, String> {
    let suite = env::current_exe().map_err(|error| error.to_string())?;
    let target = suite.ancestors().nth(3).ok_or("the suite is not in TARGET/PROFILE/deps")?;
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(repository()).args(["build", "--quiet", "--target-dir"]).arg(target);
    match env::var("RDMA_TEST_PACKAGES") {
        Ok(list) => cargo.args(list.replace(',', " ").split_whitespace().flat_map(|p| ["-p", p])),
        Err(_) => cargo.arg("--workspace"),
    };
    let output = cargo.output().map_err(|error| format!("cannot run cargo: {error}"))?;
    if output.status.success() {
        Ok(target.join("debug"))
    } else {
        Err(String::from_utf8_lossy(&output.stderr).into_owned())
    }
}
