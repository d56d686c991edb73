//! Reads the descriptors that libefa writes. A doorbell holds the count of those written so far.

use std::sync::atomic::{AtomicU32, Ordering::Release};

use rdma_sys::ibv_qp_state::{IBV_QPS_ERR, IBV_QPS_RESET, IBV_QPS_RTS};
use rdma_sys::ibv_sge;
use rdma_sys::ibv_wc_status::IBV_WC_LOC_QP_OP_ERR;

use super::pages::Block;
use crate::adapter::{Core, Datagram, Fate, Qp, Request, SRD};
use crate::die;
use crate::provider::descriptor::Tag;
use crate::provider::rings::{Record, Ring, WorkRing};
use crate::work::{INLINE, Op, SIGNALED};

pub(super) const SEND_BYTES: u32 = 64;
pub(super) const RECEIVE_BYTES: u32 = 16;
/// The operations, in descriptors and in completions.
pub(super) const SEND: u8 = 0;
const READ: u8 = 1;
pub(super) const WRITE: u8 = 2;
const KEY_MASK: u32 = 0xff_ffff;

fn half(bytes: &[u8], at: usize) -> u16 {
    u16::from_le_bytes([bytes[at], bytes[at + 1]])
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from(half(bytes, at)) | u32::from(half(bytes, at + 2)) << 16
}

fn long(bytes: &[u8], at: usize) -> u64 {
    u64::from(word(bytes, at)) | u64::from(word(bytes, at + 4)) << 32
}

/// A ring, its doorbell, and how far the adapter has read.
struct Reader {
    ring: Ring,
    doorbell: Block,
    taken: u16,
    _memory: Block,
}

impl Reader {
    fn new(memory: Block, doorbell: Block, slots: u32, stride: u32) -> Self {
        let ring = Ring::new(memory.address(), slots, stride.ilog2());
        Self { ring, doorbell, taken: 0, _memory: memory }
    }

    fn next(&mut self) -> Option<&[u8]> {
        let written = Record::at(self.doorbell.address(), 0).read_little_endian() as u16;
        let index = self.taken;
        (index != written).then(|| {
            self.taken = index.wrapping_add(1);
            self.ring.slot(index.into())
        })
    }

    fn reset(&mut self) {
        self.taken = 0;
        // SAFETY: the doorbell is the first word of a page that this holds.
        unsafe { AtomicU32::from_ptr(self.doorbell.address() as *mut u32) }.store(0, Release);
    }
}

pub(super) struct SendRing(Reader);

impl SendRing {
    pub(super) fn new(memory: Block, doorbell: Block, slots: u32) -> Self {
        Self(Reader::new(memory, doorbell, slots, SEND_BYTES))
    }
}

impl WorkRing for SendRing {
    fn fetch(&mut self, qp: &mut Qp, core: &mut Core) {
        if qp.attr.qp_state == IBV_QPS_RESET {
            self.0.reset();
        }
        if !matches!(qp.attr.qp_state, IBV_QPS_RTS | IBV_QPS_ERR) {
            return;
        }
        let mut fetched = Vec::new();
        while let Some(slot) = self.0.next() {
            let id = Tag { index: half(slot, 0), opcode: Some(slot[2] & 0xf) }.pack();
            let bare = || Request { id, flags: SIGNALED, ..Request::default() };
            fetched.push(match read_send(bare(), slot, qp, core) {
                Some(request) => (request, Fate::Send),
                None => (bare(), Fate::Fail(IBV_WC_LOC_QP_OP_ERR)),
            });
        }
        // SRD makes its own disorder, and nothing promises that UD has any less.
        if qp.setup.transport != SRD {
            for pair in fetched.chunks_mut(2) {
                pair.reverse();
            }
        }
        for (request, fate) in fetched {
            qp.take_request(core, request, fate);
        }
    }
}

/// Fills in a request from its descriptor, unless that is malformed or names no address handle.
fn read_send(mut request: Request, slot: &[u8], qp: &Qp, core: &Core) -> Option<Request> {
    let (has_immediate, is_inline) = (slot[2] & 0x10 != 0, slot[2] & 0x20 != 0);
    request.op = match (slot[2] & 0xf, has_immediate) {
        (SEND, false) => Op::Send,
        (SEND, true) => Op::SendImm,
        (READ, false) => Op::Read,
        (WRITE, false) => Op::Write,
        (WRITE, true) => Op::WriteImm,
        _ => return None,
    };
    let peer = core.peers.get(&half(slot, 12))?;
    request.datagram = Some(Datagram { pd: peer.pd, route: peer.route, qp: half(slot, 4).into() });
    (request.immediate, request.qkey) = (word(slot, 8).to_be(), word(slot, 16));
    // The count is of inline bytes, or of pointers.
    let (count, mut data) = (usize::from(half(slot, 6)), &slot[32..]);
    if qp.setup.transport != SRD {
        request.key = request.qkey;
    }
    if !request.op.is_send() {
        // It has room for one pointer, and none for inline data.
        if is_inline || count != 1 {
            return None;
        }
        (request.key, request.address, data) = (word(data, 4), long(data, 8), &data[16..]);
    }
    if is_inline {
        request.flags |= INLINE;
        request.inline = data.get(..count)?.to_vec();
        request.sges.push(ibv_sge { addr: 0, length: count as u32, lkey: 0 });
        return Some(request);
    }
    for pointer in data.get(..16 * count)?.chunks(16) {
        let (length, lkey) = (word(pointer, 0), word(pointer, 4) & KEY_MASK);
        request.sges.push(ibv_sge { addr: long(pointer, 8), length, lkey });
    }
    Some(request)
}

pub(super) struct ReceiveRing(Reader);

impl ReceiveRing {
    pub(super) fn new(memory: Block, doorbell: Block, slots: u32) -> Self {
        Self(Reader::new(memory, doorbell, slots, RECEIVE_BYTES))
    }
}

impl WorkRing for ReceiveRing {
    /// A receive takes a slot for each of its buffers, so one without any is never seen.
    fn fetch(&mut self, qp: &mut Qp, core: &mut Core) {
        const LAST: u32 = 1 << 31;
        if qp.attr.qp_state == IBV_QPS_RESET {
            return self.0.reset();
        }
        let (mut first_id, mut sges) = (None, Vec::new());
        while let Some(slot) = self.0.next() {
            let index = *first_id.get_or_insert(half(slot, 8));
            let (length, control) = (half(slot, 10).into(), word(slot, 12));
            sges.push(ibv_sge { addr: long(slot, 0), length, lkey: control & KEY_MASK });
            if control & LAST == 0 {
                continue;
            }
            if qp.post_receive(core, Tag { index, opcode: None }.pack(), &sges).is_err() {
                die("the provider wrote more receives than its queue holds");
            }
            if qp.setup.device.sink {
                qp.sink_receive(core);
            }
            first_id = None;
            sges.clear();
        }
    }
}
