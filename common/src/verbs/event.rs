//! Asynchronous events.

use std::fmt;
use std::mem::{MaybeUninit, offset_of};
use std::os::fd::BorrowedFd;

use rdma_sys::*;

use super::call::{Error, Result};
use super::{Device, Qp, Srq};

/// An event's type as a number, since the driver may be newer than the headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AsyncEvent {
    kind: u32,
    port: Option<u8>,
    /// The address of the queue that it is about.
    subject: usize,
}

const EVENTS: [(&str, &str); 20] = [
    ("CQ_ERR", "a completion queue overran"),
    ("QP_FATAL", "a queue pair failed"),
    ("QP_REQ_ERR", "a queue pair received an invalid request"),
    ("QP_ACCESS_ERR", "a queue pair received a request that broke its access rights"),
    ("COMM_EST", "a connection was established"),
    ("SQ_DRAINED", "a send queue drained"),
    ("PATH_MIG", "a connection moved to its alternate path"),
    ("PATH_MIG_ERR", "a connection could not move to its alternate path"),
    ("DEVICE_FATAL", "the device failed or was removed"),
    ("PORT_ACTIVE", "the port came up"),
    ("PORT_ERR", "the port went down"),
    ("LID_CHANGE", "the port's LID changed"),
    ("PKEY_CHANGE", "the port's partition table changed"),
    ("SM_CHANGE", "the subnet manager changed"),
    ("SRQ_ERR", "a shared receive queue failed"),
    ("SRQ_LIMIT_REACHED", "a shared receive queue ran low"),
    ("QP_LAST_WQE_REACHED", "a queue pair stopped using its shared receive queue"),
    ("CLIENT_REREGISTER", "the subnet manager asked clients to register again"),
    ("GID_CHANGE", "the port's GID table changed"),
    ("WQ_FATAL", "a work queue failed"),
];

impl AsyncEvent {
    pub fn is_cq_overrun(&self) -> bool {
        self.kind == 0
    }

    /// Its type, less `IBV_EVENT_`; empty for one that is newer than this program.
    pub fn name(&self) -> &'static str {
        EVENTS.get(self.kind as usize).map_or("", |(name, _)| name)
    }

    pub fn is_about(&self, qp: &Qp) -> bool {
        self.subject == qp.raw as usize
    }

    pub fn is_about_srq(&self, srq: &Srq) -> bool {
        self.subject == srq.raw as usize
    }

    /// Whether traffic cannot go on after it.
    pub(crate) fn is_fatal(&self) -> bool {
        matches!(self.kind, 0..=3 | 8 | 10 | 14 | 19)
    }

    /// Whether it is part of every normal run, or of one that has already failed.
    pub(crate) fn is_routine(&self) -> bool {
        matches!(self.kind, 4 | 16)
    }

    pub(crate) fn concerns(&self, port: u8) -> bool {
        self.port.is_none_or(|own| own == port)
    }

    pub(crate) fn is_device_fatal(&self) -> bool {
        self.kind == 8
    }

    pub(crate) fn is_port_down(&self) -> bool {
        self.kind == 10
    }
}

impl fmt::Display for AsyncEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match EVENTS.get(self.kind as usize) {
            Some((name, meaning)) => write!(f, "{meaning} (IBV_EVENT_{name})"),
            None => write!(f, "an asynchronous event of unknown type {}", self.kind),
        }
    }
}

impl Device {
    /// Readable when an event waits.
    pub fn event_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor stays open as long as the context.
        unsafe { BorrowedFd::borrow_raw((*self.raw()).async_fd) }
    }

    /// Fetches and acknowledges one event. It blocks if there is none, unless the descriptor is
    /// non-blocking.
    pub fn next_event(&self) -> Result<Option<AsyncEvent>> {
        let mut event = MaybeUninit::<ibv_async_event>::zeroed();
        let raw = event.as_mut_ptr();
        // SAFETY: `raw` is a valid place for the event. Its type is a Rust enum in rdma-sys, so
        // it is read only as a number; the element is read as a port only for port events.
        unsafe {
            if ibv_get_async_event(self.raw(), raw) != 0 {
                let error = Error::last("ibv_get_async_event");
                return if error.errno == libc::EAGAIN { Ok(None) } else { Err(error) };
            }
            let kind = raw.byte_add(offset_of!(ibv_async_event, event_type)).cast::<u32>().read();
            let port = matches!(kind, 9..=13 | 17 | 18).then(|| (*raw).element.port_num as u8);
            let subject = if port.is_some() { 0 } else { (*raw).element.qp as usize };
            ibv_ack_async_event(raw);
            Ok(Some(AsyncEvent { kind, port, subject }))
        }
    }
}
