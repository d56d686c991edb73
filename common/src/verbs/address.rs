//! The way to another port.

use std::net::Ipv6Addr;
use std::sync::Arc;

use rdma_sys::*;

use super::Domain;
use super::call::{Result, blank, create, release};

/// The Q_Key of every UD queue pair. It is perftest's, so that the two can talk.
pub(crate) const QKEY: u32 = 0x1111_1111;

/// The bytes before the payload in every UD receive buffer.
pub const UD_HEADER: u32 = 40;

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

/// A [`Route`] in the form that UD sends need.
pub struct AddressHandle {
    pub(super) raw: *mut ibv_ah,
    _domain: Arc<Domain>,
}

// SAFETY: the handle never changes once it is made.
unsafe impl Send for AddressHandle {}
// SAFETY: as above.
unsafe impl Sync for AddressHandle {}

impl AddressHandle {
    pub(crate) fn new(domain: &Arc<Domain>, route: &Route) -> Result<Arc<Self>> {
        // SAFETY: the domain is alive, and the attributes outlive the call.
        let call = || unsafe { ibv_create_ah(domain.raw, &mut route.attributes()) };
        let raw = create("ibv_create_ah", format_args!("{route}"), call)?;
        Ok(Arc::new(Self { raw, _domain: domain.clone() }))
    }
}

impl Drop for AddressHandle {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and providers copy what they need when work is posted.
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
