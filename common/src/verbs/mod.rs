//! Owning types over rdma-sys. They know nothing of tools, peers or output.
//!
//! Each object holds what it was made from, so ownership orders teardown. Memory is deregistered
//! before it is unmapped and is never lent as a Rust reference, which is what makes posting safe
//! although the device goes on using a buffer after the call returns.

/// An operation of the extended context, if the provider has it. rdma-sys's own lookup fails on
/// 64-bit hosts. An older library allocates a shorter struct, so no reference to it is formed.
macro_rules! extended_op {
    ($context:expr, $op:ident) => {{
        use rdma_sys::verbs_context;
        let context: *mut rdma_sys::ibv_context = $context;
        let offset = std::mem::offset_of!(verbs_context, context);
        let extended = context.wrapping_byte_sub(offset).cast::<verbs_context>();
        let need = size_of::<verbs_context>() - std::mem::offset_of!(verbs_context, $op);
        let present = (*context).abi_compat as usize == usize::MAX && (*extended).sz >= need;
        if present { (*extended).$op } else { None }
    }};
}

mod address;
mod batch;
mod call;
pub(crate) mod cm;
mod completion;
mod cq;
mod device;
mod efa;
mod event;
mod extended_list;
mod gpu;
mod host_pages;
mod marker;
mod memory;
mod on_demand;
mod port;
mod probe_pages;
mod probe_queues;
mod probe_regions;
mod probe_states;
mod probe_transfers;
mod probe_verbs;
mod probe_windows;
mod qp;
mod qp_set;
mod shared_file;
mod srd;
mod transition;
mod transport;
mod work;

pub use address::AddressHandle;
pub(crate) use address::{QKEY, Route};
pub(crate) use batch::{BoundBatch, ReceiveList, SendBatch, Shift};
pub(crate) use call::{Call, call_under_way, follow_calls, marked};
pub use call::{Error, Refused, Result};
#[allow(deprecated)]
pub use completion::Outcome;
pub use completion::{Completion, CompletionStatus};
pub(crate) use cq::CqPoller;
pub use cq::{Channel, Cq, HeldEvent};
pub use device::{Device, Domain, Limits};
pub(crate) use device::{Listed, list, sysfs_root};
pub(crate) use efa::{EfaError, SrdLimits};
pub use event::AsyncEvent;
pub(crate) use gpu::{Gpu, GpuError, GpuErrorKind, GpuPath, Vendor};
pub(crate) use gpu::{gpus, prepare_scatter_switch, turn_scatter_off};
pub(crate) use host_pages::CpuByte;
pub(crate) use marker::{CallMarker, LoopCall};
pub use memory::{Access, Memory, Remote, Span};
pub(crate) use memory::{GpuRefusal, MMAP, MemoryKind};
pub use on_demand::BufferUse;
pub use port::{Gid, GidKind, Link, LinkKind, PortAttributes, PortState};
pub use probe_pages::Pages;
pub use probe_queues::Part;
pub use probe_regions::{AccessFlags, Region, RegionChange};
pub use probe_states::{Attribute, Attributes};
pub use probe_transfers::{Entry, Transfer};
pub(crate) use probe_verbs::ExtendedCq;
pub use probe_verbs::{Destruction, Timed};
pub use probe_windows::{Binding, Window, WindowType};
pub use qp::{Capacity, Qp, QpSpec, Srq};
pub(crate) use qp_set::QpSet;
pub(crate) use shared_file::SharedFile;
pub(crate) use transition::Connection;
pub use transition::{QpState, Queried, Retries};
pub use transport::{Op, Transport, UD_HEADER};
pub use work::Work;
