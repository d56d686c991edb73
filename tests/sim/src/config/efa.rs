//! What makes a device of a profile into an EFA.

use super::counter_names::CounterNames;
use super::host::Device;

/// What differs between the generations of EFA.
#[derive(Clone, Copy, Hash)]
pub(crate) struct Efa {
    pub reads: bool,
    pub writes: bool,
    /// Whether a message that finds no receive is sent again.
    pub retries_rnr: bool,
    /// Whether a CQ can have a completion channel.
    pub has_events: bool,
    /// The longest READ or WRITE.
    pub max_rdma: u32,
}

impl Efa {
    pub(super) const NEWEST: Self =
        Self { reads: true, writes: true, retries_rnr: true, has_events: true, max_rdma: 1 << 30 };
}

/// Lowers the limits to an EFA's, and leaves each port one GID and no network interface.
pub(super) fn convert(device: &mut Device) {
    device.max_qp = device.max_qp.min(256);
    device.max_cqe = device.max_cqe.min(32_768);
    device.max_inline = device.max_inline.min(32);
    device.max_msg = device.max_msg.min(8928);
    (device.max_rd_atom, device.max_srq, device.max_mcast_grp) = (0, 0, 0);
    (device.atomics, device.counters) = (false, CounterNames::Efa);
    for port in &mut device.ports {
        (port.efa, port.ethernet, port.netdev) = (true, false, None);
        port.finish();
    }
}
