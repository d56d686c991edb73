//! Writes the PCI trees that a profile spells out, with its GPUs and their kernel modules.

use std::{fs, io};

use super::gpu::{PciPath, Platform, Vendor};
use super::host::Host;
use super::tree::Tree;

/// A bridge's configuration space: two extended capabilities, of which ACS is the second.
fn bridge_config(platform: &Platform) -> Vec<u8> {
    let mut config = vec![0; 4096];
    // Source validation is on in any case. Then come the redirects, and upstream forwarding.
    let control: u32 = if platform.acs_redirects { 0x1d } else { 0x01 };
    for (at, word) in [(0x100, 0x1481_0001), (0x148, 0x1_000d), (0x14c, control << 16 | 0x1f)] {
        config[at..at + 4].copy_from_slice(&word.to_le_bytes());
    }
    config.truncate(if platform.hides_acs { 64 } else { 4096 });
    config
}

/// Writes a function and the bridges above it, and gives its directory.
pub(super) fn write_function(tree: &Tree, host: &Host, path: &PciPath) -> io::Result<String> {
    let mut directory = format!("devices/pci{}", path.0[0]);
    for bus_id in &path.0[1..] {
        directory = format!("{directory}/{bus_id}");
        tree.link("bus/pci/devices", bus_id, &directory)?;
        if bus_id != path.bus_id() {
            let config = bridge_config(&host.platform);
            tree.make(&format!("{directory}/config"), |file| fs::write(file, &config))?;
        }
    }
    let group = format!("kernel/iommu_groups/{}", path.bus_id().replace([':', '.'], ""));
    let kind = if host.platform.iommu_translates { "DMA-FQ" } else { "identity" };
    tree.put(&group, "type", kind)?;
    tree.make(&directory, |directory| fs::create_dir_all(directory))?;
    tree.link(&directory, "iommu_group", &group)?;
    Ok(directory)
}

pub(super) fn write_gpus(tree: &Tree, host: &Host) -> io::Result<()> {
    for gpu in &host.gpus {
        let directory = write_function(tree, host, &gpu.pci)?;
        let (vendor, class, module) = match gpu.vendor {
            Vendor::Nvidia => ("0x10de", "0x030200", "module/nvidia_peermem"),
            Vendor::Amd => ("0x1002", "0x120000", "kernel/mm/memory_peers/amdkfd"),
        };
        tree.put(&directory, "vendor", vendor)?;
        tree.put(&directory, "class", class)?;
        tree.put(&directory, "numa_node", gpu.numa)?;
        let range = |first: u64, bytes: u64| {
            format!("{first:#018x} {:#018x} {:#018x}", first + bytes - 1, 0x14_220c)
        };
        let ranges = [range(0xfa00_0000, 64 << 10), range(1 << 44, gpu.bar1), range(0, 1)];
        tree.put(&directory, "resource", ranges.join("\n"))?;
        if !host.platform.lacks_peermem {
            tree.put(module, "version", "1.0")?;
        }
        if gpu.vendor == Vendor::Nvidia {
            let taint = if host.platform.has_proprietary_module { "POE" } else { "OE" };
            tree.put("module/nvidia", "taint", taint)?;
        }
    }
    Ok(())
}
