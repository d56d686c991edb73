//! Work requests that are built once and posted many times: the fast path.
//!
//! A batch outlives the borrows that it was built from, so it holds its memory and its address
//! handle itself, and checks once that every request lies within them.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::Arc;

use rdma_sys::*;

use super::address::AddressHandle;
use super::call::Error;
use super::memory::{Memory, Remote};
use super::qp::{Qp, Srq};
use super::work::Work;

const SIGNALLED: u32 = ibv_send_flags::IBV_SEND_SIGNALED.0;

/// An array that points into itself, so it is only ever reached through one raw pointer.
struct Pinned<T>(*mut [T]);

impl<T> Pinned<T> {
    fn new(items: impl Iterator<Item = T>) -> Self {
        Self(Box::into_raw(items.collect()))
    }

    /// Panics outside the array.
    #[inline]
    fn at(&self, index: usize) -> *mut T {
        assert!(index < self.0.len(), "work request outside its batch");
        self.0.cast::<T>().wrapping_add(index)
    }
}

impl<T> Drop for Pinned<T> {
    fn drop(&mut self) {
        // SAFETY: the pointer came from `Box::into_raw`.
        drop(unsafe { Box::from_raw(self.0) });
    }
}

// SAFETY: the array is owned, and points only into itself and at objects that its owner holds.
unsafe impl<T> Send for Pinned<T> {}

#[inline]
fn refused(verb: &'static str, code: i32) -> Error {
    Error { verb, errno: code.saturating_abs() }
}

/// Send requests chained into lists, each list one call.
pub(crate) struct SendBatch {
    requests: Pinned<ibv_send_wr>,
    spans: Pinned<ibv_sge>,
    list_len: usize,
    memory: Arc<Memory>,
    handle: Option<AddressHandle>,
}

impl SendBatch {
    /// Panics unless each request has at most one span, in `memory`, and all go to one address
    /// handle or none does.
    pub(crate) fn new(work: &[Work<'_>], list_len: usize, memory: &Arc<Memory>) -> Self {
        let handle = work.first().and_then(Work::handle).cloned();
        for work in work {
            let is_inside = work.spans.iter().all(|span| memory.contains(span));
            assert!(work.spans.len() <= 1 && is_inside, "span outside its batch's memory");
            let raw = AddressHandle::raw;
            assert!(work.handle().map(raw) == handle.as_ref().map(raw), "two address handles");
        }
        let none = memory.span(0, 0);
        let spans = Pinned::new(work.iter().map(|work| work.spans.first().unwrap_or(&none).0));
        let requests = Pinned::new(work.iter().map(Work::request));
        for index in 0..work.len() {
            let chained = (index + 1) % list_len != 0 && index + 1 < work.len();
            let next = if chained { requests.at(index + 1) } else { null_mut() };
            // SAFETY: `at` checks its index.
            let request = unsafe { &mut *requests.at(index) };
            (request.next, request.sg_list) = (next, spans.at(index));
            request.send_flags |= if index + 1 == work.len() { SIGNALLED } else { 0 };
        }
        Self { requests, spans, list_len, memory: memory.clone(), handle }
    }

    #[inline]
    fn request(&mut self, index: usize) -> &mut ibv_send_wr {
        // SAFETY: `at` checks its index, and `self` is borrowed mutably.
        unsafe { &mut *self.requests.at(index) }
    }

    #[inline]
    pub(crate) fn set_id(&mut self, index: usize, id: u64) {
        self.request(index).wr_id = id;
    }

    /// Moves a request's span, keeping its length.
    #[inline]
    pub(crate) fn set_local(&mut self, index: usize, offset: usize) {
        // SAFETY: `at` checks its index, and `self` is borrowed mutably.
        let span = unsafe { &mut *self.spans.at(index) };
        *span = self.memory.span(offset, span.length).0;
    }

    /// For a write or a read.
    #[inline]
    pub(crate) fn set_remote(&mut self, index: usize, remote: Remote) {
        assert!(self.handle.is_none(), "a remote address would overwrite the address handle");
        self.request(index).wr.rdma = rdma_t { remote_addr: remote.address, rkey: remote.key };
    }

    pub(crate) fn set_atomic(&mut self, index: usize, remote: Remote, compare_add: u64, swap: u64) {
        assert!(self.handle.is_none(), "a remote address would overwrite the address handle");
        let (remote_addr, rkey) = (remote.address, remote.key);
        self.request(index).wr.atomic = atomic_t { remote_addr, compare_add, swap, rkey };
    }

    /// For a datagram.
    #[inline]
    pub(crate) fn set_peer_qp(&mut self, index: usize, number: u32) {
        self.request(index).wr.ud.remote_qpn = number;
    }

    pub(crate) fn set_immediate(&mut self, index: usize, value: u32) {
        self.request(index).imm_data_invalidated_rkey_union.imm_data = value.to_be();
    }

    /// Posts the first `count` requests. The last of them is signalled, and carries `last_id`.
    #[inline]
    pub(crate) fn post(
        &mut self,
        qp: &Qp,
        count: usize,
        last_id: u64,
        extended: bool,
    ) -> Result<(), Error> {
        let code = if !qp.admit(self.handle.as_ref()) {
            libc::EINVAL
        } else if count == self.requests.0.len() {
            self.set_id(count - 1, last_id);
            self.post_lists(qp, count, extended)
        } else {
            self.post_beginning(qp, count, last_id, extended)
        };
        if code == 0 { Ok(()) } else { Err(refused("ibv_post_send", code)) }
    }

    /// The batch as one request for `qp`, if it is no more than that.
    #[inline]
    pub(crate) fn alone<'a>(&'a mut self, qp: &'a Qp) -> Option<LoneRequest<'a>> {
        // SAFETY: the queue pair is alive, and so is its context.
        let post = unsafe { (*(*qp.raw).context).ops.post_send }?;
        if self.requests.0.len() != 1 || !qp.admit(self.handle.as_ref()) {
            return None;
        }
        Some(LoneRequest { post, qp: qp.raw, request: self.requests.at(0), _borrowed: PhantomData })
    }

    /// Ends the batch after `count` requests, for as long as it takes to post them.
    #[inline(never)]
    fn post_beginning(&mut self, qp: &Qp, count: usize, last_id: u64, extended: bool) -> i32 {
        let last = self.request(count - 1);
        let kept = (last.wr_id, last.next, last.send_flags);
        (last.wr_id, last.next, last.send_flags) = (last_id, null_mut(), kept.2 | SIGNALLED);
        let code = self.post_lists(qp, count, extended);
        let last = self.request(count - 1);
        (last.wr_id, last.next, last.send_flags) = kept;
        code
    }

    #[inline]
    fn post_lists(&mut self, qp: &Qp, count: usize, extended: bool) -> i32 {
        if extended {
            return self.post_extended(qp, count);
        }
        if count > self.list_len {
            return self.post_classic(qp, count);
        }
        // SAFETY: the queue pair is alive, the list ends in null, and `bad_wr` is only written.
        unsafe {
            let Some(post) = (*(*qp.raw).context).ops.post_send else { return libc::EOPNOTSUPP };
            post(qp.raw, self.requests.at(0), MaybeUninit::uninit().as_mut_ptr())
        }
    }

    /// Several lists. Kept out of line so that the loop has the registers to itself.
    #[inline(never)]
    fn post_classic(&mut self, qp: &Qp, count: usize) -> i32 {
        let (mut list, raw, step) = (self.requests.at(0), qp.raw, self.list_len);
        let end = list.wrapping_add(count);
        let mut bad = null_mut();
        // SAFETY: the queue pair is alive, `post` has checked `count`, and every list ends in null.
        unsafe {
            let Some(post) = (*(*raw).context).ops.post_send else { return libc::EOPNOTSUPP };
            loop {
                let code = post(raw, list, &mut bad);
                list = list.wrapping_add(step);
                if code != 0 || list >= end {
                    return code;
                }
            }
        }
    }

    /// Only for plain writes, reads and sends on a connected queue pair that asked for them.
    #[inline(never)]
    fn post_extended(&mut self, qp: &Qp, count: usize) -> i32 {
        let qp = qp.extended;
        if qp.is_null() {
            return libc::EOPNOTSUPP;
        }
        let mut first = 0;
        while first < count {
            // SAFETY: the queue pair is alive, and the list ends in null.
            let code = unsafe { post_extended_list(qp, self.requests.at(first)) };
            if code != 0 {
                return code;
            }
            first += self.list_len;
        }
        0
    }
}

/// One signalled request, with all that posting it needs already looked up.
pub(crate) struct LoneRequest<'a> {
    post: unsafe extern "C" fn(*mut ibv_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> i32,
    qp: *mut ibv_qp,
    request: *mut ibv_send_wr,
    _borrowed: PhantomData<&'a mut SendBatch>,
}

impl LoneRequest<'_> {
    #[inline]
    pub(crate) fn post(&mut self, id: u64) -> Result<(), Error> {
        let mut bad = MaybeUninit::uninit();
        // SAFETY: the batch and the queue pair are borrowed, and `bad` is only ever written.
        let code = unsafe {
            (*self.request).wr_id = id;
            (self.post)(self.qp, self.request, bad.as_mut_ptr())
        };
        if code == 0 { Ok(()) } else { Err(refused("ibv_post_send", code)) }
    }
}

/// # Safety
/// `qp` must provide the operations of the list that starts at `next`, each with one span.
#[inline]
unsafe fn post_extended_list(qp: *mut ibv_qp_ex, mut next: *const ibv_send_wr) -> i32 {
    // SAFETY: as the caller promises.
    unsafe {
        ibv_wr_start(qp);
        while let Some(request) = next.as_ref() {
            let (span, far) = (&*request.sg_list, request.wr.rdma);
            ((*qp).wr_id, (*qp).wr_flags) = (request.wr_id, request.send_flags);
            match request.opcode {
                ibv_wr_opcode::IBV_WR_RDMA_WRITE => {
                    ibv_wr_rdma_write(qp, far.rkey, far.remote_addr)
                }
                ibv_wr_opcode::IBV_WR_RDMA_READ => ibv_wr_rdma_read(qp, far.rkey, far.remote_addr),
                _ => ibv_wr_send(qp),
            }
            if request.send_flags & ibv_send_flags::IBV_SEND_INLINE.0 != 0 {
                ibv_wr_set_inline_data(qp, span.addr as *mut _, span.length as usize);
            } else {
                ibv_wr_set_sge(qp, span.lkey, span.addr, span.length);
            }
            next = request.next;
        }
        ibv_wr_complete(qp)
    }
}

/// Receive requests chained into one list, of which any beginning can be posted.
pub(crate) struct ReceiveList {
    requests: Pinned<ibv_recv_wr>,
    spans: Pinned<ibv_sge>,
    memory: Arc<Memory>,
    /// Whether the requests take data, as against only announcing a WRITE.
    pub(crate) has_buffers: bool,
}

impl ReceiveList {
    /// One request of `bytes` at each offset. siw refuses a receive with no SGE, so one that takes
    /// no data still has a byte.
    pub(crate) fn new(memory: &Arc<Memory>, offsets: &[usize], bytes: u32) -> Self {
        let spans = Pinned::new(offsets.iter().map(|&offset| memory.span(offset, bytes.max(1)).0));
        let requests = Pinned::new((0..offsets.len()).map(|index| ibv_recv_wr {
            wr_id: 0,
            next: null_mut(),
            sg_list: spans.at(index),
            num_sge: 1,
        }));
        for index in 1..offsets.len() {
            // SAFETY: `at` checks its index.
            unsafe { (*requests.at(index - 1)).next = requests.at(index) };
        }
        Self { requests, spans, memory: memory.clone(), has_buffers: bytes > 0 }
    }

    #[inline]
    pub(crate) fn set_id(&mut self, index: usize, id: u64) {
        // SAFETY: `at` checks its index.
        unsafe { (*self.requests.at(index)).wr_id = id };
    }

    /// Gives the first `count` requests the ids from `first` on.
    #[inline]
    pub(crate) fn number(&mut self, count: usize, first: u64) {
        // SAFETY: `at` checks the last index, and `self` is borrowed mutably.
        let requests = unsafe {
            self.requests.at(count - 1);
            std::slice::from_raw_parts_mut(self.requests.at(0), count)
        };
        for (request, id) in requests.iter_mut().zip(first..) {
            request.wr_id = id;
        }
    }

    #[inline]
    pub(crate) fn set_local(&mut self, index: usize, offset: usize) {
        // SAFETY: `at` checks its index, and `self` is borrowed mutably.
        let span = unsafe { &mut *self.spans.at(index) };
        *span = self.memory.span(offset, span.length).0;
    }

    /// Posts the first `count` requests to `shared`, or without it to `qp`.
    #[inline]
    pub(crate) fn post(
        &mut self,
        qp: &Qp,
        shared: Option<&Srq>,
        count: usize,
    ) -> Result<(), Error> {
        let (first, last, mut bad) = (self.requests.at(0), self.requests.at(count - 1), null_mut());
        // SAFETY: the queues are alive, and the list is cut at `last` for the call.
        let (verb, code) = unsafe {
            let next = (&raw mut (*last).next).replace(null_mut());
            let outcome = match shared {
                Some(srq) => ("ibv_post_srq_recv", ibv_post_srq_recv(srq.raw, first, &mut bad)),
                None => ("ibv_post_recv", ibv_post_recv(qp.raw, first, &mut bad)),
            };
            (*last).next = next;
            outcome
        };
        if code == 0 { Ok(()) } else { Err(refused(verb, code)) }
    }
}
