//! Port counters: counted here, summed over a host's processes in the switch, shown in sysfs.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;

use super::switch::Switch;
use crate::config::{Counter, MAX_PORTS, Port, config};

struct PortCounters {
    id: u32,
    /// Where each counter shows, if the driver has it, and in what unit.
    files: [Option<(PathBuf, u64)>; Counter::COUNT],
    unpublished: [u64; Counter::COUNT],
    has_moved: [bool; Counter::COUNT],
}

pub(crate) struct Counters {
    switch: &'static Switch,
    ports: Vec<PortCounters>,
    pub stale: bool,
}

impl Counters {
    pub(crate) fn new(switch: &'static Switch) -> Self {
        let mut ports = Vec::new();
        for device in &config().host.devices {
            for port in &device.ports {
                let directory = format!("class/infiniband/{}/ports/{}", device.name, port.number);
                let directory = config().sysfs.join(directory);
                let files = Counter::ALL.map(|counter| {
                    if let (Counter::LinkDowned, [wire, ..]) = (counter, port.wires()) {
                        let file = format!("class/net/{wire}/carrier_down_count");
                        return Some((config().sysfs.join(file), 1));
                    }
                    let name = device.counters.file(counter, port)?;
                    Some((directory.join(name), if name.ends_with("_data") { 4 } else { 1 }))
                });
                let (unpublished, has_moved) = Default::default();
                ports.push(PortCounters { id: port.id, files, unpublished, has_moved });
            }
        }
        Self { switch, ports, stale: false }
    }

    fn of(&mut self, port: &Port) -> &mut PortCounters {
        self.stale = true;
        &mut self.ports[(port.id % MAX_PORTS) as usize]
    }

    pub(crate) fn sent(&mut self, port: &Port, packets: u64, bytes: u64) {
        let counts = &mut self.of(port).unpublished;
        counts[Counter::PacketsSent as usize] += packets;
        counts[Counter::BytesSent as usize] += bytes;
    }

    pub(crate) fn received(&mut self, port: &Port, packets: u64, bytes: u64) {
        let counts = &mut self.of(port).unpublished;
        counts[Counter::PacketsReceived as usize] += packets;
        counts[Counter::BytesReceived as usize] += bytes;
    }

    /// Counts a mishap. The first of a kind shows at once, so that even a short run sees it.
    pub(crate) fn note(&mut self, port: &Port, counter: Counter) {
        let port = self.of(port);
        port.unpublished[counter as usize] += 1;
        if !std::mem::replace(&mut port.has_moved[counter as usize], true) {
            self.publish();
        }
    }

    /// Brings sysfs up to date. It does not allocate, since `_exit` may come from a signal handler.
    pub(crate) fn publish(&mut self) {
        self.stale = false;
        for port in &mut self.ports {
            for (index, count) in port.unpublished.iter_mut().enumerate().filter(|it| *it.1 > 0) {
                let total = self.switch.counter(port.id, index);
                total.fetch_add(std::mem::take(count), SeqCst);
                let Some((path, unit)) = &port.files[index] else { continue };
                let Ok(file) = File::options().write(true).open(path) else { continue };
                // Another process may write an older total after ours; it then repeats too.
                let mut shown = 0;
                while shown != total.load(SeqCst) {
                    shown = total.load(SeqCst);
                    overwrite(&file, shown / unit);
                }
            }
        }
    }
}

/// Replaces a file's number in one write, so that a reader never finds it empty.
fn overwrite(file: &File, value: u64) {
    let mut line = std::io::Cursor::new([0; 24]);
    let _ = writeln!(line, "{value}");
    let _ = file.write_at(&line.get_ref()[..line.position() as usize], 0);
}
