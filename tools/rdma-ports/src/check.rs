//! `--check`: verdicts on what stops RDMA working or slows it.
//!
//! Each device is checked on a thread of its own, so a driver that hangs costs only its own verdicts.
//! A FAIL is for what the user of this host can mend. A pod is not failed for its host's devices.

use std::net::IpAddr;
use std::time::Duration;

use common::host::{self, Port, diagnose};
use common::record::Verdict::{self, Fail, Note, Pass, Skip};
use common::record::{Column, Record, Value};
use common::verbs::{Access, Domain, LinkKind, Memory, PortState};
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

const GPU_IS_SLOW: &str = "raise --timeout if the GPUs are slow to start, or see dmesg";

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
    let are_named = !names.is_empty();
    let mut names = if names.is_empty() { diagnose::kernel_devices() } else { names.to_vec() };
    if names.is_empty() {
        // A container may hide /sys/class, and libibverbs still find devices over netlink.
        let listed = || Ok(host::all_ports(&[])?.iter().map(Port::to_string).collect());
        names = diagnose::within(timeout, listed)?;
    }
    let mut findings: Vec<Finding> = Vec::new();
    let check = |name: &String| {
        let mut found = device(name, timeout);
        // A device that could not be probed at all has one finding.
        if found.len() > 1 && host::gpu::is_any_on_the_bus() {
            found.extend(towards_gpus(name, timeout));
        }
        found
    };
    for finding in names.iter().flat_map(check) {
        if !findings.iter().any(|old| (&old.device, old.probe) == (&finding.device, finding.probe))
        {
            findings.push(finding);
        }
    }
    let any_opens = findings.iter().any(|it| it.probe == "node" && it.answer.0 == Pass);
    for finding in findings.iter_mut().filter(|_| any_opens && !are_named) {
        if diagnose::is_out_of_reach(&finding.device) {
            let detail =
                "it has no device node here, as another pod's or a management device has none";
            finding.answer = (Note, detail.into());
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

/// A GPU's driver has a timeout of its own, so that its hang is not blamed on the adapter's.
fn towards_gpus(name: &str, timeout: Duration) -> Vec<Finding> {
    let names = [name.to_owned()];
    let probed = diagnose::within(timeout, move || {
        let mut findings = Vec::new();
        for port in host::all_ports(&names)? {
            for (probe, answer) in host::gpu::verdicts(&port) {
                findings.push(Finding { device: port.to_string(), probe, answer });
            }
        }
        Ok(findings)
    });
    probed.unwrap_or_else(|failure| {
        let failure = failure.during("registering GPU memory").remedy(GPU_IS_SLOW);
        vec![Finding { device: name.to_owned(), probe: "gpu-memory", answer: fail(failure) }]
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
    if let Some(broken) =
        diagnose::broken_bond(port).filter(|_| port.attributes.state == PortState::Active)
    {
        return (Fail, format!("{broken}; check the cable and the switch"));
    }
    match (port.attributes.state, port.attributes.gbps) {
        (PortState::Active, Some(gbps)) => (Pass, format!("active at {gbps} Gb/s")),
        (PortState::Active, None) => (Pass, "active".into()),
        _ => fail(diagnose::why_inactive(port)),
    }
}

fn gid(port: &Port) -> Answer {
    let link_local = |ip| matches!(ip, IpAddr::V6(v6) if v6.is_unicast_link_local());
    match (port.attributes.link_kind, port.best_gid(), port.cm_address()) {
        (LinkKind::Iwarp, _, Some(socket)) => (Pass, format!("reached at {}", socket.ip())),
        (LinkKind::Iwarp, ..) | (_, None, _) => fail(diagnose::no_gid(port)),
        (_, Some(gid), _) if gid.is_foreign => {
            (Note, format!("only GIDs of other network namespaces, such as {gid}"))
        }
        (LinkKind::Roce, Some(gid), _) if link_local(gid.ip()) => {
            (Note, format!("only {gid}, which no router forwards; give the netdev an IP address"))
        }
        (LinkKind::Efa, Some(gid), _) => {
            (Pass, format!("{gid}; the security group cannot be seen from here"))
        }
        (_, Some(gid), _) => (Pass, gid.to_string()),
    }
}

fn mtu(port: &Port) -> Answer {
    let (mtu, most) = (port.attributes.mtu, port.attributes.max_mtu);
    let short = format!("the port's MTU is {mtu}, and could be {most}");
    match (port.attributes.link_kind, port.limiting_netdev()) {
        _ if port.attributes.state != PortState::Active => (Skip, "the port is not active".into()),
        (LinkKind::Iwarp, _) => (Skip, "iWARP leaves the packet size to TCP".into()),
        (LinkKind::Efa, _) => (Skip, "EFA sets its own packet size".into()),
        (LinkKind::InfiniBand, _) if mtu < most => {
            (Note, format!("{short}; see the switch's setting"))
        }
        (LinkKind::InfiniBand, _) => (Pass, format!("the port's MTU is {mtu}")),
        (LinkKind::Roce, None) => {
            (Skip, format!("the port's MTU is {mtu}; the netdev that sets it is not visible here"))
        }
        (LinkKind::Roce, Some((netdev, frame))) => {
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
    let Some(hop) = port.slowest_pcie() else { return (Skip, "no PCIe link is visible".into()) };
    let better = hop.best.filter(|best| best.gbps() > hop.current.gbps());
    let (link, part) = match hop.bridge {
        Some(bridge) => (format!("{} at bridge {bridge}", hop.current), "bridge"),
        None => (hop.current.to_string(), "device"),
    };
    match (diagnose::slow_pcie(port), better) {
        (Some(slow), Some(best)) => {
            (Fail, format!("{slow}; the {part} can do {best}: reseat it, or use a better slot"))
        }
        (Some(slow), None) => (Note, slow),
        (None, Some(best)) => {
            (Note, format!("{link}, enough for this port; the {part} can do {best}"))
        }
        (None, None) => (Pass, link),
    }
}
