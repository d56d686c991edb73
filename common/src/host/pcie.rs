//! The PCIe links between an adapter and its root complex.
//!
//! In sysfs a function's folder lies inside those of the bridges above it, and each has the state
//! of its own link. The slowest of them limits all traffic to and from the host's memory.

use std::fmt;
use std::path::{Path, PathBuf};

use super::port::Port;
use super::sysfs::read;

/// A PCIe link.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pcie {
    pub(crate) gigatransfers: f64,
    pub(crate) lanes: u32,
}

impl Pcie {
    /// The rate in one direction after line coding, before packet overhead.
    pub fn gbps(&self) -> f64 {
        let coding = if self.gigatransfers < 8.0 { 0.8 } else { 128.0 / 130.0 };
        self.gigatransfers * coding * f64::from(self.lanes)
    }
}

impl fmt::Display for Pcie {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}GT/s,x{}", self.gigatransfers, self.lanes)
    }
}

/// One link on the way to the root.
#[non_exhaustive]
pub struct PcieHop {
    /// The PCI address of the bridge beneath the link; none for the adapter's own.
    pub bridge: Option<String>,
    pub current: Pcie,
    /// What the adapter or that bridge is capable of.
    pub best: Option<Pcie>,
}

/// `which` is `current` or `max`.
fn link_of(function: &Path, which: &str) -> Option<Pcie> {
    let speed = read(&function.join(format!("{which}_link_speed")))?;
    let gigatransfers = speed.split_whitespace().next()?.parse().ok()?;
    let lanes = read(&function.join(format!("{which}_link_width")))?.parse().ok()?;
    // A virtual function reports a width of 0 or 255.
    (1..=32).contains(&lanes).then_some(Pcie { gigatransfers, lanes })
}

impl Port {
    /// The folder of the function that has the link: for a virtual one, its physical function.
    fn physical_function(&self) -> Option<PathBuf> {
        let own = self.device.sysfs.join("device");
        own.join("physfn").canonicalize().or_else(|_| own.canonicalize()).ok()
    }

    /// The adapter's own link, as it was negotiated.
    pub fn pcie(&self) -> Option<Pcie> {
        link_of(&self.physical_function()?, "current")
    }

    /// The link that the adapter is capable of.
    pub fn best_pcie(&self) -> Option<Pcie> {
        link_of(&self.physical_function()?, "max")
    }

    /// The slowest link up to the root, and of equals the nearest. It is unknown unless the
    /// adapter's own is known, since a software device may sit on any bus.
    pub fn slowest_pcie(&self) -> Option<PcieHop> {
        let function = self.physical_function()?;
        let hop = |folder: &Path, bridge| {
            Some(PcieHop {
                bridge,
                current: link_of(folder, "current")?,
                best: link_of(folder, "max"),
            })
        };
        let bridges = function.ancestors().skip(1).filter_map(|folder| {
            hop(folder, Some(folder.file_name()?.to_string_lossy().into_owned()))
        });
        Some(bridges.fold(hop(&function, None)?, |slowest, next| {
            if next.current.gbps() < slowest.current.gbps() { next } else { slowest }
        }))
    }
}
