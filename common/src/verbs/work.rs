//! Work requests, and posting a list that is built for the occasion.
//!
//! This is the slow way, for probes and trials. Each call is reported to the observer, and a
//! refusal keeps the provider's exact return value. The loops use `batch`.

use std::ptr::null_mut;

use rdma_sys::ibv_qp_create_send_ops_flags as Ops;
use rdma_sys::*;

use super::address::{AddressHandle, QKEY};
use super::call::{Refused, blank, observed};
use super::memory::{Remote, Span};
use super::qp::{Qp, Srq};
use super::transport::Op;

impl Op {
    fn opcode(self, immediate: bool) -> ibv_wr_opcode::Type {
        match (self, immediate) {
            (Self::Send, false) => ibv_wr_opcode::IBV_WR_SEND,
            (Self::Send, true) => ibv_wr_opcode::IBV_WR_SEND_WITH_IMM,
            (Self::Write, false) => ibv_wr_opcode::IBV_WR_RDMA_WRITE,
            (Self::Write, true) => ibv_wr_opcode::IBV_WR_RDMA_WRITE_WITH_IMM,
            (Self::Read, _) => ibv_wr_opcode::IBV_WR_RDMA_READ,
            (Self::FetchAdd, _) => ibv_wr_opcode::IBV_WR_ATOMIC_FETCH_AND_ADD,
            (Self::CompareSwap, _) => ibv_wr_opcode::IBV_WR_ATOMIC_CMP_AND_SWP,
        }
    }

    /// The flag that asks for this operation's `ibv_wr_*` call; 0 where the batches do not use it.
    pub(crate) fn extended_flag(self) -> u64 {
        match self {
            Self::Send => Ops::IBV_QP_EX_WITH_SEND.0.into(),
            Self::Write => Ops::IBV_QP_EX_WITH_RDMA_WRITE.0.into(),
            Self::Read => Ops::IBV_QP_EX_WITH_RDMA_READ.0.into(),
            Self::FetchAdd | Self::CompareSwap => 0,
        }
    }

    /// The flag that asks for any operation's `ibv_wr_*` call. Its bit is the opcode.
    pub(super) fn call_flag(self, immediate: bool) -> u64 {
        1 << self.opcode(immediate)
    }
}

/// One request for a send queue.
#[derive(Clone)]
#[non_exhaustive]
pub struct Work<'a> {
    pub id: u64,
    pub(crate) op: Op,
    pub spans: Vec<Span<'a>>,
    /// Where a write, a read or an atomic acts.
    pub remote: Remote,
    /// Where a UD send goes: the route and the queue pair's number.
    pub datagram: Option<(&'a AddressHandle, u32)>,
    pub immediate: Option<u32>,
    pub qkey: u32,
    /// What an atomic adds or compares with, and what it swaps in.
    pub operands: [u64; 2],
    pub fenced: bool,
    pub signalled: bool,
    pub solicited: bool,
    pub inline: bool,
}

impl<'a> Work<'a> {
    /// A signalled request. An empty span is left out, since adapters read a length of 0 as 2 GiB.
    /// A fetch-and-add adds 1.
    pub fn new(id: u64, op: Op, span: Span<'a>) -> Self {
        Self {
            id,
            op,
            spans: if span.0.length == 0 { Vec::new() } else { vec![span] },
            remote: Remote::default(),
            datagram: None,
            immediate: None,
            qkey: QKEY,
            operands: [(op == Op::FetchAdd).into(), 0],
            fenced: false,
            signalled: true,
            solicited: false,
            inline: false,
        }
    }

    pub(super) fn handle(&self) -> Option<&'a AddressHandle> {
        self.datagram.map(|(handle, _)| handle)
    }

    /// The request, pointing at no spans and no successor yet.
    pub(super) fn request(&self) -> ibv_send_wr {
        let flag = |on: bool, flag: ibv_send_flags| if on { flag.0 } else { 0 };
        // SAFETY: a plain C struct.
        let mut request: ibv_send_wr = unsafe { blank() };
        request.wr_id = self.id;
        request.num_sge = self.spans.len() as i32;
        request.opcode = self.op.opcode(self.immediate.is_some());
        request.send_flags = flag(self.signalled, ibv_send_flags::IBV_SEND_SIGNALED)
            | flag(self.solicited, ibv_send_flags::IBV_SEND_SOLICITED)
            | flag(self.fenced, ibv_send_flags::IBV_SEND_FENCE)
            | flag(self.inline, ibv_send_flags::IBV_SEND_INLINE);
        request.imm_data_invalidated_rkey_union.imm_data = self.immediate.unwrap_or(0).to_be();
        let Remote { address: remote_addr, key: rkey } = self.remote;
        match (self.op, self.datagram) {
            (_, Some((handle, remote_qpn))) => {
                request.wr.ud = ud_t { ah: handle.raw(), remote_qpn, remote_qkey: self.qkey };
            }
            (Op::FetchAdd | Op::CompareSwap, _) => {
                let [compare_add, swap] = self.operands;
                request.wr.atomic = atomic_t { remote_addr, compare_add, swap, rkey };
            }
            _ => request.wr.rdma = rdma_t { remote_addr, rkey },
        }
        request
    }
}

/// A list of requests, as an observer is told of it.
struct Listing<'a> {
    len: usize,
    last: Option<&'a Work<'a>>,
}

impl std::fmt::Display for Listing<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "list of {}", self.len)?;
        let Some(work) = self.last else { return Ok(()) };
        let bytes: u64 = work.spans.iter().map(|span| u64::from(span.0.length)).sum();
        write!(f, ", the last a {} of {bytes} bytes in {} SGEs", work.op, work.spans.len())?;
        let flags = [work.signalled, work.solicited, work.inline, work.immediate.is_some()];
        let names = ["signalled", "solicited", "inline", "immediate"].into_iter().zip(flags);
        names.filter(|(_, set)| *set).try_for_each(|(name, _)| write!(f, ", {name}"))
    }
}

/// Posts `list` through `post`, and turns `bad_wr` into a position.
fn post_list<T>(
    verb: &'static str,
    list: &mut [T],
    last: Option<&Work<'_>>,
    link: impl Fn(&mut T, *mut T),
    post: impl FnOnce(*mut T, &mut *mut T) -> i32,
) -> Result<(), Refused> {
    let (first, len) = (list.as_mut_ptr(), list.len());
    if len == 0 {
        return Ok(());
    }
    for index in 1..len {
        // SAFETY: both positions are inside the list.
        unsafe { link(&mut *first.add(index - 1), first.add(index)) };
    }
    let (mut bad, mut code) = (null_mut(), 0);
    let posted = observed(verb, format_args!("{}", Listing { len, last }), || {
        code = post(first, &mut bad);
        if code == 0 { Ok(()) } else { Err(Refused { verb, code, at: None }.into()) }
    });
    let at = || (0..len).find(|&index| first.wrapping_add(index) == bad);
    posted.map_err(|_| Refused { verb, code, at: at() })
}

pub(super) fn post_receives<'a>(
    verb: &'static str,
    receives: impl Iterator<Item = (u64, &'a [Span<'a>])>,
    post: impl FnOnce(*mut ibv_recv_wr, &mut *mut ibv_recv_wr) -> i32,
) -> Result<(), Refused> {
    let request = |(wr_id, spans): (u64, &[Span<'_>])| ibv_recv_wr {
        wr_id,
        next: null_mut(),
        sg_list: spans.as_ptr().cast::<ibv_sge>().cast_mut(),
        num_sge: spans.len() as i32,
    };
    let mut list: Vec<_> = receives.map(request).collect();
    post_list(verb, &mut list, None, |request, next| request.next = next, post)
}

/// A receive's id and its list, from which an empty span is left out.
fn listed<'a>((id, span): &'a (u64, Span<'a>)) -> (u64, &'a [Span<'a>]) {
    (*id, if span.0.length == 0 { &[] } else { std::slice::from_ref(span) })
}

/// # Safety
/// `qp` must have a batch begun, and the call for `work`, which suits its transport.
unsafe fn build_extended(qp: *mut ibv_qp_ex, work: &Work<'_>) {
    let Remote { address, key } = work.remote;
    let [first, second] = work.operands;
    let piece = |span: &Span<'_>| ibv_data_buf {
        addr: span.0.addr as *mut _,
        length: span.0.length as usize,
    };
    let pieces: Vec<_> = work.spans.iter().map(piece).collect();
    // SAFETY: as the caller promises. The spans outlive the calls, and a `Span` is an `ibv_sge`.
    unsafe {
        ((*qp).wr_id, (*qp).wr_flags) = (work.id, work.request().send_flags);
        match (work.op, work.immediate.map(u32::to_be)) {
            (Op::Write, Some(immediate)) => ibv_wr_rdma_write_imm(qp, key, address, immediate),
            (Op::Write, None) => ibv_wr_rdma_write(qp, key, address),
            (Op::Send, Some(immediate)) => ibv_wr_send_imm(qp, immediate),
            (Op::Send, None) => ibv_wr_send(qp),
            (Op::Read, _) => ibv_wr_rdma_read(qp, key, address),
            (Op::FetchAdd, _) => ibv_wr_atomic_fetch_add(qp, key, address, first),
            (Op::CompareSwap, _) => ibv_wr_atomic_cmp_swp(qp, key, address, first, second),
        }
        if let Some((handle, number)) = work.datagram {
            ibv_wr_set_ud_addr(qp, handle.raw(), number, work.qkey);
        }
        match (work.inline, &pieces[..]) {
            (true, [piece]) => ibv_wr_set_inline_data(qp, piece.addr, piece.length),
            (true, _) => ibv_wr_set_inline_data_list(qp, pieces.len(), pieces.as_ptr()),
            (false, [_]) => {
                let ibv_sge { addr, length, lkey } = work.spans[0].0;
                ibv_wr_set_sge(qp, lkey, addr, length);
            }
            (false, _) => ibv_wr_set_sge_list(qp, work.spans.len(), work.spans.as_ptr().cast()),
        }
    }
}

impl Qp {
    /// Posts `work` as one list. None of it is posted unless exactly the datagrams are addressed.
    pub fn post_send(&self, work: &[Work<'_>]) -> Result<(), Refused> {
        if !work.iter().all(|work| self.admit(work.handle())) {
            return Err(Refused { verb: "ibv_post_send", code: libc::EINVAL, at: Some(0) });
        }
        let request = |work: &Work<'_>| ibv_send_wr {
            sg_list: work.spans.as_ptr().cast::<ibv_sge>().cast_mut(),
            ..work.request()
        };
        let mut list: Vec<_> = work.iter().map(request).collect();
        // SAFETY: the list and its spans outlive the call, and a `Span` is an `ibv_sge`.
        let post = |first, bad: &mut _| unsafe { (self.post.0)(self.post.1, first, bad) };
        post_list(
            "ibv_post_send",
            &mut list,
            work.last(),
            |request, next| request.next = next,
            post,
        )
    }

    /// Posts one request through the `ibv_wr_*` calls, which the queue pair must have for it.
    pub fn post_extended(&self, work: &Work<'_>) -> Result<(), Refused> {
        self.post_batch(std::slice::from_ref(work))
    }

    /// The same for several, between one `ibv_wr_start` and its `ibv_wr_complete`.
    pub fn post_batch(&self, work: &[Work<'_>]) -> Result<(), Refused> {
        // SAFETY: `batch` passes a queue pair with a batch begun.
        self.batch("ibv_wr_complete", work, |qp| unsafe { ibv_wr_complete(qp) })
    }

    /// Builds a batch, and then discards it.
    pub fn abort_batch(&self, work: &[Work<'_>]) -> Result<(), Refused> {
        self.batch("ibv_wr_abort", work, |qp| {
            // SAFETY: `batch` passes a queue pair with a batch begun.
            unsafe { ibv_wr_abort(qp) };
            0
        })
    }

    fn batch(
        &self,
        verb: &'static str,
        work: &[Work<'_>],
        end: impl FnOnce(*mut ibv_qp_ex) -> i32,
    ) -> Result<(), Refused> {
        let is_possible = |work: &Work<'_>| {
            let needed = work.op.call_flag(work.immediate.is_some());
            self.extended_ops() & needed != 0 && self.admit(work.handle())
        };
        if !self.has_extended_calls() || !work.iter().all(is_possible) {
            return Err(Refused { verb, code: libc::EINVAL, at: Some(0) });
        }
        let (listing, mut code) = (Listing { len: work.len(), last: work.last() }, 0);
        let posted = observed(verb, format_args!("{listing}"), || {
            // SAFETY: the queue pair has the calls, and address handles exactly if it needs them.
            unsafe {
                ibv_wr_start(self.extended);
                work.iter().for_each(|work| build_extended(self.extended, work));
            }
            code = end(self.extended);
            if code == 0 { Ok(()) } else { Err(Refused { verb, code, at: None }.into()) }
        });
        posted.map_err(|_| Refused { verb, code, at: None })
    }

    /// Posts one receive for each id and span, as one list.
    pub fn post_receive(&self, receives: &[(u64, Span<'_>)]) -> Result<(), Refused> {
        // SAFETY: the list and its spans outlive the call.
        let post = |first, bad: &mut _| unsafe { ibv_post_recv(self.raw, first, bad) };
        post_receives("ibv_post_recv", receives.iter().map(listed), post)
    }
}

impl Srq {
    /// Posts one receive for each id and span, as one list.
    pub fn post_receive(&self, receives: &[(u64, Span<'_>)]) -> Result<(), Refused> {
        // SAFETY: the list and its spans outlive the call.
        let post = |first, bad: &mut _| unsafe { ibv_post_srq_recv(self.raw, first, bad) };
        post_receives("ibv_post_srq_recv", receives.iter().map(listed), post)
    }
}
