//! From addresses to a port and a path, and what librdmacm then asks about them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use rdma_sys::rdma_cm_event_type::{RDMA_CM_EVENT_ADDR_RESOLVED, RDMA_CM_EVENT_ROUTE_RESOLVED};

use super::abi::{AddressAnswer, AddressVector, PathAnswer};
use super::channel::Message;
use super::id::{Far, Id, Near, State};
use super::ports::Binding;
use crate::config::Port;
use crate::plain::blank;
use crate::socket_address::{Address, Storage};
use crate::{Errno, adapter, require};

pub(super) fn as_gid(ip: IpAddr) -> Ipv6Addr {
    match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    }
}

/// Such an address stands for all of the host's.
fn is_any(ip: IpAddr) -> bool {
    ip.is_unspecified() || ip.is_loopback()
}

/// The host's address that has the most in common with `to`.
fn source_for(to: IpAddr) -> Option<(IpAddr, Near)> {
    let alike = Near::all().filter(|(ip, _)| ip.is_ipv4() == to.is_ipv4());
    alike.min_by_key(
        |(ip, _)| if is_any(to) { 0 } else { as_gid(*ip).to_bits() ^ as_gid(to).to_bits() },
    )
}

impl Id {
    pub(super) fn bind(&mut self, address: Address) -> Result<(), Errno> {
        self.require(&[State::Idle])?;
        match address {
            Address::Gid(gid) => {
                if !gid.is_unspecified() {
                    self.near = Some(Near::by_gid(gid).ok_or(libc::ENODEV)?);
                }
                self.address = Some(address);
            }
            Address::Ip(socket) => self.bind_ip(socket)?,
        }
        self.state = State::Bound;
        Ok(())
    }

    fn bind_ip(&mut self, socket: SocketAddr) -> Result<(), Errno> {
        let (ip, mut near, mut ips) = (socket.ip(), None, vec![socket.ip()]);
        if is_any(ip) {
            // IPv6's wildcard covers IPv4 too.
            ips = Near::all()
                .map(|(own, _)| own)
                .filter(|own| own.is_ipv4() || ip.is_ipv6())
                .collect();
            ips.sort_unstable();
            ips.dedup();
        } else {
            near = Some(Near::at(ip).ok_or(libc::EADDRNOTAVAIL)?);
        }
        let binding = Binding::new(self.space, &ips, socket.port(), self.channel.name)?;
        self.address = Some(Address::Ip((ip, binding.port).into()));
        (self.binding, self.near) = (Some(binding), near);
        Ok(())
    }

    pub(super) fn listen(&mut self) -> Result<(), Errno> {
        if self.state == State::Idle {
            self.bind(Address::Ip((Ipv4Addr::UNSPECIFIED, 0).into()))?;
        }
        self.require(&[State::Bound])?;
        self.binding.as_ref().ok_or(libc::EOPNOTSUPP)?.listen(self.mailbox())?;
        self.state = State::Listening;
        Ok(())
    }

    pub(super) fn resolve_address(
        &mut self,
        from: Option<Address>,
        to: Address,
    ) -> Result<(), Errno> {
        let Address::Ip(mut to) = to else { return Err(libc::EOPNOTSUPP) };
        let source = source_for(to.ip());
        if self.state == State::Idle {
            let chosen = source.map(|(ip, _)| Address::Ip((ip, 0).into()));
            let Some(from) = from.or(chosen) else { return self.fail_to_resolve(libc::ENODEV) };
            self.bind(from)?;
        }
        self.require(&[State::Bound])?;
        let Some(Address::Ip(mut from)) = self.address else { return Err(libc::EINVAL) };
        require(from.is_ipv4() == to.is_ipv4(), libc::EINVAL)?;
        if self.near.is_none() {
            let Some((ip, near)) = source else { return self.fail_to_resolve(libc::ENODEV) };
            from.set_ip(ip);
            (self.address, self.near) = (Some(Address::Ip(from)), Some(near));
        }
        if is_any(to.ip()) {
            to.set_ip(from.ip());
        }
        let near = self.near()?;
        // Nothing answers a search for a neighbour that cannot leave, or that no port has.
        let far = match near.port.ethernet {
            _ if near.gid.dead || !adapter::carries(near.port, 0) => None,
            true => Some((as_gid(to.ip()), 0)),
            false => Port::behind_ipoib(to.ip()).map(|port| (port.link_local(0), port.lid())),
        };
        let Some((gid, lid)) = far else { return self.fail_to_resolve(libc::ETIMEDOUT) };
        let address = Address::Ip(to);
        self.far = Some(Far { address, gid, lid, mailbox: None, psn: 0, parameters: blank() });
        self.state = State::AddressResolved;
        self.raise(Message::new(RDMA_CM_EVENT_ADDR_RESOLVED, 0))
    }

    pub(super) fn resolve_route(&mut self) -> Result<(), Errno> {
        self.require(&[State::AddressResolved])?;
        (self.mtu, self.state) = (self.near()?.mtu(), State::RouteResolved);
        self.raise(Message::new(RDMA_CM_EVENT_ROUTE_RESOLVED, 0))
    }

    /// The id's device and its two addresses, or the GIDs that they stand for.
    pub(super) fn describe_addresses(&self, as_gids: bool) -> AddressAnswer {
        let far = self.far.as_ref();
        let ends = match as_gids {
            true => [self.near.map(|it| it.gid.address), far.map(|it| it.gid)]
                .map(|it| it.map(Address::Gid)),
            false => [self.address, far.map(|far| far.address)],
        };
        let [from, to] = ends.map(|end| end.map_or(Storage::EMPTY, Storage::from));
        let mut answer = AddressAnswer { sizes: [from.size(), to.size()], from, to, ..blank() };
        if let Some(near) = self.near {
            (answer.guid, answer.device_index) =
                (near.device.guid().to_be(), near.device_index as u32);
            (answer.port, answer.pkey) = (near.port.number, 0xffff);
        }
        answer
    }

    pub(super) fn describe_path(&self) -> PathAnswer {
        let (Some(near), Some(far), 1..) = (self.near, &self.far, self.mtu) else { return blank() };
        PathAnswer {
            paths: (!near.port.iwarp).into(),
            dgid: far.gid.octets(),
            sgid: near.gid.address.octets(),
            dlid: far.lid.to_be(),
            slid: near.port.lid().to_be(),
            hop_limit: u32::from(self.address_vector(near, far).hop_limit).to_be(),
            traffic_class: self.traffic_class,
            reversible: 0x80,
            pkey: 0xffff,
            mtu: self.mtu.ilog2() as u8 - 7,
            ..blank()
        }
    }

    /// Within an InfiniBand subnet a path has no global header, and so carries no class.
    pub(super) fn address_vector(&self, near: Near, far: &Far) -> AddressVector {
        let local = AddressVector { dlid: far.lid, port: near.port.number, ..blank() };
        if !near.port.ethernet {
            return local;
        }
        AddressVector {
            is_global: 1,
            dgid: far.gid.octets(),
            sgid_index: near.gid.index as u8,
            hop_limit: 64,
            traffic_class: self.traffic_class,
            ..local
        }
    }
}
