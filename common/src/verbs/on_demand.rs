//! On-demand paging: what a device claims of it, and having it map pages before they are needed.
//!
//! A region that is paged on demand pins nothing. The device asks the kernel for each page when it
//! first needs it, and work waits meanwhile.

use std::ptr::null;

use rdma_sys::*;

use super::call::{Error, Result, blank, status};
use super::device::{Device, Domain};
use super::memory::Memory;
use super::probe_transfers::Entry;
use super::transport::{Op, Transport};

/// What work does with a buffer. A device claims each use separately, for each transport.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BufferUse {
    Send,
    Receive,
    Write,
    Read,
    Atomic,
    SharedReceive,
}

crate::text::names!(BufferUse {
    Send = "SEND",
    Receive = "receives",
    Write = "WRITE",
    Read = "READ",
    Atomic = "atomics",
    SharedReceive = "receives on a shared queue"
});

impl BufferUse {
    /// In the order of `enum ibv_odp_transport_cap_bits`.
    const ALL: [Self; 6] =
        [Self::Send, Self::Receive, Self::Write, Self::Read, Self::Atomic, Self::SharedReceive];

    /// That of the requester's buffer, and for a one-sided operation of the responder's too.
    pub fn of(op: Op) -> Self {
        match op {
            Op::Send => Self::Send,
            Op::Write => Self::Write,
            Op::Read => Self::Read,
            Op::FetchAdd | Op::CompareSwap => Self::Atomic,
        }
    }
}

impl Device {
    /// The uses of memory on demand that it claims for `transport`; `None` if it has no such memory.
    pub fn on_demand_uses(&self, transport: Transport) -> Result<Option<Vec<BufferUse>>> {
        // SAFETY: the context is open.
        let Some(query) = (unsafe { extended_op!(self.raw(), query_device_ex) }) else {
            return Ok(None);
        };
        // SAFETY: a plain C struct.
        let mut found: ibv_device_attr_ex = unsafe { blank() };
        // SAFETY: the context is open, and `found` is a valid place of that size.
        let call = || unsafe { query(self.raw(), null(), &mut found, size_of_val(&found)) };
        match status("ibv_query_device_ex", format_args!("{}", self.name), call) {
            Err(error) if error.is_unsupported() => return Ok(None),
            result => result?,
        }
        const SUPPORTED: u64 = 1;
        if found.odp_caps.general_caps & SUPPORTED == 0 {
            return Ok(None);
        }
        let claims = found.odp_caps.per_transport_caps;
        let bits = match transport {
            Transport::Rc => claims.rc_odp_caps,
            Transport::Uc => claims.uc_odp_caps,
            Transport::Ud => claims.ud_odp_caps,
            // Verbs have no place for such a claim.
            Transport::Srd => 0,
        };
        Ok(Some(BufferUse::ALL.into_iter().filter(|&it| bits & 1 << it as u32 != 0).collect()))
    }

    /// The kernel's number for the device, unless the library found it without netlink.
    pub(crate) fn kernel_index(&self) -> Option<u32> {
        // SAFETY: the context is open, and keeps its device.
        u32::try_from(unsafe { ibv_get_device_index((*self.raw()).device) }).ok()
    }
}

impl Domain {
    /// `ibv_advise_mr`, which returns once the pages of `entry` are mapped.
    pub fn prefetch(&self, entry: Entry, for_writing: bool) -> Result<()> {
        const VERB: &str = "ibv_advise_mr";
        const FLUSH: u32 = 1;
        // SAFETY: the context is open.
        let advise = unsafe { extended_op!(self.device.raw(), advise_mr) };
        let advise = advise.ok_or(Error { verb: VERB, errno: libc::EOPNOTSUPP })?;
        // SAFETY: the domain is alive, and the entry outlives the call.
        let call = || unsafe { advise(self.raw, for_writing.into(), FLUSH, &mut entry.sge(), 1) };
        status(VERB, format_args!("{} bytes", entry.len), call)
    }
}

impl Memory {
    /// Returns when the device has mapped every page of a region that is paged on demand.
    pub(crate) fn prefetch(&self) -> Result<()> {
        /// An entry's length has 32 bits.
        const STEP: usize = 1 << 30;
        for offset in (0..self.len).step_by(STEP) {
            let ibv_sge { addr, length, lkey } =
                self.span(offset, STEP.min(self.len - offset) as u32).0;
            // mlx5 refuses to map for writing what the device may not write.
            let entry = Entry { address: addr, len: length, key: lkey };
            self.domain.prefetch(entry, self.access.is_writable())?;
        }
        Ok(())
    }
}
