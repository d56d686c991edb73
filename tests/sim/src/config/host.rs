//! A host and its devices.

use rdma_sys::ibv_port_state::{IBV_PORT_ACTIVE, IBV_PORT_INIT};

use super::counter_names::CounterNames;
use super::efa::{self, Efa};
use super::faults::{Fault, Faults};
use super::gpu::{Gpu, PciPath, Platform};
use super::leaf::Leaf;
use super::port::{MAX_HOSTS, Port, Rate};
use super::provider::Provider;
use crate::os::{MICROSECOND, Nanos};

/// A PCIe link's transfer rate in tenths of GT/s, and its lanes.
pub(super) type Pcie = (u32, u32);
const SLOW_PCIE: Pcie = (80, 4);

/// What a device is on the PCI bus.
#[derive(Clone, Copy, Hash, PartialEq)]
pub(crate) enum Function {
    Physical,
    /// A virtual function, seen from the host that has its physical one.
    Virtual,
    /// A virtual function that was passed to a virtual machine.
    Guest,
}

/// How much of a device a program can reach.
#[derive(Clone, Copy, Hash, PartialEq)]
pub(crate) enum Node {
    Present,
    /// The kernel has a verbs node for it, which is not in this /dev.
    Missing,
    /// It is only for subnet management, and has no verbs node anywhere.
    Smi,
}

#[derive(Hash)]
pub(crate) struct Host {
    pub number: u32,
    pub devices: Vec<Device>,
    pub gpus: Vec<Gpu>,
    pub platform: Platform,
    /// Other hosts, to which this one sends no faster than a rate.
    pub slow_peers: Vec<(u32, Rate)>,
    /// The leaf switches of the whole fabric.
    pub leaves: Vec<Leaf>,
    pub has_kernel_support: bool,
    pub has_rdma_cm: bool,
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
    pub pcie: Pcie,
    pub pcie_max: Option<Pcie>,
    /// The link above a PCIe switch, if the device is behind one.
    pub uplink: Option<Pcie>,
    /// Its place, where the profile spells that out.
    pub pci: Option<PciPath>,
    pub function: Function,
    pub has_guid: bool,
    pub node: Node,
    pub counters: CounterNames,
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
    /// The uses of memory on demand that it has on RC, UC and UD, as bits.
    pub odp: [u32; 3],
    pub odp_delay: Nanos,
    pub atomics: bool,
    pub extended: bool,
    pub rounding: bool,
    pub sink: bool,
    pub efa: Efa,
    pub ports: Vec<Port>,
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
            gpus: Vec::new(),
            platform: Platform::default(),
            slow_peers: Vec::new(),
            leaves: Vec::new(),
            has_kernel_support: true,
            has_rdma_cm: true,
            has_provider: true,
            provider: None,
        }
    }

    pub(crate) fn ports(&self) -> impl Iterator<Item = &Port> {
        self.devices.iter().flat_map(|device| &device.ports)
    }

    /// Renames `simN` as the provider's driver would, and lowers the limits to its rings'.
    pub(super) fn use_provider(&mut self, provider: Provider) -> Result<(), String> {
        if self.devices.iter().any(Device::is_iwarp) {
            return Err(format!("{} has no iWARP", provider.name()));
        }
        self.provider = Some(provider);
        for device in &mut self.devices {
            if let Some(Ok(number)) = device.name.strip_prefix("sim").map(str::parse::<u32>) {
                device.name = format!("{}_{number}", provider.name());
            }
            let (max_qp_wr, max_sge) = provider.limits();
            device.max_qp_wr = device.max_qp_wr.min(max_qp_wr);
            device.max_sge = device.max_sge.min(max_sge);
            device.odp = [0; 3];
            if provider == Provider::Efa {
                efa::convert(device);
            }
        }
        Ok(())
    }

    /// Applies the faults that change the description itself.
    pub(super) fn suffer(&mut self, faults: &Faults) {
        let has = |fault| faults.number(fault).is_some();
        self.has_kernel_support = !has(Fault::NoKernel);
        self.has_rdma_cm = ![Fault::NoKernel, Fault::NoNode, Fault::NoRdmaCm].into_iter().any(has);
        self.has_provider = !has(Fault::NoProvider);
        self.platform = Platform {
            lacks_peermem: has(Fault::GpuNoPeermem),
            has_proprietary_module: has(Fault::GpuProprietary),
            acs_redirects: has(Fault::Acs),
            hides_acs: has(Fault::AcsHidden),
            iommu_translates: has(Fault::Iommu),
        };
        if has(Fault::NoKernel) || has(Fault::NoDevice) {
            self.devices.clear();
        }
        for device in &mut self.devices {
            if has(Fault::PcieSlow) {
                device.pcie_max.get_or_insert(device.pcie);
                device.pcie = SLOW_PCIE;
            }
            if has(Fault::PcieUplinkSlow) {
                device.uplink = Some(SLOW_PCIE);
            }
            if has(Fault::NoNode) && device.node == Node::Present {
                device.node = Node::Missing;
            }
            for port in &mut device.ports {
                if has(Fault::OldEthSpeed) && port.ethernet {
                    port.report_speed_as_old_kernels_do();
                }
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
            uplink: None,
            pci: None,
            function: Function::Physical,
            has_guid: true,
            node: Node::Present,
            counters: CounterNames::Mlx5,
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
            odp: [0b11_1111, 0, 0b10_0001],
            odp_delay: 50 * MICROSECOND,
            atomics: true,
            extended: true,
            rounding: false,
            sink: false,
            efa: Efa::NEWEST,
            ports: Vec::new(),
        }
    }

    pub(crate) fn port(&self, number: u32) -> Option<&Port> {
        self.ports.get((number as usize).checked_sub(1)?)
    }

    pub(crate) fn guid(&self) -> u64 {
        if self.has_guid { self.ports[0].guid() } else { 0 }
    }

    pub(crate) fn has_odp(&self) -> bool {
        self.extended && self.odp != [0; 3]
    }

    /// Only under the simulator's own verbs.
    pub(crate) fn has_windows(&self) -> bool {
        self.extended && !self.sink
    }

    pub(crate) fn is_iwarp(&self) -> bool {
        self.ports[0].iwarp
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
