//! The keys of devices and ports in a profile.

use std::num::NonZeroU32;

use rdma_sys::ibv_port_state::{IBV_PORT_ACTIVE, IBV_PORT_DOWN, IBV_PORT_INIT};

use super::counter_names::CounterNames;
use super::gpu::PciPath;
use super::host::{Device, Function, Node};
use super::port::{Port, SPEEDS};
use super::values::{
    Outcome, below, file_name, number, one_of, pcie, rate, scaled, time, yes_or_no,
};

/// Says whether `key` is one of a device's.
pub(super) fn set_device(device: &mut Device, key: &str, value: &str) -> Outcome<bool> {
    let functions = [
        ("physical", Function::Physical),
        ("virtual", Function::Virtual),
        ("guest", Function::Guest),
    ];
    let nodes = [("yes", Node::Present), ("no", Node::Missing), ("smi", Node::Smi)];
    let limit = || below(value, 1 << 24);
    match key {
        "firmware" => device.firmware = file_name(value)?,
        "numa" => device.numa = number(value)?,
        "cpus" => device.cpus = Some(value.into()),
        "pcie" => device.pcie = pcie(value)?,
        "pcie_max" => device.pcie_max = Some(pcie(value)?),
        "uplink" => device.uplink = Some(pcie(value)?),
        "pci" => device.pci = Some(PciPath::parse(value)?),
        "function" => device.function = one_of(value, &functions)?,
        "guid" => device.has_guid = yes_or_no(value)?,
        "node" => device.node = one_of(value, &nodes)?,
        "counters" => device.counters = one_of(value, &CounterNames::ALL)?,
        "max_qp" => device.max_qp = limit()?,
        "max_qp_wr" => device.max_qp_wr = limit()?,
        "max_sge" => device.max_sge = limit()?,
        "max_cqe" => device.max_cqe = limit()?,
        "max_inline" => device.max_inline = limit()?,
        "max_rd_atom" => device.max_rd_atom = below(value, 256)?,
        "max_srq" => device.max_srq = limit()?,
        "max_mcast_grp" => device.max_mcast_grp = limit()?,
        "max_msg" => device.max_msg = below(value, (1 << 31) + 1)?,
        "max_mr_size" => device.max_mr_size = number(value)?,
        "doorbell_pages" => device.doorbell_pages = number::<NonZeroU32>(value)?.get(),
        "odp_rc" => device.odp[0] = odp_uses(value)?,
        "odp_uc" => device.odp[1] = odp_uses(value)?,
        "odp_ud" => device.odp[2] = odp_uses(value)?,
        "odp_delay" => device.odp_delay = time(value)?,
        "atomics" => device.atomics = yes_or_no(value)?,
        "extended" => device.extended = yes_or_no(value)?,
        "rounding" => device.rounding = yes_or_no(value)?,
        "efa_read" => device.efa.reads = yes_or_no(value)?,
        "efa_write" => device.efa.writes = yes_or_no(value)?,
        "efa_rnr_retry" => device.efa.retries_rnr = yes_or_no(value)?,
        "efa_events" => device.efa.has_events = yes_or_no(value)?,
        "efa_max_rdma" => device.efa.max_rdma = number(value)?,
        "sink" => device.sink = yes_or_no(value)?,
        _ => return Ok(false),
    }
    Ok(true)
}

/// A list of uses, as `enum ibv_odp_transport_cap_bits`.
fn odp_uses(list: &str) -> Outcome<u32> {
    let names = ["none", "send", "recv", "write", "read", "atomic", "srq_recv"];
    let bits: Vec<_> = names.into_iter().zip([0, 1, 2, 4, 8, 16, 32]).collect();
    list.split(',').try_fold(0, |all, name| Ok(all | one_of(name, &bits)?))
}

/// Says whether `key` is one of a port's.
pub(super) fn set_port(port: &mut Port, key: &str, value: &str) -> Outcome<bool> {
    let states = [("active", IBV_PORT_ACTIVE), ("init", IBV_PORT_INIT), ("down", IBV_PORT_DOWN)];
    let mtus = [("256", 256), ("512", 512), ("1024", 1024), ("2048", 2048), ("4096", 4096)];
    let speeds = SPEEDS.map(|(name, width, speed)| (name, (width, speed)));
    let links = [("roce", (true, false)), ("infiniband", (false, false)), ("iwarp", (true, true))];
    match key {
        "link" => (port.ethernet, port.iwarp) = one_of(value, &links)?,
        "state" => port.state = one_of(value, &states)?,
        "speed" => {
            (port.width_code, port.speed_code) = one_of(value, &speeds)?;
            port.megabits = scaled(value, 1e3)? as u32;
        }
        "mtu" => port.mtu = one_of(value, &mtus)?,
        "netdev" if value == "none" => port.netdev = None,
        "netdev" => port.netdev = Some(file_name(value)?),
        "netdev_mtu" => port.netdev_mtu = Some(number(value)?),
        "foreign" => port.foreign = yes_or_no(value)?,
        "members" => port.members = value.split(',').map(file_name).collect::<Outcome<_>>()?,
        "members_down" => port.members_down = number(value)?,
        "rate" => (port.send_rate, port.receive_rate) = (rate(value)?, rate(value)?),
        "send_rate" => port.send_rate = rate(value)?,
        "receive_rate" => port.receive_rate = rate(value)?,
        "delay" => port.delay = time(value)?,
        _ => return Ok(false),
    }
    Ok(true)
}
