//! Finding the ports to probe, what a bug report needs to say of them, and a GID that works.

use std::collections::BTreeSet;
use std::fs;

use super::context::ProbeContext;
use super::finding::{Finding, Probed};
use super::options::Shared;
use super::trace::{self, StatusPage};
use super::wait::until;
use crate::host::{self, Port, diagnose};
use crate::os::{self, AbandonableThread};
use crate::record::Record;
use crate::supervise::{HangDetector, LONGEST_STEP};
use crate::text::{join, printable};
use crate::verbs::{Capacity, Gid, Op, QpSpec, Retries, Transport, Work};
use crate::{Failure, Result, cli};

/// A port as plain data, since only the child processes keep a device open.
pub(super) struct Target {
    pub(super) name: String,
    /// The GIDs to try, best first; never none.
    pub(super) gids: Result<Vec<Gid>>,
    pub(super) columns: Record,
    pub(super) description: String,
}

/// The active ports that were asked for. A provider can hang even here, so a thread looks.
pub(super) fn targets(shared: &Shared) -> Result<Vec<Target>> {
    let marker = trace::start(StatusPage::new()?.0, false);
    let (devices, gid_index) = (shared.devices.clone(), shared.gid_index);
    let search = AbandonableThread::spawn(move || {
        let describe = |port| Target::new(&port, gid_index);
        host::active_ports(&devices).map(|all| all.into_iter().map(describe).collect())
    })?;
    let mut detector = HangDetector::new();
    while !detector.has_stopped(marker, shared.timeout) {
        if let Some(found) = search.wait(LONGEST_STEP) {
            return found;
        }
    }
    let call = marker.current().unwrap_or_else(|| "the search".into());
    let cause = format!("{call} did not return in {:?}", shared.timeout);
    let advice = "see the kernel's log (dmesg), or name another device with -d";
    Err(Failure::could_not_start(cause).during("finding a device").remedy(advice))
}

impl Target {
    fn new(port: &Port, gid_index: Option<u32>) -> Self {
        let columns = Record::default()
            .with("device", port.to_string())
            .with("host", os::hostname())
            .with("kernel", kernel())
            .with("firmware", port.device.firmware.as_str());
        let description = format!(
            "{port}: {}, driver {}, firmware {}, MTU {}",
            port.attributes.link,
            port.driver().unwrap_or_else(|| "-".into()),
            columns.get("firmware"),
            port.attributes.mtu,
        );
        let description = printable(&description);
        Self { name: port.to_string(), gids: gids(port, gid_index), columns, description }
    }
}

fn gids(port: &Port, wanted: Option<u32>) -> Result<Vec<Gid>> {
    let mut gids: Vec<_> = port.addresses(false).into_iter().map(|address| address.gid).collect();
    gids.dedup();
    match wanted {
        _ if gids.is_empty() => Err(diagnose::no_gid(port)),
        None => Ok(gids),
        Some(index) => match gids.iter().find(|gid| gid.index == index) {
            Some(gid) => Ok(vec![gid.clone()]),
            None => Err(Failure::could_not_start(format!("-x {index}: {port} has no such GID"))
                .remedy(format!("use one of {}", join(&gids, ", ")))),
        },
    }
}

fn kernel() -> String {
    fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default().trim().to_owned()
}

/// The tool, the kernel and the libraries. rdma-core's version shows only in its files' names.
pub(super) fn versions() -> String {
    let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let files = maps.lines().filter_map(|line| line.rsplit('/').next());
    let libraries: BTreeSet<_> = files
        .filter(|file| file.starts_with("libibverbs") || file.starts_with("librdma"))
        .collect();
    let (tool, machine) = (cli::help::version(), std::env::consts::ARCH);
    format!("{}, Linux {} {machine}, {}", tool.trim(), kernel(), join(libraries, ", "))
}

/// Sees whether a write reaches memory. It polls no CQ, since polling is for the probes to judge.
pub(super) fn path(context: &ProbeContext) -> Probed {
    let (queue, memory) = (context.queue(1, None)?, context.memory(16)?);
    let capacity = Capacity { sends: 1, receives: 1, send_sges: 1, inline: 0 };
    let spec = QpSpec::new(&context.domain, Transport::SERVICE, capacity, &queue.cq);
    let pair = context.pair(&spec, &spec, Retries::default())?;
    memory.write(0, &[u8::MAX; 8]);
    let mut write = Work::new(0, Op::Write, memory.span(0, 8));
    write.remote = memory.remote(8);
    pair.near.post_send(&[write])?;
    if until(context.timeout, || Ok(memory.cpu_byte(8).get() != 0))? {
        return Ok(Finding::pass("a write arrived"));
    }
    let cause = format!("a write from the port to itself did not arrive in {:?}", context.timeout);
    let advice = "check the port's addresses (rdma-ports --gids), and that no firewall drops \
        UDP port 4791";
    Err(Failure::could_not_start(cause).remedy(advice).into())
}
