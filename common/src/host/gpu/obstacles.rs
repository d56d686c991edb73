//! What can stand between an adapter and a GPU on the bus: ACS and the IOMMU.

use std::fmt;
use std::path::Path;

use super::survey::place_of;
use crate::Failure;
use crate::host::pci_place::PciPlace;
use crate::host::port::Port;
use crate::host::sysfs::read;
use crate::text::join;
use crate::verbs::Gpu;

pub(super) const ACS_REMEDY: &str = "on bare metal, turn ACS redirection off (in the firmware, or \
    with setpci); a virtual machine needs it, so enable ATS on the adapter";
pub(super) const IOMMU_REMEDY: &str = "on bare metal, boot with iommu=pt";

/// Whether the switches between two devices send their traffic up to the root complex.
pub(super) enum Acs {
    NoSwitch,
    Unreadable,
    Off,
    /// On these bridges.
    Redirects(Vec<String>),
}

impl Acs {
    pub(super) fn between(port: &Port, gpu: &Gpu) -> Self {
        let Some((port, gpu)) = place_of(port).zip(PciPlace::of_bus_id(&gpu.bus_id)) else {
            return Self::NoSwitch;
        };
        let (bridges, mut redirecting, mut is_known) = (port.bridges_between(&gpu), vec![], true);
        for bridge in &bridges {
            match redirects(&std::fs::read(bridge.join("config")).unwrap_or_default()) {
                Some(true) => redirecting.extend(bridge.file_name().map(|it| it.to_string_lossy())),
                Some(false) => {}
                None => is_known = false,
            }
        }
        match (bridges.is_empty(), redirecting.is_empty()) {
            (true, _) => Self::NoSwitch,
            (_, false) => Self::Redirects(redirecting.into_iter().map(String::from).collect()),
            _ if is_known => Self::Off,
            _ => Self::Unreadable,
        }
    }
}

impl fmt::Display for Acs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoSwitch => f.write_str("sysfs shows no PCIe switch that the two share"),
            Self::Unreadable => {
                f.write_str("ACS is unknown: only root can read it (sudo lspci -vvv)")
            }
            Self::Off => f.write_str("ACS redirects nothing between the two"),
            Self::Redirects(bridges) => write!(
                f,
                "ACS on {} redirects their traffic through the root complex",
                join(bridges, " and ")
            ),
        }
    }
}

/// Reads a bridge's configuration space, of which all but root get only the beginning.
fn redirects(config: &[u8]) -> Option<bool> {
    const FIRST_EXTENDED: usize = 0x100;
    const ACS: u32 = 0xd;
    const REDIRECTS_REQUESTS_OR_COMPLETIONS: u32 = (0x4 | 0x8) << 16;
    let word = |at: usize| Some(u32::from_le_bytes(*config.get(at..)?.first_chunk()?));
    let mut at = FIRST_EXTENDED;
    // The list of a broken device may run in a circle.
    for _ in 0..1024 {
        let header = word(at)?;
        if header & 0xffff == ACS {
            return Some(word(at + 4)? & REDIRECTS_REQUESTS_OR_COMPLETIONS != 0);
        }
        at = (header >> 20) as usize & !3;
        if at < FIRST_EXTENDED {
            return Some(false);
        }
    }
    None
}

/// What the IOMMU does with the addresses that an adapter puts on the bus.
pub(super) enum Iommu {
    Absent,
    PassesThrough,
    /// With the type of the adapter's group.
    Translates(String),
    Unknown,
}

impl Iommu {
    pub(super) fn of(port: &Port) -> Self {
        place_of(port)
            .map_or(Self::Absent, |place| Self::of_group(&place.folder.join("iommu_group")))
    }

    fn of_group(group: &Path) -> Self {
        match read(&group.join("type")) {
            Some(kind) if kind == "identity" => Self::PassesThrough,
            Some(kind) => Self::Translates(kind),
            None if group.exists() => Self::Unknown,
            None => Self::Absent,
        }
    }
}

impl fmt::Display for Iommu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent => f.write_str("the adapter has no IOMMU that this system can see"),
            Self::PassesThrough => f.write_str("the IOMMU passes the adapter's addresses through"),
            Self::Translates(kind) => {
                write!(f, "the IOMMU translates the adapter's addresses ({kind})")
            }
            Self::Unknown => f.write_str("the adapter has an IOMMU, whose mode this kernel hides"),
        }
    }
}

/// A warning, if a switch that could pass the traffic across is known not to.
pub(crate) fn acs_warning(port: &Port, gpu: &Gpu) -> Option<String> {
    let acs = Acs::between(port, gpu);
    matches!(acs, Acs::Redirects(_)).then(|| {
        format!("{port} and {gpu} share a switch, but {acs}, which may halve the bandwidth")
    })
}

/// Adds what is known of the bus to the failure of traffic that works on host memory.
pub(crate) fn blame_the_bus(failure: Failure, port: &Port, gpu: &Gpu) -> Failure {
    let (acs, iommu) = (Acs::between(port, gpu), Iommu::of(port));
    let mut remedies = Vec::new();
    if !matches!(acs, Acs::Off) {
        remedies.push(ACS_REMEDY);
    }
    if matches!(iommu, Iommu::Translates(_) | Iommu::Unknown) {
        remedies.push(IOMMU_REMEDY);
    }
    remedies.push("see the kernel's log (dmesg) for faults of the IOMMU, PCIe or the GPU");
    failure.evidence(acs).evidence(iommu).remedy(join(remedies, "\n"))
}
