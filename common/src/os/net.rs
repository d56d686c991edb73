//! The network interfaces of this namespace, and their addresses.

use std::net::{IpAddr, SocketAddr, SocketAddrV4, SocketAddrV6};

use nix::ifaddrs::getifaddrs;
use nix::net::if_::if_indextoname;

pub(crate) fn interface_name(index: u32) -> Option<String> {
    let name = if_indextoname(index).ok()?.into_string().ok()?;
    // nix gives an empty name for an index that does not exist.
    if name.is_empty() { None } else { Some(name) }
}

/// Every address, with port 0, and its interface's name. A link-local one carries its scope.
fn addresses() -> impl Iterator<Item = (String, SocketAddr)> {
    getifaddrs().into_iter().flatten().filter_map(|entry| {
        let address = entry.address?;
        let v4 = address.as_sockaddr_in().map(|v4| SocketAddrV4::new(v4.ip(), 0).into());
        let v6 = address.as_sockaddr_in6();
        let v6 = v6.map(|v6| SocketAddrV6::new(v6.ip(), 0, 0, v6.scope_id()).into());
        Some((entry.interface_name, v4.or(v6)?))
    })
}

pub(crate) fn interface_addresses(interface: &str) -> Vec<SocketAddr> {
    addresses().filter(|(name, _)| name == interface).map(|(_, address)| address).collect()
}

pub(crate) fn own_addresses() -> Vec<IpAddr> {
    addresses().map(|(_, address)| address.ip()).collect()
}
