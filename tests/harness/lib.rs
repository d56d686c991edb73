//! Runs the built binaries as a user does, on the simulator or in the lab.
//!
//! # Writing a test
//!
//! A test is a function of a [`Rig`], two hosts `a` and `b` on one fabric, and a line that says
//! where it runs. It goes in a module of `tests/suite`.
//!
//! ```text
//! use harness::{Rig, on};
//!
//! on!(counts_every_message: sim, rxe, siw);
//! fn counts_every_message(rig: &Rig) {
//!     let (client, server) = rig.pair("rdma-sendbw -n 100", "rdma-sendbw");
//!     assert_eq!(client.ok().record().count("messages"), 100);
//!     assert_eq!(server.ok().record().text("dir"), "in");
//! }
//!
//! on!(notices_a_fault: sim);
//! fn notices_a_fault(rig: &mut Rig) {
//!     rig.a.fault("NAME");
//!     rig.via("rdma-writebw --timeout 1").exits(4).says("stalled");
//! }
//! ```
//!
//! A command line is split as a shell would split it. [`Host::run`] waits for an [`Outcome`];
//! [`Host::spawn`] gives a [`Process`] to watch and signal; [`Host::command`] sets input,
//! variables or a longer limit first. Every wait has that limit, and a failed test shows the
//! output of all that it ran. A test that needs no device is a plain `#[test]` on [`Host::plain`].
//!
//! # Where a test runs
//!
//! | Mark | Runs on | Run by |
//! |---|---|---|
//! | `sim` | the simulator | `cargo test`, and `scripts/test release` |
//! | `debian` | the simulator, with Debian's programs | `scripts/test debian` |
//! | `rxe`, `siw` | two guests with that driver, and Debian's programs | `scripts/test rxe`, `siw` |
//! | `sim_full`, `rxe_full`, `siw_full` | the same, but slow | `scripts/test --full` |
//!
//! The mark ends the test's name, as in `send::counts_every_message::rxe`, and all but `sim` are
//! `#[ignore]`d. Any other `#[ignore = "reason"]` test in the workspace runs with `debian`, or, in
//! a module named `full`, only under `--full`. `scripts/setup.sh` lists the programs to install.
//!
//! The guests boot once, when first needed, and serve one test at a time. They are emulated:
//! expect 4,000 messages a second, and milliseconds for a round trip.
//!
//! # Variables
//!
//! - `RDMA_TEST_PACKAGES`: build only these packages (as `rdma-sim rdma-sendbw`), not all.
//! - `RDMA_TEST_PROFILE`: `release` runs the build that is shipped, as `scripts/test release` does.
//! - `RDMA_TEST_KERNEL`: the guests' kernel, as for `scripts/lab --kernel`.

mod binaries;
mod host;
mod lab;
mod outcome;
mod process;
mod provider;
mod record;
mod release;
mod rig;
mod scratch;

pub use binaries::{binaries, repository};
pub use host::Host;
pub use outcome::Outcome;
pub use process::{Command, Process, Signal, wait_until};
pub use record::Record;
pub use release::Release;
pub use rig::{Backend, Rig};
pub use shell_words::quote;

/// `on!(function: mark, ...)` makes a test of `function(rig)` for each mark.
#[macro_export]
macro_rules! on {
    ($test:ident: $($mark:ident),+) => {
        mod $test {
            $($crate::on!(@ $mark $test);)+
        }
    };
    (@ sim $test:ident) => { $crate::on!(@@ $test sim Sim); };
    (@ debian $test:ident) => { $crate::on!(@@ $test debian Sim "needs Debian's programs: scripts/test"); };
    (@ rxe $test:ident) => { $crate::on!(@@ $test rxe Rxe "needs the lab: scripts/test"); };
    (@ siw $test:ident) => { $crate::on!(@@ $test siw Siw "needs the lab: scripts/test"); };
    (@ sim_full $test:ident) => { $crate::on!(@@ $test sim_full Sim "slow: scripts/test --full"); };
    (@ rxe_full $test:ident) => { $crate::on!(@@ $test rxe_full Rxe "slow: scripts/test --full"); };
    (@ siw_full $test:ident) => { $crate::on!(@@ $test siw_full Siw "slow: scripts/test --full"); };
    (@@ $test:ident $name:ident $backend:ident $($reason:literal)?) => {
        #[test]
        $(#[ignore = $reason])?
        fn $name() {
            // A test may take `&Rig` or `&mut Rig`.
            let rig = &mut $crate::Rig::new($crate::Backend::$backend);
            super::$test(rig);
        }
    };
}
