//! The simulator through its C interface. It reads its settings once, so each test runs the test
//! program again, on a fabric of its own.

/// `simulated!(name, "PROFILE", "FAULTS", body)` is a test of `body`.
macro_rules! simulated {
    ($name:ident, $profile:literal, $faults:literal, $body:expr) => {
        #[test]
        fn $name() {
            let name = concat!(module_path!(), "::", stringify!($name));
            crate::tests::isolate(name, ["", $profile, $faults], || $body);
        }
    };
}

/// The same, with a test for each front end that is named: `verbs`, `mlx4`, `mlx5` or `efa`.
macro_rules! through {
    ($($end:ident)+: $name:ident, $profile:literal, $faults:literal, $body:expr) => {
        mod $name {
            use super::*;

            fn body() {
                $body
            }

            $(#[test]
            fn $end() {
                let name = concat!(module_path!(), "::", stringify!($end));
                let provider = stringify!($end).trim_start_matches("verbs");
                crate::tests::isolate(name, [provider, $profile, $faults], body);
            })+
        }
    };
}

/// The same, through every front end.
macro_rules! everywhere {
    ($($test:tt)*) => { through!(verbs mlx4 mlx5: $($test)*); };
}

mod cm;
mod efa;
mod faults;
mod providers;
mod quirks;
mod rig;
mod strictness;
mod transfers;

use std::env;
use std::io::Write;
use std::process::Command;

const INSIDE: &str = "RDMA_SIM_TEST";

fn isolate(name: &str, [provider, profile, faults]: [&str; 3], body: impl FnOnce()) {
    if env::var_os(INSIDE).is_some() {
        return body();
    }
    let fabric = env::temp_dir().join(format!("rdma-sim-test-{:x}", fastrand::u64(..)));
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", name.split_once("::").unwrap().1, "--nocapture"])
        .envs([(INSIDE, ""), ("RDMA_SIM_PROFILE", profile), ("RDMA_SIM_FAULT", faults)])
        .env("RDMA_SIM_PROVIDER", provider)
        .env("RDMA_SIM_FABRIC", &fabric)
        .env_remove("RDMA_SIM_HOST")
        .output()
        .unwrap();
    let _ = std::fs::remove_dir_all(fabric);
    let said = String::from_utf8_lossy(&output.stderr);
    if let Some(refusal) = said.lines().find(|line| line.starts_with("rdma-sim: cannot model")) {
        // Unlike `eprintln`, this is shown for a test that passes.
        let _ = writeln!(std::io::stderr(), "skipped {name}: {refusal}");
        return;
    }
    let passed = String::from_utf8_lossy(&output.stdout).contains(" 1 passed");
    assert!(passed, "{}: {said}", output.status);
}
