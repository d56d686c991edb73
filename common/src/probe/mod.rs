//! What the probing tools share.
//!
//! A tool names its cases and says how to run one in a [`ProbeContext`]. [`run`] then starts the
//! tool again as a child process for each port and case, so that a provider that hangs or crashes
//! costs one verdict and no more.

mod child;
mod context;
mod finding;
mod job;
mod message;
mod options;
mod queue;
mod runner;
mod survey;
mod trace;
mod wait;

pub use context::{Pair, ProbeContext};
pub use finding::{Finding, Probed};
pub use options::{Shared, gid_index};
pub use queue::Queue;
pub use runner::{Report, run};
pub use trace::{calling, remark, step};
pub use wait::{SETTLE, until};

#[deprecated = "renamed to ProbeContext"]
pub type Bench = ProbeContext;
