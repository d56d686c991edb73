//! The records of ports, of GIDs and of GPUs.

use common::host::{Port, gpu};
use common::record::{Column, Record, Value};
use common::verbs::{Gid, LinkKind, PortState};
use common::{Result, os};

pub(crate) const DEVICE: Column = Column::text("device", 0, "the device and its port");
pub(crate) const HOST: Column = Column::text("host", 0, "this host's name");
const NETDEV: Column = Column::text("netdev", 0, "the network interface");

pub(crate) const PORT_DEFAULTS: [&str; 9] =
    ["device", "state", "link", "gbps", "mtu", "netdev", "gid_index", "address", "numa"];

pub(crate) const PORT_COLUMNS: [Column; 19] = [
    DEVICE,
    Column::text("state", 0, "active, armed, init or down"),
    Column::text("link", 0, "infiniband, roce, iwarp or efa"),
    Column::number("gbps", 0, "the link's data rate, in 10^9 bits a second"),
    Column::number("mtu", 0, "the port's active MTU"),
    NETDEV,
    Column::number("gid_index", 0, "the GID that is tried first"),
    Column::text("address", 0, "that GID, as an IP address"),
    Column::number("numa", 0, "the device's NUMA node"),
    HOST,
    Column::number("lid", 0, "the port's LID, on InfiniBand"),
    Column::number("max_mtu", 0, "the largest MTU that the port supports"),
    Column::number("netdev_mtu", 0, "the network interface's MTU"),
    Column::text("driver", 0, "the kernel driver"),
    Column::text("firmware", 0, "the firmware's version"),
    Column::text("pci", 0, "the PCI address"),
    Column::text("pcie", 0, "the PCIe link's speed and width"),
    Column::text("max_pcie", 0, "the best PCIe link that the device supports"),
    Column::number("pcie_gbps", 0, "the PCIe link's rate, before packet overhead"),
];

pub(crate) const GID_DEFAULTS: [&str; 5] = ["device", "gid_index", "type", "netdev", "address"];

pub(crate) const GID_COLUMNS: [Column; 6] = [
    DEVICE,
    Column::number("gid_index", 0, "the GID's place in the port's table"),
    Column::text("type", 0, "ib, roce-v1, roce-v2, iwarp or efa"),
    NETDEV,
    Column::text("address", 0, "the GID, as an IP address"),
    HOST,
];

pub(crate) const GPU_DEFAULTS: [&str; 6] =
    ["device", "gpu_index", "gpu", "distance", "nearest", "auto"];

pub(crate) const GPU_COLUMNS: [Column; 8] = [
    DEVICE,
    Column::number("gpu_index", 0, "the GPU's number, as this environment has it"),
    Column::text("gpu", 0, "its bus id"),
    Column::text("distance", 0, "from the port: PIX, PXB, PHB, NODE or SYS"),
    Column::number("nearest", 0, "1 if no GPU is nearer"),
    Column::number("auto", 0, "1 for the GPU that --gpu auto takes"),
    Column::text("gpu_name", 0, "the GPU's model, with _ for each space"),
    HOST,
];

pub(crate) fn port(port: &Port) -> Record {
    let (attributes, gid) = (&port.attributes, port.best_gid());
    // A link's rate is a name, such as 400, more than a measurement.
    let rate = |gbps: f64| if gbps.fract() == 0.0 { Value::from(gbps as u64) } else { gbps.into() };
    of(port)
        .with("state", Value::text(attributes.state))
        .with("link", Value::text(attributes.link_kind))
        .with("gbps", attributes.gbps.filter(|_| attributes.state != PortState::Down).map(rate))
        .with("mtu", attributes.mtu)
        .with("netdev", port.netdev())
        .with("gid_index", gid.map(|gid| gid.index))
        .with("address", gid.and_then(|gid| address(port, gid)))
        .with("numa", port.numa_node())
        .with("lid", (attributes.link_kind == LinkKind::InfiniBand).then_some(attributes.lid))
        .with("max_mtu", attributes.max_mtu)
        .with("netdev_mtu", port.netdev_mtu())
        .with("driver", port.driver())
        .with("firmware", port.device.firmware.as_str())
        .with("pci", port.pci_address())
        .with("pcie", port.pcie().map(Value::text))
        .with("max_pcie", port.best_pcie().map(Value::text))
        .with("pcie_gbps", port.pcie().map(|link| link.gbps()))
}

pub(crate) fn gids(port: &Port) -> impl Iterator<Item = Record> {
    port.gids.iter().map(|gid| {
        of(port)
            .with("gid_index", gid.index)
            .with("type", Value::text(gid.kind))
            .with("netdev", gid.netdev.clone())
            .with("address", address(port, gid))
    })
}

pub(crate) fn gpus(port: &Port) -> Result<Vec<Record>> {
    let record = |gpu: gpu::Neighbour| {
        of(port)
            .with("gpu_index", gpu.index)
            .with("gpu", gpu.bus_id)
            .with("distance", gpu.distance)
            .with("nearest", gpu.is_nearest.map(u8::from))
            .with("auto", u8::from(gpu.is_automatic))
            .with("gpu_name", gpu.name.replace(' ', "_"))
    };
    Ok(gpu::neighbours(port)?.into_iter().map(record).collect())
}

fn of(port: &Port) -> Record {
    Record::default().with("device", Value::text(port)).with("host", os::hostname())
}

/// An iWARP port's GID is only its MAC address; peers reach it by its interface's IP address.
fn address(port: &Port, gid: &Gid) -> Option<Value> {
    match port.attributes.link_kind {
        LinkKind::Iwarp => port.cm_address().map(|socket| Value::text(socket.ip())),
        _ => Some(Value::text(gid.ip())),
    }
}
