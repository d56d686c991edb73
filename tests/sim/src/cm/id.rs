//! An rdma_cm id: what it is bound to, whom it talks to, and how far it has come.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

use rdma_sys::rdma_cm_event_type::RDMA_CM_EVENT_ADDR_ERROR;

use super::abi::{IPOIB, Parameters, UDP};
use super::channel::{Channel, Mailbox, Message};
use super::ports::Binding;
use crate::config::{Device, Gid, GidType, Interface, Port, config};
use crate::plain::blank;
use crate::socket_address::Address;
use crate::{Errno, os, require};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    Idle,
    Bound,
    AddressResolved,
    RouteResolved,
    Listening,
    /// The side that connects has asked, and then has had its answer.
    Connecting,
    Answered,
    /// The side that listens has been asked, and then has answered.
    Asked,
    Accepted,
    Connected,
    Ended,
}

/// This end of the path.
#[derive(Clone, Copy)]
pub(super) struct Near {
    pub device_index: usize,
    pub device: &'static Device,
    pub port: &'static Port,
    pub gid: &'static Gid,
    /// The MTU of the interface, unless the id was bound by its GID and has none.
    pub interface_mtu: Option<u32>,
}

fn ports() -> impl Iterator<Item = (usize, &'static Device, &'static Port)> {
    let devices = config().host.devices.iter().enumerate();
    devices.flat_map(|(index, device)| device.ports.iter().map(move |port| (index, device, port)))
}

impl Near {
    /// Every address in the program's namespace that leads to a port.
    pub(super) fn all() -> impl Iterator<Item = (IpAddr, Self)> {
        ports().flat_map(|(device_index, device, port)| {
            port.interfaces().into_iter().map(move |Interface { ip, gid, mtu, .. }| {
                (ip, Self { device_index, device, port, gid, interface_mtu: Some(mtu) })
            })
        })
    }

    pub(super) fn at(ip: IpAddr) -> Option<Self> {
        Self::all().find(|(own, _)| *own == ip).map(|(_, near)| near)
    }

    pub(super) fn by_gid(address: Ipv6Addr) -> Option<Self> {
        let (device_index, device, port) =
            ports().find(|(_, _, port)| !port.ethernet && port.gids[0].address == address)?;
        Some(Self { device_index, device, port, gid: &port.gids[0], interface_mtu: None })
    }

    /// The same address as a GID of another type.
    pub(super) fn as_type(self, kind: u8) -> Option<Self> {
        let same = |gid: &&Gid| gid.address == self.gid.address && gid.kind as u8 == kind;
        let is_roce = self.gid.kind != GidType::InfiniBand;
        let gid = self.port.gids.iter().find(same).filter(|_| is_roce == (kind != 0))?;
        Some(Self { gid, ..self })
    }

    /// The path's MTU. On RoCE it must fit the interface that has the address, with 96 bytes of
    /// headers, even where the port allows more.
    pub(super) fn mtu(&self) -> u32 {
        match self.interface_mtu.filter(|_| self.gid.kind != GidType::InfiniBand) {
            Some(bytes) => self.port.mtu.min(1 << bytes.saturating_sub(96).max(256).ilog2()),
            None => self.port.mtu,
        }
    }
}

/// The other end of the path.
pub(super) struct Far {
    pub address: Address,
    pub gid: Ipv6Addr,
    pub lid: u16,
    /// The rest comes with its request or its answer.
    pub mailbox: Option<Mailbox>,
    pub psn: u32,
    pub parameters: Parameters,
}

pub(super) struct Id {
    pub number: u32,
    pub channel: Arc<Channel>,
    /// librdmacm's name for it, which an accepted id has only once it is accepted.
    pub user: u64,
    pub space: u16,
    pub state: State,
    /// librdmacm waits for as many acknowledgements before it frees the id.
    pub events_read: u32,
    pub address: Option<Address>,
    pub binding: Option<Binding>,
    pub near: Option<Near>,
    pub far: Option<Far>,
    pub mtu: u32,
    pub traffic_class: u8,
    pub timeout: u8,
    /// The first PSN that this end expects.
    pub psn: u32,
    /// What this end has told the other, or will unless its program chooses otherwise.
    pub parameters: Parameters,
}

impl Id {
    pub(super) fn new(number: u32, channel: Arc<Channel>, user: u64, space: u16) -> Self {
        Self {
            number,
            channel,
            user,
            space,
            state: State::Idle,
            events_read: 0,
            address: None,
            binding: None,
            near: None,
            far: None,
            mtu: 0,
            traffic_class: 0,
            timeout: 17,
            psn: os::random_numbers().u32(..1 << 24),
            parameters: blank(),
        }
    }

    pub(super) fn mailbox(&self) -> Mailbox {
        Mailbox { channel: self.channel.name, id: self.number.into() }
    }

    pub(super) fn is_for_datagrams(&self) -> bool {
        [UDP, IPOIB].contains(&self.space)
    }

    pub(super) fn near(&self) -> Result<Near, Errno> {
        self.near.ok_or(libc::EINVAL)
    }

    pub(super) fn require(&self, states: &[State]) -> Result<(), Errno> {
        require(states.contains(&self.state), libc::EINVAL)
    }

    /// Queues an event for its own program.
    pub(super) fn raise(&self, message: Message) -> Result<(), Errno> {
        require(self.mailbox().send(message), libc::ENOMEM)
    }

    pub(super) fn fail_to_resolve(&self, errno: Errno) -> Result<(), Errno> {
        self.raise(Message::new(RDMA_CM_EVENT_ADDR_ERROR, -errno))
    }
}
