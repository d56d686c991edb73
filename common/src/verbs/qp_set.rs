//! The queue pairs of one thread.
//!
//! In a thread domain a provider may leave out its locks, on the promise that only one thread at
//! a time uses any queue pair of that domain. A [`QpSet`] keeps the promise by its type. It holds
//! the only reference to the domain, lends its queue pairs only by shared reference, and a `Qp` is
//! not `Sync`. So they can move to another thread only all together.

use std::net::Ipv6Addr;
use std::sync::Arc;

use super::call::Result;
use super::device::Domain;
use super::qp::{Qp, QpSpec};

pub(crate) struct QpSet {
    qps: Vec<Qp>,
    thread_domain: Option<Arc<Domain>>,
}

impl QpSet {
    pub(crate) fn new() -> Self {
        Self { qps: Vec::new(), thread_domain: None }
    }

    /// A thread domain only saves locks, so where the provider has none this is a plain set.
    pub(crate) fn in_thread_domain(domain: &Arc<Domain>) -> Self {
        // SAFETY: the domain and its queue pairs never leave this set.
        Self { qps: Vec::new(), thread_domain: unsafe { domain.for_one_thread() }.ok() }
    }

    pub(crate) fn has_thread_domain(&self) -> bool {
        self.thread_domain.is_some()
    }

    pub(crate) fn add(&mut self, spec: &QpSpec) -> Result<&Qp> {
        let domain = self.thread_domain.as_ref().unwrap_or(&spec.domain).clone();
        self.qps.push(Qp::new(&QpSpec { domain, ..spec.clone() })?);
        Ok(&self.qps[self.qps.len() - 1])
    }

    /// Attaches the queue pairs from `first` on to a multicast group.
    pub(crate) fn attach_from(&mut self, first: usize, group: Ipv6Addr, lid: u16) -> Result<()> {
        self.qps[first..].iter_mut().try_for_each(|qp| qp.attach(group, lid))
    }
}

impl std::ops::Deref for QpSet {
    type Target = [Qp];

    fn deref(&self) -> &[Qp] {
        &self.qps
    }
}
