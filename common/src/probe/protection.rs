//! What a probe of protection needs: queue pairs that grant only some rights, and a domain in use.

use super::by_hand::Stream;
use super::context::ProbeContext;
use super::finding::Finding;
use super::message::Message;
use crate::verbs::{AccessFlags, Domain, Qp};
use crate::{Result, os};

/// 0.5 s for an acknowledgement, so that a busy host does not look like a refusal.
const TIMEOUT: u8 = 17;
/// Soft-RoCE takes 7 to mean for ever.
const RETRY_COUNT: u8 = 6;

impl ProbeContext {
    /// Connects two new queue pairs of any transport. Each lets the other do what its flags say,
    /// except on iWARP, where rdma_cm chooses.
    pub fn connect_granting(&self, ends: [(&Qp, AccessFlags); 2]) -> Result<Stream> {
        let [(near, near_flags), (far, far_flags)] = ends;
        let reads = [self, self.far()].iter().all(|end| {
            end.port.device.limits.reads_issued.min(end.port.device.limits.reads_served) > 0
        });
        let how = [(self, near_flags), (self.far(), far_flags)].map(|(end, flags)| {
            let mut how = end.connection();
            (how.retries.timeout, how.retries.count) = (TIMEOUT, RETRY_COUNT);
            (how.access, how.reads_issued, how.reads_served) =
                (flags.as_access(), reads.into(), reads.into());
            how
        });
        Ok(Stream { _bonds: self.bond(near, far, &how)? })
    }

    /// Tries to free a domain that is in use. If that is allowed, nothing can be torn down safely
    /// any more, so the probe ends here with `finding`.
    pub fn must_not_free(&self, domain: &Domain, finding: Finding) {
        domain.try_to_free(|| {
            Message::Done(finding).send();
            os::exit_now(0)
        });
    }
}
