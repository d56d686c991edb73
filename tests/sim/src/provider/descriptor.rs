//! Reads and checks the descriptors that a provider writes.
//!
//! A send is a run of 16-byte segments with big-endian fields: control, then the peer's address,
//! then the data or pointers to it. mlx4 and mlx5 share the opcodes and most segments.

use rdma_sys::ibv_qp_type::IBV_QPT_UD;
use rdma_sys::ibv_wc_status::IBV_WC_LOC_QP_OP_ERR;
use rdma_sys::{ibv_ah_attr, ibv_sge};

use crate::adapter::{Datagram, Fate, Id, Request};
use crate::config::{Port, Provider};
use crate::fabric::{PSN_MASK, Route};
use crate::plain::blank;
use crate::work::{FENCE, INLINE, Op, SIGNALED, SOLICITED};

pub(super) const SEGMENT: u32 = 16;
pub(super) const MAX_DESCRIPTOR: u32 = 1024;
/// The key that ends a receive's list.
const END_KEY: u32 = 0x100;
/// In a length, this bit says that the data follows.
const INLINE_BIT: u32 = 1 << 31;
/// mlx4's inline data may not cross such a boundary.
const MLX4_INLINE_ALIGN: usize = 64;

/// What a completion must repeat of its descriptor. It travels as the work's identifier.
pub(super) struct Tag {
    pub index: u16,
    /// A send's opcode; a receive has none.
    pub opcode: Option<u8>,
}

impl Tag {
    pub(super) fn pack(self) -> u64 {
        u64::from(self.index) | self.opcode.map_or(0, |opcode| 1 << 24 | u64::from(opcode) << 16)
    }

    pub(super) fn unpack(id: u64) -> Self {
        Self { index: id as u16, opcode: (id >> 24 != 0).then_some((id >> 16) as u8) }
    }
}

/// The place that a descriptor was found in.
pub(super) struct Expected {
    pub provider: Provider,
    pub index: u16,
    pub qp: u32,
    pub transport: u32,
    pub pd: Id,
    pub port: &'static Port,
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_be_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

fn long(bytes: &[u8], at: usize) -> u64 {
    u64::from(word(bytes, at)) << 32 | u64::from(word(bytes, at + 4))
}

fn pointer(segment: &[u8]) -> ibv_sge {
    ibv_sge { length: word(segment, 0), lkey: word(segment, 4), addr: long(segment, 8) }
}

/// Splits off the first `count` segments.
fn take<'a>(rest: &mut &'a [u8], count: u32) -> Option<&'a [u8]> {
    let (first, others) = rest.split_at_checked((count * SEGMENT) as usize)?;
    *rest = others;
    Some(first)
}

pub(super) fn read_receive(slot: &[u8]) -> Vec<ibv_sge> {
    slot.chunks_exact(SEGMENT as usize).map(pointer).take_while(|sge| sge.lkey != END_KEY).collect()
}

/// The message's length and the descriptor's blocks, if mlx5's `block` begins an unsignalled SEND,
/// WRITE or READ of a connected queue pair, with one piece of data.
pub(super) fn glance(block: &[u8]) -> Option<(u32, u32)> {
    let before_data = match block[3] {
        0x0a => 1,
        0x08 | 0x10 => 2,
        _ => return None,
    };
    let segments = u32::from(block[7] & 0x3f);
    let length = word(block, (before_data * SEGMENT) as usize);
    let is_one_piece = length & INLINE_BIT != 0 || segments == before_data + 1;
    let is_plain = block[11] & 8 == 0 && segments > before_data && is_one_piece;
    is_plain.then_some((length & !INLINE_BIT, segments.div_ceil(4)))
}

/// The request in `slots`, and what the state of its descriptor makes of it.
pub(super) fn read_send(slots: &[u8], expected: &Expected) -> (Request, Fate) {
    let (opcode, is_fenced) = match expected.provider {
        Provider::Mlx4 => (slots[3] & 0x1f, slots[7] & 0x40 != 0),
        _ => (slots[3], slots[11] & 0x80 != 0),
    };
    let flag = |is_set: bool, flag: u32| u32::from(is_set) * flag;
    let bare = || Request {
        id: Tag { index: expected.index, opcode: Some(opcode) }.pack(),
        flags: flag(slots[11] & 8 != 0, SIGNALED)
            | flag(slots[11] & 2 != 0, SOLICITED)
            | flag(is_fenced, FENCE),
        // An immediate is passed on as it is.
        immediate: word(slots, 12).to_be(),
        ..Request::default()
    };
    // The size has six bits, so that a descriptor of 64 segments claims to have none.
    let size = usize::from(slots[7] & 0x3f) * SEGMENT as usize;
    if size == 0 {
        return (bare(), Fate::Stall);
    }
    let is_in_place = expected.provider == Provider::Mlx4
        || word(slots, 0) >> 8 == expected.index.into() && word(slots, 4) >> 8 == expected.qp;
    let body = slots.get(SEGMENT as usize..size).filter(|_| is_in_place);
    match body.and_then(|body| read_body(bare(), opcode, body, expected)) {
        Some(request) => (request, Fate::Send),
        None => (bare(), Fate::Fail(IBV_WC_LOC_QP_OP_ERR)),
    }
}

/// Fills in a request from all that follows its control segment, unless that is malformed.
fn read_body(mut request: Request, opcode: u8, mut rest: &[u8], at: &Expected) -> Option<Request> {
    let size = SEGMENT as usize + rest.len();
    request.op = match opcode {
        0x08 => Op::Write,
        0x09 => Op::WriteImm,
        0x0a => Op::Send,
        0x0b => Op::SendImm,
        0x10 => Op::Read,
        0x11 => Op::CompareSwap,
        0x12 => Op::FetchAdd,
        _ => return None,
    };
    if at.transport == IBV_QPT_UD {
        read_datagram(&mut request, take(&mut rest, 3)?, at)?;
    } else if !request.op.is_send() {
        let far = take(&mut rest, 1)?;
        (request.address, request.key) = (long(far, 0), word(far, 8));
    }
    if request.op.is_atomic() {
        let operands = take(&mut rest, 1)?;
        (request.swap, request.compare_add) = (long(operands, 0), long(operands, 8));
        if request.op == Op::FetchAdd {
            request.compare_add = request.swap;
        }
    }
    while !rest.is_empty() {
        let length = word(rest, 0);
        if length & INLINE_BIT == 0 {
            // A length of zero would mean 2 GiB, and neither provider writes one.
            request.sges.push(Some(pointer(take(&mut rest, 1)?)).filter(|sge| sge.length > 0)?);
            continue;
        }
        let (length, offset) = (length & !INLINE_BIT, size - rest.len());
        let data = &take(&mut rest, (4 + length).div_ceil(SEGMENT))?[4..][..length as usize];
        let crosses = offset % MLX4_INLINE_ALIGN + 4 + data.len() > MLX4_INLINE_ALIGN;
        if at.provider == Provider::Mlx4 && crosses {
            return None;
        }
        // libmlx4 writes an empty SGE as empty inline data.
        request.inline.extend_from_slice(data);
    }
    if !request.inline.is_empty() {
        // Neither provider mixes the two kinds of data.
        if !request.sges.is_empty() {
            return None;
        }
        request.flags |= INLINE;
        request.sges.push(ibv_sge { addr: 0, length: request.inline.len() as u32, lkey: 0 });
    }
    Some(request)
}

/// Reads the address vector, the queue pair and the Q_Key that a datagram is for.
fn read_datagram(request: &mut Request, vector: &[u8], at: &Expected) -> Option<()> {
    let ethernet = at.port.ethernet;
    let mut to: ibv_ah_attr = blank();
    let (qp, pd, dgid);
    match at.provider {
        Provider::Mlx4 => {
            if vector[0] & 3 != at.port.number {
                return None;
            }
            (pd, qp, request.key) =
                (word(vector, 0) & 0xff_ffff, word(vector, 32), word(vector, 36));
            (to.is_global, to.dlid) = (vector[5] >> 7, word(vector, 4) as u16);
            to.sl = vector[12] >> if ethernet { 5 } else { 4 };
            (to.grh.sgid_index, to.grh.hop_limit) = (vector[9], vector[11]);
            (to.grh.traffic_class, dgid) = ((word(vector, 12) >> 20) as u8, &vector[16..32]);
        }
        _ => {
            (pd, qp, request.key) = (at.pd, word(vector, 8), word(vector, 0));
            to.is_global = u8::from(ethernet || vector[28] & 0x40 != 0);
            (to.sl, to.dlid) = ((vector[12] & 0xf) >> u8::from(ethernet), word(vector, 12) as u16);
            (to.grh.sgid_index, to.grh.hop_limit) = ((word(vector, 28) >> 20) as u8, vector[27]);
            (to.grh.traffic_class, dgid) = (vector[26], &vector[32..]);
        }
    }
    to.grh.dgid.raw = dgid.try_into().ok()?;
    let route = Route::new(at.port, &to).ok()?;
    request.datagram = Some(Datagram { pd, route, qp: qp & PSN_MASK });
    Some(())
}

#[test]
fn a_malformed_descriptor_fails() {
    let port = Box::leak(Box::new(Port::new(0, 1)));
    let fate = |provider, words: &[u32]| {
        let mut slots: Vec<u8> = words.iter().flat_map(|word| word.to_be_bytes()).collect();
        slots.resize(128, 0);
        let transport = rdma_sys::ibv_qp_type::IBV_QPT_RC;
        read_send(&slots, &Expected { provider, index: 5, qp: 7, transport, pd: 1, port }).1
    };
    let (mlx4, mlx5) = (Provider::Mlx4, Provider::Mlx5);
    let failed = Fate::Fail(IBV_WC_LOC_QP_OP_ERR);
    let cases: [(_, &[u32], _); 12] = [
        (mlx5, &[0x50a, 0x702, 0, 0, 8, 2, 0, 64], Fate::Send),
        (mlx5, &[0x50a, 0x705, 0, 0, INLINE_BIT | 60], Fate::Send),
        (mlx4, &[0x00a, 0x004, 0, 0, INLINE_BIT | 44], Fate::Send),
        // Another index, queue pair or opcode.
        (mlx5, &[0x60a, 0x702, 0, 0, 8, 2, 0, 64], failed),
        (mlx5, &[0x50a, 0x802, 0, 0, 8, 2, 0, 64], failed),
        (mlx5, &[0x525, 0x702, 0, 0, 8, 2, 0, 64], failed),
        // A WRITE without its address, and a descriptor longer than its slots.
        (mlx5, &[0x508, 0x701], failed),
        (mlx5, &[0x50a, 0x709], failed),
        // An empty pointer, and inline data that overruns, crosses or stands beside a pointer.
        (mlx5, &[0x50a, 0x702, 0, 0, 0, 2, 0, 64], failed),
        (mlx5, &[0x50a, 0x702, 0, 0, INLINE_BIT | 13], failed),
        (mlx4, &[0x00a, 0x005, 0, 0, INLINE_BIT | 45], failed),
        (mlx5, &[0x50a, 0x703, 0, 0, 8, 2, 0, 64, INLINE_BIT | 1], failed),
    ];
    for (provider, words, expected) in cases {
        assert!(fate(provider, words) == expected, "{words:x?}");
    }
}
