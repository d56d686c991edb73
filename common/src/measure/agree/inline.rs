//! Seeing each planned inline size arrive intact, with the real operation, before relying on it.

use std::time::Duration;

use super::{Agreement, Line, join};
use crate::host::diagnose;
use crate::measure::peer::Frame;
use crate::measure::plan::Side;
use crate::measure::queues::QpMaker;
use crate::measure::run::Pattern;
use crate::measure::watch::Control;
use crate::order::sort_by_key;
use crate::verbs::{Access, AddressHandle, Op, Remote, Transport, Work};
use crate::{Failure, Result};

const WAIT: Duration = Duration::from_secs(2);
/// Where a message may be lost, each size gets several short tries.
const LOSSY_TRIES: u32 = 8;

/// Lowers `maker.inline` to what arrives, or fails if the user asked for more.
pub(crate) fn prove_inline(
    control: &Control,
    agreement: &Agreement,
    maker: &mut QpMaker,
) -> Result<()> {
    control.watch.step("checking the inline sizes");
    let (plan, side) = (&agreement.plan, agreement.path.side);
    let own =
        Frame::new("inline").with("limit", maker.inline).with("extended", maker.makes_extended());
    let far = control.swap(&own)?;
    for (sender, offer) in if side == Side::Client {
        [(side, &own), (side.other(), &far)]
    } else {
        [(side.other(), &far), (side, &own)]
    } {
        let limit: u32 = offer.get("limit")?;
        let sizes = plan.sizes.iter().copied().filter(|&size| size <= limit && plan.sends(sender));
        let mut sizes = Vec::from_iter(sizes);
        sort_by_key(&mut sizes, |&size| size);
        sizes.dedup();
        let Some(&largest) = sizes.last() else { continue };
        let mut trial = Trial::new(control, agreement, maker, largest, sender == side)?;
        if let Some((size, failure)) =
            trial.first_bad(&sizes, offer.get("extended")?)?.filter(|_| sender == side)
        {
            maker.inline =
                sizes.iter().copied().take_while(|&good| good < size).last().unwrap_or(0);
            let cause = format!("an inline {} of {size} bytes failed: {}", plan.op, failure.cause);
            if plan.given.inline_size.is_some() {
                let remedy = format!(
                    "use -I {} or less; rdma-inline-probe finds the largest size that works",
                    size - 1
                );
                return Err(Failure::broke(cause)
                    .evidence(format!("the device granted {} inline bytes", maker.granted_inline))
                    .remedy(remedy));
            }
            control.watch.warn_both(format_args!("{cause}; falling back to -I {}", maker.inline));
        }
    }
    Ok(())
}

struct Trial<'a> {
    control: &'a Control,
    agreement: &'a Agreement,
    line: Line,
    sending: bool,
    capacity: u32,
    far_qp: u32,
    far_target: Remote,
    messages: u32,
}

impl<'a> Trial<'a> {
    /// On a queue pair like the test's own, since a descriptor's size follows from its shape.
    fn new(
        control: &'a Control,
        agreement: &'a Agreement,
        maker: &mut QpMaker,
        largest: u32,
        sending: bool,
    ) -> Result<Self> {
        let Agreement { plan, path, domain, .. } = agreement;
        let cq = diagnose::make_cq(&domain.device, 4 * LOSSY_TRIES, None)?;
        let qp = maker.make_alone(domain, &cq)?;
        let access = if plan.op == Op::Write && !sending {
            Access::REMOTE_WRITE
        } else {
            Access::LOCAL_WRITE
        };
        let capacity = largest + plan.header();
        let mut line = Line::new(domain, qp, cq, capacity, access)?;
        let joined = join(control, path, &path.service_connection(plan, access), &[&line.qp])??;
        if plan.transport == Transport::Ud {
            line.address = Some(AddressHandle::new(domain, &path.route(plan))?);
        }
        let target = line.incoming.remote(0);
        let far = control
            .swap(&Frame::new("target").with("address", target.address).with("key", target.key))?;
        let far_target = Remote { address: far.get("address")?, key: far.get("key")? };
        let far_qp = joined.far_qps.first().copied().unwrap_or(0);
        line.connections = joined.connections;
        Ok(Self { control, agreement, line, sending, capacity, far_qp, far_target, messages: 0 })
    }

    fn first_bad(&mut self, sizes: &[u32], extended: bool) -> Result<Option<(u32, Failure)>> {
        let tries = if self.agreement.plan.lossy() { LOSSY_TRIES } else { 1 };
        for &size in sizes {
            for extended in [false, true].into_iter().take(1 + usize::from(extended)) {
                let mut outcome = self.once(size, extended, WAIT / tries)?;
                for _ in 1..tries {
                    outcome = if outcome.is_ok() {
                        break;
                    } else {
                        self.once(size, extended, WAIT / tries)?
                    };
                }
                if let Err(failure) = outcome {
                    return Ok(Some((size, failure)));
                }
            }
        }
        Ok(None)
    }

    fn once(&mut self, size: u32, extended: bool, limit: Duration) -> Result<Result<()>> {
        let plan = &self.agreement.plan;
        self.messages += 1;
        let pattern = Pattern { stream: size, message: self.messages };
        if !self.sending {
            pattern.spoil(&self.line.incoming, plan.header() as usize, size);
            if (plan.op == Op::Send || plan.immediate) && self.line.receives_due == 0 {
                self.line.post_receive(self.capacity)?;
            }
        }
        self.control.verdict(Ok(()))??;
        let outcome = if self.sending {
            self.send(pattern, size, extended, limit)
        } else {
            self.receive(pattern, size, limit)
        };
        self.control.verdict(outcome)
    }

    fn send(&mut self, pattern: Pattern, size: u32, extended: bool, limit: Duration) -> Result<()> {
        let (plan, source, address) =
            (&self.agreement.plan, self.line.outgoing.clone(), self.line.address.clone());
        pattern.write(&source, 0, size);
        let mut work = Work::new(0, plan.op, source.span(0, size));
        (work.inline, work.remote, work.immediate) =
            (true, self.far_target, plan.immediate.then_some(0));
        work.datagram = address.as_deref().map(|address| (address, self.far_qp));
        self.line.post(&work, extended)?;
        // Inline data belongs to the device as soon as the post returns.
        pattern.spoil(&source, 0, size);
        match self.line.wait(limit, Line::is_idle)? {
            true => Ok(()),
            false => {
                Err(Failure::broke(format!("it was accepted, but never completed in {limit:?}")))
            }
        }
    }

    fn receive(&mut self, pattern: Pattern, size: u32, limit: Duration) -> Result<()> {
        let header = self.agreement.plan.header() as usize;
        let wrong = |line: &Line| pattern.mismatch(&line.incoming, header, size);
        match self.line.wait(limit, |line| line.receives_due == 0 && wrong(line).is_none())? {
            true => Ok(()),
            false => Err(Failure::broke(match wrong(&self.line) {
                Some((at, ..)) => format!("it did not arrive intact: byte {at} is wrong"),
                None => "its receive never completed".into(),
            })),
        }
    }
}
