//! What is wrong with a mesh. rdma-mesh names it and rdma-plot marks it, and both ask here, so that
//! they cannot disagree.
//!
//! A tool puts each record into a [`Ledger`] and asks for its [`Judgement`], which is a pure
//! function of the records and the [`Criteria`]. `judgement` lists the steps. They go from the
//! widest cause to the narrowest, and a flow that one cause explains counts against nothing else.
//! Wording the result is the tools' job.

mod comparison;
mod counted;
mod criteria;
mod cuts;
mod flows;
mod groups;
mod history;
pub mod hostlist;
mod hosts;
mod judgement;
mod ledger;
mod order;
mod ports;
mod rail_faults;
mod rails;
mod references;
mod samples;
mod suspect;
mod topology;

pub use comparison::Comparison;
pub use counted::ERROR_COLUMNS;
pub use criteria::{Criteria, oversubscription};
pub use flows::Flow;
pub use judgement::Judgement;
pub use ledger::{Fields, Ledger};
pub use references::Reference;
pub use samples::{BAD_DATA, Health, Obstacle, Port, Samples};
pub use suspect::{Kind, Recurrence, Suspect};
pub use topology::Topology;
