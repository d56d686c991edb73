//! What the probing tools share. A tool names its cases and says how to run one on a [`Bench`].
//! [`run`] then starts the tool again as a child process for each port and case, so that a
//! provider that hangs or crashes costs one verdict and no more.

mod bench;
mod child;
mod finding;
mod job;
mod options;
mod patience;
mod queue;
mod runner;
mod survey;
mod trace;

pub use bench::{Bench, Pair};
pub use finding::{Finding, Probed};
pub use options::{Shared, gid_index};
pub use patience::{SETTLE, until};
pub use queue::Queue;
pub use runner::{Report, run};
pub use trace::{calling, remark, step};
