//! Socket addresses as C lays them out, for `getifaddrs` and rdma_cm.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use crate::config::Interface;
use crate::plain::Plain;

const AF_IB: i32 = 27;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Address {
    Ip(SocketAddr),
    /// `struct sockaddr_ib`, which names a port or a group by its GID.
    Gid(Ipv6Addr),
}

/// `struct sockaddr_storage`.
#[repr(C, align(8))]
#[derive(Clone, Copy)]
pub(crate) struct Storage([u8; 128]);

impl Plain for Storage {}

impl Storage {
    pub(crate) const EMPTY: Self = Self([0; 128]);

    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        std::array::from_fn(|index| self.0[at + index])
    }

    fn family(&self) -> i32 {
        u16::from_ne_bytes(self.field(0)).into()
    }

    pub(crate) fn address(&self) -> Option<Address> {
        let port = u16::from_be_bytes(self.field(2));
        match self.family() {
            libc::AF_INET => Some(Address::Ip((self.field::<4>(4), port).into())),
            libc::AF_INET6 => Some(Address::Ip((self.field::<16>(8), port).into())),
            AF_IB => Some(Address::Gid(self.field::<16>(8).into())),
            _ => None,
        }
    }

    /// The size of the struct for its family.
    pub(crate) fn size(&self) -> u16 {
        match self.family() {
            libc::AF_INET => 16,
            libc::AF_INET6 => 28,
            AF_IB => 48,
            _ => 0,
        }
    }

    fn set(&mut self, at: usize, bytes: &[u8]) {
        self.0[at..at + bytes.len()].copy_from_slice(bytes);
    }
}

impl From<Address> for Storage {
    fn from(address: Address) -> Self {
        const DEFAULT_PKEY: u16 = 0xffff;
        let (family, port, at, bytes) = match address {
            Address::Gid(gid) => (AF_IB, DEFAULT_PKEY, 8, gid.octets().to_vec()),
            Address::Ip(socket) => match socket.ip() {
                IpAddr::V4(ip) => (libc::AF_INET, socket.port(), 4, ip.octets().to_vec()),
                IpAddr::V6(ip) => (libc::AF_INET6, socket.port(), 8, ip.octets().to_vec()),
            },
        };
        let mut storage = Self::EMPTY;
        storage.set(0, &(family as u16).to_ne_bytes());
        storage.set(2, &port.to_be_bytes());
        storage.set(at, &bytes);
        if matches!(address, Address::Ip(SocketAddr::V6(it)) if it.ip().is_unicast_link_local()) {
            storage.set(24, &Interface::INDEX.to_ne_bytes());
        }
        storage
    }
}
