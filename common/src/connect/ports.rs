//! The ports that this end may use.

use std::net::IpAddr;

use super::port_table::PortTable;
use crate::host::{self, Port};
use crate::text::join;
use crate::{Failure, Result};

/// What the user has said of this end's port and address.
#[derive(Clone, Debug, Default)]
pub(crate) struct PortChoice {
    /// A device, `device:port` or a netdev.
    pub(crate) device: Option<String>,
    pub(crate) port_number: Option<u8>,
    pub(crate) gid_index: Option<u8>,
    pub(crate) prefers_ipv6: bool,
}

impl PortChoice {
    /// The active ports that this choice leaves, and that the device which the peer `wanted`
    /// leaves of those.
    pub(crate) fn ports(&self, wanted: Option<&str>) -> Result<Vec<Port>> {
        let name = self.device.as_deref().or(wanted);
        let mut ports = host::all_ports(&Vec::from_iter(name.map(str::to_owned)))?;
        let all = join(&ports, ", ");
        let none = |option: String| {
            Failure::could_not_start(format!("{option} names none of this end's ports"))
                .remedy(format!("use one of {all}"))
        };
        if let Some(number) = self.port_number {
            ports.retain(|port| port.number == number);
            if ports.is_empty() {
                return Err(none(format!("--ib-port {number}")));
            }
        }
        if let Some(wanted) = wanted.filter(|&wanted| Some(wanted) != name) {
            let also: Vec<_> =
                host::all_ports(&[wanted.to_owned()])?.iter().map(Port::to_string).collect();
            ports.retain(|port| also.contains(&port.to_string()));
            if ports.is_empty() {
                return Err(none(format!("--peer-dev {wanted}")));
            }
        }
        host::keep_active(ports)
    }

    /// `route` is this host's address on the way to the peer.
    pub(crate) fn table(&self, ports: &[Port], rdma_cm: bool, route: Option<IpAddr>) -> PortTable {
        let mut table = PortTable::of(ports, rdma_cm, self.gid_index, route);
        if self.prefers_ipv6 {
            table.prefer_ipv6();
        }
        table
    }
}
