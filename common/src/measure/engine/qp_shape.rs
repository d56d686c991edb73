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
    pub(crate) sends: u32,
    asked_inline: u32,
    extended_ops: u64,
    pub(crate) granted_inline: u32,
    /// The largest message to send inline.
    pub(crate) inline: u32,
}

impl QpShape {
    /// Tries the shape out, and gives up what was not asked for if the device will not have it.
    pub(crate) fn new(plan: &Plan, layout: &Layout, domain: &Arc<Domain>) -> Result<Self> {
        let sends = layout.tx_depth * plan.requests_per_message();
        let wants_extended = sends > 0
            && plan.allows_extended_calls()
            && plan.spec.queues.post_calls != Some(PostCalls::Classic);
        let wanted = Self {
            transport: plan.spec.transport,
            sends,
            asked_inline: if sends > 0 { wanted_inline(plan) } else { 0 },
            extended_ops: if wants_extended { plan.spec.op.extended_flag() } else { 0 },
            granted_inline: 0,
            inline: 0,
        };
        wanted.fit(plan, domain)
    }

    /// The same shape for the classic calls alone, which may have less inline room.
    pub(crate) fn without_extended_calls(self, plan: &Plan, domain: &Arc<Domain>) -> Result<Self> {
        if !self.has_extended_calls() {
            return Ok(self);
        }
        let classic = Self { extended_ops: 0, ..self }.fit(plan, domain)?;
        Ok(Self { inline: classic.inline.min(self.inline), ..classic })
    }

    fn fit(mut self, plan: &Plan, domain: &Arc<Domain>) -> Result<Self> {
        if self.asked_inline == 0 && !self.has_extended_calls() {
            return Ok(self);
        }
        let (asked, cq) = (&plan.spec.queues, create::cq(&domain.device, 1, None)?);
        let must_be_extended = asked.post_calls == Some(PostCalls::Extended);
        // Either kind of queue pair may have the more inline room. An extended one has more on
        // mlx5, which then reserves nothing for the operations that were not asked for.
        let mut room = self.inline_room(domain, &cq);
        if self.has_extended_calls() && room < Some(self.asked_inline) {
            let classic = Self { extended_ops: 0, ..self };
            let classic_room = classic.inline_room(domain, &cq);
            if room.is_none() || (classic_room > room && !must_be_extended) {
                (self, room) = (classic, classic_room);
            }
        }
        if asked.inline.is_none() {
            self.asked_inline = room.unwrap_or(0);
        }
        let qp = create::qp(&self.lone_spec(domain, &cq))?;
        if !qp.has_extended_calls() {
            self.extended_ops = 0;
        }
        if must_be_extended && !self.has_extended_calls() {
            let cause =
                "--post-calls extended: this device has no ibv_wr_* calls for the operation";
            return Err(Failure::could_not_start(cause).remedy("leave the option out"));
        }
        self.granted_inline = qp.granted().inline;
        self.inline = self.asked_inline.min(self.granted_inline);
        Ok(self)
    }

    /// As much of the inline room as can be asked for; unknown if the shape is refused with none.
    fn inline_room(self, domain: &Arc<Domain>, cq: &Arc<Cq>) -> Option<u32> {
        let takes =
            |asked_inline| Qp::new(&Self { asked_inline, ..self }.lone_spec(domain, cq)).is_ok();
        let wanted = self.asked_inline;
        if takes(wanted) { Some(wanted) } else { diagnose::largest(0, wanted, takes) }
    }

    pub(crate) fn has_extended_calls(&self) -> bool {
        self.extended_ops != 0
    }

    /// `sends` and `receives` may be 0, for a half that is never used.
    pub(crate) fn spec(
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
    if !plan.spec.op.carries_payload() || plan.spec.gpus.is_at(plan.side) {
        return 0;
    }
    let automatic = plan.sizes.iter().copied().filter(|&size| size <= AUTOMATIC_INLINE).max();
    plan.spec.queues.inline.or(automatic).unwrap_or(0)
}
