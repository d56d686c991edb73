//! A port's state, speed and GID table, as verbs report them.
//!
//! Verbs give a speed as two codes, which on Ethernet are only a driver's approximation. `host`
//! corrects that from sysfs, and adds what sysfs knows of each GID's interface.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use rdma_sys::*;

use super::Device;
use super::call::{Error, Result, blank, observed, status};

// rdma-sys lacks it. It returns a count or a negative errno.
unsafe extern "C" {
    fn _ibv_query_gid_table(
        context: *mut ibv_context,
        entries: *mut ibv_gid_entry,
        max_entries: usize,
        flags: u32,
        entry_size: usize,
    ) -> isize;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortState {
    Down,
    /// The link is up, but no subnet manager has configured it.
    Init,
    Armed,
    Active,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkKind {
    InfiniBand,
    Roce,
    Iwarp,
    /// AWS's Elastic Fabric Adapter.
    Efa,
}

/// [`LinkKind`] for programs that were written before EFA, which it calls InfiniBand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    InfiniBand,
    Roce,
    Iwarp,
}

crate::text::names!(Link { InfiniBand = "infiniband", Roce = "roce", Iwarp = "iwarp" });

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GidKind {
    InfiniBand,
    RoceV1,
    RoceV2,
    /// Not a real GID: iWARP goes by IP address.
    Iwarp,
    Efa,
}

crate::text::names!(PortState { Down = "down", Init = "init", Armed = "armed", Active = "active" });
crate::text::names!(LinkKind { InfiniBand = "infiniband", Roce = "roce", Iwarp = "iwarp", Efa = "efa" });
crate::text::names!(GidKind {
    InfiniBand = "ib",
    RoceV1 = "roce-v1",
    RoceV2 = "roce-v2",
    Iwarp = "iwarp",
    Efa = "efa"
});

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PortAttributes {
    pub state: PortState,
    pub link_kind: LinkKind,
    pub link: Link,
    /// The data rate, after line coding.
    pub gbps: Option<f64>,
    pub mtu: u32,
    pub max_mtu: u32,
    pub lid: u16,
    pub max_message: u32,
    pub(crate) needs_grh: bool,
    pub(crate) pkeys: u16,
    gid_slots: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gid {
    pub index: u32,
    pub kind: GidKind,
    pub(crate) address: Ipv6Addr,
    pub netdev: Option<String>,
    pub(crate) ifindex: u32,
    /// Whether its interface is in another network namespace, as a pod's host's is.
    pub is_foreign: bool,
}

impl Gid {
    /// The address as people write it: dotted when it is IPv4-mapped.
    pub fn ip(&self) -> IpAddr {
        self.address.to_canonical()
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GID {} ({} {})", self.index, self.kind, self.ip())
    }
}

/// `ibv_port_attr` as rdma-core 49 and later have it, whichever headers built this.
#[repr(C)]
union WidePortAttr {
    known: ibv_port_attr,
    words: [u32; 14],
}

const ACTIVE_SPEED_EX_WORD: usize = 13;
const LINK_LAYER_ETHERNET: u8 = 2;
const GRH_REQUIRED: u8 = 1;

pub(super) fn mtu_bytes(code: u32) -> u32 {
    128 << code.clamp(1, 5)
}

pub(super) fn mtu_code(bytes: u32) -> u32 {
    bytes.clamp(256, 4096).ilog2() - 7
}

fn data_rate(link: LinkKind, width: u8, speed: u32) -> Option<f64> {
    let lanes = match width {
        1 => 1.0,
        2 => 4.0,
        4 => 8.0,
        8 => 12.0,
        16 => 2.0,
        _ => return None,
    };
    // On Ethernet the codes only approximate a speed that is already a data rate.
    let coding = |share| if link == LinkKind::InfiniBand { share } else { 1.0 };
    let lane = match speed {
        1 => 2.5 * coding(0.8),
        2 => 5.0 * coding(0.8),
        4 => 10.0 * coding(0.8),
        8 => 10.0,
        // FDR signals at 14.0625, of which 64 bits in 66 are data.
        16 if link == LinkKind::InfiniBand => 13.64,
        16 => 14.0,
        32 => 25.0,
        64 => 50.0,
        128 => 100.0,
        256 => 200.0,
        _ => return None,
    };
    Some(lanes * lane)
}

impl Device {
    pub(crate) fn port(&self, number: u8) -> Result<PortAttributes> {
        let mut wide = WidePortAttr { words: [0; 14] };
        let place = &raw mut wide;
        // SAFETY: `place` is large enough for either call; the plain one leaves the tail zero.
        status("ibv_query_port", format_args!("{}:{number}", self.name), || unsafe {
            match extended_op!(self.raw(), query_port) {
                Some(query) => query(self.raw(), number, place.cast(), size_of::<WidePortAttr>()),
                None => ibv_query_port(self.raw(), number, place.cast()),
            }
        })?;
        // SAFETY: both views are plain integers, and every byte is initialised.
        let (found, speed_ex) = unsafe { (wide.known, wide.words[ACTIVE_SPEED_EX_WORD]) };
        let link = match found.link_layer {
            _ if self.iwarp => LinkKind::Iwarp,
            _ if self.is_efa() => LinkKind::Efa,
            LINK_LAYER_ETHERNET => LinkKind::Roce,
            _ => LinkKind::InfiniBand,
        };
        let speed = if speed_ex != 0 { speed_ex } else { found.active_speed.into() };
        Ok(PortAttributes {
            state: match found.state {
                ibv_port_state::IBV_PORT_INIT => PortState::Init,
                ibv_port_state::IBV_PORT_ARMED => PortState::Armed,
                ibv_port_state::IBV_PORT_ACTIVE => PortState::Active,
                _ => PortState::Down,
            },
            link_kind: link,
            link: match link {
                LinkKind::InfiniBand | LinkKind::Efa => Link::InfiniBand,
                LinkKind::Roce => Link::Roce,
                LinkKind::Iwarp => Link::Iwarp,
            },
            gbps: data_rate(link, found.active_width, speed),
            mtu: mtu_bytes(found.active_mtu),
            max_mtu: mtu_bytes(found.max_mtu),
            lid: found.lid,
            max_message: found.max_msg_sz,
            needs_grh: matches!(link, LinkKind::Roce | LinkKind::Efa)
                || found.flags & GRH_REQUIRED != 0,
            pkeys: found.pkey_tbl_len,
            gid_slots: found.gid_tbl_len.clamp(0, 1 << 16) as usize,
        })
    }

    /// The filled GID slots of every port, each with its port's number and nothing yet of its netdev.
    pub(crate) fn gids(&self, ports: &[PortAttributes]) -> Result<Vec<(u8, Gid)>> {
        const VERB: &str = "ibv_query_gid_table";
        let slots = ports.iter().map(|port| port.gid_slots).sum::<usize>().max(1);
        // SAFETY: a plain C struct.
        let mut entries: Vec<ibv_gid_entry> = (0..slots).map(|_| unsafe { blank() }).collect();
        let (first, size) = (entries.as_mut_ptr(), size_of::<ibv_gid_entry>());
        let count = observed(VERB, format_args!("{}", self.name), || {
            // SAFETY: the length and the entry size passed are the vector's.
            let count = unsafe { _ibv_query_gid_table(self.raw(), first, slots, 0, size) };
            usize::try_from(count).map_err(|_| Error { verb: VERB, errno: -count as i32 })
        })?;
        let gids = entries.iter().take(count).map(|entry| (entry.port_num as u8, self.gid(entry)));
        // An InfiniBand slot with no GUID assigned still shows the subnet prefix.
        let empty = |gid: &Gid| gid.kind != GidKind::Iwarp && gid.address.to_bits() as u64 == 0;
        Ok(gids.filter(|(_, gid)| gid.kind == GidKind::RoceV2 || !empty(gid)).collect())
    }

    fn gid(&self, entry: &ibv_gid_entry) -> Gid {
        let kind = match entry.gid_type {
            _ if self.iwarp => GidKind::Iwarp,
            _ if self.is_efa() => GidKind::Efa,
            1 => GidKind::RoceV1,
            2 => GidKind::RoceV2,
            _ => GidKind::InfiniBand,
        };
        // SAFETY: both views of a GID are plain bytes.
        let address = unsafe { entry.gid.raw }.into();
        let (index, ifindex) = (entry.gid_index, entry.ndev_ifindex);
        Gid { index, kind, address, netdev: None, ifindex, is_foreign: false }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_allow_for_line_coding_and_two_lane_links() {
        assert_eq!(data_rate(LinkKind::InfiniBand, 2, 4), Some(32.0));
        assert_eq!(data_rate(LinkKind::Roce, 2, 4), Some(40.0));
        assert_eq!(data_rate(LinkKind::InfiniBand, 16, 64), Some(100.0));
        assert_eq!(data_rate(LinkKind::InfiniBand, 2, 256), Some(800.0));
        assert_eq!(data_rate(LinkKind::InfiniBand, 2, 512), None);
    }
}
