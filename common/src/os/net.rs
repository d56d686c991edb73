//! The network interfaces of this namespace, and their addresses.

use std::net::{SocketAddr, SocketAddrV4, SocketAddrV6};

use nix::ifaddrs::getifaddrs;
use nix::net::if_::if_indextoname;

pub(crate) fn interface_name(index: u32) -> Option<String> {
    let name = if_indextoname(index).ok()?.into_string().ok()?;
    // nix gives an empty name for an index that does not exist.
    if name.is_empty() { None } else { Some(name) }
}

/// The addresses of one interface, with port 0. A link-local one carries its scope.
pub(crate) fn interface_addresses(interface: &str) -> Vec<SocketAddr> {
    let mut found = Vec::new();
    for entry in getifaddrs().into_iter().flatten() {
        let Some(address) = entry.address else { continue };
        if entry.interface_name != interface {
            continue;
        }
        if let Some(v4) = address.as_sockaddr_in() {
            found.push(SocketAddrV4::new(v4.ip(), 0).into());
        } else if let Some(v6) = address.as_sockaddr_in6() {
            found.push(SocketAddrV6::new(v6.ip(), 0, 0, v6.scope_id()).into());
        }
    }
    found
}
