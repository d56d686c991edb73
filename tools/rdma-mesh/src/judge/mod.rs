//! From records to a verdict in words. The judgement itself is `common::blame`, which rdma-plot
//! shares.
//!
//! Here is what only rdma-mesh needs: `standard` takes the criteria from the options, `finding`
//! words each suspect, `next` gives the command that looks closer at it, `scope` says what was
//! covered, and `report` prints them.

mod finding;
mod next;
mod report;
mod scope;
mod standard;
#[cfg(test)]
mod tests;

pub(crate) use report::{COLUMNS, DEFAULTS, Report};
pub(crate) use scope::Run;
pub(crate) use standard::criteria;
