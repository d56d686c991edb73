//! AWS's EFA, through libefa: what a device says of its SRD, and what its errors mean.
//!
//! libefa is opened at run time, and only for a device whose transport verbs call unspecified.

use std::ffi::{CStr, c_int, c_void};
use std::sync::OnceLock;

use rdma_sys::*;

use super::call::{marked, status};
use super::transport::Op;

/// What a device's SRD can do, as far as its library knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SrdLimits {
    pub(crate) reads: bool,
    pub(crate) writes: bool,
    /// Whether it can be told to send a message again that found no receive.
    pub(crate) retries_rnr: bool,
    /// The longest READ or WRITE. The port has the limit of a SEND.
    pub(crate) max_rdma: u32,
}

impl SrdLimits {
    pub(crate) fn has(self, op: Op) -> bool {
        match op {
            Op::Send => true,
            Op::Read => self.reads,
            Op::Write => self.writes,
            Op::FetchAdd | Op::CompareSwap => false,
        }
    }

    pub(crate) fn shared_with(self, other: Self) -> Self {
        Self {
            reads: self.reads && other.reads,
            writes: self.writes && other.writes,
            retries_rnr: self.retries_rnr && other.retries_rnr,
            max_rdma: self.max_rdma.min(other.max_rdma),
        }
    }

    /// The flags that ask for the `ibv_wr_*` call of each operation.
    pub(super) fn extended_flags(self) -> u64 {
        let ops = [Op::Send, Op::Read, Op::Write].into_iter().filter(|&op| self.has(op));
        ops.fold(0, |flags, op| flags | op.call_flag(false) | op.call_flag(true))
    }
}

/// `struct efadv_device_attr`. Each call is told the size of its struct, which releases extend.
#[repr(C)]
#[derive(Default)]
struct DeviceAttr {
    comp_mask: u64,
    queue_limits: [u32; 4],
    device_caps: u32,
    max_rdma_size: u32,
}

const CAPS_RDMA_READ: u32 = 1 << 0;
const CAPS_RNR_RETRY: u32 = 1 << 1;
const CAPS_RDMA_WRITE: u32 = 1 << 3;

type QueryDevice = unsafe extern "C" fn(*mut ibv_context, *mut DeviceAttr, u32) -> c_int;

/// One of libefa's functions. The library is never closed, since it is the device's provider too.
pub(super) fn function(name: &CStr) -> Option<*mut c_void> {
    static LIBRARY: OnceLock<usize> = OnceLock::new();
    // SAFETY: the name is a C string, and a provider may be loaded at any time.
    let open = || unsafe { libc::dlopen(c"libefa.so.1".as_ptr(), libc::RTLD_NOW) as usize };
    let library = Some(*LIBRARY.get_or_init(|| marked("dlopen", open))).filter(|&it| it != 0)?;
    // SAFETY: the library is open, and the name is a C string.
    Some(unsafe { libc::dlsym(library as *mut c_void, name.as_ptr()) }).filter(|it| !it.is_null())
}

/// `None` unless libefa drives the device.
///
/// # Safety
/// `context` must be open.
pub(super) unsafe fn query(context: *mut ibv_context) -> Option<SrdLimits> {
    // SAFETY: an open context keeps its device.
    let transport = unsafe { (*(*context).device).transport_type };
    if transport != ibv_transport_type::IBV_TRANSPORT_UNSPECIFIED {
        return None;
    }
    let mut found = DeviceAttr::default();
    // SAFETY: efadv.h gives the function this type.
    let query: QueryDevice = unsafe { std::mem::transmute(function(c"efadv_query_device")?) };
    // SAFETY: the context is open, and `found` is a valid place of that size.
    let call = || unsafe { query(context, &mut found, size_of::<DeviceAttr>() as u32) };
    status("efadv_query_device", format_args!(""), call).ok()?;
    let claims = |capability| found.device_caps & capability != 0;
    Some(SrdLimits {
        reads: claims(CAPS_RDMA_READ),
        writes: claims(CAPS_RDMA_WRITE),
        retries_rnr: claims(CAPS_RNR_RETRY),
        max_rdma: found.max_rdma_size,
    })
}

/// The failures that EFA tells apart by its vendor error. libefa 44 calls several of them a
/// general error, and the statuses that it has for the rest mean something else on RC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EfaError {
    BadRemoteAddress,
    Aborted,
    NoSuchQp,
    FellSilent,
    UnknownPeer,
    NeverAnswered,
}

impl EfaError {
    /// The codes are those of `enum efa_io_comp_status`.
    pub(super) fn of(vendor_error: u32) -> Option<Self> {
        Some(match vendor_error {
            7 => Self::BadRemoteAddress,
            8 => Self::Aborted,
            9 => Self::NoSuchQp,
            13 => Self::FellSilent,
            14 => Self::UnknownPeer,
            15 => Self::NeverAnswered,
            _ => return None,
        })
    }

    pub(crate) fn meaning(self) -> &'static str {
        match self {
            Self::BadRemoteAddress => "the peer refused the address or the key",
            Self::Aborted => "the peer reset the connection",
            Self::NoSuchQp => "the peer's queue pair does not exist, or has failed",
            // Older firmware has this one code for both kinds of silence.
            Self::FellSilent => "the peer does not answer",
            Self::UnknownPeer => "the peer holds no address handle for this end",
            Self::NeverAnswered => "the peer has never answered",
        }
    }
}
