//! The simulator through its C interface. It reads its settings once, so each test runs the test
//! program again, on a fabric of its own.

/// `simulated!(name, "PROFILE", "FAULTS", body)` is a test of `body`.
macro_rules! simulated {
    ($name:ident, $profile:literal, $faults:literal, $body:expr) => {
        #[test]
        fn $name() {
            let name = concat!(module_path!(), "::", stringify!($name));
            crate::tests::isolate(name, $profile, $faults, || $body);
        }
    };
}

mod faults;
mod rig;
mod strictness;
mod transfers;

use std::env;
use std::process::Command;

const INSIDE: &str = "RDMA_SIM_TEST";

fn isolate(name: &str, profile: &str, faults: &str, body: impl FnOnce()) {
    if env::var_os(INSIDE).is_some() {
        return body();
    }
    let fabric = env::temp_dir().join(format!("rdma-sim-test-{:x}", fastrand::u64(..)));
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", name.split_once("::").unwrap().1, "--nocapture"])
        .envs([(INSIDE, ""), ("RDMA_SIM_PROFILE", profile), ("RDMA_SIM_FAULT", faults)])
        .env("RDMA_SIM_FABRIC", &fabric)
        .env_remove("RDMA_SIM_HOST")
        .output()
        .unwrap();
    let _ = std::fs::remove_dir_all(fabric);
    let passed = String::from_utf8_lossy(&output.stdout).contains(" 1 passed");
    assert!(passed, "{}: {}", output.status, String::from_utf8_lossy(&output.stderr));
}
