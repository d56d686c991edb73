//! Naming the call that a thread is stuck in.
//!
//! A thread writes a call's name to a [`CallMarker`] before it enters the provider, and whoever
//! owns the deadline reads it. A marker is only atomics, so that reader may be another thread or,
//! through a shared page, another process. Writing takes no lock and no system call.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};

use crate::os::{OnlyAtomics, SharedText};

/// The calls that a loop makes for each message. Marking one is a single store.
#[derive(Clone, Copy)]
pub(crate) enum LoopCall {
    PostSend = 2,
    PostRecv,
    PollCq,
    ReqNotifyCq,
    GetCqEvent,
}

const NO_CALL: u8 = 0;
const NAMED_CALL: u8 = 1;
const LOOP_CALL_NAMES: [&str; 5] =
    ["ibv_post_send", "ibv_post_recv", "ibv_poll_cq", "ibv_req_notify_cq", "ibv_get_cq_event"];

pub(crate) struct CallMarker {
    heartbeats: AtomicU64,
    /// [`NO_CALL`], [`NAMED_CALL`] or a [`LoopCall`].
    code: AtomicU8,
    name: SharedText,
}

// SAFETY: every field is only atomics.
unsafe impl OnlyAtomics for CallMarker {}

impl CallMarker {
    pub(crate) const fn new() -> Self {
        Self {
            heartbeats: AtomicU64::new(0),
            code: AtomicU8::new(NO_CALL),
            name: SharedText::new(),
        }
    }

    /// Makes `call` with its name on the marker. Entering and leaving each count as a heartbeat.
    pub(crate) fn around<T>(&self, name: &str, call: impl FnOnce() -> T) -> T {
        self.name.set(name);
        self.code.store(NAMED_CALL, Relaxed);
        self.beat();
        let result = call();
        self.code.store(NO_CALL, Relaxed);
        self.beat();
        result
    }

    /// The mark stays until the next one, since a loop is never long outside the provider.
    #[inline]
    pub(crate) fn enter(&self, call: LoopCall) {
        self.code.store(call as u8, Relaxed);
    }

    pub(crate) fn beat(&self) {
        self.heartbeats.fetch_add(1, Relaxed);
    }

    /// Rises for as long as the writer is not stuck.
    pub(crate) fn heartbeats(&self) -> u64 {
        self.heartbeats.load(Relaxed)
    }

    /// The call in progress, if there is one.
    pub(crate) fn current(&self) -> Option<String> {
        match self.code.load(Relaxed) {
            NO_CALL => None,
            NAMED_CALL => Some(self.name.get()),
            code => {
                let name = LOOP_CALL_NAMES.get(usize::from(code - LoopCall::PostSend as u8))?;
                Some((*name).to_owned())
            }
        }
    }
}
