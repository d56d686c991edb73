//! `--check`: verdicts on what stops RDMA working or slows it.

use std::net::IpAddr;
use std::time::Duration;

use common::host::{self, Port, diagnose};
use common::record::Verdict::{self, Fail, Note, Pass, Skip};
use common::record::{Column, Record, Value};
use common::verbs::{Access, Domain, Link, Memory, PortState};
use common::{Failure, Result, Status, os, text};

use crate::list::{DEVICE, HOST};

pub(crate) const DEFAULTS: [&str; 4] = ["device", "probe", "verdict", "detail"];

pub(crate) const COLUMNS: [Column; 5] = [
    DEVICE,
    Column::text("probe", 0, "what was checked"),
    Column::text("verdict", 0, "PASS, FAIL, NOTE or SKIP"),
    Column::text("detail", 0, "what was found, and the remedy"),
    HOST,
];

/// A host that cannot register this much runs hardly any RDMA program.
const LEAST_LOCKED_MEMORY: u64 = 64 << 20;
const AMPLE_LOCKED_MEMORY: u64 = 1 << 30;
/// The headers of a RoCE v2 write over IPv4, and the room that the kernel leaves for any packet's.
const ROCE_HEADERS: u32 = 60;
const ROCE_HEADROOM: u32 = 96;

type Answer = (Verdict, String);
type Probe = fn(&Port) -> Answer;

const PROBES: [(&str, Probe); 7] = [
    ("node", |_| (Pass, "the device opens".into())),
    ("provider", |_| (Pass, "a provider library drives it".into())),
    ("memlock", memlock),
    ("state", state),
    ("gid", gid),
    ("mtu", mtu),
    ("pcie", pcie),
];

struct Finding {
    device: String,
    probe: &'static str,
    answer: Answer,
}

/// Checks the devices that are named, or else all that the kernel has.
pub(crate) fn all(names: &[String], timeout: Duration) -> Result<(Vec<Record>, Status)> {
    let mut names = if names.is_empty() { diagnose::kernel_devices() } else { names.to_vec() };
    if names.is_empty() {
        // A container may hide /sys/class, and libibverbs still find devices over netlink.
        let listed = || Ok(host::all_ports(&[])?.iter().map(Port::to_string).collect());
        names = diagnose::within(timeout, listed)?;
    }
    let mut findings: Vec<Finding> = Vec::new();
    for finding in names.iter().flat_map(|name| device(name, timeout)) {
        if !findings.iter().any(|old| (&old.device, old.probe) == (&finding.device, finding.probe))
        {
            findings.push(finding);
        }
    }
    let failed = findings.iter().any(|finding| finding.answer.0 == Fail);
    let record = |Finding { device, probe, answer: (verdict, detail) }| {
        let record = Record::default().with("host", os::hostname()).with("device", device);
        record.with("probe", probe).with("verdict", Value::text(verdict)).with("detail", detail)
    };
    Ok((findings.into_iter().map(record).collect(), if failed { Status::No } else { Status::Yes }))
}

fn device(name: &str, timeout: Duration) -> Vec<Finding> {
    let names = [name.to_owned()];
    let probed = diagnose::within(timeout, move || {
        let probe = |port: &Port| {
            PROBES.map(|(probe, run)| Finding {
                device: port.to_string(),
                probe,
                answer: run(port),
            })
        };
        Ok(host::all_ports(&names)?.iter().flat_map(probe).collect())
    });
    probed.unwrap_or_else(|failure| {
        let probe = diagnose::obstacle(name, &failure);
        vec![Finding { device: name.to_owned(), probe, answer: fail(failure) }]
    })
}

fn fail(failure: Failure) -> Answer {
    (Fail, failure.one_line())
}

/// CAP_IPC_LOCK lifts the limit with most drivers, so only registering shows whether it binds.
fn memlock(port: &Port) -> Answer {
    let limit = diagnose::locked_memory_limit();
    let low = limit.filter(|&limit| limit < LEAST_LOCKED_MEMORY);
    // A limit of just 64 MiB must pass, although the provider has pinned a few pages already.
    let tried = if low.is_some() { LEAST_LOCKED_MEMORY } else { LEAST_LOCKED_MEMORY / 64 };
    let register = |domain| Memory::new(&domain, tried as usize, Access::LOCAL_WRITE);
    let stated =
        format!("the locked-memory limit is {}", limit.map_or("unlimited".into(), text::bytes));
    match (Domain::new(&port.device).and_then(register), low) {
        (Err(error), Some(low)) => fail(diagnose::locked_memory(low, tried).evidence(error)),
        (Err(error), None) => fail(Failure::from(error).during("registering memory")),
        (Ok(_), Some(_)) => (Pass, format!("{stated}, but does not bind this user")),
        _ if limit.is_some_and(|limit| limit < AMPLE_LOCKED_MEMORY) => {
            (Note, format!("{stated}, which a large job may exceed; raise it (ulimit -l)"))
        }
        _ => (Pass, stated),
    }
}

fn state(port: &Port) -> Answer {
    match (port.attributes.state, port.attributes.gbps) {
        (PortState::Active, Some(gbps)) => (Pass, format!("active at {gbps} Gb/s")),
        (PortState::Active, None) => (Pass, "active".into()),
        _ => fail(diagnose::why_inactive(port)),
    }
}

fn gid(port: &Port) -> Answer {
    let link_local = |ip| matches!(ip, IpAddr::V6(v6) if v6.is_unicast_link_local());
    match (port.attributes.link, port.best_gid(), port.cm_address()) {
        (Link::Iwarp, _, Some(socket)) => (Pass, format!("reached at {}", socket.ip())),
        (Link::Iwarp, ..) | (_, None, _) => fail(diagnose::no_gid(port)),
        (Link::Roce, Some(gid), _) if link_local(gid.ip()) => {
            (Note, format!("only {gid}, which no router forwards; give the netdev an IP address"))
        }
        (_, Some(gid), _) => (Pass, gid.to_string()),
    }
}

fn mtu(port: &Port) -> Answer {
    let (mtu, most) = (port.attributes.mtu, port.attributes.max_mtu);
    let short = format!("the port's MTU is {mtu}, and could be {most}");
    match (port.attributes.link, port.netdev().zip(port.netdev_mtu())) {
        _ if port.attributes.state != PortState::Active => (Skip, "the port is not active".into()),
        (Link::Iwarp, _) => (Skip, "iWARP leaves the packet size to TCP".into()),
        (Link::InfiniBand, _) if mtu < most => (Note, format!("{short}; see the switch's setting")),
        (Link::InfiniBand, _) => (Pass, format!("the port's MTU is {mtu}")),
        (Link::Roce, None) => (Skip, "the netdev's MTU is unknown".into()),
        (Link::Roce, Some((netdev, frame))) => {
            let raise = |mtu| format!("ip link set {netdev} mtu {}", mtu + ROCE_HEADROOM);
            let has = format!("{netdev} has MTU {frame}");
            if frame < mtu + ROCE_HEADERS {
                (
                    Fail,
                    format!("{has}, too small for the port's {mtu}-byte packets; {}", raise(mtu)),
                )
            } else if mtu < most {
                (Note, format!("{short}; {has}; if the switches allow it, {}", raise(most)))
            } else {
                (Pass, format!("the port's MTU is {mtu}; {has}"))
            }
        }
    }
}

fn pcie(port: &Port) -> Answer {
    let Some(link) = port.pcie() else { return (Skip, "no PCIe link is visible".into()) };
    let better = port.best_pcie().filter(|best| best.gbps() > link.gbps());
    match (diagnose::slow_pcie(port), better) {
        (Some(slow), Some(best)) => {
            (Fail, format!("{slow}; the device can do {best}: reseat it, or use a better slot"))
        }
        (Some(slow), None) => (Note, slow),
        (None, Some(best)) => {
            (Note, format!("{link}, enough for this port; the device can do {best}"))
        }
        (None, None) => (Pass, link.to_string()),
    }
}
