//! From records to suspects. The judgement itself is `common::blame`, which rdma-plot shares.
//!
//! Here is what only rdma-mesh needs: `standard` takes the bounds and the tolerance from the
//! options, `ledger` turns records into samples and keeps their reasons, `finding` puts each
//! suspect into words, and `report` orders and prints them.

mod finding;
mod ledger;
mod report;
mod standard;
#[cfg(test)]
mod tests;

pub(crate) use ledger::Ledger;
pub(crate) use report::{COLUMNS, DEFAULTS, Judgement};
pub(crate) use standard::Standard;
