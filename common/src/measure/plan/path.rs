//! Fitting a plan to the two ports that were chosen for it.

use super::Plan;
use super::check::RETRY_OPTIONS;
use crate::measure::args::Invocation;
use crate::verbs::{Link, Op, Transport};
use crate::{Failure, Result};

/// What two ports can do together.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ends {
    pub(crate) link: Link,
    pub(crate) mtu: u32,
    pub(crate) max_message: u32,
    /// Reads and atomics that one may issue and the other serve, either way round.
    pub(crate) reads: u32,
}

fn require(holds: bool, cause: String, remedy: String) -> Result<()> {
    if holds { Ok(()) } else { Err(Failure::could_not_start(cause).remedy(remedy)) }
}

impl Plan {
    /// Where perftest lowers `-m` and `-o` to what is possible, so does a stand-in for it.
    pub(crate) fn cut_to(&self, ends: &Ends) -> Self {
        let mut plan = self.clone();
        if self.given.cut_to_fit {
            plan.given.mtu = self.given.mtu.map(|mtu| mtu.min(ends.mtu));
            plan.given.outs = self.given.outs.map(|outs| ends.reads.clamp(1, outs.into()) as u8);
        }
        plan
    }

    /// The plan for a path between `ends`, or what it asks that they cannot do.
    pub(crate) fn on_path(&self, invocation: &Invocation, ends: &Ends) -> Result<Self> {
        let mut plan = self.clone();
        let (mtu, asked) = (ends.mtu, self.given.mtu.unwrap_or(0));
        let cause = format!("--mtu {asked} is above the {mtu} that both ports have");
        require(asked <= mtu, cause, format!("use -m {mtu}, or raise the interfaces' MTU"))?;
        let most = if self.transport == Transport::Ud {
            self.given.mtu.unwrap_or(mtu)
        } else {
            ends.max_message
        };
        match (&self.given.size, self.given.all) {
            (Some(_), _) => {}
            (None, true) => plan.sizes.retain(|&size| size <= most),
            (None, false) => plan.sizes[0] = plan.sizes[0].min(most),
        }
        let (largest, transport) = (plan.largest(), self.transport);
        let cause = format!(
            "--size {largest} is above the {most} bytes that one {transport} message can be here"
        );
        require(largest <= most, cause, format!("use -s {most} or less"))?;
        let (outs, reads) = (self.given.outs.unwrap_or(1), ends.reads);
        let cause =
            format!("--outs {outs} is above the {reads} outstanding reads that both devices allow");
        require(
            self.pushes() || u32::from(outs) <= reads,
            cause,
            format!("use -o {reads} or less"),
        )?;
        if ends.link == Link::Iwarp {
            plan.fit_to_iwarp(invocation)?;
        }
        Ok(plan)
    }

    fn fit_to_iwarp(&mut self, invocation: &Invocation) -> Result<()> {
        let transport = self.transport;
        require(
            !self.lossy(),
            format!("iWARP has no --connection {transport}"),
            "use -c RC".to_owned(),
        )?;
        for option in RETRY_OPTIONS.iter().chain(&["sl", "pkey-index", "mtu"]) {
            let cause =
                format!("--{option} has no effect on iWARP, where TCP carries the messages");
            require(!invocation.has(option), cause, "leave it out".to_owned())?;
        }
        let cause = "--imm: iWARP has no immediate data".to_owned();
        require(!self.immediate, cause, "leave it out".to_owned())?;
        // A SEND that finds no receive ends the connection. A ping-pong never outruns its receiver.
        self.credits |= self.op == Op::Send && !self.latency;
        self.check_credits()
    }
}
