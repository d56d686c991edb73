//! Writes completions into a provider's CQ ring, in its adapter's format.
//!
//! An entry's last byte says what it is and which lap of the ring it belongs to. It is written
//! last, since that hands the entry over.

use std::sync::atomic::{AtomicU8, Ordering::Release};

use rdma_sys::ibv_wc_flags;
use rdma_sys::ibv_wc_opcode::IBV_WC_RECV;
use rdma_sys::ibv_wc_status::*;

use super::abi::Buffers;
use super::descriptor::Tag;
use super::library::provider;
use super::rings::{Record, Ring};
use crate::adapter::CqRing;
use crate::config::Provider;
use crate::work::Completion;

const MLX4_OWNER: u8 = 0x80;
const MLX5_HOLDS_MESSAGE: u8 = 0x4;
/// The consumer's index has this many bits.
const INDEX_MASK: u32 = 0xff_ffff;

pub(super) struct CompletionRing {
    ring: Ring,
    /// The provider's count of the entries that it has read.
    consumed: Record,
    produced: u32,
}

impl CompletionRing {
    pub(super) fn new(buffers: &Buffers, slots: u32) -> Self {
        let shift = if provider() == Provider::Mlx4 { 5 } else { 6 };
        let ring = Ring::new(buffers.ring, slots, shift);
        let new = Self { ring, consumed: Record::at(buffers.record, 0), produced: 0 };
        // libmlx4 zeroes the ring, which reads as full until the adapter claims it.
        if provider() == Provider::Mlx4 {
            for index in 0..slots {
                new.put(index, &[0; 31], MLX4_OWNER);
            }
        }
        new
    }

    fn put(&self, index: u32, body: &[u8], last: u8) {
        assert_eq!(body.len() + 1, self.ring.stride() as usize);
        let slot = self.ring.address(index) as *mut u8;
        // SAFETY: the provider keeps the ring until the CQ is destroyed, and reads nothing of a
        // slot but its last byte until that changes.
        unsafe {
            slot.copy_from_nonoverlapping(body.as_ptr(), body.len());
            AtomicU8::from_ptr(slot.add(body.len())).store(last, Release);
        }
    }
}

impl CqRing for CompletionRing {
    fn write(&mut self, completion: &Completion, user_index: u32, message: &[u8]) {
        let lap = u8::from(self.ring.is_odd_lap(self.produced));
        match provider() {
            Provider::Mlx4 => {
                let (body, kind) = mlx4_entry(completion);
                self.put(self.produced, &body, (lap * MLX4_OWNER) | kind);
            }
            _ => {
                let (mut body, kind) = mlx5_entry(completion, user_index);
                body[..message.len()].copy_from_slice(message);
                let format = if message.is_empty() { 0 } else { MLX5_HOLDS_MESSAGE };
                self.put(self.produced, &body, kind << 4 | format | lap);
            }
        }
        self.produced = self.produced.wrapping_add(1);
    }

    fn unpolled(&self) -> usize {
        (self.produced.wrapping_sub(self.consumed.read()) & INDEX_MASK) as usize
    }
}

/// Both adapters' code for a status. The providers read any other code as a general error.
fn syndrome(status: u32) -> u8 {
    match status {
        IBV_WC_LOC_LEN_ERR => 0x01,
        IBV_WC_LOC_QP_OP_ERR => 0x02,
        IBV_WC_LOC_PROT_ERR => 0x04,
        IBV_WC_WR_FLUSH_ERR => 0x05,
        IBV_WC_MW_BIND_ERR => 0x06,
        IBV_WC_BAD_RESP_ERR => 0x10,
        IBV_WC_LOC_ACCESS_ERR => 0x11,
        IBV_WC_REM_INV_REQ_ERR => 0x12,
        IBV_WC_REM_ACCESS_ERR => 0x13,
        IBV_WC_REM_OP_ERR => 0x14,
        IBV_WC_RETRY_EXC_ERR => 0x15,
        IBV_WC_RNR_RETRY_EXC_ERR => 0x16,
        IBV_WC_REM_ABORT_ERR => 0x22,
        _ => 0xff,
    }
}

fn set_word(entry: &mut [u8], at: usize, value: u32) {
    entry[at..at + 4].copy_from_slice(&value.to_be_bytes());
}

fn has(completion: &Completion, flag: ibv_wc_flags) -> bool {
    completion.flags & flag.0 != 0
}

/// What arrived: 0 is a WRITE with an immediate, 1 a SEND, and 2 a SEND with an immediate.
fn arrival(completion: &Completion) -> u8 {
    let is_send = completion.opcode == IBV_WC_RECV;
    u8::from(is_send) + u8::from(is_send && has(completion, ibv_wc_flags::IBV_WC_WITH_IMM))
}

/// One field holds the immediate if there is one, and otherwise the P_Key's index.
fn immediate_or_pkey(completion: &Completion) -> u32 {
    match has(completion, ibv_wc_flags::IBV_WC_WITH_IMM) {
        true => u32::from_be(completion.immediate),
        false => completion.pkey_index.into(),
    }
}

fn mlx5_entry(done: &Completion, user_index: u32) -> ([u8; 63], u8) {
    const SENT: u8 = 0;
    const SEND_FAILED: u8 = 13;
    const RECEIVE_FAILED: u8 = 14;
    let (tag, mut entry) = (Tag::unpack(done.wr_id), [0; 63]);
    set_word(&mut entry, 32, user_index);
    set_word(&mut entry, 56, u32::from(tag.opcode.unwrap_or(0)) << 24 | done.qp_num);
    entry[60..62].copy_from_slice(&tag.index.to_be_bytes());
    if done.status != IBV_WC_SUCCESS {
        (entry[54], entry[55]) = (done.vendor_err as u8, syndrome(done.status));
        return (entry, if tag.opcode.is_some() { SEND_FAILED } else { RECEIVE_FAILED });
    }
    let global = u32::from(has(done, ibv_wc_flags::IBV_WC_GRH));
    set_word(&mut entry, 20, done.slid.into());
    set_word(&mut entry, 24, global << 28 | u32::from(done.sl) << 24 | done.src_qp);
    set_word(&mut entry, 36, immediate_or_pkey(done));
    set_word(&mut entry, 44, done.byte_len);
    (entry, if tag.opcode.is_some() { SENT } else { 1 + arrival(done) })
}

fn mlx4_entry(done: &Completion) -> ([u8; 31], u8) {
    const IS_SEND: u8 = 0x40;
    const FAILED: u8 = 0x1e;
    let (tag, mut entry) = (Tag::unpack(done.wr_id), [0; 31]);
    let side = if tag.opcode.is_some() { IS_SEND } else { 0 };
    set_word(&mut entry, 0, done.qp_num);
    entry[24..26].copy_from_slice(&tag.index.to_be_bytes());
    if done.status != IBV_WC_SUCCESS {
        (entry[26], entry[27]) = (done.vendor_err as u8, syndrome(done.status));
        return (entry, side | FAILED);
    }
    let global = u32::from(has(done, ibv_wc_flags::IBV_WC_GRH));
    // Ethernet, which has no LIDs, keeps the SL in three bits.
    let sl = u32::from(done.sl) << if done.slid == 0 { 29 } else { 28 };
    set_word(&mut entry, 4, immediate_or_pkey(done));
    set_word(&mut entry, 8, global << 31 | done.src_qp);
    set_word(&mut entry, 12, sl | u32::from(done.slid));
    set_word(&mut entry, 20, done.byte_len);
    (entry, side | tag.opcode.unwrap_or(arrival(done)))
}
