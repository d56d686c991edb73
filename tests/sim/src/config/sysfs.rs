//! Writes a host's stand-in for /sys under the fabric.

use std::ffi::CString;
use std::fmt::Display;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::host::{Device, GidType, Host, Port};
use super::provider::Provider;
use crate::fabric::COUNTER_FILES;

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
        write_host(&draft, host)?;
        if fs::rename(&draft, &root).is_err() {
            fs::remove_dir_all(&draft)?;
        }
        symlink(&name, &draft)?;
        fs::rename(&draft, fabric.join(format!("host{}", host.number)))?;
    }
    Ok(root)
}

/// Writes a one-line file, making its directory if need be.
fn put(directory: &Path, name: &str, value: impl Display) -> io::Result<()> {
    let (path, line) = (directory.join(name), format!("{value}\n"));
    fs::write(&path, &line).or_else(|_| {
        fs::create_dir_all(path.parent().unwrap_or(directory))?;
        fs::write(&path, &line)
    })
}

/// Bytes as groups of four hexadecimal digits.
fn in_fours(bytes: &[u8]) -> String {
    let groups = bytes.chunks(2).map(|pair| format!("{:02x}{:02x}", pair[0], pair[1]));
    groups.collect::<Vec<_>>().join(":")
}

fn write_host(root: &Path, host: &Host) -> io::Result<()> {
    fs::create_dir_all(root.join("class"))?;
    if host.has_kernel_support {
        put(root, "class/infiniband_verbs/abi_version", 6)?;
        fs::create_dir(root.join("class/infiniband"))?;
    }
    let driver = host.provider.map_or("rdma_sim".into(), |it| format!("{}_core", it.name()));
    let driver = format!("bus/pci/drivers/{driver}");
    fs::create_dir_all(root.join(&driver))?;
    for (index, device) in host.devices.iter().enumerate() {
        let pci = format!("devices/pci0000:00/0000:{:02x}:00.0", 0x10 + index);
        write_pci(&root.join(&pci), device)?;
        symlink(format!("../../../{driver}"), root.join(&pci).join("driver"))?;
        let verbs = root.join(format!("class/infiniband_verbs/uverbs{index}"));
        put(&verbs, "ibdev", &device.name)?;
        // libibverbs checks the node that it opens against this, and /dev/null stands for it.
        put(&verbs, "dev", "1:3")?;
        if let Some(provider) = host.provider.filter(|_| host.has_provider) {
            put(&verbs, "abi_version", provider.abi_version())?;
            let ids = format!("v{:08X}d{:08X}", Provider::VENDOR, provider.part());
            put(&root.join(&pci), "modalias", format!("pci:{ids}sv00000000sd00000000bc02sc07i00"))?;
        }
        let directory = root.join("class/infiniband").join(&device.name);
        put(&directory, "fw_ver", &device.firmware)?;
        put(&directory, "node_type", "1: CA")?;
        put(&directory, "node_guid", in_fours(&device.guid().to_be_bytes()))?;
        put(&directory, "board_id", "SIMULATED")?;
        symlink(format!("../../../{pci}"), directory.join("device"))?;
        for port in &device.ports {
            write_port(&directory.join(format!("ports/{}", port.number)), port)?;
        }
    }
    Ok(())
}

fn write_pci(directory: &Path, device: &Device) -> io::Result<()> {
    put(directory, "numa_node", device.numa)?;
    let online = || fs::read_to_string("/sys/devices/system/cpu/online").unwrap_or("0".into());
    put(directory, "local_cpulist", device.cpus.clone().unwrap_or_else(online).trim())?;
    let links = [("current", device.pcie), ("max", device.pcie_max.unwrap_or(device.pcie))];
    for (which, (tenths, lanes)) in links {
        let speed = format!("{}.{} GT/s PCIe", tenths / 10, tenths % 10);
        put(directory, &format!("{which}_link_speed"), speed)?;
        put(directory, &format!("{which}_link_width"), lanes)?;
    }
    for port in &device.ports {
        let Some(netdev) = &port.netdev else { continue };
        let fitting = match (port.ethernet, port.mtu) {
            (false, mtu) => mtu - 4,
            (true, 4096) => 9000,
            (true, 1024) => 1500,
            (true, mtu) => mtu + 128,
        };
        put(directory, &format!("net/{netdev}/mtu"), port.netdev_mtu.unwrap_or(fitting))?;
        put(directory, &format!("net/{netdev}/dev_port"), port.number - 1)?;
    }
    Ok(())
}

fn write_port(directory: &Path, port: &Port) -> io::Result<()> {
    for (index, pkey) in port.pkeys().iter().enumerate() {
        put(directory, &format!("pkeys/{index}"), format!("{pkey:#06x}"))?;
    }
    for gid in &port.gids {
        let kind = if gid.kind == GidType::RoceV2 { "RoCE v2" } else { "IB/RoCE v1" };
        put(directory, &format!("gid_attrs/types/{}", gid.index), kind)?;
        if let Some(netdev) = &gid.netdev {
            put(directory, &format!("gid_attrs/ndevs/{}", gid.index), netdev)?;
        }
    }
    COUNTER_FILES.iter().try_for_each(|name| put(directory, name, 0))
}
