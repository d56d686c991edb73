//! Running flows on other hosts.
//!
//! Each host is launched once, as an `agent`, which starts the ends of its flows and carries their
//! control channels over its own standard input and output. So the hosts need no way to reach each
//! other but RDMA.

mod agent;
mod batch;
mod errand;
mod fleet;
mod launcher;
mod wire;

pub(crate) use agent::serve;
pub(crate) use batch::{FlowResult, run_together};
pub(crate) use errand::{Answer, run_everywhere};
pub(crate) use fleet::{Fleet, LAUNCH_REMEDY, Launch};
pub(crate) use launcher::Via;
