//! Turning a refusal from verbs into its cause and its remedy.
//!
//! One errno has many causes, so a remedy is given only once something on the host has been seen
//! that bears it out.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::port::Port;
use super::sysfs::{entries, read};
use crate::failure::Kind;
use crate::os::{self, AbandonableThread};
use crate::text::{bytes, join};
use crate::verbs::{self, Access, Domain, LinkKind, Listed, Memory, PortState};
use crate::{Failure, Result};

const MAKE_SOFT_ROCE: &str = "load the adapter's driver, or make a Soft-RoCE device, as root:\n\
    modprobe rdma_rxe &&\n\
    rdma link add rxe0 type rxe netdev eth0    (with your own interface for eth0)";

const RAISE_MEMLOCK: &str = "run 'ulimit -l unlimited' first; for that, put '* - memlock unlimited' in\n\
    /etc/security/limits.conf, LimitMEMLOCK=infinity in a systemd unit,\n\
    or --ulimit memlock=-1 on a container";

/// The kernel says EAGAIN when a cgroup's limit is reached, and drivers ENOMEM for their own.
const FREE_RESOURCES: &str = "ask for less, or free the device's resources: 'rdma resource show' lists them,\n\
    an rdma cgroup's rdma.max may limit them, and rdma-ports --check tests the host";

impl From<verbs::Error> for Failure {
    fn from(error: verbs::Error) -> Self {
        let kind = if error.verb == "ibv_modify_qp" { Kind::CannotModifyQp } else { Kind::Other };
        let failure = Failure::could_not_start(error).of_kind(kind);
        match error.errno {
            libc::ENOMEM | libc::EAGAIN if error.verb.starts_with("ibv_") => {
                failure.remedy(FREE_RESOURCES)
            }
            libc::EMFILE | libc::ENFILE => failure.remedy("raise the open-file limit (ulimit -n)"),
            libc::EOPNOTSUPP | libc::ENOSYS => failure.remedy("use a device that supports this"),
            _ => failure.remedy("see the kernel's log (dmesg) for the driver's reason"),
        }
    }
}

/// The locked-memory limit, if that is why pinning `need` bytes failed with `error`.
///
/// A privilege lifts the limit with most drivers but not all, so only registering shows whether
/// it binds.
pub(crate) fn binding_memory_limit(
    domain: &Arc<Domain>,
    error: verbs::Error,
    need: u64,
) -> Option<u64> {
    let limit = locked_memory_limit()?;
    let would_pass = os::pinned_bytes().unwrap_or(0).saturating_add(need) > limit;
    let is_refused =
        || Memory::new(domain, need.min(limit + 1) as usize, Access::LOCAL_WRITE).is_err();
    (matches!(error.errno, libc::ENOMEM | libc::EPERM) && would_pass && is_refused())
        .then_some(limit)
}

/// Why a queue could not be made under `limit`: adapters pin their rings too.
pub(crate) fn locked_rings(error: verbs::Error, limit: u64) -> Failure {
    let evidence = format!("the locked-memory limit is {}", bytes(limit));
    Failure::could_not_start(error).evidence(evidence).remedy(RAISE_MEMLOCK)
}

/// The limit in bytes on registered memory; `None` if there is none.
pub fn locked_memory_limit() -> Option<u64> {
    os::locked_memory_limit()
}

/// Why `need` bytes cannot be registered under `limit`.
pub fn locked_memory(limit: u64, need: u64) -> Failure {
    let (limit, need) = (bytes(limit), bytes(need));
    Failure::could_not_start(format!("the locked-memory limit is {limit}, and {need} is needed"))
        .of_kind(Kind::CannotRegister)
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

/// Whether the kernel has the device, and this process was given no way to it. A pod sees all of
/// its host's devices, and has the nodes of its own.
pub fn is_out_of_reach(device: &str) -> bool {
    kernel_devices().iter().any(|known| known == device) && !has_node(device)
}

fn has_node(device: &str) -> bool {
    node_of(device).is_some_and(|node| Path::new("/dev/infiniband").join(node).exists())
}

/// Why libibverbs does not list a device that the kernel has.
pub fn unusable(device: &str) -> Failure {
    let Some(node) = node_of(device) else {
        let cause =
            format!("{device} is in sysfs, but the kernel offers no verbs interface for it");
        let has_module = kernel_devices().iter().any(|other| node_of(other).is_some());
        return Failure::could_not_start(cause).remedy(match has_module {
            true => "use another device; a sub-device for subnet management never has one",
            false => "as root: modprobe ib_uverbs",
        });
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
    failure.of_kind(Kind::NoDevice).during("finding a device")
}

pub(super) fn cannot_open(device: &Listed, error: verbs::Error) -> Failure {
    let (name, node) = (device.name(), device.node());
    let failure = match error.errno {
        libc::ENOENT => no_node(&name, &node).evidence(error),
        libc::EACCES | libc::EPERM => Failure::could_not_start(error)
            .remedy(format!("give this user, or this container, access to /dev/infiniband/{node}")),
        _ => error.into(),
    };
    failure.of_kind(Kind::CannotOpenDevice).during(format_args!("opening {name}"))
}

pub(super) fn unknown_device(name: &str, ports: &[Port]) -> Failure {
    if kernel_devices().iter().any(|device| device == name) {
        return unusable(name).of_kind(Kind::NoDevice).during("finding a device");
    }
    let describe = |port: &Port| match port.netdev() {
        Some(netdev) => format!("{port} ({netdev}, {})", port.attributes.state),
        None => format!("{port} ({})", port.attributes.state),
    };
    Failure::could_not_start(format!("no RDMA device or netdev is called '{name}'"))
        .of_kind(Kind::NoDevice)
        .during("finding a device")
        .remedy(format!("use one of {}", join(ports.iter().map(describe), ", ")))
}

fn awaits_subnet_manager(port: &Port) -> bool {
    port.attributes.link_kind == LinkKind::InfiniBand && port.attributes.state != PortState::Down
}

/// Why none of `ports` is active.
pub fn inactive(ports: &[Port]) -> Failure {
    let reasons: Vec<_> = ports.iter().map(why_inactive).collect();
    let causes = join(reasons.iter().map(|reason| &reason.cause), ", ");
    Failure::could_not_start(format!("no active port: {causes}"))
        .of_kind(Kind::PortDown)
        .during("finding a port")
        .remedy(how_to_activate(ports.iter().any(awaits_subnet_manager)))
}

/// Why one port, among others that may be active, is not.
pub fn why_inactive(port: &Port) -> Failure {
    let state = port.attributes.state;
    let cause = match awaits_subnet_manager(port) {
        true => format!("{port} has a link but no subnet manager (state {state})"),
        false => format!("{port} is {state}"),
    };
    Failure::could_not_start(cause).remedy(how_to_activate(awaits_subnet_manager(port)))
}

fn how_to_activate(awaits_subnet_manager: bool) -> &'static str {
    if awaits_subnet_manager {
        "start a subnet manager (opensm) on one host, or enable the switch's"
    } else {
        "check the cable and the switch; on Ethernet, bring the interface up (ip link set NAME up)"
    }
}

/// What is in the way of a device or port that gave `failure`: whether it is `present`, its
/// `node`, or its `provider`.
pub fn obstacle(name: &str, failure: &Failure) -> &'static str {
    let device = name.split(':').next().unwrap_or(name);
    let folder = verbs::sysfs_root().join("class/infiniband").join(name.replace(':', "/ports/"));
    match folder.exists() {
        false => "present",
        true if has_node(device) && failure.kind != Kind::CannotOpenDevice => "provider",
        true => "node",
    }
}

/// Runs `work` on a thread of its own, which is abandoned if a driver holds it beyond `timeout`.
pub fn within<T: Send + 'static>(
    timeout: Duration,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    AbandonableThread::spawn(work)?.wait(timeout).unwrap_or_else(|| {
        Err(Failure::could_not_start(format!("the driver did not answer in {timeout:?}"))
            .remedy("see the kernel's log (dmesg); the adapter may need a reset"))
    })
}

/// Why a port has no address to use.
pub fn no_gid(port: &Port) -> Failure {
    Failure::could_not_start(format!("{port} has no usable GID"))
        .remedy("give its network interface an IP address (ip address add)")
}

/// A warning, if a PCIe link on the way to the host's memory cannot carry what the port can.
pub fn slow_pcie(port: &Port) -> Option<String> {
    let (hop, gbps) = (port.slowest_pcie()?, port.attributes.gbps?);
    let (link, carried) = (hop.current, hop.current.gbps());
    let which = match hop.bridge {
        Some(bridge) => format!("the PCIe link of bridge {bridge} above {port}"),
        None => format!("the PCIe link of {port}"),
    };
    (carried < gbps)
        .then(|| format!("{which} ({link}) carries {carried:.0} Gb/s, less than the port's {gbps}"))
}

/// A warning, if the port is a bond that has lost a member. Its rate is then that of the rest, so
/// no share of the link would show the loss.
pub fn broken_bond(port: &Port) -> Option<String> {
    let bond = port.bond()?;
    let down = bond.members.iter().filter(|(_, gbps)| gbps.is_none()).map(|(name, _)| name);
    let down = Some(join(down, ", ")).filter(|names| !names.is_empty())?;
    Some(format!("{port} is on the bond {}, which has no link on {down}", bond.name))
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
