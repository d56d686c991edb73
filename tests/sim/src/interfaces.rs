//! The host's network interfaces, as `getifaddrs` lists them. No socket can use their addresses.

use std::ffi::CString;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ptr;
use std::sync::OnceLock;

use rdma_sys::ibv_port_state::IBV_PORT_DOWN;

use crate::config::{Interface, Port, config};
use crate::plain::blank;
use crate::socket_address::{Address, Storage};

/// The first entry of a list that lasts as long as the process, or null.
pub(crate) fn list() -> *mut libc::ifaddrs {
    static FIRST: OnceLock<usize> = OnceLock::new();
    let build = || {
        let ports = config().host.ports();
        let all = ports.flat_map(|port| port.interfaces().into_iter().map(move |it| (port, it)));
        let all: Vec<_> = all.collect();
        all.iter().rfold(ptr::null_mut(), |next, (port, it)| entry(port, it, next)) as usize
    };
    *FIRST.get_or_init(build) as *mut libc::ifaddrs
}

fn entry(port: &Port, interface: &Interface, next: *mut libc::ifaddrs) -> *mut libc::ifaddrs {
    let leak = |ip| Box::into_raw(Box::new(Storage::from(Address::Ip((ip, 0).into())))).cast();
    let mask: IpAddr = match interface.ip {
        IpAddr::V4(_) => Ipv4Addr::from_bits(u32::MAX << 16).into(),
        IpAddr::V6(_) => Ipv6Addr::from_bits(u128::MAX << 64).into(),
    };
    let running = if port.state == IBV_PORT_DOWN { 0 } else { libc::IFF_RUNNING };
    Box::into_raw(Box::new(libc::ifaddrs {
        ifa_next: next,
        ifa_name: CString::new(interface.name).expect("a name has no NUL").into_raw(),
        ifa_flags: (libc::IFF_UP | libc::IFF_MULTICAST | running) as u32,
        ifa_addr: leak(interface.ip),
        ifa_netmask: leak(mask),
        ..blank()
    }))
}
