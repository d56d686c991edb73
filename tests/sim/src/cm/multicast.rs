//! Joining a multicast group, which on InfiniBand gives the group its LID.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::{IpAddr, Ipv6Addr};

use rdma_sys::rdma_cm_event_type::{RDMA_CM_EVENT_MULTICAST_ERROR, RDMA_CM_EVENT_MULTICAST_JOIN};

use super::abi::{AddressVector, GroupEvent, UDP};
use super::channel::Message;
use super::id::{Id, State};
use super::resolve::as_gid;
use crate::fabric::{PSN_MASK, Route};
use crate::plain::blank;
use crate::socket_address::Address;
use crate::{Errno, adapter, require};

/// `RDMA_UDP_QKEY`.
pub(super) const QKEY: u32 = 0x0123_4567;

pub(super) struct Membership {
    pub id: u32,
    /// librdmacm's name for it.
    pub user: u64,
    pub events_read: u32,
}

/// The GID that IPoIB gives a group, with rdma_cm's own signature in the UDP port space.
fn ipoib_gid(ip: IpAddr, space: u16) -> Ipv6Addr {
    let (family, low) = match ip {
        IpAddr::V4(ip) => (0x40, u128::from(ip.to_bits() & 0x0fff_ffff)),
        IpAddr::V6(ip) => (0x60, ip.to_bits() & ((1 << 80) - 1)),
    };
    let signature = family << 8 | if space == UDP { 0x01 } else { 0x1b };
    Ipv6Addr::from_bits(0xff12 << 112 | signature << 96 | 0xffff << 80 | low)
}

/// Every process comes to the same LID for a group, as if one administrator had assigned it.
fn lid_of(group: Ipv6Addr) -> u16 {
    let mut hasher = DefaultHasher::new();
    group.hash(&mut hasher);
    0xc001 + (hasher.finish() % 0x3ffe) as u16
}

impl Id {
    pub(super) fn join(&self, membership: u32, group: Address) -> Result<(), Errno> {
        self.require(&[State::Bound, State::AddressResolved])?;
        let near = self.near()?;
        require(self.is_for_datagrams(), libc::EINVAL)?;
        require(!near.port.iwarp, libc::ENOSYS)?;
        // The kernel copies a new group's parameters from the broadcast group of the id's IPoIB
        // interface. An id that was bound by its GID has no interface.
        require(near.interface_mtu.is_some(), libc::EADDRNOTAVAIL)?;
        let gid = match group {
            Address::Gid(gid) => gid,
            Address::Ip(group) if near.port.ethernet => as_gid(group.ip()),
            Address::Ip(group) => ipoib_gid(group.ip(), self.space),
        };
        let (kind, status) = match Route::is_group(gid.octets()) {
            false => (RDMA_CM_EVENT_MULTICAST_ERROR, -libc::EINVAL),
            true if near.port.ethernet || adapter::carries(near.port, 0) => {
                (RDMA_CM_EVENT_MULTICAST_JOIN, 0)
            }
            true => (RDMA_CM_EVENT_MULTICAST_ERROR, -libc::ETIMEDOUT),
        };
        let lid = if near.port.ethernet { 0 } else { lid_of(gid) };
        self.raise(Message { membership, gid: gid.octets(), lid, ..Message::new(kind, status) })
    }

    /// The outcome of a join, with the address to which the group's datagrams go.
    pub(super) fn group_event(&self, membership: &Membership, message: &Message) -> GroupEvent {
        let (port, index) = self.near.map_or((0, 0), |near| (near.port.number, near.gid.index));
        GroupEvent {
            user: membership.user,
            id: self.number,
            kind: message.kind,
            status: message.status,
            qp: PSN_MASK,
            qkey: QKEY,
            to: AddressVector {
                is_global: 1,
                dgid: message.gid,
                dlid: message.lid,
                sgid_index: index as u8,
                hop_limit: 1,
                port,
                ..blank()
            },
        }
    }
}
