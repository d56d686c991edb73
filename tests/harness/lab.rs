//! The pair of guests that the lab's tests take turns on.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{env, fs};

use crate::{binaries, repository};

pub(crate) struct Lab {
    pub(crate) driver: &'static str,
    pub(crate) socket: PathBuf,
    pub(crate) share: PathBuf,
    /// The folder of `lab-on`.
    pub(crate) bin: PathBuf,
    /// It stops when its input closes, so it cannot outlive the suite.
    script: Child,
}

/// By driver. `None` is a lab that failed to boot, and is not tried again.
type Labs = BTreeMap<&'static str, Option<Arc<Lab>>>;

/// Sole use of the guests, for as long as it is held.
pub(crate) type Turn = MutexGuard<'static, Labs>;

impl Lab {
    /// Waits for a turn. Boots the guests if they are not running.
    pub(crate) fn take(driver: &'static str) -> (Arc<Lab>, Turn) {
        static LABS: Mutex<Labs> = Mutex::new(BTreeMap::new());
        // Guests keep what they have once read, so the build comes first.
        binaries();
        let mut labs = LABS.lock().unwrap_or_else(PoisonError::into_inner);
        let lab = labs.entry(driver).or_insert_with(|| Lab::boot(driver).map(Arc::new)).clone();
        (lab.expect("scripts/lab failed, and said why on standard error"), labs)
    }

    fn boot(driver: &'static str) -> Option<Lab> {
        let report = r#"printf '%s\n' "$RDMA_LAB" "$RDMA_LAB_SHARE" "$(command -v lab-on)"; cat"#;
        let mut script = Command::new(repository().join("scripts/lab"))
            .args(["--pair", "--outside", "--limit=0", "--driver", driver])
            .args(env::var("RDMA_TEST_KERNEL").map(|kernel| format!("--kernel={kernel}")))
            .args(["sh", "-c", report])
            .env_remove("LD_LIBRARY_PATH")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("scripts/lab starts");
        let lines = BufReader::new(script.stdout.take().expect("it is piped")).lines();
        let paths: Vec<_> = lines.map_while(Result::ok).take(3).map(PathBuf::from).collect();
        let Ok([socket, share, mut bin]) = <[_; 3]>::try_from(paths) else {
            let _ = script.wait();
            return None;
        };
        bin.pop();
        let lab = Lab { driver, socket, share, bin, script };
        // A guest takes seconds to load the verbs libraries once, which no test's timeout allows for.
        let warm = |guest| {
            let mut command = Command::new(lab.bin.join("lab-on"));
            command.arg(guest).arg(binaries().join("rdma-ports")).env("RDMA_LAB", &lab.socket);
            command
                .env_remove("LD_LIBRARY_PATH")
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
        };
        ["a", "b"].map(warm).into_iter().flatten().for_each(|mut child| _ = child.wait());
        Some(lab)
    }

    /// What the guests' kernels have said, which is nothing while all is well.
    pub(crate) fn consoles(&self) -> String {
        let read = |name| fs::read_to_string(self.socket.with_file_name(name));
        ["a.console", "b.console"].into_iter().flat_map(read).collect()
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.script.wait();
    }
}
