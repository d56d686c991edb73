//! Calls that only a probe makes: polling into poison, the extended poll calls, destroying a CQ
//! whose events are not acknowledged, and posting against the clock.

use std::ptr::null_mut;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rdma_sys::*;

use super::call::{Error, Result, blank, create, observed, status};
use super::completion::Completion;
use super::cq::{Channel, Cq, HeldEvent};
use super::device::Device;
use super::memory::Span;
use super::qp::Qp;
use super::work::Work;
use crate::os::lock;

const POISON: u8 = 0xa5;
/// What an extended CQ is asked to report.
const FIELDS: u32 = ibv_create_cq_wc_flags::IBV_WC_EX_WITH_BYTE_LEN.0
    | ibv_create_cq_wc_flags::IBV_WC_EX_WITH_IMM.0
    | ibv_create_cq_wc_flags::IBV_WC_EX_WITH_QP_NUM.0
    | ibv_create_cq_wc_flags::IBV_WC_EX_WITH_SRC_QP.0;

impl Completion {
    /// An entry that no provider would write.
    pub(crate) fn poison() -> Self {
        let mut entry = Self::default();
        // SAFETY: the struct is plain integers.
        unsafe { (&raw mut entry.0).write_bytes(POISON, 1) };
        entry
    }

    /// Whether either field that every completion must have is still poison.
    pub(crate) fn is_unwritten(&self) -> bool {
        self.0.wr_id.to_ne_bytes() == [POISON; 8] || self.0.status.to_ne_bytes() == [POISON; 4]
    }

    /// Whether any field that this program reads has changed since [`Completion::poison`].
    pub(crate) fn is_touched(&self) -> bool {
        let ibv_wc { wr_id, status, vendor_err, byte_len, qp_num, wc_flags, .. } = self.0;
        let words = [status, vendor_err, byte_len, qp_num, wc_flags];
        wr_id.to_ne_bytes() != [POISON; 8] || words != [u32::from_ne_bytes([POISON; 4]); 5]
    }
}

impl Cq {
    /// Asks for `count` entries, and lends the provider all of `into`, so that a write past the
    /// last of them does no harm.
    pub(crate) fn poll_some(&self, into: &mut [Completion], count: usize) -> i32 {
        // SAFETY: the length passed is at most the slice's, and `Completion` is an `ibv_wc`.
        unsafe { (self.poll)(self.raw, count.min(into.len()) as i32, into.as_mut_ptr().cast()) }
    }
}

/// A CQ from `ibv_create_cq_ex`.
pub(crate) struct ExtendedCq(Arc<Cq>);

impl ExtendedCq {
    pub(crate) fn new(device: &Arc<Device>, depth: u32) -> Result<Self> {
        const VERB: &str = "ibv_create_cq_ex";
        let missing = Error { verb: VERB, errno: libc::EOPNOTSUPP };
        // SAFETY: the context is open, the attributes are a plain C struct, and the extended CQ
        // begins with the plain one.
        unsafe {
            let create_ex = extended_op!(device.raw(), create_cq_ex).ok_or(missing)?;
            let poll = (*device.raw()).ops.poll_cq.ok_or(missing)?;
            let mut wanted: ibv_cq_init_attr_ex = blank();
            wanted.cqe = depth;
            wanted.wc_flags = FIELDS.into();
            let call = || create_ex(device.raw(), &mut wanted);
            let raw = create(VERB, format_args!("cqe {depth}"), call)?.cast();
            Ok(Self(Arc::new(Cq { raw, poll, channel: None, device: device.clone() })))
        }
    }

    pub(crate) fn plain(&self) -> &Arc<Cq> {
        &self.0
    }

    /// One batch from `ibv_start_poll` to `ibv_end_poll`: the count, or a negative errno. It
    /// fills in the fields that [`Completion`] gives.
    pub(crate) fn poll(&self, into: &mut [Completion]) -> i32 {
        let cq = self.0.raw.cast::<ibv_cq_ex>();
        // SAFETY: the CQ is extended and has `FIELDS`. Entries are read only inside a batch, which
        // is ended exactly when it was started, as ibv_create_cq_ex(3) requires.
        unsafe {
            let mut code = ibv_start_poll(cq, &mut blank());
            let (started, mut count) = (code == 0, 0);
            while code == 0 {
                let entry = &mut into[count].0;
                (entry.wr_id, entry.status) = ((*cq).wr_id, (*cq).status);
                entry.qp_num = ibv_wc_read_qp_num(cq);
                if entry.status == ibv_wc_status::IBV_WC_SUCCESS {
                    entry.byte_len = ibv_wc_read_byte_len(cq);
                    entry.opcode = ibv_wc_read_opcode(cq);
                    entry.wc_flags = ibv_wc_read_wc_flags(cq);
                    entry.src_qp = ibv_wc_read_src_qp(cq);
                    if entry.wc_flags & ibv_wc_flags::IBV_WC_WITH_IMM.0 != 0 {
                        entry.imm_data_invalidated_rkey_union.imm_data = ibv_wc_read_imm_data(cq);
                    }
                }
                count += 1;
                code = if count < into.len() { ibv_next_poll(cq) } else { libc::ENOENT };
            }
            if started {
                ibv_end_poll(cq);
            }
            if code == libc::ENOENT { count as i32 } else { -code.saturating_abs() }
        }
    }
}

impl Channel {
    /// Fetches an event and does not acknowledge it. Its CQ's drop blocks until that is done.
    pub fn fetch_event(&self) -> Result<HeldEvent> {
        let (mut cq, mut context) = (null_mut(), null_mut());
        // SAFETY: the channel is open, and both are valid places for the answer.
        let call = || unsafe { ibv_get_cq_event(self.raw, &mut cq, &mut context) };
        status("ibv_get_cq_event", format_args!(""), call)?;
        Ok(HeldEvent { cq })
    }

    #[deprecated = "use fetch_event, and give its events to Destruction::with_events"]
    pub fn hold_event(&self) -> Result<()> {
        let event = self.fetch_event()?;
        lock(&self.held).push(event);
        Ok(())
    }
}

/// `ibv_destroy_cq` in progress on another thread, waiting for events to be acknowledged.
pub struct Destruction {
    cq: *mut ibv_cq,
    events: Vec<HeldEvent>,
    thread: JoinHandle<()>,
}

impl Destruction {
    /// Drops `cq`, which should be the last reference. Those of `events` that are another CQ's
    /// are never acknowledged.
    pub fn with_events(cq: Arc<Cq>, mut events: Vec<HeldEvent>) -> Self {
        events.retain(|event| event.cq == cq.raw);
        Self { cq: cq.raw, events, thread: thread::spawn(move || drop(cq)) }
    }

    /// Takes up to `held` of the events that `hold_event` really fetched for `cq`.
    #[deprecated = "use Destruction::with_events"]
    pub fn start(cq: Arc<Cq>, held: u32) -> Self {
        let mut events = Vec::new();
        if let Some(channel) = &cq.channel {
            let mut all = lock(&channel.held);
            (events, *all) = all.drain(..).partition(|event| event.cq == cq.raw);
        }
        events.truncate(held as usize);
        Self::with_events(cq, events)
    }

    pub fn has_returned(&self) -> bool {
        self.thread.is_finished()
    }

    /// Acknowledges up to `count` of the events in one call, unless the CQ is already gone.
    pub fn acknowledge(&mut self, count: u32) {
        let count = self.events.len().min(count as usize);
        if count == 0 || self.has_returned() {
            return;
        }
        self.events.drain(..count);
        let _ = status("ibv_ack_cq_events", format_args!("{count}"), || {
            // SAFETY: these events of this CQ were unacknowledged, and ibv_get_cq_event(3) keeps a
            // CQ until they are. A library that breaks that rule can crash here, as it can in any
            // call, which is why a probe has a process to itself.
            unsafe { ibv_ack_cq_events(self.cq, count as u32) };
            0
        });
    }
}

/// How many of a run of posts were accepted, and how long they all took.
#[derive(Clone, Copy, Default)]
pub struct Timed {
    pub accepted: u32,
    pub elapsed: Duration,
}

fn timed(verb: &'static str, count: u32, mut post: impl FnMut() -> i32) -> Timed {
    let run = || {
        let start = Instant::now();
        let accepted = (0..count).map(|_| u32::from(post() == 0)).sum();
        Ok(Timed { accepted, elapsed: start.elapsed() })
    };
    observed(verb, format_args!("1 request, {count} times"), run).unwrap_or_default()
}

impl Qp {
    /// Posts the same receive `count` times, one a call, with nothing else between the calls.
    pub fn time_receives(&self, mut span: Span<'_>, count: u32) -> Timed {
        let mut request =
            ibv_recv_wr { wr_id: 0, next: null_mut(), sg_list: &raw mut span.0, num_sge: 1 };
        // SAFETY: the request and its span outlive the calls.
        let post = || unsafe { ibv_post_recv(self.raw, &mut request, &mut null_mut()) };
        timed("ibv_post_recv", count, post)
    }

    /// The same for a send queue.
    pub fn time_sends(&self, work: &Work<'_>, count: u32) -> Timed {
        if !self.admit(work.handle()) {
            return Timed::default();
        }
        let sg_list = work.spans.as_ptr().cast::<ibv_sge>().cast_mut();
        let mut request = ibv_send_wr { sg_list, ..work.request() };
        // SAFETY: the request and its spans outlive the calls, and a `Span` is an `ibv_sge`.
        let post = || unsafe { ibv_post_send(self.raw, &mut request, &mut null_mut()) };
        timed("ibv_post_send", count, post)
    }
}
