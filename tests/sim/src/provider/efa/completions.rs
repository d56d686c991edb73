//! Writes completions into libefa's ring.
//!
//! An entry's first word has the bit that says which lap of the ring it belongs to. It is written
//! last, since that hands the entry over.

use std::sync::atomic::{AtomicU32, Ordering::Release};

use rdma_sys::ibv_wc_flags;
use rdma_sys::ibv_wc_opcode::IBV_WC_RECV_RDMA_WITH_IMM;
use rdma_sys::ibv_wc_status::*;

use super::pages::Block;
use super::work::{SEND, WRITE};
use crate::adapter::CqRing;
use crate::config::{Fault, faults};
use crate::provider::descriptor::Tag;
use crate::provider::rings::{Record, Ring};
use crate::work::Completion;

pub(super) struct CompletionRing {
    ring: Ring,
    /// Its low half is the library's count of the entries that it has read.
    doorbell: Block,
    produced: u32,
    _memory: Block,
}

impl CompletionRing {
    pub(super) fn new(memory: Block, doorbell: Block, slots: u32, entry_bytes: u32) -> Self {
        let ring = Ring::new(memory.address(), slots, entry_bytes.ilog2());
        Self { ring, doorbell, produced: 0, _memory: memory }
    }
}

impl CqRing for CompletionRing {
    fn write(&mut self, completion: &Completion, _: u32, _: &[u8]) {
        let words = entry(completion, !self.ring.is_odd_lap(self.produced));
        let slot = self.ring.address(self.produced) as *mut u32;
        let count = words.len().min(self.ring.stride() as usize / 4);
        for (index, word) in words[..count].iter().enumerate().rev() {
            // SAFETY: the word lies in a slot of the ring, whose pages this holds.
            unsafe { AtomicU32::from_ptr(slot.add(index)) }.store(word.to_le(), Release);
        }
        self.produced = self.produced.wrapping_add(1);
    }

    fn unpolled(&self) -> usize {
        let consumed = Record::at(self.doorbell.address(), 0).read_little_endian();
        usize::from(self.produced.wrapping_sub(consumed) as u16)
    }
}

/// The adapter's code for a status. libefa also gives it as the vendor error.
fn code(status: u32) -> u32 {
    match status {
        IBV_WC_SUCCESS => 0,
        IBV_WC_WR_FLUSH_ERR => 1,
        IBV_WC_LOC_QP_OP_ERR => 3,
        IBV_WC_LOC_PROT_ERR => 5,
        IBV_WC_LOC_LEN_ERR => 6,
        IBV_WC_REM_ACCESS_ERR => 7,
        IBV_WC_REM_ABORT_ERR => 8,
        IBV_WC_REM_INV_RD_REQ_ERR => 9,
        IBV_WC_RNR_RETRY_EXC_ERR => 10,
        IBV_WC_REM_INV_REQ_ERR => 11,
        IBV_WC_BAD_RESP_ERR => 12,
        IBV_WC_RESP_TIMEOUT_ERR => 13,
        IBV_WC_REM_OP_ERR => 14,
        IBV_WC_RETRY_EXC_ERR => 15,
        _ => 2,
    }
}

fn entry(done: &Completion, phase: bool) -> [u32; 5] {
    const NO_HANDLE: u32 = 0xffff;
    let Tag { index, opcode } = Tag::unpack(done.wr_id);
    let arrival = if done.opcode == IBV_WC_RECV_RDMA_WITH_IMM { WRITE } else { SEND };
    let queue = if opcode.is_some() { 1 } else { 2 };
    let has_immediate = done.flags & ibv_wc_flags::IBV_WC_WITH_IMM.0 != 0;
    let flags = u32::from(phase)
        | queue << 1
        | u32::from(has_immediate) << 3
        | u32::from(opcode.unwrap_or(arrival) & 7) << 4;
    [
        u32::from(index) | code(done.status) << 16 | flags << 24,
        done.qp_num | done.byte_len << 16,
        NO_HANDLE | done.src_qp << 16,
        u32::from_be(done.immediate),
        done.byte_len >> 16,
    ]
}

/// Lets the faults `wrong-id` and `repeat-completion` strike the `count` completions that a poll
/// has put into `room`, and gives their new number. A repeat that does not fit is `owed`.
///
/// In the ring they would corrupt libefa's own tables, before any program could notice them.
pub(in crate::provider) fn spoil_polled(
    room: &mut [Completion],
    mut count: usize,
    owed: &mut Option<Completion>,
) -> usize {
    for completion in &mut room[..count] {
        completion.wr_id ^= u64::from(faults().strikes(Fault::WrongId)) * 0x5a5a_0000_5a5a;
        if faults().strikes(Fault::RepeatCompletion) {
            *owed = Some(*completion);
        }
    }
    if let Some(repeat) = owed.take_if(|_| count < room.len()) {
        room[count] = repeat;
        count += 1;
    }
    count
}
