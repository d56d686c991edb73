//! Completion queues and their event channels.

use std::marker::PhantomData;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use rdma_sys::*;

use super::call::{Error, Result, create, release};
use super::completion::Completion;
use super::device::Device;

type PollFn = unsafe extern "C" fn(*mut ibv_cq, i32, *mut ibv_wc) -> i32;

/// A completion event that was fetched and not yet acknowledged. Its CQ cannot be destroyed until
/// it is, which only `Destruction` does.
#[must_use]
pub struct HeldEvent {
    pub(super) cq: *mut ibv_cq,
}

pub struct Channel {
    pub(super) raw: *mut ibv_comp_channel,
    /// The events of `hold_event`, which gives its caller none.
    pub(super) held: Mutex<Vec<HeldEvent>>,
    _device: Arc<Device>,
}

// SAFETY: libibverbs lets any thread use a channel.
unsafe impl Send for Channel {}
// SAFETY: as above.
unsafe impl Sync for Channel {}

impl Channel {
    pub fn new(device: &Arc<Device>) -> Result<Arc<Self>> {
        // SAFETY: the context is open.
        let call = || unsafe { ibv_create_comp_channel(device.raw()) };
        let raw = create("ibv_create_comp_channel", format_args!(""), call)?;
        Ok(Arc::new(Self { raw, held: Mutex::default(), _device: device.clone() }))
    }

    /// Fetches and acknowledges one event, and says whether there was one. It blocks if there is
    /// none, unless the descriptor is non-blocking.
    pub fn take_event(&self) -> Result<bool> {
        let (mut cq, mut context) = (null_mut(), null_mut());
        // SAFETY: the channel is open, and a CQ is not destroyed until its events are acknowledged.
        unsafe {
            if ibv_get_cq_event(self.raw, &mut cq, &mut context) != 0 {
                let error = Error::last("ibv_get_cq_event");
                return if error.errno == libc::EAGAIN { Ok(false) } else { Err(error) };
            }
            ibv_ack_cq_events(cq, 1);
        }
        Ok(true)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor stays open as long as the channel.
        unsafe { BorrowedFd::borrow_raw((*self.raw).fd) }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: every CQ on the channel holds it, so they are gone by now.
        release("ibv_destroy_comp_channel", || unsafe { ibv_destroy_comp_channel(self.raw) });
    }
}

pub struct Cq {
    pub(super) raw: *mut ibv_cq,
    pub(super) poll: PollFn,
    pub(super) channel: Option<Arc<Channel>>,
    pub(crate) device: Arc<Device>,
}

// SAFETY: libibverbs lets any thread use a CQ.
unsafe impl Send for Cq {}
// SAFETY: as above.
unsafe impl Sync for Cq {}

impl Cq {
    pub(crate) fn new(
        device: &Arc<Device>,
        depth: u32,
        channel: Option<&Arc<Channel>>,
    ) -> Result<Arc<Self>> {
        let events = channel.map_or(null_mut(), |channel| channel.raw);
        let entries = depth.min(i32::MAX as u32) as i32;
        // SAFETY: the context is open.
        let poll = unsafe { (*device.raw()).ops.poll_cq };
        let poll = poll.ok_or(Error { verb: "ibv_poll_cq", errno: libc::EOPNOTSUPP })?;
        // SAFETY: the context and the channel are open.
        let call = || unsafe { ibv_create_cq(device.raw(), entries, null_mut(), events, 0) };
        let raw = create("ibv_create_cq", format_args!("cqe {depth}"), call)?;
        Ok(Arc::new(Self { raw, poll, channel: channel.cloned(), device: device.clone() }))
    }

    /// The size that the provider reports.
    pub fn depth(&self) -> u32 {
        // SAFETY: the CQ is alive.
        unsafe { (*self.raw).cqe.max(0) as u32 }
    }

    /// The provider's return value as it is: negative on an error, and perhaps not true.
    #[inline]
    pub(crate) fn poll(&self, into: &mut [Completion]) -> i32 {
        self.poller().poll(into)
    }

    #[inline]
    pub(crate) fn poller(&self) -> CqPoller<'_> {
        CqPoller { raw: self.raw, poll: self.poll, _borrowed: PhantomData }
    }

    /// Asks for one event. Entries already present may not give one, so poll afterwards.
    pub fn arm(&self, solicited_only: bool) -> Result<()> {
        // SAFETY: the CQ is alive.
        match unsafe { ibv_req_notify_cq(self.raw, solicited_only.into()) } {
            0 => Ok(()),
            code => Err(Error { verb: "ibv_req_notify_cq", errno: code.saturating_abs() }),
        }
    }
}

/// A completion queue with all that polling it needs already looked up.
#[derive(Clone, Copy)]
pub(crate) struct CqPoller<'a> {
    raw: *mut ibv_cq,
    poll: PollFn,
    _borrowed: PhantomData<&'a Cq>,
}

impl CqPoller<'_> {
    /// As [`Cq::poll`].
    #[inline]
    pub(crate) fn poll(self, into: &mut [Completion]) -> i32 {
        // SAFETY: the CQ is borrowed, the length is the slice's, and `Completion` is an `ibv_wc`.
        unsafe { (self.poll)(self.raw, into.len() as i32, into.as_mut_ptr().cast()) }
    }
}

impl Drop for Cq {
    fn drop(&mut self) {
        // SAFETY: every queue pair on the CQ holds it, so they are gone by now.
        release("ibv_destroy_cq", || unsafe { ibv_destroy_cq(self.raw) });
    }
}
