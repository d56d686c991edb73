//! The shape that all of a test's queue pairs share: their inline room and their post calls.

use std::sync::Arc;

use crate::host::diagnose;
use crate::measure::plan::{Layout, Plan, PostCalls};
use crate::verbs::{Capacity, Cq, Domain, Qp, QpSpec, Transport};
use crate::{Failure, Result};

/// Beyond about this, adapters fetch a message faster than the CPU can copy it to them.
const AUTOMATIC_INLINE: u32 = 220;

pub(crate) struct QpMaker {
    transport: Transport,
    sends: u32,
    asked_inline: u32,
    extended_ops: u64,
    pub(crate) granted_inline: u32,
    /// The largest message to send inline.
    pub(crate) inline: u32,
}

impl QpMaker {
    /// Tries the shape out, and gives up what was not asked for if the device will not have it.
    pub(crate) fn new(plan: &Plan, layout: &Layout, domain: &Arc<Domain>) -> Result<Self> {
        let (given, sends) = (&plan.given, layout.tx_depth * plan.requests_per_message());
        let automatic = plan.sizes.iter().copied().filter(|&size| size <= AUTOMATIC_INLINE).max();
        let wanted =
            given.inline_size.or(automatic).filter(|_| plan.pushes() && sends > 0).unwrap_or(0);
        let extended = sends > 0
            && plan.allows_extended_calls()
            && given.post_calls != Some(PostCalls::Classic);
        let extended_ops = if extended { plan.op.extended_flag() } else { 0 };
        let mut maker = Self {
            transport: plan.transport,
            sends,
            asked_inline: wanted,
            extended_ops,
            granted_inline: 0,
            inline: 0,
        };
        if wanted == 0 && !extended {
            return Ok(maker);
        }
        let cq = diagnose::make_cq(&domain.device, 1, None)?;
        let works = |maker: &Self, inline, extended_ops| {
            let spec = maker.alone(domain, &cq);
            Qp::new(&QpSpec {
                capacity: Capacity { inline, ..spec.capacity },
                extended_ops,
                ..spec
            })
            .is_ok()
        };
        if given.inline_size.is_none() && wanted > 0 && !works(&maker, wanted, 0) {
            maker.asked_inline =
                diagnose::largest(0, wanted, |inline| works(&maker, inline, 0)).unwrap_or(0);
        }
        if extended && !works(&maker, maker.asked_inline, extended_ops) {
            maker.extended_ops = 0;
        }
        let qp = maker.make_alone(domain, &cq)?;
        if !qp.has_extended_calls() {
            maker.extended_ops = 0;
        }
        if given.post_calls == Some(PostCalls::Extended) && !maker.makes_extended() {
            let cause =
                "--post-calls extended: this device has no ibv_wr_* calls for the operation";
            return Err(Failure::could_not_start(cause).remedy("leave the option out"));
        }
        maker.granted_inline = qp.granted().inline;
        maker.inline = maker.asked_inline.min(maker.granted_inline);
        Ok(maker)
    }

    pub(crate) fn makes_extended(&self) -> bool {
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

    fn alone(&self, domain: &Arc<Domain>, cq: &Arc<Cq>) -> QpSpec {
        self.spec(domain, self.sends, 1, cq)
    }

    /// A queue pair with the test's send queue, for a trial.
    pub(crate) fn make_alone(&self, domain: &Arc<Domain>, cq: &Arc<Cq>) -> Result<Qp> {
        diagnose::make_qp(&self.alone(domain, cq))
    }
}
