//! The shape that all of a test's queue pairs share: their inline room and their post calls.
//!
//! No device reports how much inline data it takes, or whether it has the extended calls for an
//! operation. So both are found by making a queue pair and seeing what is granted.

use std::sync::Arc;

use crate::connect::create;
use crate::host::diagnose;
use crate::measure::spec::{Layout, Plan, PostCalls};
use crate::verbs::{Capacity, Cq, Domain, Qp, QpSpec, Transport};
use crate::{Failure, Result};

/// Beyond about this, adapters fetch a message faster than the CPU can copy it to them.
const AUTOMATIC_INLINE: u32 = 220;

#[derive(Clone, Copy)]
pub(crate) struct QpShape {
    transport: Transport,
    sends: u32,
    asked_inline: u32,
    extended_ops: u64,
    pub(crate) granted_inline: u32,
    /// The largest message to send inline.
    pub(crate) inline: u32,
}

impl QpShape {
    /// Tries the shape out, and gives up what was not asked for if the device will not have it.
    pub(crate) fn new(plan: &Plan, layout: &Layout, domain: &Arc<Domain>) -> Result<Self> {
        let (asked, sends) = (&plan.spec.queues, layout.tx_depth * plan.requests_per_message());
        let wants_extended = sends > 0
            && plan.allows_extended_calls()
            && asked.post_calls != Some(PostCalls::Classic);
        let mut shape = Self {
            transport: plan.spec.transport,
            sends,
            asked_inline: if sends > 0 { wanted_inline(plan) } else { 0 },
            extended_ops: if wants_extended { plan.spec.op.extended_flag() } else { 0 },
            granted_inline: 0,
            inline: 0,
        };
        if shape.asked_inline == 0 && !wants_extended {
            return Ok(shape);
        }
        let cq = create::cq(&domain.device, 1, None)?;
        let works = |shape: Self| Qp::new(&shape.lone_spec(domain, &cq)).is_ok();
        let (classic, wanted) = (Self { extended_ops: 0, ..shape }, shape.asked_inline);
        if asked.inline.is_none() && wanted > 0 && !works(classic) {
            let takes = |asked_inline| works(Self { asked_inline, ..classic });
            shape.asked_inline = diagnose::largest(0, wanted, takes).unwrap_or(0);
        }
        if wants_extended && !works(shape) {
            shape.extended_ops = 0;
        }
        let qp = create::qp(&shape.lone_spec(domain, &cq))?;
        if !qp.has_extended_calls() {
            shape.extended_ops = 0;
        }
        if asked.post_calls == Some(PostCalls::Extended) && !shape.has_extended_calls() {
            let cause =
                "--post-calls extended: this device has no ibv_wr_* calls for the operation";
            return Err(Failure::could_not_start(cause).remedy("leave the option out"));
        }
        shape.granted_inline = qp.granted().inline;
        shape.inline = shape.asked_inline.min(shape.granted_inline);
        Ok(shape)
    }

    pub(crate) fn has_extended_calls(&self) -> bool {
        self.extended_ops != 0
    }

    /// `sends` and `receives` may be 0, for a half that is never used.
    pub(super) fn spec(
        &self,
        domain: &Arc<Domain>,
        sends: u32,
        receives: u32,
        cq: &Arc<Cq>,
    ) -> QpSpec {
        let (inline, extended_ops) =
            if sends > 0 { (self.asked_inline, self.extended_ops) } else { (0, 0) };
        // Not every provider can make an empty queue.
        let capacity =
            Capacity { sends: sends.max(1), receives: receives.max(1), send_sges: 1, inline };
        QpSpec { extended_ops, ..QpSpec::new(domain, self.transport, capacity, cq) }
    }

    /// A queue pair with the test's send queue, for a trial.
    pub(crate) fn lone_spec(&self, domain: &Arc<Domain>, cq: &Arc<Cq>) -> QpSpec {
        self.spec(domain, self.sends, 1, cq)
    }
}

fn wanted_inline(plan: &Plan) -> u32 {
    // The provider copies inline data with the CPU.
    if !plan.spec.op.carries_payload() || !plan.spec.buffers.kind.is_cpu_accessible() {
        return 0;
    }
    let automatic = plan.sizes.iter().copied().filter(|&size| size <= AUTOMATIC_INLINE).max();
    plan.spec.queues.inline.or(automatic).unwrap_or(0)
}
