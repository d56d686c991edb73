//! The way to another port: a [`Route`], and the address handle that datagrams need for it.
//!
//! A handle must outlive every send that names it, until that send completes. So each queue pair
//! keeps the handles that were posted to it, and only the last reference destroys one.

use std::net::Ipv6Addr;
use std::sync::Arc;

use rdma_sys::*;

use super::call::{Result, blank, create, release};
use super::device::Domain;

/// The Q_Key of every UD queue pair. It is perftest's, so that the two can talk.
pub(crate) const QKEY: u32 = 0x1111_1111;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Route {
    pub(crate) port: u8,
    pub(crate) lid: u16,
    /// The source GID's index and the destination GID, when packets need a global header.
    pub(crate) global: Option<(u32, Ipv6Addr)>,
    pub(crate) service_level: u8,
    pub(crate) traffic_class: u8,
    pub(crate) flow_label: u32,
}

impl Route {
    pub(super) fn attributes(&self) -> ibv_ah_attr {
        // SAFETY: a plain C struct.
        let mut attributes: ibv_ah_attr = unsafe { blank() };
        attributes.port_num = self.port;
        attributes.dlid = self.lid;
        attributes.sl = self.service_level;
        if let Some((source_index, destination)) = self.global {
            attributes.is_global = 1;
            attributes.grh.dgid.raw = destination.octets();
            attributes.grh.sgid_index = source_index as u8;
            attributes.grh.hop_limit = u8::MAX;
            attributes.grh.flow_label = self.flow_label;
            attributes.grh.traffic_class = self.traffic_class;
        }
        attributes
    }
}

/// A [`Route`] in the form that UD sends need. Its clones share one handle.
#[derive(Clone)]
pub struct AddressHandle(Arc<OwnedHandle>);

struct OwnedHandle {
    raw: *mut ibv_ah,
    _domain: Arc<Domain>,
}

// SAFETY: the handle never changes once it is made.
unsafe impl Send for OwnedHandle {}
// SAFETY: as above.
unsafe impl Sync for OwnedHandle {}

impl AddressHandle {
    pub(crate) fn new(domain: &Arc<Domain>, route: &Route) -> Result<Self> {
        Self::at(domain, route.attributes(), format_args!("{route}"))
    }

    pub(super) fn at(
        domain: &Arc<Domain>,
        mut attributes: ibv_ah_attr,
        described: std::fmt::Arguments<'_>,
    ) -> Result<Self> {
        // SAFETY: the domain is alive, and the attributes outlive the call.
        let call = || unsafe { ibv_create_ah(domain.raw, &mut attributes) };
        let raw = create("ibv_create_ah", described, call)?;
        Ok(Self(Arc::new(OwnedHandle { raw, _domain: domain.clone() })))
    }

    pub(super) fn raw(&self) -> *mut ibv_ah {
        self.0.raw
    }
}

impl Drop for OwnedHandle {
    fn drop(&mut self) {
        // SAFETY: every queue pair that was given the handle holds it, so they are gone by now.
        release("ibv_destroy_ah", || unsafe { ibv_destroy_ah(self.raw) });
    }
}

impl std::fmt::Display for Route {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.global {
            Some((index, to)) => write!(f, "from GID {index} to {}", to.to_canonical()),
            None => write!(f, "to LID {}", self.lid),
        }
    }
}
