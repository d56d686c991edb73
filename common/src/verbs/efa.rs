//! AWS's EFA, through libefa: what a device says of its SRD, making such a queue pair, and posting
//! to it.
//!
//! libefa is opened at run time, and only for a device whose transport verbs call unspecified.
//!
//! Each SRD message names its destination, and only the `ibv_wr_*` calls have room for that beside
//! a remote address. Every queue pair here has one peer. So it keeps a [`Destination`], and posts
//! the lists that a connected queue pair would, through [`post_list`].

use std::cell::OnceCell;
use std::ffi::{CStr, c_int, c_void};
use std::rc::Rc;
use std::sync::OnceLock;

use rdma_sys::ibv_wr_opcode::*;
use rdma_sys::*;

use super::address::{AddressHandle, QKEY};
use super::call::{Error, Result, create, marked, status};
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
    fn extended_flags(self) -> u64 {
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

/// `struct efadv_qp_init_attr`, which asks for SRD when it is all zeros.
type QpInitAttr = [u64; 2];

type QueryDevice = unsafe extern "C" fn(*mut ibv_context, *mut DeviceAttr, u32) -> c_int;
type CreateQp = unsafe extern "C" fn(
    *mut ibv_context,
    *mut ibv_qp_init_attr_ex,
    *mut QpInitAttr,
    u32,
) -> *mut ibv_qp;

/// One of libefa's functions. The library is never closed, since it is the device's provider too.
fn function(name: &CStr) -> Option<*mut c_void> {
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

/// Makes an SRD queue pair with every operation that `limits` has, and writes the grant back.
///
/// # Safety
/// `context` must be open, and everything that `wanted` points at must be alive.
pub(super) unsafe fn create_qp(
    context: *mut ibv_context,
    limits: Option<SrdLimits>,
    wanted: &mut ibv_qp_init_attr_ex,
    described: std::fmt::Arguments<'_>,
) -> Result<(*mut ibv_qp, Rc<Destination>)> {
    const VERB: &str = "efadv_create_qp_ex";
    let missing = Error { verb: VERB, errno: libc::EOPNOTSUPP };
    wanted.send_ops_flags = limits.ok_or(missing)?.extended_flags();
    let function = function(c"efadv_create_qp_ex").ok_or(missing)?;
    // SAFETY: efadv.h gives the function this type, and the caller answers for the arguments.
    unsafe {
        let create_qp: CreateQp = std::mem::transmute(function);
        let call = || create_qp(context, wanted, &mut [0; 2], size_of::<QpInitAttr>() as u32);
        let raw = create(VERB, described, call)?;
        Ok((raw, Rc::new(Destination { qp: ibv_qp_to_qp_ex(raw), peer: OnceCell::new() })))
    }
}

/// An SRD queue pair, and where its messages go.
pub(super) struct Destination {
    qp: *mut ibv_qp_ex,
    /// The way to the peer, and its queue pair's number. The adapter also serves a READ or a WRITE
    /// only if it holds this handle for the requester.
    pub(super) peer: OnceCell<(AddressHandle, u32)>,
}

/// Posts one list to an SRD queue pair, in the form of `ibv_post_send`: all of it, or none.
///
/// # Safety
/// `destination` must be the [`Destination`] of a live queue pair, and `list` a chain that ends in
/// null.
pub(super) unsafe extern "C" fn post_list(
    destination: *mut ibv_qp,
    list: *mut ibv_send_wr,
    bad: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: as the caller promises.
    unsafe {
        let Destination { qp, peer } = &*destination.cast();
        let code = peer.get().map_or(libc::EINVAL, |peer| post_all(*qp, peer, list));
        if code != 0 {
            bad.write(list);
        }
        code
    }
}

/// # Safety
/// `qp` must be alive, and `next` a chain that ends in null.
unsafe fn post_all(
    qp: *mut ibv_qp_ex,
    (handle, number): &(AddressHandle, u32),
    mut next: *mut ibv_send_wr,
) -> c_int {
    // SAFETY: as the caller promises.
    unsafe {
        ibv_wr_start(qp);
        while let Some(request) = next.as_ref() {
            if begin(qp, request).is_none() {
                ibv_wr_abort(qp);
                return libc::EINVAL;
            }
            set_data(qp, request);
            ibv_wr_set_ud_addr(qp, handle.raw(), *number, QKEY);
            next = request.next;
        }
        ibv_wr_complete(qp)
    }
}

fn is_inline(request: &ibv_send_wr) -> bool {
    request.send_flags & ibv_send_flags::IBV_SEND_INLINE.0 != 0
}

/// `None` if the queue pair has no such operation. Only a SEND can be inline.
///
/// # Safety
/// `qp` must be alive, with a batch begun.
unsafe fn begin(qp: *mut ibv_qp_ex, request: &ibv_send_wr) -> Option<()> {
    // SAFETY: as the caller promises. Every view of both unions is plain integers.
    unsafe {
        ((*qp).wr_id, (*qp).wr_flags) = (request.wr_id, request.send_flags);
        let rdma_t { remote_addr, rkey } = request.wr.rdma;
        let immediate = request.imm_data_invalidated_rkey_union.imm_data;
        match request.opcode {
            IBV_WR_SEND => (*qp).wr_send?(qp),
            IBV_WR_SEND_WITH_IMM => (*qp).wr_send_imm?(qp, immediate),
            _ if is_inline(request) => return None,
            IBV_WR_RDMA_READ => (*qp).wr_rdma_read?(qp, rkey, remote_addr),
            IBV_WR_RDMA_WRITE => (*qp).wr_rdma_write?(qp, rkey, remote_addr),
            IBV_WR_RDMA_WRITE_WITH_IMM => {
                (*qp).wr_rdma_write_imm?(qp, rkey, remote_addr, immediate)
            }
            _ => return None,
        }
    }
    Some(())
}

/// # Safety
/// `qp` must have begun `request`, whose spans must be alive.
unsafe fn set_data(qp: *mut ibv_qp_ex, request: &ibv_send_wr) {
    let piece = |span: &ibv_sge| ibv_data_buf { addr: span.addr as _, length: span.length as _ };
    // SAFETY: as the caller promises.
    unsafe {
        let spans = std::slice::from_raw_parts(request.sg_list, request.num_sge as usize);
        match (is_inline(request), spans) {
            (false, _) => ibv_wr_set_sge_list(qp, spans.len(), spans.as_ptr()),
            (true, [span]) => ibv_wr_set_inline_data(qp, span.addr as _, span.length as usize),
            // Only probes gather inline data.
            (true, _) => {
                let pieces = Vec::from_iter(spans.iter().map(piece));
                ibv_wr_set_inline_data_list(qp, pieces.len(), pieces.as_ptr());
            }
        }
    }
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
