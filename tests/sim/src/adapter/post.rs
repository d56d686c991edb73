//! Posting: what is refused at once, and what is accepted only to fail later.

use rdma_sys::ibv_qp_state::{IBV_QPS_ERR, IBV_QPS_RESET, IBV_QPS_RTS, IBV_QPS_SQD};
use rdma_sys::ibv_qp_type::{IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD};
use rdma_sys::ibv_sge;
use rdma_sys::ibv_wc_status::{IBV_WC_LOC_LEN_ERR, IBV_WC_LOC_PROT_ERR, IBV_WC_LOC_QP_OP_ERR};

use super::memory::LOCAL_READ;
use super::qp_faults::faulty_fate;
use super::receive::usable;
use super::{Core, Id, KeyWork, Qp};
use crate::config::{Fault, MemoryFault, fault, faults};
use crate::fabric::{PSN_MASK, Packet, Route};
use crate::os::{self, Nanos};
use crate::work::{INLINE, Op, SIGNALED, array, total_length};
use crate::{Errno, require};

/// More than any device takes inline.
const INLINE_CEILING: u64 = 1 << 24;

/// Where a datagram goes.
#[derive(Clone, Copy)]
pub(crate) struct Datagram {
    pub pd: Id,
    pub route: Route,
    pub qp: u32,
}

/// A send work request, however it was posted.
#[derive(Default)]
pub(crate) struct Request {
    pub id: u64,
    pub op: Op,
    pub flags: u32,
    pub immediate: u32,
    pub address: u64,
    /// The rkey, or the Q_Key of a datagram.
    pub key: u32,
    /// On SRD, which may need both keys.
    pub qkey: u32,
    pub compare_add: u64,
    pub swap: u64,
    pub datagram: Option<Datagram>,
    pub sges: Vec<ibv_sge>,
    /// The list is of plain buffers, which `max_send_sge` does not limit.
    pub is_buffer_list: bool,
    pub inline: Vec<u8>,
    /// If there is any, it is done in the place of `op`.
    pub key_work: Option<KeyWork>,
    /// A SEND invalidates the key in `immediate`.
    pub invalidates: bool,
}

impl Request {
    /// Copies the data of an inline request, whose buffers need not be registered.
    pub(crate) fn copy_inline(&mut self) {
        self.inline.clear();
        if self.flags & INLINE != 0 && total_length(&self.sges) <= INLINE_CEILING {
            for sge in &self.sges {
                // SAFETY: the program vouches for the buffers that it posts.
                self.inline.extend_from_slice(unsafe { array(sge.addr as _, sge.length as usize) });
            }
        }
    }
}

/// What will become of work when it reaches the head of its queue.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fate {
    Send,
    /// Its inline data is copied only once the program has polled, or after a while.
    CopyLate,
    Fail(u32),
    Stall,
}

pub(super) struct Work {
    pub request: Request,
    pub length: u32,
    pub psn: u32,
    pub posted_at: Nanos,
    pub fate: Fate,
    pub started: bool,
}

/// Counts plain WRITEs that have gone out and come in strictly by turns.
#[derive(Default)]
pub(super) struct Rally {
    strokes: u32,
    last_went_out: bool,
}

impl Rally {
    pub(super) fn note(&mut self, op: Op, goes_out: bool) {
        let in_turn = op == Op::Write && goes_out != self.last_went_out;
        self.strokes = if in_turn { self.strokes.saturating_add(1) } else { 0 };
        self.last_went_out = goes_out;
    }
}

impl Qp {
    /// The link's round trip, if the program is likely to be waiting for its peer's next WRITE.
    pub(super) fn awaited_write(&self) -> Option<Nanos> {
        let Rally { strokes, last_went_out } = self.rally;
        let awaits = last_went_out && strokes > 4 && self.requester.queue.len() <= 1;
        awaits.then_some(2 * self.port.delay)
    }

    /// Whether the queue pair's transport and device have an operation.
    pub(crate) fn supports(setup: &super::QpSetup, op: Op) -> bool {
        match setup.transport {
            IBV_QPT_RC if setup.device.is_iwarp() => !op.is_atomic() && !op.has_immediate(),
            IBV_QPT_RC => !op.is_atomic() || setup.device.atomics,
            IBV_QPT_UC => !op.fetches(),
            super::SRD => !op.is_atomic(),
            _ => op.is_send(),
        }
    }

    pub(super) fn has_slots(&self, count: usize) -> bool {
        self.requester.slots_taken() + count as u64 <= usable(self.setup.cap.max_send_wr).into()
    }

    fn check(&self, request: &Request) -> Result<(), Errno> {
        let (cap, length) = (&self.setup.cap, total_length(&request.sges));
        let is_inline = request.flags & INLINE != 0;
        let fits_inline = length <= self.inline_limit().into() || fault(Fault::InlineTruncate);
        let valid = (matches!(self.attr.qp_state, IBV_QPS_RTS | IBV_QPS_SQD | IBV_QPS_ERR)
            || self.sends_early())
            && Self::supports(&self.setup, request.op)
            && (request.is_buffer_list || request.sges.len() <= cap.max_send_sge as usize)
            && (self.setup.transport != IBV_QPT_UD || request.datagram.is_some())
            && (!is_inline || fits_inline && !request.op.fetches())
            && !(is_inline && faults().covers(Fault::InlineRefuse, length));
        require(valid, libc::EINVAL)
    }

    fn inline_limit(&self) -> u32 {
        let granted = self.setup.cap.max_inline_data;
        if fault(Fault::InlineAny) { granted.min(self.setup.device.max_inline) } else { granted }
    }

    /// Posts all of `requests` or none. Only `ibv_wr_complete` gives more than one.
    pub(crate) fn post_sends(
        &mut self,
        core: &mut Core,
        requests: &mut [Request],
    ) -> Result<(), Errno> {
        requests.iter_mut().for_each(|request| self.spoil_request(request));
        requests.iter().try_for_each(|request| self.check(request))?;
        require(self.has_slots(requests.len()) || fault(Fault::SqOverwrite), libc::ENOMEM)?;
        let fate_of_list = match requests.len() {
            2.. if fault(Fault::WrListError) => Some(Fate::Fail(IBV_WC_LOC_QP_OP_ERR)),
            2.. if fault(Fault::WrListStall) => Some(Fate::Stall),
            _ => None,
        };
        for request in requests.iter_mut().map(std::mem::take) {
            if self.has_slots(1) {
                self.rally.note(request.op, true);
                let mut work = self.accept(core, request);
                work.fate = fate_of_list.or(faulty_fate(&work)).unwrap_or(work.fate);
                self.requester.queue.push_back(work);
            } else if let Some(oldest) = self.requester.queue.front_mut() {
                oldest.request.id = request.id;
            }
        }
        self.flush_late_work(core);
        self.schedule(core);
        Ok(())
    }

    pub(super) fn accept(&mut self, core: &Core, mut request: Request) -> Work {
        let total = total_length(&request.sges);
        if total >> 30 > 0 && fault(MemoryFault::LengthWraps) {
            request.sges = vec![ibv_sge { length: total as u32 % 128, ..request.sges[0] }];
        }
        let mut length = total_length(&request.sges).min(u32::MAX.into()) as u32;
        if self.setup.signal_all {
            request.flags |= SIGNALED;
        }
        let mut fate = self.fate(&request, length);
        if request.flags & INLINE != 0 && fate == Fate::Send {
            fate = self.inline_fate(core, &request, length.into());
            length = length.min(self.inline_limit());
            if let Some(byte) = request.inline.last_mut() {
                *byte ^= u8::from(faults().covers(Fault::InlineCorrupt, length.into()));
            }
        }
        let psn = self.attr.sq_psn;
        if request.key_work.is_none() {
            self.attr.sq_psn = (psn + Packet::count(length, self.mtu())) & PSN_MASK;
        }
        Work { request, length, psn, posted_at: os::now(), fate, started: false }
    }

    fn fate(&self, request: &Request, length: u32) -> Fate {
        if self.is_srd() {
            return self.srd_fate(request, length);
        }
        let is_datagram = self.setup.transport == IBV_QPT_UD;
        let longest = if is_datagram { self.mtu() } else { self.setup.device.max_msg };
        if length > longest || request.op.is_atomic() && length != 8 {
            Fate::Fail(IBV_WC_LOC_LEN_ERR)
        } else if request.op.fetches() && self.attr.max_rd_atomic == 0
            || request.datagram.is_some_and(|datagram| datagram.pd != self.setup.pd)
        {
            Fate::Fail(IBV_WC_LOC_QP_OP_ERR)
        } else {
            Fate::Send
        }
    }

    fn inline_fate(&self, core: &Core, request: &Request, length: u64) -> Fate {
        // On mlx4 a descriptor of 1,024 bytes overflows its size field.
        let overflows = match self.setup.transport {
            IBV_QPT_UD => length > 884,
            _ => length > 912 && request.op.is_write(),
        };
        if overflows && fault(Fault::Inline928) || faults().covers(Fault::InlineHang, length) {
            Fate::Stall
        } else if faults().covers(Fault::InlineError, length) {
            Fate::Fail(IBV_WC_LOC_QP_OP_ERR)
        } else if fault(Fault::InlineLkey)
            && !core.regions.allow(self.setup.pd, &request.sges, LOCAL_READ)
        {
            Fate::Fail(IBV_WC_LOC_PROT_ERR)
        } else if faults().covers(Fault::InlineLate, length) {
            Fate::CopyLate
        } else {
            Fate::Send
        }
    }

    pub(crate) fn post_receive(
        &mut self,
        core: &mut Core,
        id: u64,
        sges: &[ibv_sge],
    ) -> Result<(), Errno> {
        require(self.attr.qp_state != IBV_QPS_RESET && self.setup.srq.is_none(), libc::EINVAL)?;
        core.receive_queue(self.receive_queue).post(id, sges)?;
        self.flush_late_work(core);
        Ok(())
    }

    pub(super) fn flush_late_work(&mut self, core: &mut Core) {
        if self.attr.qp_state == IBV_QPS_ERR {
            self.flush(core, !fault(Fault::NoFlush) && !fault(Fault::NoFlushLate));
        }
    }
}
