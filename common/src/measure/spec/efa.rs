//! What a test becomes on EFA, which has SRD in place of RC, and what it cannot ask for there.

use std::sync::Arc;

use super::test::{PostCalls, TestSpec};
use crate::connect::RetryRequest;
use crate::verbs::{LinkKind, Op, SrdLimits, Transport};
use crate::{Failure, Result};

fn refuse<T>(cause: impl std::fmt::Display, remedy: impl std::fmt::Display) -> Result<T> {
    Err(Failure::could_not_start(cause).remedy(remedy))
}

impl TestSpec {
    /// The test as it runs on `link`: with that link's transport, unless one was named.
    pub(crate) fn on_link(self: &Arc<Self>, link: LinkKind) -> Result<Arc<Self>> {
        if link != LinkKind::Efa {
            if self.transport == Transport::Srd {
                let cause = format!("--connection SRD needs an EFA, and this link is {link}");
                return refuse(cause, "leave -c out, or choose an EFA with -d and --peer-dev");
            }
            return Ok(self.clone());
        }
        if self.op.is_atomic() {
            return refuse("EFA has no atomic operations", "use a device that has");
        }
        let transport = if self.names_transport { self.transport } else { Transport::Srd };
        if !matches!(transport, Transport::Srd | Transport::Ud) {
            return refuse(format!("EFA has no --connection {transport}"), "use -c SRD, or no -c");
        }
        let mut spec = Self { transport, ..Self::clone(self) };
        if let Some((option, why)) = spec.option_without_effect() {
            return refuse(format!("{option} has no effect on EFA, {why}"), "leave it out");
        }
        spec.leave_out_what_efa_lacks();
        spec.checked()
    }

    /// An option that was given and cannot be followed, with the reason.
    fn option_without_effect(&self) -> Option<(&'static str, &'static str)> {
        const ONE_CLASS: &str = "whose address handles hold only a GID";
        const RETRIES: &str = "whose adapter decides when to send again";
        let (path, queues, retries) = (&self.path, &self.queues, &self.path.retries);
        let is_srd = self.transport == Transport::Srd;
        let never = [
            (path.service_level > Some(0), "--sl", ONE_CLASS),
            (path.traffic_class > Some(0), "--tclass", ONE_CLASS),
            (path.flow_label > Some(0), "--flow-label", ONE_CLASS),
        ];
        let has_inline_writes = self.op == Op::Write && queues.inline > Some(0);
        let is_classic = queues.post_calls == Some(PostCalls::Classic);
        // perftest's scripts and its defaults give these, and it runs on without them.
        let unless_lowered = [
            (queues.cq_mod > Some(1), "--cq-mod", "where every send has a completion"),
            (is_srd && path.mtu.is_some(), "--mtu", "whose SRD sizes its own packets"),
            (queues.outstanding_reads.is_some(), "--outs", "where only -t limits the READs"),
            (has_inline_writes, "--inline-size", "where only a SEND goes inline"),
            (is_srd && is_classic, "--post-calls classic", "where SRD uses the ibv_wr_* calls"),
            (retries.timeout.is_some(), "--qp-timeout", RETRIES),
            (retries.count.is_some(), "--retry-count", RETRIES),
            (retries.rnr_count.is_some(), "--rnr-retry", RETRIES),
            (retries.rnr_timer.is_some(), "--min-rnr-timer", RETRIES),
        ];
        let lowered = unless_lowered.into_iter().filter(|_| !self.lowers_to_fit);
        never.into_iter().chain(lowered).find(|row| row.0).map(|(_, option, why)| (option, why))
    }

    fn leave_out_what_efa_lacks(&mut self) {
        let (queues, path) = (&mut self.queues, &mut self.path);
        (queues.cq_mod, queues.outstanding_reads, queues.post_calls) = (Some(1), None, None);
        path.retries = RetryRequest::default();
        if self.op == Op::Write {
            queues.inline = Some(0);
        }
        if self.transport == Transport::Srd {
            path.mtu = None;
        }
    }
}

/// Refuses an operation that the SRD of one end or the other lacks.
pub(super) fn check_op(op: Op, limits: SrdLimits) -> Result<()> {
    match op {
        _ if limits.has(op) => Ok(()),
        Op::Write => refuse(
            "SRD has no WRITE here: the EFA or the libefa of one end does not claim it",
            "use rdma-core 46 or later and an instance type with RDMA write, or measure SEND",
        ),
        _ => refuse(
            "SRD has no READ here: the EFA of one end does not claim it",
            "use an instance type with RDMA read, or measure SEND",
        ),
    }
}
