//! A port, with its GIDs and the network interfaces that they come from.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use rdma_sys::ibv_port_state::{self, IBV_PORT_ACTIVE};

use crate::os::Nanos;

pub(crate) const MAX_HOSTS: u32 = 1024;
/// Ports of one host, over all its devices.
pub(crate) const MAX_PORTS: u32 = 32;
pub(crate) const GID_TABLE_LENGTH: u32 = 32;
/// Addresses that one host has in a subnet: its own, and one for each pod.
pub(super) const PODS: u32 = 32;

/// Link speeds in Gb/s, with their width and speed codes.
pub(super) const SPEEDS: [(&str, u8, u16); 10] = [
    ("2.5", 1, 1),
    ("10", 1, 4),
    ("25", 1, 32),
    ("40", 2, 4),
    ("50", 16, 32),
    ("56", 2, 16),
    ("100", 2, 32),
    ("200", 2, 64),
    ("400", 2, 128),
    ("800", 2, 256),
];

/// A payload rate in bits a second; zero is as fast as the processor allows.
pub(super) type Rate = u64;

#[derive(Clone, Hash)]
pub(crate) struct Port {
    /// Unique on the fabric; the remainder by `MAX_PORTS` is unique on the host.
    pub id: u32,
    pub number: u8,
    /// RoCE or iWARP.
    pub ethernet: bool,
    pub iwarp: bool,
    /// EFA, which is neither Ethernet nor InfiniBand to verbs.
    pub efa: bool,
    pub state: ibv_port_state::Type,
    pub width_code: u8,
    pub speed_code: u16,
    /// The speed that the network interface reports; on a bond, each member.
    pub megabits: u32,
    pub mtu: u32,
    pub netdev: Option<String>,
    pub netdev_mtu: Option<u32>,
    /// `netdev` is in another network namespace.
    pub foreign: bool,
    /// If `netdev` is a bond, its members. The last `members_down` of them have no link.
    pub members: Vec<String>,
    pub members_down: usize,
    pub send_rate: Rate,
    pub receive_rate: Rate,
    pub delay: Nanos,
    pub gids: Vec<Gid>,
}

/// Numbered as in `enum ibv_gid_type`.
#[repr(u8)]
#[derive(Clone, Copy, Default, Hash, PartialEq)]
pub(crate) enum GidType {
    #[default]
    InfiniBand,
    RoceV1,
    RoceV2,
}

#[derive(Clone, Hash)]
pub(crate) struct Gid {
    pub index: u32,
    pub kind: GidType,
    pub address: Ipv6Addr,
    pub netdev: Option<String>,
    /// The MTU of a `netdev` that is not the port's own.
    pub netdev_mtu: Option<u32>,
    /// In the table, but reaching nothing.
    pub dead: bool,
    /// Its interface is in another network namespace.
    pub foreign: bool,
}

/// One address of a network interface that the program can see.
pub(crate) struct Interface<'a> {
    pub name: &'a str,
    pub mtu: u32,
    pub ip: IpAddr,
    /// The GID that rdma_cm uses for the address.
    pub gid: &'a Gid,
}

impl Interface<'_> {
    /// Every interface has the index of loopback, where a socket's multicast join is harmless.
    pub(crate) const INDEX: u32 = 1;
    /// An index in another namespace, which names nothing in this one.
    pub(crate) const FOREIGN_INDEX: u32 = 1 << 30;
}

impl Gid {
    pub(super) fn new(index: u32, kind: GidType, address: Ipv6Addr) -> Self {
        Self { index, kind, address, netdev: None, netdev_mtu: None, dead: false, foreign: false }
    }
}

impl Port {
    /// The physical Ethernet interfaces that are in the program's namespace.
    pub(crate) fn wires(&self) -> &[String] {
        match &self.netdev {
            Some(_) if !self.ethernet || self.foreign => &[],
            Some(_) if !self.members.is_empty() => &self.members,
            netdev => netdev.as_slice(),
        }
    }

    pub(crate) fn new(id: u32, number: u8) -> Self {
        Self {
            id,
            number,
            ethernet: true,
            iwarp: false,
            efa: false,
            state: IBV_PORT_ACTIVE,
            width_code: 2,
            speed_code: 32,
            megabits: 100_000,
            mtu: 4096,
            netdev: None,
            netdev_mtu: None,
            foreign: false,
            members: Vec::new(),
            members_down: 0,
            send_rate: 0,
            receive_rate: 0,
            delay: 0,
            gids: Vec::new(),
        }
    }

    /// Fills in what follows from the rest.
    pub(super) fn finish(&mut self) {
        if !self.ethernet {
            self.gids = vec![Gid::new(0, GidType::InfiniBand, self.link_local(0))];
            return;
        }
        if self.iwarp {
            // Its one GID is its Ethernet address, followed by zeroes.
            let mac = self.guid() >> 40 << 24 | self.guid() & 0xff_ffff;
            let address = Ipv6Addr::from_bits(u128::from(mac) << 80);
            self.gids = vec![Gid::new(0, GidType::InfiniBand, address)];
        }
        let netdev = self.netdev.get_or_insert(format!("simeth{}", self.id % MAX_PORTS));
        for gid in &mut self.gids {
            let is_own = gid.netdev.get_or_insert_with(|| netdev.clone()) == netdev;
            gid.foreign |= is_own && self.foreign;
        }
        self.gids.sort_by_key(|gid| gid.index);
    }

    /// The codes that `ib_get_eth_speed` gave before it knew of anything above 100 Gb/s.
    pub(super) fn report_speed_as_old_kernels_do(&mut self) {
        (self.width_code, self.speed_code) = match self.megabits {
            ..=10_000 => (1, 8),
            10_001..=25_000 => (1, 32),
            25_001..=40_000 => (2, 8),
            40_001.. => (2, 32),
        };
    }

    pub(crate) fn host_of(id: u32) -> u32 {
        id / MAX_PORTS + 1
    }

    pub(super) fn guid(&self) -> u64 {
        0x0200_5e00_0000_0000 | u64::from(Self::host_of(self.id) << 8 | (self.id % MAX_PORTS + 1))
    }

    /// Zero on Ethernet, and until a subnet manager has assigned one.
    pub(crate) fn lid(&self) -> u16 {
        if self.ethernet || self.efa || self.state != IBV_PORT_ACTIVE {
            0
        } else {
            self.id as u16 + 1
        }
    }

    pub(crate) fn pkeys(&self) -> &[u16] {
        match (self.iwarp, self.ethernet) {
            (true, _) => &[],
            (false, true) => &[0xffff],
            (false, false) if self.efa => &[0xffff],
            (false, false) => &[0xffff, 0x8001],
        }
    }

    pub(crate) fn gid(&self, index: u32) -> Option<&Gid> {
        self.gids.iter().find(|gid| gid.index == index)
    }

    pub(crate) fn link_local(&self, pod: u32) -> Ipv6Addr {
        Ipv6Addr::from_bits(0xfe80 << 112 | u128::from(self.guid() | u64::from(pod) << 32))
    }

    /// The last 16 bits of an address in a subnet.
    fn station(&self, pod: u32) -> u32 {
        pod * 2 * MAX_HOSTS + Self::host_of(self.id)
    }

    /// Like ports of all hosts share a subnet; `net` gives a port further ones.
    pub(super) fn ipv4(&self, net: u32, pod: u32) -> Ipv6Addr {
        let subnet = net * MAX_PORTS + self.id % MAX_PORTS;
        Ipv4Addr::from_bits(10 << 24 | subnet << 16 | self.station(pod)).to_ipv6_mapped()
    }

    pub(super) fn ipv6(&self, net: u32, pod: u32) -> Ipv6Addr {
        let subnet = self.id % MAX_PORTS;
        Ipv6Addr::new(0xfd00, 0, net as u16, subnet as u16, 0, 0, 0, self.station(pod) as u16)
    }

    /// The addresses of an interface for IPoIB or iWARP, which do not come from GIDs.
    fn own_addresses(&self) -> [IpAddr; 2] {
        [self.ipv4(0, 0), self.ipv6(0, 0)].map(|address| address.to_canonical())
    }

    /// The InfiniBand port, on whichever host, whose IPoIB interface would have this address.
    pub(crate) fn behind_ipoib(ip: IpAddr) -> Option<Self> {
        let (subnet, host) = match ip {
            IpAddr::V4(ip) => (ip.octets()[1].into(), ip.to_bits() & 0xffff),
            IpAddr::V6(ip) => (u32::from(ip.segments()[3]), ip.segments()[7].into()),
        };
        let id = host.checked_sub(1).filter(|&host| host < MAX_HOSTS)? * MAX_PORTS + subnet;
        let port = Self { ethernet: false, ..Self::new(id, 1) };
        port.own_addresses().contains(&ip).then_some(port)
    }

    /// The MTU of the port's own interface.
    pub(super) fn own_mtu(&self) -> u32 {
        self.netdev_mtu.unwrap_or(match (self.ethernet, self.mtu) {
            (false, mtu) => mtu - 4,
            (true, 4096) => 9000,
            (true, 1024) => 1500,
            (true, mtu) => mtu + 128,
        })
    }

    /// The addresses on this port that are in the program's network namespace, each once.
    pub(crate) fn interfaces(&self) -> Vec<Interface<'_>> {
        if !self.ethernet || self.iwarp {
            let Some(name) = self.netdev.as_deref().filter(|_| !self.foreign) else {
                return Vec::new();
            };
            let (mtu, gid) = (self.own_mtu(), &self.gids[0]);
            return self.own_addresses().map(|ip| Interface { name, mtu, ip, gid }).into();
        }
        let mut found: Vec<Interface> = Vec::new();
        for gid in self.gids.iter().filter(|gid| !gid.foreign) {
            let (ip, name) =
                (gid.address.to_canonical(), gid.netdev.as_deref().unwrap_or_default());
            match found.iter_mut().find(|other| (other.ip, other.name) == (ip, name)) {
                Some(other) if gid.kind == GidType::RoceV2 => other.gid = gid,
                Some(_) => {}
                None => found.push(Interface { name, mtu: self.mtu_of(name), ip, gid }),
            }
        }
        found
    }

    fn mtu_of(&self, netdev: &str) -> u32 {
        let its =
            self.gids.iter().filter(|gid| !gid.foreign && gid.netdev.as_deref() == Some(netdev));
        its.filter_map(|gid| gid.netdev_mtu).min().unwrap_or(self.own_mtu())
    }
}
