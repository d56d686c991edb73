//! A GPU in a profile, and places on the PCI bus.

use super::values::{Outcome, known, number, one_of, pairs, yes_or_no};

#[derive(Clone, Copy, Hash, PartialEq)]
pub(crate) enum Vendor {
    Nvidia,
    Amd,
}

/// A host bridge as `DOMAIN:BUS`, and then the bus id of each bridge down to the device.
#[derive(Clone, Hash)]
pub(crate) struct PciPath(pub(super) Vec<String>);

impl PciPath {
    /// Reads `0000:10/10:01.0/11:00.0`.
    pub(super) fn parse(text: &str) -> Outcome<Self> {
        let fits = |part: &str, shape: &str| {
            let is_like = |(found, wanted): (char, char)| match wanted {
                'x' => matches!(found, '0'..='9' | 'a'..='f'),
                _ => found == wanted,
            };
            part.len() == shape.len() && part.chars().zip(shape.chars()).all(is_like)
        };
        let (root, rest) = text.split_once('/').unwrap_or((text, ""));
        if !fits(root, "xxxx:xx") || !rest.split('/').all(|part| fits(part, "xx:xx.x")) {
            return Err(format!("'{text}' is not a PCI path, such as 0000:10/10:01.0/11:00.0"));
        }
        let functions = rest.split('/').map(|part| format!("{}:{part}", &root[..4]));
        Ok(Self([root.to_owned()].into_iter().chain(functions).collect()))
    }

    pub(crate) fn bus_id(&self) -> &str {
        &self.0[self.0.len() - 1]
    }
}

#[derive(Clone, Hash)]
pub(crate) struct Gpu {
    pub pci: PciPath,
    pub vendor: Vendor,
    pub numa: i32,
    pub memory: u64,
    pub bar1: u64,
    pub integrated: bool,
}

impl Gpu {
    pub(super) fn new(path: &str, settings: &[&str]) -> Outcome<Self> {
        let (pci, vendor) = (PciPath::parse(path)?, Vendor::Nvidia);
        let mut gpu =
            Self { pci, vendor, numa: 0, memory: 16 << 30, bar1: 16 << 30, integrated: false };
        let mebibytes = |text| number::<u32>(text).map(|count| u64::from(count) << 20);
        for (key, value) in pairs(settings)? {
            match key {
                "vendor" => {
                    gpu.vendor = one_of(value, &[("nvidia", Vendor::Nvidia), ("amd", Vendor::Amd)])?
                }
                "numa" => gpu.numa = number(value)?,
                "memory" => gpu.memory = mebibytes(value)?,
                "bar1" => gpu.bar1 = mebibytes(value)?,
                "integrated" => gpu.integrated = yes_or_no(value)?,
                _ => known(key, false)?,
            }
        }
        Ok(gpu)
    }
}

/// What sysfs shows of the things that stand between adapters and GPUs.
#[derive(Clone, Default, Hash)]
pub(crate) struct Platform {
    pub lacks_peermem: bool,
    pub has_proprietary_module: bool,
    pub acs_redirects: bool,
    /// Only the part of a bridge's configuration that any user may read is there.
    pub hides_acs: bool,
    pub iommu_translates: bool,
}
