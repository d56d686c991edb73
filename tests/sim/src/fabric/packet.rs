//! What travels between queue pairs.

use std::net::Ipv6Addr;

use rdma_sys::ibv_ah_attr;
use rdma_sys::ibv_qp_type::{IBV_QPT_RC, IBV_QPT_UD};

use super::switch::Endpoint;
use crate::config::{GidType, Port};
use crate::os::Nanos;
use crate::work::Op;
use crate::{Errno, require};

/// One `Packet` stands for a run of real ones, up to this many bytes: a multiple of every MTU.
pub(crate) const MAX_PAYLOAD: u32 = 32 * 1024;
pub(crate) const PSN_MASK: u32 = 0xff_ffff;

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Kind {
    #[default]
    Request,
    Ack,
    /// Data for a read or an atomic.
    Response,
    /// The request failed with this completion status.
    Nak(u32),
    /// No receive was posted; wait for this `min_rnr_timer`.
    NotReady(u8),
    /// The request was damaged, and the gap was noticed at once.
    OutOfSequence,
    /// A real fabric would have said nothing.
    Lost,
}

/// The addresses that an address vector puts on a packet.
#[derive(Clone, Copy, Default)]
pub(crate) struct Route {
    pub ethernet: bool,
    pub global: bool,
    /// The source GID reaches nothing.
    pub dead: bool,
    pub gid_type: GidType,
    pub sgid: [u8; 16],
    pub dgid: [u8; 16],
    pub slid: u16,
    pub dlid: u16,
    pub sl: u8,
    pub traffic_class: u8,
    pub hop_limit: u8,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Packet {
    pub kind: Kind,
    pub op: Op,
    pub transport: u32,
    pub from: Endpoint,
    pub from_qp: u32,
    pub to_qp: u32,
    pub route: Route,
    pub pkey_index: u16,
    /// When it arrives.
    pub due: Nanos,
    /// Which of the sender's work requests it belongs to, and which round of sending.
    pub serial: u64,
    pub attempt: u32,
    pub psn: u32,
    pub mtu: u32,
    /// The message's length, and the part of it that follows this header.
    pub total: u32,
    pub offset: u32,
    pub length: u32,
    pub address: u64,
    /// The rkey, or the Q_Key of a datagram.
    pub key: u32,
    /// On SRD, which may need both keys.
    pub qkey: u32,
    pub immediate: u32,
    pub compare_add: u64,
    pub swap: u64,
    /// Reads and atomics that the sender has outstanding, this one included.
    pub fetching: u32,
    /// A SEND invalidates the key in `immediate`.
    pub invalidates: bool,
    pub solicited: bool,
    pub damaged: bool,
}

impl Packet {
    /// The bytes of its message that a request covers: a read asks for all of them at once.
    pub(crate) fn span(&self) -> u32 {
        if self.op.fetches() { self.total } else { self.length }
    }

    pub(crate) fn is_reliable(&self) -> bool {
        self.transport == IBV_QPT_RC
    }

    pub(crate) fn is_multicast(&self) -> bool {
        self.transport == IBV_QPT_UD && self.to_qp == 0xff_ffff
    }

    pub(crate) fn is_last(&self) -> bool {
        self.offset + self.span() == self.total
    }

    /// Whether it must be served although the program is not polling for it.
    pub(crate) fn is_one_sided(&self) -> bool {
        self.kind == Kind::Request && !self.op.is_send()
    }

    /// The payload of the largest real packet that it, or its answer, stands for.
    pub(crate) fn largest(&self) -> u32 {
        self.span().min(self.mtu)
    }

    /// How many real packets carry `bytes`.
    pub(crate) fn count(bytes: u32, mtu: u32) -> u32 {
        bytes.div_ceil(mtu).max(1)
    }
}

impl Route {
    /// Checks an address vector as the kernel does.
    pub(crate) fn new(port: &Port, attr: &ibv_ah_attr) -> Result<Self, Errno> {
        let (ethernet, global) = (port.ethernet, attr.is_global != 0);
        require(attr.sl < 16 && (global || !ethernet), libc::EINVAL)?;
        let (slid, dlid, sl) = (port.lid(), attr.dlid, attr.sl);
        let local = Self { ethernet, global, slid, dlid, sl, ..Self::default() };
        if !global {
            return Ok(local);
        }
        let source = port.gid(attr.grh.sgid_index.into()).ok_or(libc::ENODATA)?;
        // SAFETY: both members of the union are plain bytes.
        let target = Ipv6Addr::from(unsafe { attr.grh.dgid.raw });
        let same_family =
            source.address.to_ipv4_mapped().is_some() == target.to_ipv4_mapped().is_some();
        let routable = !target.is_unspecified() && (same_family || target.is_multicast());
        require(routable || !ethernet, libc::EINVAL)?;
        Ok(Self {
            dead: source.dead,
            gid_type: source.kind,
            sgid: source.address.octets(),
            dgid: target.octets(),
            traffic_class: attr.grh.traffic_class,
            hop_limit: attr.grh.hop_limit,
            ..local
        })
    }

    pub(crate) fn is_group(gid: [u8; 16]) -> bool {
        let address = Ipv6Addr::from(gid);
        address.is_multicast() || address.to_canonical().is_multicast()
    }

    /// Whether a unicast packet with these addresses comes out at `port`.
    pub(crate) fn reaches(&self, port: &Port) -> bool {
        let has_gid = port
            .gids
            .iter()
            .any(|gid| !gid.dead && gid.kind == self.gid_type && gid.address.octets() == self.dgid);
        self.ethernet == port.ethernet
            && (self.ethernet || self.dlid == port.lid())
            && (!self.global || has_gid)
    }

    /// Whether this is the way back for a packet that came by `inbound`.
    pub(crate) fn answers(&self, inbound: &Self) -> bool {
        let gids_match = self.dgid == inbound.sgid && self.gid_type == inbound.gid_type;
        !self.dead
            && (self.ethernet || self.dlid == inbound.slid)
            && (!(self.global && inbound.global) || gids_match)
    }

    /// The 40 bytes before a datagram's payload: a GRH, or for RoCE v2 an IP header.
    pub(crate) fn header(&self, payload: u32) -> [u8; 40] {
        const UDP: u8 = 17;
        const BTH: u8 = 0x1b;
        let mut header = [0; 40];
        let is_ip = self.gid_type == GidType::RoceV2;
        let length = payload as u16 + if is_ip { 32 } else { 24 };
        if is_ip && Ipv6Addr::from(self.sgid).to_ipv4_mapped().is_some() {
            header[20..22].copy_from_slice(&[0x45, self.traffic_class]);
            header[22..24].copy_from_slice(&(length + 20).to_be_bytes());
            header[28..30].copy_from_slice(&[self.hop_limit, UDP]);
            header[32..36].copy_from_slice(&self.sgid[12..]);
            header[36..].copy_from_slice(&self.dgid[12..]);
        } else {
            let first = 6 << 28 | u32::from(self.traffic_class) << 20;
            header[..4].copy_from_slice(&first.to_be_bytes());
            header[4..6].copy_from_slice(&length.to_be_bytes());
            header[6..8].copy_from_slice(&[if is_ip { UDP } else { BTH }, self.hop_limit]);
            header[8..24].copy_from_slice(&self.sgid);
            header[24..].copy_from_slice(&self.dgid);
        }
        header
    }
}
