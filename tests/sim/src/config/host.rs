//! A host's devices, ports and addresses.

use std::net::{Ipv4Addr, Ipv6Addr};

use rdma_sys::ibv_port_state::{self, IBV_PORT_ACTIVE, IBV_PORT_INIT};

use super::faults::{Fault, Faults};
use super::provider::Provider;
use crate::os::Nanos;

pub(crate) const MAX_HOSTS: u32 = 1024;
/// Ports of one host, over all its devices.
pub(crate) const MAX_PORTS: u32 = 32;
pub(crate) const GID_TABLE_LENGTH: u32 = 32;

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

#[derive(Hash)]
pub(crate) struct Host {
    pub number: u32,
    pub devices: Vec<Device>,
    /// Other hosts, to which this one sends no faster than a rate.
    pub slow_peers: Vec<(u32, Rate)>,
    pub has_kernel_support: bool,
    pub has_nodes: bool,
    /// A provider knows the devices.
    pub has_provider: bool,
    /// The real provider that runs, if any.
    pub provider: Option<Provider>,
}

#[derive(Clone, Hash)]
pub(crate) struct Device {
    pub name: String,
    pub firmware: String,
    pub numa: i32,
    pub cpus: Option<String>,
    /// Transfer rate in tenths of GT/s, and lanes.
    pub pcie: (u32, u32),
    pub pcie_max: Option<(u32, u32)>,
    pub max_qp: u32,
    pub max_qp_wr: u32,
    pub max_sge: u32,
    pub max_cqe: u32,
    pub max_inline: u32,
    pub max_rd_atom: u32,
    pub max_srq: u32,
    pub max_mcast_grp: u32,
    pub max_msg: u32,
    pub max_mr_size: u64,
    pub doorbell_pages: u32,
    pub atomics: bool,
    pub extended: bool,
    pub rounding: bool,
    pub sink: bool,
    pub ports: Vec<Port>,
}

#[derive(Clone, Hash)]
pub(crate) struct Port {
    /// Unique on the fabric; the remainder by `MAX_PORTS` is unique on the host.
    pub id: u32,
    pub number: u8,
    pub ethernet: bool,
    pub state: ibv_port_state::Type,
    pub width_code: u8,
    pub speed_code: u16,
    pub mtu: u32,
    pub netdev: Option<String>,
    pub netdev_mtu: Option<u32>,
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
    /// In the table, but reaching nothing.
    pub dead: bool,
}

pub(super) fn parse_number(text: &str) -> Result<u32, String> {
    let number = text.trim().parse().ok().filter(|number| (1..=MAX_HOSTS).contains(number));
    number.ok_or_else(|| format!("'{text}' is not a host number from 1 to {MAX_HOSTS}"))
}

impl Host {
    pub(super) fn new(number: u32) -> Self {
        Self {
            number,
            devices: Vec::new(),
            slow_peers: Vec::new(),
            has_kernel_support: true,
            has_nodes: true,
            has_provider: true,
            provider: None,
        }
    }

    pub(crate) fn ports(&self) -> impl Iterator<Item = &Port> {
        self.devices.iter().flat_map(|device| &device.ports)
    }

    /// Applies the faults that change the description itself.
    pub(super) fn suffer(&mut self, faults: &Faults) {
        let has = |fault| faults.number(fault).is_some();
        self.has_kernel_support = !has(Fault::NoKernel);
        self.has_nodes = !has(Fault::NoNode);
        self.has_provider = !has(Fault::NoProvider);
        if has(Fault::NoKernel) || has(Fault::NoDevice) {
            self.devices.clear();
        }
        for device in &mut self.devices {
            if has(Fault::PcieSlow) {
                device.pcie_max.get_or_insert(device.pcie);
                device.pcie = (80, 4);
            }
            for port in &mut device.ports {
                if has(Fault::NoSm) && port.state == IBV_PORT_ACTIVE {
                    port.state = IBV_PORT_INIT;
                }
                for gid in &mut port.gids {
                    gid.dead |= faults.covers(Fault::DeadGid, gid.index.into());
                }
            }
        }
    }
}

impl Device {
    pub(super) fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            firmware: "1.0.0".into(),
            numa: 0,
            cpus: None,
            pcie: (160, 16),
            pcie_max: None,
            max_qp: 131_072,
            max_qp_wr: 32_768,
            max_sge: 30,
            max_cqe: 4_194_303,
            max_inline: 512,
            max_rd_atom: 16,
            max_srq: 65_536,
            max_mcast_grp: 256,
            max_msg: 1 << 30,
            max_mr_size: u64::MAX,
            doorbell_pages: 1024,
            atomics: true,
            extended: true,
            rounding: false,
            sink: false,
            ports: Vec::new(),
        }
    }

    pub(crate) fn port(&self, number: u32) -> Option<&Port> {
        self.ports.get((number as usize).checked_sub(1)?)
    }

    pub(crate) fn guid(&self) -> u64 {
        self.ports[0].guid()
    }

    /// The depth granted to a work queue.
    pub(crate) fn queue_depth(&self, asked: u32) -> u32 {
        if self.rounding && asked > 0 {
            asked.next_power_of_two().min(self.max_qp_wr)
        } else {
            asked
        }
    }
}

impl Port {
    pub(crate) fn new(id: u32, number: u8) -> Self {
        Self {
            id,
            number,
            ethernet: true,
            state: IBV_PORT_ACTIVE,
            width_code: 2,
            speed_code: 32,
            mtu: 4096,
            netdev: None,
            netdev_mtu: None,
            send_rate: 0,
            receive_rate: 0,
            delay: 0,
            gids: Vec::new(),
        }
    }

    pub(crate) fn host_of(id: u32) -> u32 {
        id / MAX_PORTS + 1
    }

    fn guid(&self) -> u64 {
        0x0200_5e00_0000_0000 | u64::from(Self::host_of(self.id) << 8 | (self.id % MAX_PORTS + 1))
    }

    /// Zero on Ethernet, and until a subnet manager has assigned one.
    pub(crate) fn lid(&self) -> u16 {
        if self.ethernet || self.state != IBV_PORT_ACTIVE { 0 } else { self.id as u16 + 1 }
    }

    pub(crate) fn pkeys(&self) -> &[u16] {
        if self.ethernet { &[0xffff] } else { &[0xffff, 0x8001] }
    }

    pub(crate) fn gid(&self, index: u32) -> Option<&Gid> {
        self.gids.iter().find(|gid| gid.index == index)
    }

    pub(super) fn link_local(&self) -> Ipv6Addr {
        Ipv6Addr::from_bits(0xfe80 << 112 | u128::from(self.guid()))
    }

    /// Like ports of all hosts share a subnet; `net` gives a port further ones.
    pub(super) fn ipv4(&self, net: u32) -> Ipv6Addr {
        let subnet = net * MAX_PORTS + self.id % MAX_PORTS;
        Ipv4Addr::from_bits(10 << 24 | subnet << 16 | Self::host_of(self.id)).to_ipv6_mapped()
    }

    pub(super) fn ipv6(&self, net: u32) -> Ipv6Addr {
        let (subnet, host) = (self.id % MAX_PORTS, Self::host_of(self.id));
        Ipv6Addr::new(0xfd00, 0, net as u16, subnet as u16, 0, 0, 0, host as u16)
    }
}
