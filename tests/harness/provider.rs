//! Puts simulated hosts on a real provider, where this machine has one that the model knows.

use std::io::Write;
use std::thread;

use crate::{Host, Rig};

pub(crate) const PROVIDER: &str = "RDMA_SIM_PROVIDER";

impl Host {
    /// Runs the installed `mlx4`, `mlx5` or `efa` provider on a simulated host, unchecked. A test
    /// normally calls [`Rig::provider`].
    pub fn provider(&mut self, name: &str) -> &mut Host {
        self.simulate(PROVIDER, name)
    }
}

impl Rig {
    /// Puts both hosts on the installed `mlx4`, `mlx5` or `efa` provider. If the simulator refuses
    /// that release, this says that the test was skipped and returns false, and the test must return.
    ///
    /// It asks through rdma-ports, which `RDMA_TEST_PACKAGES` must therefore include.
    #[must_use]
    pub fn provider(&mut self, name: &str) -> bool {
        self.a.provider(name);
        self.b.provider(name);
        let outcome = Host::plain().simulated(1).provider(name).run("rdma-ports");
        let Some((_, why)) = outcome.stderr.split_once("rdma-sim: cannot model ") else {
            outcome.ok();
            return true;
        };
        let test = thread::current().name().unwrap_or("a test").to_owned();
        // Unlike `eprintln`, this is shown for a test that passes.
        let _ = write!(std::io::stderr(), "skipped {test}: cannot model {why}");
        false
    }
}
