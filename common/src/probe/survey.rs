//! Finding the ports to probe, what a bug report needs to say of them, and a GID that works.

use std::cmp::Reverse;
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
use crate::verbs::{Capacity, Gid, Op, Qp, QpSpec, Retries, Transport, UD_HEADER, Work};
use crate::{Failure, Result, cli};

/// A port as plain data, since only the child processes keep a device open.
pub(super) struct Target {
    pub(super) name: String,
    /// The GIDs to try, best first; never none.
    pub(super) gids: Result<Vec<Gid>>,
    /// The port of `--peer-dev`, and its GIDs, best first.
    peer: Option<(String, Vec<Gid>)>,
    pub(super) has_srd: bool,
    pub(super) columns: Record,
    pub(super) description: String,
}

/// The active ports that were asked for. A provider can hang even here, so a thread looks.
pub(super) fn targets(shared: &Shared) -> Result<Vec<Target>> {
    let marker = trace::start(StatusPage::new()?.0, false);
    let (devices, peer, gid_index) =
        (shared.devices.clone(), shared.peer.clone(), shared.gid_index);
    let search = AbandonableThread::spawn(move || find(&devices, peer, gid_index))?;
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

fn find(devices: &[String], peer: Option<String>, gid_index: Option<u32>) -> Result<Vec<Target>> {
    let mut ports = host::active_ports(devices)?;
    let peer = peer.map(|name| peer_port(&name)).transpose()?;
    if let (Some(peer), []) = (&peer, devices) {
        let link = peer.attributes.link_kind;
        ports.retain(|port| {
            port.attributes.link_kind == link && port.to_string() != peer.to_string()
        });
        if ports.is_empty() {
            let cause = format!("--peer-dev {peer}: there is no other active {link} port");
            return Err(Failure::could_not_start(cause).remedy("leave out --peer-dev"));
        }
    }
    ports.iter().map(|port| Target::new(port, peer.as_ref(), gid_index)).collect()
}

fn peer_port(name: &str) -> Result<Port> {
    let mut ports = host::active_ports(&[name.to_owned()])?;
    if ports.len() > 1 {
        let cause = format!("--peer-dev {name} has {} active ports", ports.len());
        return Err(Failure::usage(cause).remedy(format!("use one of {}", join(&ports, ", "))));
    }
    Ok(ports.swap_remove(0))
}

/// The name and the GIDs of a peer that `port` could reach.
fn peer_of(port: &Port, peer: &Port) -> Result<(String, Vec<Gid>)> {
    let (link, peer_link) = (port.attributes.link_kind, peer.attributes.link_kind);
    if link != peer_link {
        let cause = format!("--peer-dev {peer} is {peer_link}, but {port} is {link}");
        return Err(Failure::could_not_start(cause).remedy("name two ports of one kind"));
    }
    Ok((peer.to_string(), gids(peer, None)?))
}

impl Target {
    /// The peer's port, and its GID that is most like `gid`: of its type, and in its subnet.
    pub(super) fn peer_for(&self, gid: &Gid) -> Option<(String, u32)> {
        let (name, gids) = self.peer.as_ref()?;
        let difference = |other: &&Gid| {
            let alike = (other.address.to_bits() ^ gid.address.to_bits()).leading_zeros();
            (other.kind != gid.kind, other.is_foreign, Reverse(alike))
        };
        Some((name.clone(), gids.iter().min_by_key(difference)?.index))
    }

    fn new(port: &Port, peer: Option<&Port>, gid_index: Option<u32>) -> Result<Self> {
        let columns = Record::default()
            .with("device", port.to_string())
            .with("peer_device", peer.unwrap_or(port).to_string())
            .with("host", os::hostname())
            .with("kernel", kernel())
            .with("firmware", port.device.firmware.as_str());
        let description = format!(
            "{port}: {}, driver {}, firmware {}, MTU {}",
            port.attributes.link_kind,
            port.driver().unwrap_or_else(|| "-".into()),
            columns.get("firmware"),
            port.attributes.mtu,
        );
        let description = printable(&description);
        let peer = peer.map(|peer| peer_of(port, peer)).transpose()?;
        Ok(Self {
            has_srd: port.device.is_efa(),
            name: port.to_string(),
            gids: gids(port, gid_index),
            peer,
            columns,
            description,
        })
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

/// Sees whether a write, or without RC a datagram, reaches memory. It polls no CQ, since polling is
/// for the probes to judge.
pub(super) fn path(context: &ProbeContext) -> Probed {
    let far = context.far();
    let (queue, far_queue) = (context.queue(1, None)?, far.queue(1, None)?);
    let (source, target) = (context.memory(8)?, far.memory(UD_HEADER as usize + 8)?);
    let capacity = Capacity { sends: 1, receives: 1, send_sges: 1, inline: 0 };
    let specs = |transport| {
        [(context, &queue), (far, &far_queue)]
            .map(|(end, queue)| QpSpec::new(&end.domain, transport, capacity, &queue.cq))
    };
    let is_declined = |spec: &QpSpec| Qp::new(spec).is_err_and(|error| error.declines_feature());
    let has_rc = !specs(Transport::Rc).iter().any(is_declined);
    let (transport, op) =
        if has_rc { (Transport::Rc, Op::Write) } else { (Transport::Ud, Op::Send) };
    let [near_spec, far_spec] = specs(transport);
    let pair = context.pair(&near_spec, &far_spec, Retries::default())?;
    if !has_rc {
        pair.far.post_receive(&[(0, target.span(0, UD_HEADER + 8))])?;
    }
    source.write(0, &[u8::MAX; 8]);
    let mut work = Work::new(0, op, source.span(0, 8));
    (work.remote, work.datagram) = (target.remote(UD_HEADER as usize), pair.datagram());
    pair.near.post_send(&[work])?;
    if until(context.timeout, || Ok(target.cpu_byte(UD_HEADER as usize).get() != 0))? {
        return Ok(Finding::pass("a message arrived"));
    }
    let to = if context.has_peer() { far.port.to_string() } else { "itself".into() };
    let cause = format!("a {op} from the port to {to} did not arrive in {:?}", context.timeout);
    let advice = "check the port's addresses (rdma-ports --gids), and that no firewall drops \
        UDP port 4791";
    Err(Failure::could_not_start(cause).remedy(advice).into())
}
