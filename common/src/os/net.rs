//! Network interfaces and their addresses.

use std::ffi::CStr;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV6};
use std::ptr;

pub(crate) fn interface_name(index: u32) -> Option<String> {
    let mut name = [0; libc::IF_NAMESIZE];
    // SAFETY: the buffer has the size that the call requires.
    let found = unsafe { libc::if_indextoname(index, name.as_mut_ptr()) };
    (!found.is_null()).then(|| super::c_text(&name))
}

/// The addresses of one interface, with port 0. A link-local one carries its scope.
pub(crate) fn interface_addresses(interface: &str) -> Vec<SocketAddr> {
    let mut list = ptr::null_mut();
    let mut found = Vec::new();
    // SAFETY: the list is read only between getifaddrs and freeifaddrs, and each address is read
    // as the type that its family names.
    unsafe {
        if libc::getifaddrs(&mut list) != 0 {
            return found;
        }
        let mut next = list;
        while let Some(entry) = next.as_ref() {
            next = entry.ifa_next;
            let named = CStr::from_ptr(entry.ifa_name).to_bytes() == interface.as_bytes();
            match entry.ifa_addr.as_ref().filter(|_| named).map(|a| i32::from(a.sa_family)) {
                Some(libc::AF_INET) => {
                    let v4 = entry.ifa_addr.cast::<libc::sockaddr_in>().read_unaligned();
                    found.push((Ipv4Addr::from(v4.sin_addr.s_addr.to_ne_bytes()), 0).into());
                }
                Some(libc::AF_INET6) => {
                    let v6 = entry.ifa_addr.cast::<libc::sockaddr_in6>().read_unaligned();
                    let address = v6.sin6_addr.s6_addr.into();
                    found.push(SocketAddrV6::new(address, 0, 0, v6.sin6_scope_id).into());
                }
                _ => {}
            }
        }
        libc::freeifaddrs(list);
    }
    found
}
