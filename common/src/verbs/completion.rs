//! A completion, and what its status means.

use std::fmt;

use rdma_sys::*;

use super::call::blank;

/// After a failure only `id`, `status`, `qp_number` and `vendor_error` mean anything.
#[repr(transparent)]
pub struct Completion(pub(super) ibv_wc);

impl Default for Completion {
    fn default() -> Self {
        // SAFETY: a plain C struct.
        Self(unsafe { blank() })
    }
}

impl Clone for Completion {
    fn clone(&self) -> Self {
        // SAFETY: the struct is plain integers.
        Self(unsafe { std::ptr::read(&self.0) })
    }
}

impl Completion {
    #[inline]
    pub fn id(&self) -> u64 {
        self.0.wr_id
    }

    #[inline]
    pub fn status(&self) -> CompletionStatus {
        CompletionStatus(self.0.status)
    }

    #[deprecated = "renamed to status"]
    pub fn outcome(&self) -> CompletionStatus {
        self.status()
    }

    #[inline]
    pub fn bytes(&self) -> u32 {
        self.0.byte_len
    }

    #[inline]
    pub fn qp_number(&self) -> u32 {
        self.0.qp_num
    }

    pub(crate) fn vendor_error(&self) -> u32 {
        self.0.vendor_err
    }

    /// A value of `enum ibv_wc_opcode`.
    pub fn opcode(&self) -> u32 {
        self.0.opcode
    }

    /// Bits of `enum ibv_wc_flags`.
    pub fn flags(&self) -> u32 {
        self.0.wc_flags
    }

    /// The queue pair that sent a datagram.
    pub fn source_qp(&self) -> u32 {
        self.0.src_qp
    }

    pub fn immediate(&self) -> Option<u32> {
        // SAFETY: both views of the union are a u32.
        let value = unsafe { self.0.imm_data_invalidated_rkey_union.imm_data };
        (self.0.wc_flags & ibv_wc_flags::IBV_WC_WITH_IMM.0 != 0).then_some(u32::from_be(value))
    }
}

/// A completion's status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CompletionStatus(pub(super) u32);

#[deprecated = "renamed to CompletionStatus"]
pub type Outcome = CompletionStatus;

const STATUSES: [(&str, &str); 22] = [
    ("SUCCESS", "it succeeded"),
    ("LOC_LEN_ERR", "the message was longer than its buffer or than the port allows"),
    ("LOC_QP_OP_ERR", "the device found the work request inconsistent with its queue pair"),
    ("LOC_EEC_OP_ERR", "the device found an inconsistent end-to-end context"),
    ("LOC_PROT_ERR", "the local buffer is not registered for this use"),
    ("WR_FLUSH_ERR", "the queue pair had already failed, so the work was discarded"),
    ("MW_BIND_ERR", "a memory window could not be bound"),
    ("BAD_RESP_ERR", "the peer answered with an unexpected packet"),
    ("LOC_ACCESS_ERR", "an incoming write broke this end's access rights"),
    ("REM_INV_REQ_ERR", "the peer called the request invalid"),
    ("REM_ACCESS_ERR", "the peer refused the key, the address or the access"),
    ("REM_OP_ERR", "the peer could not carry the operation out"),
    ("RETRY_EXC_ERR", "the peer never acknowledged the message, and the retries ran out"),
    ("RNR_RETRY_EXC_ERR", "the peer had no receive posted, and the retries ran out"),
    ("LOC_RDD_VIOL_ERR", "the reliable datagram domains did not match"),
    ("REM_INV_RD_REQ_ERR", "the peer called the datagram invalid"),
    ("REM_ABORT_ERR", "the peer aborted the operation"),
    ("INV_EECN_ERR", "the end-to-end context number was invalid"),
    ("INV_EEC_STATE_ERR", "the end-to-end context was in the wrong state"),
    ("FATAL_ERR", "the device failed"),
    ("RESP_TIMEOUT_ERR", "the response did not come in time"),
    ("GENERAL_ERR", "the device reported an error that it does not classify"),
];

impl CompletionStatus {
    pub(crate) fn code(self) -> u32 {
        self.0
    }

    pub const SUCCESS: Self = Self(ibv_wc_status::IBV_WC_SUCCESS);
    pub const FLUSHED: Self = Self(ibv_wc_status::IBV_WC_WR_FLUSH_ERR);
    pub const LOCAL_LENGTH: Self = Self(ibv_wc_status::IBV_WC_LOC_LEN_ERR);
    pub const LOCAL_PROTECTION: Self = Self(ibv_wc_status::IBV_WC_LOC_PROT_ERR);
    pub const REMOTE_ACCESS: Self = Self(ibv_wc_status::IBV_WC_REM_ACCESS_ERR);
    pub const REMOTE_OPERATION: Self = Self(ibv_wc_status::IBV_WC_REM_OP_ERR);
    pub const BIND_ERROR: Self = Self(ibv_wc_status::IBV_WC_MW_BIND_ERR);
    pub const INVALID_REQUEST: Self = Self(ibv_wc_status::IBV_WC_REM_INV_REQ_ERR);
    pub const RETRIES_EXCEEDED: Self = Self(ibv_wc_status::IBV_WC_RETRY_EXC_ERR);
    pub const RNR_RETRIES_EXCEEDED: Self = Self(ibv_wc_status::IBV_WC_RNR_RETRY_EXC_ERR);

    pub(crate) fn meaning(self) -> &'static str {
        STATUSES.get(self.0 as usize).map_or("the status is newer than this program", |row| row.1)
    }
}

impl fmt::Display for CompletionStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match STATUSES.get(self.0 as usize) {
            Some((name, _)) => write!(f, "IBV_WC_{name}"),
            None => write!(f, "status {}", self.0),
        }
    }
}
