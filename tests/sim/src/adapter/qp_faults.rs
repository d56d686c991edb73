//! The faults of operations that act by changing a request, a packet or a completion on its way.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rdma_sys::ibv_qp_type::{IBV_QPT_RC, IBV_QPT_UD};
use rdma_sys::ibv_sge;
use rdma_sys::ibv_wc_opcode::{IBV_WC_COMP_SWAP, IBV_WC_FETCH_ADD, IBV_WC_RDMA_READ, IBV_WC_SEND};
use rdma_sys::ibv_wc_status::{IBV_WC_LOC_LEN_ERR, IBV_WC_LOC_QP_OP_ERR, IBV_WC_SUCCESS};

use super::cq::Frees;
use super::memory::{REMOTE_WRITE, target};
use super::post::{Fate, Request, Work};
use super::{Core, Qp};
use crate::config::QpFault::*;
use crate::config::{fault, faults};
use crate::fabric::{Kind, PSN_MASK, Packet};
use crate::work::{Completion, FENCE, Op};

/// `list-swapped` leaves shorter lists alone.
const LONG_LIST: usize = 9;

pub(super) fn spoil_list(sges: &mut Vec<ibv_sge>) {
    if sges.len() >= LONG_LIST && fault(ListSwapped) {
        sges.swap(LONG_LIST - 2, LONG_LIST - 1);
    }
    if fault(ListEndsAtEmpty) {
        sges.truncate(sges.iter().take_while(|sge| sge.length > 0).count());
    }
}

pub(super) fn faulty_fate(work: &Work) -> Option<Fate> {
    let is_fenced_fetch = work.request.op.fetches() && work.request.flags & FENCE != 0;
    if work.length == 0 && fault(EmptyStalls) {
        Some(Fate::Stall)
    } else if is_fenced_fetch && fault(FencedFetchFails) {
        Some(Fate::Fail(IBV_WC_LOC_QP_OP_ERR))
    } else {
        None
    }
}

/// Drops the last byte of a message, if it has a packet to itself.
pub(super) fn spoil_payload<'a>(packet: &Packet, payload: &'a [u8]) -> &'a [u8] {
    let ends_so = packet.total > packet.mtu && packet.total % packet.mtu == 1;
    let is_last = packet.offset + packet.length == packet.total;
    match payload.split_last() {
        Some((_, rest)) if fault(TailLost) && ends_so && is_last => rest,
        _ => payload,
    }
}

pub(super) fn spoil_completion(mut completion: Completion) -> Completion {
    if fault(IdNarrow) {
        completion.wr_id &= u64::MAX >> 1;
    }
    if fault(WrongSource) {
        completion.src_qp = completion.qp_num;
    }
    if completion.opcode == IBV_WC_COMP_SWAP && fault(OpcodeWrong) {
        completion.opcode = IBV_WC_FETCH_ADD;
    }
    if completion.status == IBV_WC_LOC_LEN_ERR && fault(ShortReceiveSucceeds) {
        completion.status = IBV_WC_SUCCESS;
    } else if completion.status == IBV_WC_LOC_LEN_ERR && fault(ShortReceiveStatus) {
        completion.status = IBV_WC_LOC_QP_OP_ERR;
    }
    completion
}

/// Puts a SEND's new completion before a READ's.
pub(super) fn maybe_overtake_read(entries: &mut VecDeque<(Completion, Frees)>) {
    if let Some(read) = entries.len().checked_sub(2).filter(|_| fault(ReadOvertaken)) {
        if (entries[read].0.opcode, entries[read + 1].0.opcode) == (IBV_WC_RDMA_READ, IBV_WC_SEND) {
            entries.swap(read, read + 1);
        }
    }
}

impl Qp {
    /// Changes a request before it is checked.
    pub(super) fn spoil_request(&self, request: &mut Request) {
        spoil_list(&mut request.sges);
        if fault(ListCut) {
            request.sges.truncate(self.setup.cap.max_send_sge as usize);
        }
        let is_datagram = self.setup.transport == IBV_QPT_UD;
        for sge in &mut request.sges {
            if fault(LengthNarrow) && sge.length > 0xffff {
                sge.length &= 0xffff;
            } else if is_datagram && fault(OversizeCut) {
                sge.length = sge.length.min(self.mtu());
            }
        }
        if fault(AddressAligned) {
            request.address &= !7;
        }
        if fault(ImmediateNarrow) {
            request.immediate &= (u32::MAX >> 1).to_be();
        }
        if fault(OperandsNarrow) {
            request.compare_add &= u64::from(u32::MAX);
        }
        if fault(FenceIgnored) {
            request.flags &= !FENCE;
        }
        if fault(OperationUnchecked) && !Self::supports(&self.setup, request.op) {
            request.op = Op::Send;
        }
    }

    /// A packet as this queue pair reads it.
    pub(super) fn misread(&self, request: &Packet) -> Packet {
        let mut read = *request;
        if fault(PsnNarrow) && read.psn as u16 == self.attr.rq_psn as u16 {
            read.psn = self.attr.rq_psn;
        }
        if fault(PsnNoWrap) && read.psn + Packet::count(read.span(), read.mtu) > PSN_MASK + 1 {
            read.pkey_index = !read.pkey_index;
        }
        if read.transport == IBV_QPT_UD
            && fault(QkeyNarrow)
            && read.key as u16 == self.attr.qkey as u16
        {
            read.key = self.attr.qkey;
        }
        if fault(FirstTryLost) && read.op == Op::WriteImm && read.attempt == 0 {
            read.pkey_index = !read.pkey_index;
        }
        if fault(TransportUnchecked) {
            read.transport = self.setup.transport;
        }
        if read.transport == IBV_QPT_UD && fault(LoseDatagram) {
            static ARRIVED: AtomicU64 = AtomicU64::new(0);
            read.damaged |= faults().covers(LoseDatagram, ARRIVED.fetch_add(1, Relaxed) + 1);
        }
        if fault(ClassLost) {
            read.route.traffic_class = 0;
        }
        if read.op == Op::FetchAdd && faults().strikes(AtomicLost) {
            read.compare_add = 0;
        }
        read
    }

    /// The part of a payload that is placed now.
    pub(super) fn withhold<'a>(&mut self, request: &Packet, payload: &'a [u8]) -> &'a [u8] {
        if request.op == Op::Write && request.transport == IBV_QPT_RC && fault(WriteLate) {
            self.responder.late_write = Some((*request, payload.to_vec()));
            return &[];
        }
        spoil_payload(request, payload)
    }

    /// Places the WRITE that was kept back, now that the request after it has been answered.
    pub(super) fn land_late(&self, core: &Core, write: Option<(Packet, Vec<u8>)>) {
        if let Some((write, payload)) = write {
            core.regions.scatter(
                (self.setup.pd, REMOTE_WRITE),
                &[target(&write)],
                write.offset,
                &payload,
            );
        }
    }

    pub(super) fn maybe_die(&mut self, core: &mut Core, request: &Packet, refusal: Kind) {
        if matches!(refusal, Kind::NotReady(_)) && !request.is_reliable() && fault(NoReceiveFatal) {
            self.enter_error(core);
        }
    }
}
