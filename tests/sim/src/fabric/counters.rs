//! Port counters: counted here, summed over a host's processes in the switch, shown in sysfs.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;

use super::switch::Switch;
use crate::config::{MAX_PORTS, Port, config};

macro_rules! counters {
    ($($variant:ident $file:literal,)* ; $($idle:literal,)*) => {
        #[derive(Clone, Copy)]
        pub(crate) enum Counter { $($variant),* }
        /// The files under a port's directory, with the names that mlx5 gives them.
        pub(crate) const COUNTER_FILES: &[&str] = &[$($file,)* $($idle,)*];
    };
}

counters! {
    BytesSent "counters/port_xmit_data",
    BytesReceived "counters/port_rcv_data",
    PacketsSent "counters/port_xmit_packets",
    PacketsReceived "counters/port_rcv_packets",
    LinkDowned "counters/link_downed",
    AckTimeout "hw_counters/local_ack_timeout_err",
    SequenceNak "hw_counters/packet_seq_err",
    OutOfSequence "hw_counters/out_of_sequence",
    RnrNak "hw_counters/rnr_nak_retry_err",
    OutOfBuffer "hw_counters/out_of_buffer",
    RetriesExceeded "hw_counters/req_transport_retries_exceeded",
    RnrRetriesExceeded "hw_counters/req_rnr_retries_exceeded",
    ;
    "counters/port_xmit_wait",
    "hw_counters/np_cnp_sent",
    "hw_counters/rp_cnp_handled",
}

struct PortCounters {
    id: u32,
    files: Vec<PathBuf>,
    unpublished: [u64; COUNTER_FILES.len()],
    has_moved: [bool; COUNTER_FILES.len()],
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
                let files = COUNTER_FILES.iter().map(|name| directory.join(name)).collect();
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
                let Ok(file) = File::options().write(true).open(&port.files[index]) else {
                    continue;
                };
                let unit = if index <= Counter::BytesReceived as usize { 4 } else { 1 };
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
