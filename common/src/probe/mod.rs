//! What the probing tools share.
//!
//! A tool names its cases and says how to run one in a [`ProbeContext`]. [`run_cases`] then starts
//! the tool again as a child process for each port and case, so that a provider that hangs or
//! crashes costs one verdict and no more. Most tools are a table of [`Probe`]s given to [`main`].

mod by_hand;
mod child;
mod context;
mod finding;
mod job;
mod message;
mod options;
mod protection;
mod queue;
mod runner;
mod survey;
mod sweep;
mod table;
mod tap;
mod trace;
mod wait;

pub use by_hand::{Joined, Stream};
pub use context::{Pair, ProbeContext};
pub use finding::{Finding, Probed};
pub use options::{Output, Shared, gid_index};
pub use queue::Queue;
#[allow(deprecated)]
pub use runner::run;
pub use runner::{Case, Report, run_cases};
pub use sweep::Sweep;
pub use table::{Given, Probe, Request, TableOptions, main};
pub use trace::{calling, remark, step};
pub use wait::{SETTLE, until};

#[deprecated = "renamed to ProbeContext"]
pub type Bench = ProbeContext;
