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
use super::extended_list::{self, Posters, Request};
use super::memory::{Memory, Remote};
use super::qp::{PostFn, Qp, Srq};
use super::work::Work;

const POST_SEND: &str = "ibv_post_send";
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

#[cold]
fn refused(verb: &'static str, code: i32) -> Error {
    Error { verb, errno: code.saturating_abs() }
}

/// How many bytes a batch lies past the places that it was built with, here and at the peer.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Shift {
    pub(crate) local: usize,
    pub(crate) remote: usize,
}

/// Send requests chained into lists, each list one call.
pub(crate) struct SendBatch {
    requests: Pinned<Request>,
    list_len: usize,
    /// How the `ibv_wr_*` calls post these lists, if they can.
    post_extended: Option<Posters>,
    memory: Arc<Memory>,
    handle: Option<AddressHandle>,
    shift: Shift,
    /// The greatest local shift that keeps every span in the memory.
    room: usize,
}

impl SendBatch {
    /// Panics unless each request has at most one span, in `memory`, and all go to one address
    /// handle or none does.
    pub(crate) fn new(work: &[Work<'_>], list_len: usize, memory: &Arc<Memory>) -> Self {
        let handle = work.first().and_then(Work::handle).cloned();
        let mut room = usize::MAX;
        for work in work {
            assert!(work.spans.len() <= 1, "several spans in a request of a batch");
            if let Some(span) = work.spans.first() {
                room = room.min(memory.bytes_after(span).expect("span outside its batch's memory"));
            }
            let raw = AddressHandle::raw;
            assert!(work.handle().map(raw) == handle.as_ref().map(raw), "two address handles");
        }
        let none = memory.span(0, 0);
        let requests = Pinned::new(work.iter().map(|work| Request {
            work: work.request(),
            span: work.spans.first().unwrap_or(&none).0,
        }));
        let mut has_inner_ids = false;
        for index in 0..work.len() {
            let chained = (index + 1) % list_len != 0 && index + 1 < work.len();
            let next = if chained { requests.at(index + 1) } else { null_mut() };
            has_inner_ids |= chained && work[index].signalled;
            let request = requests.at(index);
            // SAFETY: `at` checks its index.
            unsafe {
                (*request).work.next = next.cast();
                (*request).work.sg_list = &raw mut (*request).span;
                (*request).work.send_flags |= if index + 1 == work.len() { SIGNALLED } else { 0 };
            }
        }
        let kind = |work: &Work<'_>| (work.op, work.inline, work.immediate, work.solicited);
        let post_extended = match work {
            [first, rest @ ..] if rest.iter().all(|work| kind(work) == kind(first)) => {
                extended_list::choose(&first.request(), has_inner_ids)
            }
            _ => None,
        };
        let (memory, shift) = (memory.clone(), Shift::default());
        Self { requests, list_len, post_extended, memory, handle, shift, room }
    }

    /// Moves every request at once. Panics if a span would leave the memory.
    #[inline]
    pub(crate) fn set_shift(&mut self, shift: Shift) {
        if shift == self.shift {
            return;
        }
        assert!(shift.local <= self.room, "span shifted outside its batch's memory");
        let local = (shift.local as u64).wrapping_sub(self.shift.local as u64);
        let remote = (shift.remote as u64).wrapping_sub(self.shift.remote as u64);
        // A datagram has its address handle where the others have their remote address.
        let remote = if self.handle.is_some() { 0 } else { remote };
        self.shift = shift;
        // SAFETY: `self` is borrowed mutably. An atomic's address lies where a write's does.
        unsafe {
            for Request { work, span } in &mut *self.requests.0 {
                span.addr = span.addr.wrapping_add(local);
                work.wr.rdma.remote_addr = work.wr.rdma.remote_addr.wrapping_add(remote);
            }
        }
    }

    #[inline]
    fn request(&mut self, index: usize) -> &mut ibv_send_wr {
        // SAFETY: `at` checks its index, and `self` is borrowed mutably.
        unsafe { &mut (*self.requests.at(index)).work }
    }

    #[inline]
    pub(crate) fn set_id(&mut self, index: usize, id: u64) {
        self.request(index).wr_id = id;
    }

    /// Moves a request's span, keeping its length. A batch is moved this way or shifted, never both.
    #[inline]
    pub(crate) fn set_local(&mut self, index: usize, offset: usize) {
        assert!(self.shift.local == 0, "one span of a shifted batch moved");
        self.room = 0;
        // SAFETY: `at` checks its index, and `self` is borrowed mutably.
        let span = unsafe { &mut (*self.requests.at(index)).span };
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
    pub(crate) fn post(
        &mut self,
        qp: &Qp,
        count: usize,
        last_id: u64,
        extended: bool,
    ) -> Result<(), Error> {
        if count == self.requests.0.len() {
            return self.bind(qp, extended)?.post(last_id);
        }
        // The batch ends after `count` requests, for as long as it takes to post them.
        let last = self.request(count - 1);
        let kept = (last.wr_id, last.next, last.send_flags);
        (last.next, last.send_flags) = (null_mut(), kept.2 | SIGNALLED);
        let posted = self.bind_first(count, qp, extended).and_then(|mut part| part.post(last_id));
        let last = self.request(count - 1);
        (last.wr_id, last.next, last.send_flags) = kept;
        posted
    }

    /// The whole batch, for posting to `qp` again and again. The `extended` calls are only for
    /// plain writes, reads and sends on a connected queue pair that asked for them.
    #[inline]
    pub(crate) fn bind<'a>(
        &'a mut self,
        qp: &'a Qp,
        extended: bool,
    ) -> Result<BoundBatch<'a>, Error> {
        self.bind_first(self.requests.0.len(), qp, extended)
    }

    /// The request at `count - 1` must end a list.
    #[inline]
    fn bind_first<'a>(
        &'a mut self,
        count: usize,
        qp: &'a Qp,
        extended: bool,
    ) -> Result<BoundBatch<'a>, Error> {
        if !qp.admit(self.handle.as_ref()) {
            return Err(refused(POST_SEND, libc::EINVAL));
        }
        let calls = match self.post_extended {
            _ if !extended => Calls::Classic(qp.post.0, qp.post.1),
            Some(post) if qp.has_extended_calls() => Calls::Extended(post, qp.extended),
            _ => return Err(refused(POST_SEND, libc::EOPNOTSUPP)),
        };
        let (first, last) = (self.requests.at(0), self.requests.at(count - 1));
        Ok(BoundBatch { calls, first, last, list_len: self.list_len, _borrowed: PhantomData })
    }
}

#[derive(Clone, Copy)]
enum Calls {
    Classic(PostFn, *mut ibv_qp),
    Extended(Posters, *mut ibv_qp_ex),
}

/// A batch and its queue pair, with all that posting needs already looked up and checked.
pub(crate) struct BoundBatch<'a> {
    calls: Calls,
    first: *mut Request,
    last: *mut Request,
    list_len: usize,
    _borrowed: PhantomData<(&'a mut SendBatch, &'a Qp)>,
}

impl BoundBatch<'_> {
    /// Posts every list, with `last_id` on the last request.
    #[inline]
    pub(crate) fn post(&mut self, last_id: u64) -> Result<(), Error> {
        // SAFETY: the batch is borrowed, and `last` is one of its requests.
        unsafe { (*self.last).work.wr_id = last_id };
        let code = match self.calls {
            // SAFETY: the batch and the queue pair are borrowed, and the function was chosen for them.
            Calls::Extended(post, qp) => unsafe { (post.lists)(qp, self.first, self.last) },
            Calls::Classic(post, qp) => {
                let mut list = self.first;
                loop {
                    // SAFETY: as above. `list` begins one of the batch's lists.
                    let code = unsafe { post_classic(post, qp, list) };
                    list = list.wrapping_add(self.list_len);
                    if code != 0 || list > self.last {
                        break code;
                    }
                }
            }
        };
        if code == 0 { Ok(()) } else { Err(refused(POST_SEND, code)) }
    }

    /// Posts all of a batch of one, with `id`.
    #[inline]
    pub(crate) fn post_lone(&mut self, id: u64) -> Result<(), Error> {
        // SAFETY: the batch and the queue pair are borrowed, and `first` begins a list.
        let code = unsafe {
            match self.calls {
                Calls::Classic(post, qp) => {
                    (*self.first).work.wr_id = id;
                    post_classic(post, qp, self.first)
                }
                Calls::Extended(post, qp) => (post.lone)(qp, self.first, id),
            }
        };
        if code == 0 { Ok(()) } else { Err(refused(POST_SEND, code)) }
    }
}

/// # Safety
/// `post` must be `qp`'s own, and `list` a chain that ends in null.
#[inline]
unsafe fn post_classic(post: PostFn, qp: *mut ibv_qp, list: *mut Request) -> i32 {
    // SAFETY: as the caller promises. The place for the bad request is only ever written.
    unsafe { post(qp, list.cast(), MaybeUninit::uninit().as_mut_ptr()) }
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

    /// Gives the first `count` requests the ids from `first` on. It numbers them in fours, which
    /// halves the cost, so the list's length must be a multiple of four.
    #[inline]
    pub(crate) fn number(&mut self, count: usize, mut first: u64) {
        let count = count.next_multiple_of(4);
        // SAFETY: `at` checks the last index, and `self` is borrowed mutably.
        let requests = unsafe {
            self.requests.at(count - 1);
            std::slice::from_raw_parts_mut(self.requests.at(0), count)
        };
        for four in requests.chunks_exact_mut(4) {
            (four[0].wr_id, four[1].wr_id) = (first, first + 1);
            (four[2].wr_id, four[3].wr_id) = (first + 2, first + 3);
            first += 4;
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
