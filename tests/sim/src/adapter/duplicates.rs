//! RC requests that come a second time. Each is answered again, and only a READ is carried out again.

use std::collections::VecDeque;

use super::Qp;
use crate::config::{QpFault, fault};
use crate::fabric::Packet;
use crate::work::Op;

/// More than any queue pair may have of READs and atomics outstanding, in the ready profiles.
const REMEMBERED: usize = 32;

/// The latest requests that were carried out: the PSN, the operation, and what an atomic found.
#[derive(Default)]
pub(super) struct History(VecDeque<(u32, Op, u64)>);

impl History {
    pub(super) fn add(&mut self, request: &Packet) {
        if request.is_reliable() {
            self.0.truncate(REMEMBERED - 1);
            self.0.push_front((request.psn, request.op, request.swap));
        }
    }
}

impl Qp {
    /// If `request` has been carried out before, the value that it then found.
    pub(super) fn earlier_result(&mut self, request: &Packet) -> Option<u64> {
        if request.psn == self.attr.rq_psn {
            return None;
        }
        let mut earlier = self.responder.history.0.iter();
        let &(.., result) = earlier.find(|it| (it.0, it.1) == (request.psn, request.op))?;
        if request.op.is_atomic() && fault(QpFault::DuplicateRepeated) {
            self.attr.rq_psn = request.psn;
            return None;
        }
        Some(result)
    }
}
