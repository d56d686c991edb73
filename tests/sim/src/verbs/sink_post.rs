//! Posting on the sink. Every instruction here counts against the tool that is being measured,
//! so the loops make no calls and check nothing but room.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, MutexGuard};

use rdma_sys::{ibv_data_buf, ibv_qp_cap, ibv_qp_ex, ibv_recv_wr, ibv_send_wr, ibv_sge};

use super::cq::Cq;
use super::post::Listed;
use super::qp::Qp;
use super::srq::Srq;
use crate::sink::{self, Entry, Queue, RECEIVE};
use crate::work::{Op, SIGNALED, array, total_length};

/// A queue and the CQ that it completes into.
#[derive(Clone)]
pub(super) struct Side {
    pub queue: Arc<Queue>,
    cq: *const sink::Cq,
}

pub(super) struct Sink {
    pub sends: Side,
    pub receives: Side,
    /// The extended calls' batch: its requests, its bytes, the CQ's head before it, and the
    /// place for the length of its last request.
    posted: u64,
    bytes: u64,
    head: usize,
    length: *mut u32,
}

impl Side {
    fn new(cq: &Cq, queue: Queue) -> Option<Self> {
        let (cq, queue) = (cq.sink.as_deref()?, Arc::new(queue));
        cq.queues.borrow_mut().push(queue.clone());
        Some(Self { queue, cq })
    }

    #[inline(always)]
    fn cq(&self) -> &sink::Cq {
        // SAFETY: a CQ cannot be destroyed before its queue pairs.
        unsafe { &*self.cq }
    }

    /// Takes a list. Unless `ANY`, this is the cheap loop for the usual request, which has one SGE
    /// and its own say in being signalled; any other leaves the rest of the list to `post_any`.
    #[inline(always)]
    fn post<W: Sunk, const ANY: bool>(&self, mut wr: &W, bad: &mut *const W) -> c_int {
        let queue = &*self.queue;
        let limit = queue.limit.load(Relaxed);
        let mut posted = queue.posted.load(Relaxed);
        let mut bytes = queue.bytes.load(Relaxed);
        let commit = |posted, bytes| {
            queue.posted.store(posted, Relaxed);
            queue.bytes.store(bytes, Relaxed);
        };
        while posted != limit && (ANY || wr.sges().len() == 1) {
            posted = posted.wrapping_add(1);
            let length = total_length(wr.sges());
            bytes = bytes.wrapping_add(length);
            if wr.is_signalled() || ANY && queue.flags != 0 {
                let ((wr_id, kind), length) = (wr.identity(), length as u32);
                self.cq().push(Entry { wr_id, queue, posted, kind, length });
            }
            let Some(next) = wr.next() else {
                commit(posted, bytes);
                return self.cq().settle();
            };
            wr = next;
        }
        commit(posted, bytes);
        if !ANY {
            return self.post_any(wr, bad);
        }
        *bad = wr;
        self.cq().settle() + libc::ENOMEM
    }

    /// It cannot unwind, so that the cheap loop can end with a jump to it.
    #[cold]
    #[inline(never)]
    extern "C" fn post_any<W: Sunk>(&self, first: &W, bad: &mut *const W) -> c_int {
        self.post::<W, true>(first, bad)
    }
}

trait Sunk: Listed {
    fn is_signalled(&self) -> bool;
    /// Its `wr_id`, and its `Entry::kind`.
    fn identity(&self) -> (u64, u32);
}

impl Sunk for ibv_send_wr {
    fn is_signalled(&self) -> bool {
        self.send_flags & SIGNALED != 0
    }

    fn identity(&self) -> (u64, u32) {
        (self.wr_id, self.opcode)
    }
}

impl Sunk for ibv_recv_wr {
    fn is_signalled(&self) -> bool {
        true
    }

    fn identity(&self) -> (u64, u32) {
        (self.wr_id, RECEIVE)
    }
}

impl Sink {
    /// `None` unless the CQs are a sink's.
    pub(super) fn new(qp: &Qp, cqs: [&Cq; 2], cap: &ibv_qp_cap, signal_all: bool) -> Option<Self> {
        let flags = u32::from(signal_all) * SIGNALED;
        let sends = Side::new(cqs[0], Queue::new(qp.number(), cap.max_send_wr, flags))?;
        let receives = Side::new(cqs[1], Queue::new(qp.number(), cap.max_recv_wr, 0))?;
        if let Some(srq) = qp.srq() {
            let mut shared = shared_receives(srq);
            shared.members.insert(qp.number(), receives.clone());
            shared.deal();
        }
        Some(Self { sends, receives, posted: 0, bytes: 0, head: 0, length: std::ptr::null_mut() })
    }

    pub(super) fn queues(&self) -> [Arc<Queue>; 2] {
        [self.sends.queue.clone(), self.receives.queue.clone()]
    }
}

pub(super) extern "C" fn post_send(
    qp: &Qp,
    first: &ibv_send_wr,
    bad: &mut *const ibv_send_wr,
) -> c_int {
    // SAFETY: only a sink's context has this operation.
    let sends = &unsafe { qp.sink.as_ref().unwrap_unchecked() }.sends;
    if sends.queue.flags == 0 {
        sends.post::<_, false>(first, bad)
    } else {
        sends.post_any(first, bad)
    }
}

pub(super) extern "C" fn post_recv(
    qp: &Qp,
    first: &ibv_recv_wr,
    bad: &mut *const ibv_recv_wr,
) -> c_int {
    // SAFETY: only a sink's context has this operation.
    let receives = &unsafe { qp.sink.as_ref().unwrap_unchecked() }.receives;
    receives.post::<_, false>(first, bad)
}

/// An SRQ on the sink deals its receives to its queue pairs in turn.
#[derive(Default)]
pub(super) struct SharedReceives {
    members: BTreeMap<u32, Side>,
    last: u32,
    /// Identifiers and lengths, while there is no queue pair.
    undealt: VecDeque<(u64, u32)>,
}

impl SharedReceives {
    fn deal(&mut self) {
        while let Some(&(wr_id, length)) = self.undealt.front() {
            let next = self.members.range(self.last + 1..).next();
            let Some((&number, side)) = next.or(self.members.first_key_value()) else { return };
            let queue = &*side.queue;
            queue.bytes.fetch_add(length.into(), Relaxed);
            let posted = queue.posted.fetch_add(1, Relaxed) + 1;
            side.cq().push(Entry { wr_id, queue, posted, kind: RECEIVE, length });
            side.cq().settle();
            self.last = number;
            self.undealt.pop_front();
        }
    }
}

fn shared_receives(srq: &Srq) -> MutexGuard<'_, SharedReceives> {
    srq.sink.lock().expect("a panic aborts")
}

pub(super) fn leave_srq(qp: &Qp) {
    qp.srq().and_then(|srq| shared_receives(srq).members.remove(&qp.number()));
}

pub(super) extern "C" fn post_srq_recv(srq: &Srq, first: &ibv_recv_wr) -> c_int {
    let mut shared = shared_receives(srq);
    let list = std::iter::successors(Some(first), |wr| wr.next());
    shared.undealt.extend(list.map(|wr| (wr.wr_id, total_length(wr.sges()) as u32)));
    shared.deal();
    0
}

pub(super) fn install(qp: &mut ibv_qp_ex) {
    extern "C" fn ignore() {}
    qp.wr_start = operation!(start);
    qp.wr_complete = operation!(complete);
    qp.wr_abort = operation!(abort);
    qp.wr_rdma_write = operation!(add::<{ Op::Write as u32 }>);
    qp.wr_rdma_write_imm = operation!(add::<{ Op::WriteImm as u32 }>);
    qp.wr_send = operation!(add::<{ Op::Send as u32 }>);
    qp.wr_send_imm = operation!(add::<{ Op::SendImm as u32 }>);
    qp.wr_rdma_read = operation!(add::<{ Op::Read as u32 }>);
    qp.wr_atomic_cmp_swp = operation!(add::<{ Op::CompareSwap as u32 }>);
    qp.wr_atomic_fetch_add = operation!(add::<{ Op::FetchAdd as u32 }>);
    qp.wr_set_ud_addr = operation!(ignore);
    qp.wr_set_sge = operation!(set_sge);
    qp.wr_set_sge_list = operation!(set_sge_list);
    qp.wr_set_inline_data = operation!(set_inline_data);
    qp.wr_set_inline_data_list = operation!(set_inline_data_list);
}

#[inline(always)]
fn sink(qp: &mut Qp) -> &mut Sink {
    // SAFETY: only a sink's queue pairs have the operations that call this.
    unsafe { qp.sink.as_mut().unwrap_unchecked() }
}

extern "C" fn start(qp: &mut Qp) {
    let sink = sink(qp);
    sink.head = sink.sends.cq().head.get();
}

extern "C" fn add<const KIND: u32>(qp: &mut Qp) {
    let (wr_id, flags) = (qp.base.wr_id, qp.base.wr_flags);
    let sink = sink(qp);
    sink.posted = sink.posted.wrapping_add(1);
    let (queue, cq) = (&*sink.sends.queue, sink.sends.cq());
    if (flags | queue.flags) & SIGNALED != 0 {
        let place = cq.place(cq.head.get());
        let posted = queue.posted.load(Relaxed).wrapping_add(sink.posted);
        cq.push(Entry { wr_id, queue, posted, kind: KIND, length: 0 });
        sink.length = place.wrapping_byte_add(std::mem::offset_of!(Entry, length)).cast();
    }
}

#[inline(always)]
fn set_length(qp: &mut Qp, length: u64) {
    let sink = sink(qp);
    sink.bytes = sink.bytes.wrapping_add(length);
    if !sink.length.is_null() {
        // SAFETY: it points into an entry of the CQ's ring.
        unsafe { std::mem::replace(&mut sink.length, std::ptr::null_mut()).write(length as u32) };
    }
}

extern "C" fn set_sge(qp: &mut Qp, _lkey: u32, _address: u64, length: u32) {
    set_length(qp, length.into());
}

extern "C" fn set_sge_list(qp: &mut Qp, count: usize, first: *const ibv_sge) {
    // SAFETY: the program passes an array of that length.
    set_length(qp, total_length(unsafe { array(first, count) }));
}

extern "C" fn set_inline_data(qp: &mut Qp, _address: usize, length: usize) {
    set_length(qp, length as u64);
}

extern "C" fn set_inline_data_list(qp: &mut Qp, count: usize, first: *const ibv_data_buf) {
    // SAFETY: the program passes an array of that length.
    set_length(qp, unsafe { array(first, count) }.iter().map(|it| it.length as u64).sum());
}

extern "C" fn complete(qp: &mut Qp) -> c_int {
    let sink = sink(qp);
    let queue = &*sink.sends.queue;
    let posted = queue.posted.load(Relaxed).wrapping_add(sink.posted);
    if posted > queue.limit.load(Relaxed) {
        abort(qp);
        return libc::ENOMEM;
    }
    queue.posted.store(posted, Relaxed);
    queue.bytes.store(queue.bytes.load(Relaxed).wrapping_add(sink.bytes), Relaxed);
    (sink.posted, sink.bytes) = (0, 0);
    sink.sends.cq().settle()
}

extern "C" fn abort(qp: &mut Qp) {
    let sink = sink(qp);
    sink.sends.cq().head.set(sink.head);
    (sink.posted, sink.bytes) = (0, 0);
}
