//! Where a device lies among the host's PCIe switches, and how far it is from another.
//!
//! A virtual machine hides its switches, so clouds publish them in a topology file for NCCL. Where
//! that file names a device, its word counts and not that of sysfs.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::sysfs::read;
use crate::{text, verbs};

const USUAL_TOPOLOGY_FILE: &str = "/var/run/nvidia-topologyd/virtualTopology.xml";

/// Nearest first. The names are nvidia-smi's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Distance {
    OneSwitch,
    Switches,
    HostBridge,
    NumaNode,
    System,
}

crate::text::names!(Distance {
    OneSwitch = "PIX",
    Switches = "PXB",
    HostBridge = "PHB",
    NumaNode = "NODE",
    System = "SYS",
});

pub(super) struct PciPlace {
    /// The device's folder in sysfs.
    pub(super) folder: PathBuf,
    host_bridge: String,
    /// The folders of the bridges above it, from the root port down.
    bridges: Vec<PathBuf>,
    /// The names of the switches above it, from the top down.
    switches: Vec<String>,
    numa_node: Option<u32>,
}

fn name_of(folder: &Path) -> &str {
    folder.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

impl PciPlace {
    pub(super) fn of_bus_id(bus_id: &str) -> Option<Self> {
        Self::behind(&verbs::sysfs_root().join("bus/pci/devices").join(bus_id))
    }

    /// The place of the device that `link` leads to, if that is on PCI.
    pub(super) fn behind(link: &Path) -> Option<Self> {
        let is_function = |folder: &Path| name_of(folder).matches([':', '.']).count() == 3;
        let target = link.canonicalize().ok()?;
        // A sub-function lies in the folder of its PCI function.
        let folder = target.ancestors().take(2).find(|folder| is_function(folder))?;
        let mut bridges = Vec::new();
        let mut above = folder.parent()?;
        while is_function(above) {
            bridges.insert(0, above.to_owned());
            above = above.parent()?;
        }
        let host_bridge = name_of(above).to_owned();
        // Below the root port, each switch is an upstream port and a downstream one.
        let upstream = bridges.iter().skip(1).step_by(2).map(|bridge| name_of(bridge).to_owned());
        let switches = published_switches(topology_file(), name_of(folder));
        Some(Self {
            switches: switches.unwrap_or_else(|| upstream.collect()),
            numa_node: read(&folder.join("numa_node")).and_then(|node| node.parse().ok()),
            folder: folder.to_owned(),
            host_bridge: host_bridge.starts_with("pci").then_some(host_bridge)?,
            bridges,
        })
    }

    pub(super) fn bus_id(&self) -> &str {
        name_of(&self.folder)
    }

    pub(super) fn distance(&self, other: &Self) -> Distance {
        if !self.switches.is_empty() && self.switches == other.switches {
            Distance::OneSwitch
        } else if !self.switches.is_empty() && self.switches.first() == other.switches.first() {
            Distance::Switches
        } else if self.host_bridge == other.host_bridge {
            Distance::HostBridge
        } else if self.numa_node.is_some() && self.numa_node == other.numa_node {
            Distance::NumaNode
        } else {
            Distance::System
        }
    }

    /// The bridges that traffic between the two crosses; none unless sysfs shows a shared switch.
    pub(super) fn bridges_between<'a>(&'a self, other: &'a Self) -> Vec<&'a Path> {
        let pairs = self.bridges.iter().zip(&other.bridges);
        let shared = pairs.take_while(|(own, theirs)| own == theirs).count();
        if shared < 2 {
            return Vec::new();
        }
        self.bridges[shared..].iter().chain(&other.bridges[shared..]).map(|it| &**it).collect()
    }
}

/// The text of NCCL's topology file, in lower case; empty without one.
fn topology_file() -> &'static str {
    static TEXT: OnceLock<String> = OnceLock::new();
    TEXT.get_or_init(|| {
        let named = std::env::var_os("NCCL_TOPO_FILE").filter(|name| !name.is_empty());
        let file = Path::new(named.as_deref().unwrap_or(USUAL_TOPOLOGY_FILE.as_ref()));
        let found = read(file).unwrap_or_default().to_ascii_lowercase();
        if named.is_some() && !found.contains("<pci") {
            let file = file.display();
            text::warn(format_args!("NCCL_TOPO_FILE: {file} is no topology that can be read"));
        }
        found
    })
}

/// The `pci` elements round that of `bus_id`, if the topology has it. Each stands for a switch.
fn published_switches(topology: &str, bus_id: &str) -> Option<Vec<String>> {
    let (mut open, mut rest) = (Vec::new(), topology);
    loop {
        rest = rest.split_once('<')?.1;
        let tag;
        (tag, rest) = rest.split_once(if rest.starts_with("!--") { "-->" } else { ">" })?;
        if tag.trim_end() == "/pci" {
            open.pop();
        } else if tag.split_whitespace().next() == Some("pci") {
            let own = tag.split_once("busid")?.1.split(['"', '\'']).nth(1)?;
            if own == bus_id {
                return Some(open);
            }
            if !tag.ends_with('/') {
                open.push(own.to_owned());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topology_gives_the_switches_round_a_device_and_skips_comments() {
        let topology = r#"<system><cpu numaid="0"><!-- <pci busid="old"> -->
            <pci busid="s1" class="0x060400"><pci busid="a"/>
              <pci class="0x060400"
                   busid='s2'><pci busid="b"><gpu dev="0"/></pci></pci></pci>
            <pci busid="c" /></cpu></system>"#;
        let switches = |bus_id| published_switches(topology, bus_id).map(|all| all.join(" "));
        assert_eq!(switches("a").unwrap(), "s1");
        assert_eq!(switches("b").unwrap(), "s1 s2");
        assert_eq!(switches("c").unwrap(), "");
        assert_eq!(switches("old"), None);
    }
}
