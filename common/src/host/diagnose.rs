//! Turning a refusal from verbs into its cause and its remedy.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::{Port, entries, read};
use crate::failure::Parts;
use crate::mailbox::answer_within;
use crate::text::{bytes, join};
use crate::verbs::{self, Access, Capacity, Channel, Cq, Device, Domain, Listed, Memory};
use crate::verbs::{Link, PortState, Qp, QpSpec, Srq, Transport};
use crate::{Failure, Result, os};

const MAKE_SOFT_ROCE: &str = "load the adapter's driver, or make a Soft-RoCE device, as root:\n\
    modprobe rdma_rxe &&\n\
    rdma link add rxe0 type rxe netdev eth0    (with your own interface for eth0)";

const OPENING: &str = "opening";
const NO_ACTIVE_PORT: &str = "no active port: ";

const RAISE_MEMLOCK: &str = "run 'ulimit -l unlimited' first; for that, put '* - memlock unlimited' in\n\
    /etc/security/limits.conf, LimitMEMLOCK=infinity in a systemd unit,\n\
    or --ulimit memlock=-1 on a container";

impl From<verbs::Error> for Failure {
    fn from(error: verbs::Error) -> Self {
        let failure = Failure::could_not_start(error);
        match (error.errno, locked_memory_limit()) {
            // Adapters pin their rings too, so making any queue can hit the limit.
            (libc::ENOMEM | libc::EPERM, Some(limit)) if error.verb.starts_with("ibv_create") => {
                failure
                    .evidence(format!("the locked-memory limit is {}", bytes(limit)))
                    .remedy(RAISE_MEMLOCK)
            }
            (libc::EMFILE | libc::ENFILE, _) => {
                failure.remedy("raise the open-file limit (ulimit -n)")
            }
            (libc::EOPNOTSUPP | libc::ENOSYS, _) => {
                failure.remedy("use a device that supports this")
            }
            _ => failure.remedy("see the kernel's log (dmesg) for the driver's reason"),
        }
    }
}

/// The limit in bytes on registered memory; `None` if there is none.
pub fn locked_memory_limit() -> Option<u64> {
    os::locked_memory_limit()
}

/// Why `need` bytes cannot be registered under `limit`.
pub fn locked_memory(limit: u64, need: u64) -> Failure {
    let (limit, need) = (bytes(limit), bytes(need));
    Failure::could_not_start(format!("the locked-memory limit is {limit}, and {need} is needed"))
        .remedy(RAISE_MEMLOCK)
}

/// The devices that the kernel has, whether or not libibverbs can use them.
pub fn kernel_devices() -> Vec<String> {
    entries(&verbs::sysfs_root().join("class/infiniband"))
}

/// The name of a device's node in /dev/infiniband, which need not exist.
fn node_of(device: &str) -> Option<String> {
    let nodes = verbs::sysfs_root().join("class/infiniband_verbs");
    let is_own = |node: &String| read(&nodes.join(node).join("ibdev")).as_deref() == Some(device);
    entries(&nodes).into_iter().find(is_own)
}

/// Why libibverbs does not list a device that the kernel has.
pub fn unusable(device: &str) -> Failure {
    let Some(node) = node_of(device) else {
        let cause =
            format!("{device} is in sysfs, but the kernel offers no verbs interface for it");
        return Failure::could_not_start(cause).remedy("as root: modprobe ib_uverbs");
    };
    if !Path::new("/dev/infiniband").join(&node).exists() {
        return no_node(device, &node);
    }
    Failure::could_not_start(format!("{device} is in sysfs, but no provider library claims it"))
        .evidence(format!("its node /dev/infiniband/{node} exists"))
        .remedy("install the providers (Debian: ibverbs-providers; Fedora: libibverbs)")
}

fn no_node(device: &str, node: &str) -> Failure {
    Failure::could_not_start(format!("{device} is in sysfs, but /dev/infiniband/{node} is missing"))
        .remedy(
            "in a container, pass the nodes in (--device /dev/infiniband), and install the\n\
             provider library there (Debian: ibverbs-providers); on a host, check udev",
        )
}

pub(super) fn no_devices(error: Option<verbs::Error>) -> Failure {
    let failure = match (kernel_devices().first(), error) {
        (_, Some(error)) if error.errno != libc::ENOSYS => error.into(),
        (Some(device), _) => unusable(device),
        (None, Some(error)) => {
            Failure::could_not_start("no RDMA device: the kernel has no RDMA support loaded")
                .evidence(error)
                .remedy(MAKE_SOFT_ROCE)
        }
        (None, None) => {
            Failure::could_not_start("this host has no RDMA device").remedy(MAKE_SOFT_ROCE)
        }
    };
    failure.during("finding a device")
}

pub(super) fn cannot_open(device: &Listed, error: verbs::Error) -> Failure {
    let (name, node) = (device.name(), device.node());
    let failure = match error.errno {
        libc::ENOENT => no_node(&name, &node).evidence(error),
        libc::EACCES | libc::EPERM => Failure::could_not_start(error)
            .remedy(format!("give this user, or this container, access to /dev/infiniband/{node}")),
        _ => error.into(),
    };
    failure.during(format_args!("{OPENING} {name}"))
}

pub(super) fn unknown_device(name: &str, ports: &[Port]) -> Failure {
    if kernel_devices().iter().any(|device| device == name) {
        return unusable(name).during("finding a device");
    }
    let describe = |port: &Port| match port.netdev() {
        Some(netdev) => format!("{port} ({netdev}, {})", port.attributes.state),
        None => format!("{port} ({})", port.attributes.state),
    };
    Failure::could_not_start(format!("no RDMA device or netdev is called '{name}'"))
        .during("finding a device")
        .remedy(format!("use one of {}", join(ports.iter().map(describe), ", ")))
}

/// Why none of `ports` is active.
pub fn inactive(ports: &[Port]) -> Failure {
    let waiting = |port: &Port| {
        port.attributes.link == Link::InfiniBand && port.attributes.state != PortState::Down
    };
    let describe = |port: &Port| match port.attributes.state {
        state if waiting(port) => {
            format!("{port} has a link but no subnet manager (state {state})")
        }
        state => format!("{port} is {state}"),
    };
    let remedy = if ports.iter().any(waiting) {
        "start a subnet manager (opensm) on one host, or enable the switch's"
    } else {
        "check the cable and the switch; on Ethernet, bring the interface up (ip link set NAME up)"
    };
    let cause = format!("{NO_ACTIVE_PORT}{}", join(ports.iter().map(describe), ", "));
    Failure::could_not_start(cause).during("finding a port").remedy(remedy)
}

/// Why one port, among others that may be active, is not.
pub fn why_inactive(port: &Port) -> Failure {
    let Parts { cause, remedy, .. } = inactive(std::slice::from_ref(port)).into_parts();
    Failure::could_not_start(cause.trim_start_matches(NO_ACTIVE_PORT)).remedy(remedy)
}

/// What is in the way of a device or port that gave `failure`: whether it is `present`, its
/// `node`, or its `provider`.
pub fn obstacle(name: &str, failure: &Failure) -> &'static str {
    let device = name.split(':').next().unwrap_or(name);
    let folder = verbs::sysfs_root().join("class/infiniband").join(name.replace(':', "/ports/"));
    let has_node =
        node_of(device).is_some_and(|node| Path::new("/dev/infiniband").join(node).exists());
    match folder.exists() {
        false => "present",
        true if has_node && !failure.step.starts_with(OPENING) => "provider",
        true => "node",
    }
}

/// Runs `work` on a thread of its own, which is abandoned if a driver holds it beyond `timeout`.
pub fn within<T: Send + 'static>(
    timeout: Duration,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let answer = answer_within(timeout, work)
        .map_err(|error| Failure::could_not_start(error).during("starting a thread"))?;
    answer.unwrap_or_else(|| {
        Err(Failure::could_not_start(format!("the driver did not answer in {timeout:?}"))
            .remedy("see the kernel's log (dmesg); the adapter may need a reset"))
    })
}

/// Why a port has no address to use.
pub fn no_gid(port: &Port) -> Failure {
    Failure::could_not_start(format!("{port} has no usable GID"))
        .remedy("give its network interface an IP address (ip address add)")
}

/// A warning, if the PCIe link cannot carry what the port can.
pub fn slow_pcie(port: &Port) -> Option<String> {
    let (link, gbps) = (port.pcie()?, port.attributes.gbps?);
    let carried = link.gbps();
    (carried < gbps).then(|| {
        format!("the PCIe link of {port} ({link}) carries {carried:.0} Gb/s, less than the port's {gbps}")
    })
}

/// Registers memory, or says why not. `need` is all that the program will register.
pub(crate) fn register(
    domain: &Arc<Domain>,
    len: usize,
    access: Access,
    huge: bool,
    need: u64,
) -> Result<Arc<Memory>> {
    Memory::on_pages(domain, len, access, huge).map_err(|error| {
        let failure = match (error.verb, error.errno, locked_memory_limit()) {
            ("mmap", ..) if huge => {
                let pages = need.div_ceil(Memory::HUGE_PAGE as u64);
                Failure::could_not_start("--use-hugepages: there are too few free 2 MiB pages")
                    .evidence(error)
                    .remedy(format!("as root, reserve {pages} more (sysctl vm.nr_hugepages)"))
            }
            ("mmap", ..) => Failure::could_not_start(error).remedy("use smaller buffers"),
            (_, libc::ENOMEM | libc::EPERM, Some(limit)) => {
                locked_memory(limit, need).evidence(error)
            }
            _ => error.into(),
        };
        failure.during(format_args!("registering {}", bytes(len as u64)))
    })
}

/// The largest value from `floor` to below `refused` that `works`, if `floor` does.
pub fn largest(floor: u32, mut refused: u32, mut works: impl FnMut(u32) -> bool) -> Option<u32> {
    if floor >= refused || !works(floor) {
        return None;
    }
    let mut good = floor;
    while refused - good > 1 {
        let middle = good + (refused - good) / 2;
        *(if works(middle) { &mut good } else { &mut refused }) = middle;
    }
    Some(good)
}

/// A refusal that `attribute` explains, unless asking again works, which shows it to be chance.
fn over_limit(
    error: verbs::Error,
    attribute: &str,
    asked: u32,
    limit: u32,
    option: &str,
) -> Failure {
    let cause = format!("the device refuses {attribute} {asked}; its limit here is {limit}");
    let remedy = format!("use {option} {limit} or less");
    match Failure::from(error) {
        pinned if !pinned.evidence.is_empty() => {
            pinned.edited(|it| it.cause = cause).evidence(error)
        }
        _ => Failure::could_not_start(cause).evidence(error).remedy(remedy),
    }
}

fn explain_depth<T>(
    depth: u32,
    (attribute, option): (&str, &str),
    make: impl Fn(u32) -> verbs::Result<T>,
) -> Result<T> {
    make(depth).map_err(|error| {
        let limit = make(depth).err().and_then(|_| largest(1, depth, |depth| make(depth).is_ok()));
        limit.map_or_else(
            || error.into(),
            |limit| over_limit(error, attribute, depth, limit, option),
        )
    })
}

pub(crate) fn make_cq(
    device: &Arc<Device>,
    depth: u32,
    channel: Option<&Arc<Channel>>,
) -> Result<Arc<Cq>> {
    let names = ("cqe", "smaller queues, so that -t plus -r, times -q, is");
    let made = explain_depth(depth, names, |depth| Cq::new(device, depth, channel));
    made.map_err(|failure| failure.during("making a completion queue"))
}

pub(crate) fn make_srq(domain: &Arc<Domain>, depth: u32) -> Result<Arc<Srq>> {
    let made = explain_depth(depth, ("max_wr", "-r"), |depth| Srq::new(domain, depth));
    made.map_err(|failure| failure.during("making a shared receive queue"))
}

type Field = fn(&mut Capacity) -> &mut u32;

/// Each attribute that may be at fault: its name, its option, its least value and its field.
const QP_ATTRIBUTES: [(&str, &str, u32, Field); 3] = [
    ("max_inline_data", "-I", 0, |capacity| &mut capacity.inline),
    ("max_send_wr", "-t", 1, |capacity| &mut capacity.sends),
    ("max_recv_wr", "-r", 1, |capacity| &mut capacity.receives),
];

/// Makes a queue pair, or finds the attribute at fault by varying one at a time.
pub(crate) fn make_qp(spec: &QpSpec) -> Result<Qp> {
    Qp::new(spec).map_err(|error| explain_qp(spec, error).during("making a queue pair"))
}

fn explain_qp(spec: &QpSpec, error: verbs::Error) -> Failure {
    let works = |capacity| Qp::new(&QpSpec { capacity, ..spec.clone() }).is_ok();
    if works(spec.capacity) {
        return error.into();
    }
    let mut least = spec.capacity;
    QP_ATTRIBUTES.iter().for_each(|(_, _, floor, field)| {
        let value = field(&mut least);
        *value = (*value).min(*floor);
    });
    // From the request, to find a lone culprit; then from the least, in case there are several.
    for base in [spec.capacity, least] {
        for (attribute, option, floor, field) in QP_ATTRIBUTES {
            let with = |value| {
                let mut capacity = base;
                *field(&mut capacity) = value;
                works(capacity)
            };
            let asked = *field(&mut { spec.capacity });
            if let Some(limit) = (!with(asked)).then(|| largest(floor, asked, with)).flatten() {
                return over_limit(error, attribute, asked, limit, option);
            }
        }
    }
    let rc = QpSpec { transport: Transport::Rc, capacity: least, ..spec.clone() };
    if spec.transport != Transport::Rc && Qp::new(&rc).is_ok() {
        let with_srq = if spec.srq.is_some() { " with --use-srq" } else { "" };
        let cause = format!("the device does not support -c {}{with_srq}", spec.transport);
        return Failure::could_not_start(cause).evidence(error).remedy("use -c RC");
    }
    Failure::from(error).evidence("the smallest queue pair is refused too")
}
