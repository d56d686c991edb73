//! The two kinds of queue pair, whose inline limits may differ.

use common::probe::{ProbeContext, Queue};
use common::verbs::{Capacity, QpSpec};

use crate::options::Case;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Calls {
    /// `ibv_create_qp` and `ibv_post_send`.
    Classic,
    /// `ibv_create_qp_ex` and the `ibv_wr_*` calls, for the one operation. A provider that reserves
    /// room only for the operations that were asked for has the most left over this way.
    Extended { has_immediates: bool },
}

impl Calls {
    pub(crate) fn spec(
        self,
        context: &ProbeContext,
        case: Case,
        capacity: Capacity,
        queue: &Queue,
    ) -> QpSpec {
        let spec = QpSpec::new(&context.domain, case.transport, capacity, &queue.cq);
        match self {
            Self::Classic => spec,
            Self::Extended { has_immediates } => spec.extended(case.op, has_immediates),
        }
    }

    /// The columns for the grant and for the largest size that was verified.
    pub(crate) fn columns(self) -> (&'static str, &'static str) {
        match self {
            Self::Classic => ("granted", "verified"),
            Self::Extended { .. } => ("extended_granted", "extended_verified"),
        }
    }
}
