//! Writes a host's stand-in for /sys under the fabric.

use std::ffi::CString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rdma_sys::ibv_port_state::{IBV_PORT_DOWN, IBV_PORT_INIT};

use super::counter_names::{Counter, LINK_FILES};
use super::host::{Device, Function, Host, Node, Pcie};
use super::port::{GidType, Port};
use super::provider::Provider;
use super::sysfs_pci;
use super::tree::Tree;

/// The longest root whose device paths still fit `struct ibv_device`.
const MAX_ROOT: usize = 170;

pub(crate) fn c_path(path: &Path) -> CString {
    CString::new(path.as_os_str().as_bytes()).expect("a path that exists has no NUL")
}

/// Makes the tree unless it is there, and returns its root. Each description of a host has a tree
/// of its own, which appears whole or not at all; `hostN` links to the newest.
pub(super) fn publish(fabric: &Path, host: &Host) -> io::Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    host.hash(&mut hasher);
    let name = format!("host{}-{:08x}", host.number, hasher.finish() as u32);
    let root = fabric.join(&name);
    if root.as_os_str().len() > MAX_ROOT {
        return Err(io::Error::other("the path is too long"));
    }
    if !root.exists() {
        let draft = fabric.join(format!("draft-{:x}", crate::os::random_numbers().u64(..)));
        Tree(&draft).write_host(host)?;
        if fs::rename(&draft, &root).is_err() {
            fs::remove_dir_all(&draft)?;
        }
        symlink(&name, &draft)?;
        fs::rename(&draft, fabric.join(format!("host{}", host.number)))?;
    }
    Ok(root)
}

/// Bytes as groups of four hexadecimal digits.
fn in_fours(bytes: &[u8]) -> String {
    let groups = bytes.chunks(2).map(|pair| format!("{:02x}{:02x}", pair[0], pair[1]));
    groups.collect::<Vec<_>>().join(":")
}

/// As in `100 Gb/sec (4X EDR)`.
fn rate(port: &Port) -> String {
    let lanes = match port.width_code {
        1 => 1,
        16 => 2,
        _ => 4,
    };
    let speeds = ["SDR", "DDR", "QDR", "FDR10", "FDR", "EDR", "HDR", "NDR", "XDR"];
    let speed = speeds[port.speed_code.ilog2() as usize];
    format!("{} Gb/sec ({lanes}X {speed})", f64::from(port.megabits) / 1000.0)
}

impl Tree<'_> {
    fn write_host(&self, host: &Host) -> io::Result<()> {
        fs::create_dir_all(self.0.join("class"))?;
        if host.has_kernel_support {
            self.put("class/infiniband_verbs", "abi_version", 6)?;
            fs::create_dir(self.0.join("class/infiniband"))?;
        }
        if host.has_rdma_cm {
            self.put("class/misc/rdma_cm", "abi_version", 4)?;
        }
        let driver = host.provider.map_or("rdma_sim", Provider::driver);
        let driver = format!("bus/pci/drivers/{driver}");
        fs::create_dir_all(self.0.join(&driver))?;
        for (index, device) in host.devices.iter().enumerate() {
            let function = self.write_pci(host, index, device)?;
            self.link(&function, "driver", &driver)?;
            if let Some(provider) = host.provider.filter(|_| host.has_provider) {
                let ids = format!("v{:08X}d{:08X}", provider.vendor(), provider.part());
                self.put(
                    &function,
                    "modalias",
                    format!("pci:{ids}sv00000000sd00000000bc02sc07i00"),
                )?;
            }
            if device.node != Node::Smi {
                let verbs = format!("class/infiniband_verbs/uverbs{index}");
                self.put(&verbs, "ibdev", &device.name)?;
                self.put(&verbs, "abi_version", host.provider.map_or(1, Provider::abi_version))?;
                // libibverbs checks the node that it opens against this, and /dev/null stands for it.
                self.put(&verbs, "dev", "1:3")?;
            }
            self.write_device(device, &function)?;
        }
        sysfs_pci::write_gpus(self, host)
    }

    fn write_device(&self, device: &Device, function: &str) -> io::Result<()> {
        let directory = format!("class/infiniband/{}", device.name);
        self.put(&directory, "fw_ver", &device.firmware)?;
        self.put(&directory, "board_id", "SIMULATED")?;
        let node_type = match device.is_iwarp() {
            _ if device.ports[0].efa => "7: unspecified",
            true => "4: RNIC",
            false => "1: CA",
        };
        self.put(&directory, "node_type", node_type)?;
        self.put(&directory, "node_guid", in_fours(&device.guid().to_be_bytes()))?;
        self.link(&directory, "device", function)?;
        for port in &device.ports {
            self.write_port(&format!("{directory}/ports/{}", port.number), device, port)?;
            self.write_netdevs(function, port)?;
            self.write_link_counters(&directory, device, port)?;
        }
        Ok(())
    }

    fn write_port(&self, directory: &str, device: &Device, port: &Port) -> io::Result<()> {
        let state = match port.state {
            IBV_PORT_DOWN => "1: DOWN",
            IBV_PORT_INIT => "2: INIT",
            _ => "4: ACTIVE",
        };
        self.put(directory, "state", state)?;
        self.put(directory, "rate", rate(port))?;
        let link_layer = match port.ethernet {
            _ if port.efa => "Unknown",
            true => "Ethernet",
            false => "InfiniBand",
        };
        self.put(directory, "link_layer", link_layer)?;
        for (index, pkey) in port.pkeys().iter().enumerate() {
            self.put(directory, &format!("pkeys/{index}"), format!("{pkey:#06x}"))?;
        }
        for gid in &port.gids {
            let kind = if gid.kind == GidType::RoceV2 { "RoCE v2" } else { "IB/RoCE v1" };
            self.put(directory, &format!("gid_attrs/types/{}", gid.index), kind)?;
            if let Some(netdev) = &gid.netdev {
                self.put(directory, &format!("gid_attrs/ndevs/{}", gid.index), netdev)?;
            }
        }
        let counted = Counter::ALL.into_iter().filter_map(|it| device.counters.file(it, port));
        for name in counted.chain(device.counters.other_files().iter().copied()) {
            self.put(directory, name, 0)?;
        }
        Ok(())
    }

    /// The link's own counters are the port's on InfiniBand, and the interfaces' on Ethernet.
    fn write_link_counters(&self, directory: &str, device: &Device, port: &Port) -> io::Result<()> {
        // EFA's driver answers no management datagrams, and so has no `counters`.
        if port.efa {
            return Ok(());
        }
        if !port.ethernet {
            let directory = format!("{directory}/ports/{}", port.number);
            return LINK_FILES.iter().try_for_each(|name| self.put(&directory, name, 0));
        }
        for wire in port.wires() {
            let directory = format!("class/net/{wire}");
            self.put(&directory, "carrier_down_count", 0)?;
            self.put(&directory, "statistics/rx_errors", 0)?;
            for name in device.counters.ethtool_statistics() {
                self.put(&directory, &format!("ethtool/{name}"), 0)?;
            }
        }
        Ok(())
    }

    /// Writes a device's PCI function and the bridges above it, and gives its directory.
    fn write_pci(&self, host: &Host, index: usize, device: &Device) -> io::Result<String> {
        let best = device.pcie_max.unwrap_or(device.pcie);
        if let Some(path) = &device.pci {
            let function = sysfs_pci::write_function(self, host, path)?;
            self.write_link(&function, Some(device.pcie), best)?;
            self.write_numa(&function, device)?;
            return Ok(function);
        }
        let mut above = String::from("devices/pci0000:00");
        let mut bridge = |name: String, link| {
            above = format!("{above}/0000:{name}.0");
            self.write_link(&above, Some(link), best)
        };
        // A machine does not show its guest the bridges.
        if device.function != Function::Guest {
            bridge(format!("00:{index:02x}"), device.uplink.unwrap_or(device.pcie))?;
            if let Some(uplink) = device.uplink {
                bridge(format!("{:02x}:00", 0x80 + index), uplink)?;
                bridge(format!("{:02x}:00", 0xc0 + index), device.pcie)?;
            }
        }
        let [physical, sibling] =
            [0, 2].map(|it| format!("{above}/0000:{:02x}:00.{it}", 0x10 + index));
        let function = if device.function == Function::Virtual { &sibling } else { &physical };
        if device.function == Function::Virtual {
            self.write_link(&physical, Some(device.pcie), best)?;
            self.link(function, "physfn", &physical)?;
            self.link(&physical, "virtfn0", function)?;
        }
        let is_physical = device.function == Function::Physical;
        self.write_link(function, is_physical.then_some(device.pcie), best)?;
        self.write_numa(function, device)?;
        Ok(function.clone())
    }

    fn write_numa(&self, function: &str, device: &Device) -> io::Result<()> {
        self.put(function, "numa_node", device.numa)?;
        let online = || fs::read_to_string("/sys/devices/system/cpu/online").unwrap_or("0".into());
        self.put(function, "local_cpulist", device.cpus.clone().unwrap_or_else(online).trim())
    }

    /// A virtual function has no current link of its own.
    fn write_link(&self, directory: &str, current: Option<Pcie>, best: Pcie) -> io::Result<()> {
        for (which, link) in [("current", current), ("max", Some(best))] {
            let speed =
                link.map(|(tenths, _)| format!("{}.{} GT/s PCIe", tenths / 10, tenths % 10));
            self.put(directory, &format!("{which}_link_speed"), speed.unwrap_or("Unknown".into()))?;
            self.put(directory, &format!("{which}_link_width"), link.map_or(0, |link| link.1))?;
        }
        Ok(())
    }

    /// Writes the interfaces of a port that are in the program's namespace.
    fn write_netdevs(&self, function: &str, port: &Port) -> io::Result<()> {
        let links =
            if port.members.is_empty() { 1 } else { port.members.len() - port.members_down };
        let megabits = if port.state == IBV_PORT_DOWN { 0 } else { port.megabits * links as u32 };
        let own = port.netdev.as_deref().filter(|_| !port.foreign);
        let lower = match own {
            None => None,
            Some(name) if port.members.is_empty() => {
                let directory = self.write_netdev(function, name, port.own_mtu(), megabits)?;
                self.put(&directory, "dev_port", port.number - 1)?;
                Some((name, directory))
            }
            Some(name) => Some((name, self.write_bond(function, name, port, megabits)?)),
        };
        // A VLAN or a macvlan reports its parent's speed, even from another namespace.
        for upper in port.interfaces().iter().filter(|upper| Some(upper.name) != own) {
            let directory =
                self.write_netdev("devices/virtual", upper.name, upper.mtu, megabits)?;
            if let Some((name, lower)) = &lower {
                self.link(&directory, &format!("lower_{name}"), lower)?;
                self.link(lower, &format!("upper_{}", upper.name), &directory)?;
            }
        }
        Ok(())
    }

    /// Only the first member is under the device. The others have PCI functions of their own.
    fn write_bond(&self, function: &str, name: &str, port: &Port, sum: u32) -> io::Result<String> {
        let bond = self.write_netdev("devices/virtual", name, port.own_mtu(), sum)?;
        self.put(&bond, "bonding/slaves", port.members.join(" "))?;
        self.put(&bond, "bonding/mode", "802.3ad 4")?;
        for (index, member) in port.members.iter().enumerate() {
            let is_up = sum > 0 && index < port.members.len() - port.members_down;
            let sibling = format!("{}{index}", &function[..function.len() - 1]);
            let parent = if index == 0 { function } else { &sibling };
            let megabits = u32::from(is_up) * port.megabits;
            let directory = self.write_netdev(parent, member, port.own_mtu(), megabits)?;
            self.put(&directory, "dev_port", 0)?;
            self.link(&directory, "master", &bond)?;
            self.link(&directory, &format!("upper_{name}"), &bond)?;
            self.link(&bond, &format!("lower_{member}"), &directory)?;
        }
        Ok(bond)
    }

    /// Gives the interface's directory. One that has no link reports a speed of -1.
    fn write_netdev(&self, parent: &str, name: &str, mtu: u32, speed: u32) -> io::Result<String> {
        let directory = format!("{parent}/net/{name}");
        self.put(&directory, "mtu", mtu)?;
        self.put(&directory, "speed", if speed == 0 { -1 } else { i64::from(speed) })?;
        self.put(&directory, "operstate", if speed == 0 { "down" } else { "up" })?;
        if parent != "devices/virtual" {
            self.link(&directory, "device", parent)?;
        }
        self.link("class/net", name, &directory)?;
        Ok(directory)
    }
}
