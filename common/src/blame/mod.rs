//! Which ports of a mesh are bad. rdma-mesh names them and rdma-plot marks them, and both ask here,
//! so that they cannot disagree.
//!
//! A tool puts each record into [`Samples`] and calls [`judge`]. That takes each rail's medians,
//! decides which flows are bad, and finds the fewest ports that explain them. It is a pure
//! function of the samples. Reading records and wording the result are the tools' jobs.

mod comparison;
mod flows;
mod judgement;
mod medians;
mod samples;
mod suspects;

pub use comparison::Comparison;
pub use flows::Flow;
pub use judgement::{Judgement, judge};
pub use samples::{BAD_DATA, Health, Obstacle, Samples};
pub use suspects::Suspect;
