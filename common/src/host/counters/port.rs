//! A port as sysfs alone shows it, and the reading of its counters.
//!
//! Most counters cost the firmware a command each, so only those of the wanted columns are read.

use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::names::{GROUPS, Group, Place, Scope};
use super::reading::Reading;
use crate::host::netdev;
use crate::host::sysfs::{entries, read};
use crate::{os, verbs};

#[derive(Clone)]
pub struct CountedPort {
    device: PathBuf,
    number: u32,
}

/// Always written with its number, as `mlx5_0:1`.
impl fmt::Display for CountedPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}:{}",
            self.device.file_name().unwrap_or_default().to_string_lossy(),
            self.number
        )
    }
}

impl CountedPort {
    pub(super) fn new(device: &Path, number: u32) -> Self {
        Self { device: device.into(), number }
    }

    /// The ports that the kernel has now, whether or not this process may open their devices.
    pub fn all() -> Vec<Self> {
        let (class, mut ports) = (verbs::sysfs_root().join("class/infiniband"), Vec::new());
        for device in entries(&class).into_iter().map(|name| class.join(name)) {
            let numbers = entries(&device.join("ports")).into_iter().flat_map(|name| name.parse());
            ports.extend(numbers.map(|number| Self::new(&device, number)));
        }
        ports
    }

    fn folder(&self) -> PathBuf {
        self.device.join(format!("ports/{}", self.number))
    }

    fn file(&self, name: &str) -> Option<String> {
        read(&self.folder().join(name))
    }

    fn is_ethernet(&self) -> bool {
        self.file("link_layer").as_deref() == Some("Ethernet")
    }

    /// `active`, `armed`, `init` or `down`, from such as `4: ACTIVE`.
    pub fn state(&self) -> Option<String> {
        Some(self.file("state")?.rsplit(' ').next()?.to_lowercase())
    }

    pub fn firmware(&self) -> Option<String> {
        read(&self.device.join("fw_ver"))
    }

    /// The link's data rate, after line coding.
    pub fn gbps(&self) -> Option<f64> {
        let is_ethernet = self.is_ethernet();
        if let Some(gbps) = self.netdev().filter(|_| is_ethernet).and_then(|it| netdev::gbps(&it)) {
            return Some(gbps);
        }
        // As in `56 Gb/sec (4X FDR)`. Older kernels leave SDR unnamed.
        let rate = self.file("rate")?;
        let share = match rate.trim_end_matches(')').rsplit(' ').next()? {
            _ if is_ethernet => 1.0,
            "FDR" => 13.64 / 14.0,
            "SDR" | "DDR" | "QDR" => 0.8,
            lanes if lanes.starts_with('(') => 0.8,
            _ => 1.0,
        };
        Some(rate.split(' ').next()?.parse::<f64>().ok()? * share).filter(|&gbps| gbps > 0.0)
    }

    /// The port's interface in this namespace, which may be a bond.
    fn netdev(&self) -> Option<String> {
        let own = self.device.join("device/net");
        // A GID may name an interface of another namespace, which has a namesake here.
        let is_on_this_device = |name: &String| {
            let wires = netdev::physical_under(name);
            wires.iter().any(|wire| !own.exists() || own.join(wire).exists())
        };
        self.file("gid_attrs/ndevs/0").filter(is_on_this_device).or_else(|| {
            let port = self.number.checked_sub(1)?.to_string();
            let is_own =
                |name: &String| read(&own.join(name).join("dev_port")) == Some(port.clone());
            entries(&own).into_iter().find(is_own)
        })
    }

    /// Whether `name` is this port's, its device's, or that of an interface on it.
    pub fn is_called(&self, name: &str) -> bool {
        let own = self.to_string();
        if own == name || own.rsplit_once(':').is_some_and(|(device, _)| device == name) {
            return true;
        }
        let Some(netdev) = self.netdev() else { return false };
        let wires = netdev::physical_under(&netdev);
        netdev == name || netdev::physical_under(name).iter().any(|wire| wires.contains(wire))
    }

    /// Reads the counters of these columns.
    pub fn read(&self, columns: &[&str]) -> Reading {
        self.read_some(Some(columns))
    }

    /// Reads every counter, also those that are in no column.
    pub fn read_all(&self) -> Reading {
        self.read_some(None)
    }

    fn read_some(&self, columns: Option<&[&str]>) -> Reading {
        let (folder, is_ethernet) = (self.folder(), self.is_ethernet());
        let netdev = if is_ethernet { self.netdev() } else { None };
        let wires = netdev.map(|name| netdev::physical_under(&name)).unwrap_or_default();
        let is_iwarp = read(&self.device.join("node_type")).is_some_and(|it| it.ends_with("RNIC"));
        let is_wanted = |group: &&Group| {
            let applies = match group.scope {
                Scope::Any | Scope::WithoutDriverCounter => true,
                Scope::InfiniBand => !is_ethernet,
                Scope::Iwarp => is_iwarp,
                Scope::WithoutInterface => wires.is_empty(),
            };
            applies && columns.is_none_or(|columns| columns.contains(&group.column))
        };
        let mut reader = Reader {
            groups: GROUPS.iter().filter(is_wanted).collect(),
            takes_all: columns.is_none(),
            reading: Reading::new(folder.metadata().ok().map(|it| it.ino())),
        };
        reader.reading.hides_its_wire = is_ethernet && wires.is_empty();
        for (place, source) in [(Place::Driver, "hw_counters"), (Place::Standard, "counters")] {
            let folder = folder.join(source);
            // `lifespan` is a setting: the milliseconds for which the kernel keeps a reading.
            for name in entries(&folder).into_iter().filter(|name| name != "lifespan") {
                reader.add(place, source, &name, || number(&folder.join(&name)));
            }
        }
        for wire in &wires {
            reader.add_interface(wire);
        }
        reader.reading
    }
}

/// Some kernels write `N/A (no PMA)` where others refuse the read.
fn number(path: &Path) -> Option<u64> {
    read(path)?.parse().ok()
}

struct Reader {
    groups: Vec<&'static Group>,
    takes_all: bool,
    reading: Reading,
}

impl Reader {
    fn add(&mut self, place: Place, source: &str, name: &str, read: impl Fn() -> Option<u64>) {
        let group = self.groups.iter().find(|group| group.place == place && group.has(name));
        let group = group.filter(|group| {
            group.scope != Scope::WithoutDriverCounter || !self.reading.has(group.column)
        });
        if group.is_some() || self.takes_all {
            self.reading.add(source, name, group.copied(), read());
        }
    }

    fn add_interface(&mut self, wire: &str) {
        // These come first. mlx5 refreshes its rx_errors for them, and otherwise only after a read.
        if self.groups.iter().any(|group| group.place == Place::Ethtool) {
            self.add_ethtool_statistics(wire);
        }
        let in_sysfs = GROUPS.iter().filter(|group| group.place == Place::Interface);
        for name in in_sysfs.flat_map(Group::names) {
            self.add(Place::Interface, wire, name, || number(&netdev::folder(wire).join(name)));
        }
    }

    fn add_ethtool_statistics(&mut self, wire: &str) {
        match os::ethtool_statistics(wire) {
            Ok(statistics) => {
                for (name, value) in statistics {
                    self.add(Place::Ethtool, wire, &name, || Some(value));
                }
            }
            // A driver without these statistics has none of their counters.
            Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => {}
            // Without them, the other counters of a column must not pass for its whole sum.
            Err(_) => {
                for &group in self.groups.iter().filter(|group| group.place == Place::Ethtool) {
                    let name = format!("ethtool's statistics of {}", group.column);
                    self.reading.add(wire, &name, Some(group), None);
                }
            }
        }
    }
}
