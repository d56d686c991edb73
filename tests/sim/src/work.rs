//! Work requests and completions, as both the adapter and the sink see them.

use rdma_sys::{ibv_send_flags, ibv_sge, ibv_wc_opcode, ibv_wr_opcode};

pub(crate) const FENCE: u32 = ibv_send_flags::IBV_SEND_FENCE.0;
pub(crate) const SIGNALED: u32 = ibv_send_flags::IBV_SEND_SIGNALED.0;
pub(crate) const SOLICITED: u32 = ibv_send_flags::IBV_SEND_SOLICITED.0;
pub(crate) const INLINE: u32 = ibv_send_flags::IBV_SEND_INLINE.0;

/// The operations that the adapter has, numbered as in `enum ibv_wr_opcode`.
#[repr(u8)]
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Op {
    #[default]
    Write,
    WriteImm,
    Send,
    SendImm,
    Read,
    CompareSwap,
    FetchAdd,
}

impl Op {
    pub(crate) const ALL: [Self; 7] = {
        use Op::*;
        [Write, WriteImm, Send, SendImm, Read, CompareSwap, FetchAdd]
    };

    pub(crate) fn from_opcode(opcode: ibv_wr_opcode::Type) -> Option<Self> {
        Self::ALL.get(opcode as usize).copied()
    }

    pub(crate) fn is_write(self) -> bool {
        matches!(self, Self::Write | Self::WriteImm)
    }

    pub(crate) fn is_send(self) -> bool {
        matches!(self, Self::Send | Self::SendImm)
    }

    pub(crate) fn is_atomic(self) -> bool {
        matches!(self, Self::CompareSwap | Self::FetchAdd)
    }

    /// Whether data comes back.
    pub(crate) fn fetches(self) -> bool {
        self == Self::Read || self.is_atomic()
    }

    pub(crate) fn has_immediate(self) -> bool {
        matches!(self, Self::WriteImm | Self::SendImm)
    }

    pub(crate) fn needs_receive(self) -> bool {
        self.is_send() || self == Self::WriteImm
    }

    pub(crate) fn completes_as(self) -> ibv_wc_opcode::Type {
        match self {
            Self::Write | Self::WriteImm => ibv_wc_opcode::IBV_WC_RDMA_WRITE,
            Self::Send | Self::SendImm => ibv_wc_opcode::IBV_WC_SEND,
            Self::Read => ibv_wc_opcode::IBV_WC_RDMA_READ,
            Self::CompareSwap => ibv_wc_opcode::IBV_WC_COMP_SWAP,
            Self::FetchAdd => ibv_wc_opcode::IBV_WC_FETCH_ADD,
        }
    }
}

/// `struct ibv_wc`, without its union.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct Completion {
    pub wr_id: u64,
    pub status: u32,
    pub opcode: u32,
    pub vendor_err: u32,
    pub byte_len: u32,
    pub immediate: u32,
    pub qp_num: u32,
    pub src_qp: u32,
    pub flags: u32,
    pub pkey_index: u16,
    pub slid: u16,
    pub sl: u8,
    pub dlid_path_bits: u8,
}

const _: () = assert!(size_of::<Completion>() == size_of::<rdma_sys::ibv_wc>());

pub(crate) fn total_length(sges: &[ibv_sge]) -> u64 {
    sges.iter().map(|sge| u64::from(sge.length)).sum()
}

/// A C array as a slice. The pointer of an empty one may be anything.
///
/// # Safety
/// `first` points to `count` values, which outlive the slice.
pub(crate) unsafe fn array<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(first, count) } }
}
