//! The sending half of a queue pair: sends work in order, hears the answers, and goes back to the
//! first packet that was not taken.

use std::cmp::Reverse;
use std::collections::VecDeque;

use rdma_sys::ibv_qp_type::IBV_QPT_RC;
use rdma_sys::ibv_wc_status::{
    IBV_WC_LOC_PROT_ERR, IBV_WC_RETRY_EXC_ERR, IBV_WC_RNR_RETRY_EXC_ERR,
};

use super::cq::Frees;
use super::memory::{LOCAL_READ, LOCAL_WRITE};
use super::post::{Fate, Work};
use super::progress::Turn;
use super::qp_faults::spoil_payload;
use super::{Core, KeyWork, Qp, carries};
use crate::config::{Counter, Fault, QpFault, fault, faults};
use crate::fabric::{Endpoint, Kind, MAX_PAYLOAD, PSN_MASK, Packet, ProcessId};
use crate::gpu;
use crate::os::{MICROSECOND, MILLISECOND, NEVER, Nanos, SECOND};
use crate::work::{Completion, FENCE, INLINE, SIGNALED, SOLICITED};

const FOR_EVER: u8 = 7;
/// How long an unreliable sender waits for a process that takes nothing, before it drops packets.
const STOPPED: Nanos = SECOND;
/// The longest that a late copy of inline data waits for a poll.
const LATE: Nanos = 100 * MILLISECOND;

#[derive(Default)]
pub(super) struct Requester {
    /// Posted and not completed. Work has serial numbers, and the front's is `first`.
    pub queue: VecDeque<Work>,
    first: u64,
    /// Work below this serial number has given back its slot.
    pub freed: u64,
    /// How many of the queue have been sent whole, and how much of the next.
    sent: usize,
    offset: u32,
    /// Answers to an earlier round of sending are stale.
    attempt: u32,
    /// Nothing is sent until then; the flag says that an acknowledgement is then overdue.
    pause: Option<(Nanos, bool)>,
    /// After going back, one message is sent and answered before the rest follow.
    cautious: bool,
    /// When the queue was last let go on, as the link sees time.
    released_at: Nanos,
    /// When the last packet left. One without payload takes no time, but may not overtake it.
    last_left: Nanos,
    fetching: u32,
    retries: u8,
    rnr_retries: u8,
}

impl Requester {
    pub(super) fn slots_taken(&self) -> u64 {
        (self.first + self.queue.len() as u64).saturating_sub(self.freed)
    }

    pub(super) fn fetches_next(&self) -> bool {
        self.queue.get(self.sent).is_some_and(|work| work.request.op.fetches())
    }

    pub(super) fn pop(&mut self) -> Option<(Work, Frees)> {
        let work = self.queue.pop_front()?;
        self.first += 1;
        self.sent = self.sent.saturating_sub(1);
        Some((work, Frees::Sends(self.first)))
    }

    pub(super) fn reset(&mut self) {
        *self = Self { attempt: self.attempt.wrapping_add(1), ..Self::default() };
    }

    /// Whether the next work has to wait for answers to earlier work.
    fn must_wait(&self, work: &Work, max_fetching: u8) -> bool {
        self.cautious && self.sent > 0
            || work.request.flags & FENCE != 0 && self.fetching > 0 && self.offset == 0
            || work.request.op.fetches()
                && self.fetching >= max_fetching.max(1).into()
                && !fault(QpFault::ReadDepthIgnored)
    }
}

/// The wait that a `min_rnr_timer` code stands for.
fn rnr_wait(code: u8) -> Nanos {
    match code {
        0 => (10 * MICROSECOND) << 16,
        1 => 10 * MICROSECOND,
        _ if code % 2 == 0 => (10 * MICROSECOND) << (code / 2),
        _ => (15 * MICROSECOND) << (code / 2),
    }
}

impl Qp {
    pub(super) fn send_request(&mut self, core: &mut Core, now: Nanos) -> Turn {
        let sender = &self.requester;
        let may_send = |work: &&Work| self.may_send(work) && sender.pause.is_none();
        let next = sender.queue.get(sender.sent).filter(may_send);
        if next.is_none_or(|work| sender.must_wait(work, self.attr.max_rd_atomic)) {
            return Turn::Idle;
        }
        if let Some(work) = next.and_then(|work| work.request.key_work) {
            return self.do_key_work(core, work);
        }
        match self.start_work(core, now) {
            Fate::Send => self.send_packet(core, now),
            Fate::CopyLate => Turn::Blocked,
            Fate::Stall => Turn::Idle,
            Fate::Fail(status) => self.fail_in_order(core, status),
        }
    }

    /// Binds or invalidates, once all the work before it has completed.
    fn do_key_work(&mut self, core: &mut Core, work: KeyWork) -> Turn {
        if self.requester.sent > 0 {
            return Turn::Idle;
        }
        let opcode = match core.carry_out(work, self.setup.pd, self.number) {
            Ok(opcode) => opcode,
            Err(status) => return self.fail_in_order(core, status),
        };
        if let Some((work, frees)) =
            self.requester.pop().filter(|it| it.0.request.flags & SIGNALED != 0)
        {
            let completion = Completion { wr_id: work.request.id, opcode, ..Completion::default() };
            self.complete(core, completion, frees, false);
        }
        Turn::Sent(0)
    }

    /// Makes the checks that hardware makes on fetching the next work.
    fn start_work(&mut self, core: &mut Core, now: Nanos) -> Fate {
        let work = &mut self.requester.queue[self.requester.sent];
        if !std::mem::replace(&mut work.started, true) {
            faults().count_message();
            if faults().strikes(Fault::Congestion) {
                core.counters.note(self.port, Counter::CongestionHeard);
            }
            let (pd, sges) = (self.setup.pd, &work.request.sges);
            let is_allowed = || match work.request.op.fetches() {
                // On iWARP the answer to a READ is a WRITE into the requester's buffer.
                true if self.port.iwarp => core.regions.allow_far_writes(pd, sges),
                true => core.regions.allow(pd, sges, LOCAL_WRITE),
                false => core.regions.allow(pd, sges, LOCAL_READ),
            };
            if let Some(status) = faults().once(Fault::ErrorCompletion) {
                work.fate = Fate::Fail(status as u32);
            } else if work.request.flags & INLINE == 0 && work.fate == Fate::Send && !is_allowed() {
                work.fate = Fate::Fail(IBV_WC_LOC_PROT_ERR);
            } else if fault(Fault::GpuStall) && sges.iter().any(|sge| gpu::is_on_a_gpu(sge.addr)) {
                work.fate = Fate::Stall;
            }
        }
        if work.fate == Fate::CopyLate {
            core.try_again_at(work.posted_at + LATE);
            if core.last_poll > work.posted_at || now >= work.posted_at + LATE {
                work.request.copy_inline();
                work.fate = Fate::Send;
            }
        }
        work.fate
    }

    fn next_packet(&self, core: &Core) -> Packet {
        let (sender, mtu) = (&self.requester, self.mtu());
        let work = &sender.queue[sender.sent];
        let (request, offset) = (&work.request, sender.offset);
        Packet {
            op: request.op,
            transport: self.setup.transport,
            from: Endpoint { process: core.wire.switch.me, port: self.port.id },
            from_qp: self.number,
            to_qp: request.datagram.map_or(self.attr.dest_qp_num, |to| to.qp),
            route: request.datagram.map_or(self.route, |to| to.route),
            pkey_index: self.attr.pkey_index,
            due: work.posted_at.max(sender.released_at),
            serial: sender.first + sender.sent as u64,
            attempt: sender.attempt,
            psn: (work.psn + offset / mtu) & PSN_MASK,
            mtu,
            total: work.length,
            offset,
            length: if request.op.fetches() { 0 } else { MAX_PAYLOAD.min(work.length - offset) },
            address: request.address,
            // A Q_Key with its top bit set stands for the queue pair's own.
            key: match request.datagram {
                Some(_) if request.key >> 31 == 1 && !fault(QpFault::OwnQkeyIgnored) => {
                    self.attr.qkey
                }
                _ => request.key,
            },
            immediate: request.immediate,
            compare_add: request.compare_add,
            swap: request.swap,
            fetching: sender.fetching + u32::from(request.op.fetches()),
            invalidates: request.invalidates,
            solicited: request.flags & SOLICITED != 0,
            ..Packet::default()
        }
    }

    fn send_packet(&mut self, core: &mut Core, now: Nanos) -> Turn {
        let mut packet = self.next_packet(core);
        let to = core.wire.switch.locate(packet.to_qp);
        let Some(processes) = self.open_paths(core, &packet, to, now) else { return Turn::Blocked };
        if processes.is_empty() && packet.is_reliable() {
            if self.requester.sent == 0 {
                core.counters.sent(self.port, 1, 0);
                self.await_timeout(core, packet.offset, now);
            }
            return Turn::Idle;
        }
        if self.load_payload(core, &packet).is_none() {
            return self.fail_in_order(core, IBV_WC_LOC_PROT_ERR);
        }
        let left =
            core.wire.switch.book(self.port, to.map(|to| to.port), packet.length, packet.due);
        let left = left.max(self.requester.last_left);
        self.requester.last_left = left;
        packet.due = left + self.port.delay;
        packet.damaged = self.is_damaged(core, &packet);
        for process in processes {
            core.wire.send(process, &packet, &core.scratch);
        }
        let count = Packet::count(packet.length, packet.mtu);
        core.counters.sent(self.port, count.into(), packet.length.into());
        let sender = &mut self.requester;
        sender.offset += packet.length;
        if packet.is_last() {
            (sender.sent, sender.offset, sender.fetching) = (sender.sent + 1, 0, packet.fetching);
            if !packet.is_reliable() {
                core.answer(&packet, Kind::Ack, left);
            }
        }
        Turn::Sent(packet.length)
    }

    /// The processes that a packet will reach, or `None` if it has to wait.
    fn open_paths(
        &self,
        core: &mut Core,
        packet: &Packet,
        to: Option<Endpoint>,
        now: Nanos,
    ) -> Option<Vec<ProcessId>> {
        if packet.length > 0 && !core.link_is_free(self.port, to, now) {
            return None;
        }
        let mut processes = match to {
            _ if packet.route.dead || !carries(self.port, packet.largest()) => Vec::new(),
            _ if packet.is_multicast() => core.wire.switch.group(packet.route.dgid),
            to => to.iter().map(|to| to.process).collect(),
        };
        let mut blocked = false;
        processes.retain(|&process| {
            let Some(since) = core.wire.crowded_since(process, now) else {
                return core.wire.reaches(process);
            };
            if packet.is_reliable() {
                blocked = true;
            } else if now < since + STOPPED {
                blocked = true;
                core.try_again_at(since + STOPPED);
            }
            false
        });
        (!blocked).then_some(processes)
    }

    fn load_payload(&self, core: &mut Core, packet: &Packet) -> Option<()> {
        let request = &self.requester.queue[self.requester.sent].request;
        if request.flags & INLINE == 0 {
            let rights = (self.setup.pd, LOCAL_READ);
            core.regions.gather(rights, &request.sges, packet, &mut core.scratch)?;
        } else {
            let part =
                request.inline.get(packet.offset as usize..)?.get(..packet.length as usize)?;
            part.clone_into(&mut core.scratch);
        }
        core.maybe_flip_bit(packet);
        Some(())
    }

    fn is_damaged(&self, core: &mut Core, packet: &Packet) -> bool {
        if packet.offset > 0 {
            false
        } else if packet.is_reliable() {
            !self.requester.cautious && faults().strikes(Fault::Retransmit)
        } else {
            faults().number(Fault::Loss).is_some_and(|share| core.random.u64(..1_000_000) < share)
        }
    }

    /// Takes an answer, which is always about the oldest work.
    pub(super) fn hear(&mut self, core: &mut Core, answer: &Packet, payload: &[u8], now: Nanos) {
        let (is_sending, payload) = (self.is_sending(), spoil_payload(answer, payload));
        let sender = &mut self.requester;
        let is_current = (answer.attempt, answer.serial) == (sender.attempt, sender.first);
        if !is_current || !is_sending || sender.queue.is_empty() {
            return;
        }
        let resend_from = if answer.op.fetches() { 0 } else { answer.offset };
        match answer.kind {
            Kind::Ack | Kind::Request => self.succeed(core, answer),
            Kind::Response => self.take_response(core, answer, payload),
            Kind::Nak(status) => self.fail(core, status),
            Kind::NotReady(timer) => {
                let timer =
                    if fault(QpFault::RnrTimerOwn) { self.attr.min_rnr_timer } else { timer };
                self.await_receiver(core, resend_from, now + rnr_wait(timer));
            }
            Kind::Lost => self.await_timeout(core, resend_from, now),
            Kind::OutOfSequence => {
                core.counters.note(self.port, Counter::SequenceNak);
                self.go_back(core, resend_from, (now, false));
            }
        }
        if self.requester.sent < self.requester.queue.len() {
            self.schedule(core);
        }
        self.check_drained();
    }

    fn take_response(&mut self, core: &mut Core, response: &Packet, payload: &[u8]) {
        let count = Packet::count(response.length, response.mtu);
        core.counters.received(self.port, count.into(), response.length.into());
        let (rights, sges) = ((self.setup.pd, LOCAL_WRITE), &self.requester.queue[0].request.sges);
        if core.regions.scatter(rights, sges, response.offset, payload).is_none() {
            self.fail(core, IBV_WC_LOC_PROT_ERR);
        } else if response.offset + response.length == response.total {
            self.requester.fetching -= 1;
            self.requester.released_at = response.due;
            self.succeed(core, response);
        }
    }

    fn succeed(&mut self, core: &mut Core, answer: &Packet) {
        let sender = &mut self.requester;
        if std::mem::take(&mut sender.cautious) {
            sender.released_at = answer.due;
        }
        sender.retries = 0;
        if !fault(QpFault::RnrNotReloaded) {
            sender.rnr_retries = 0;
        }
        let Some((Work { request, length, .. }, frees)) = sender.pop() else { return };
        if request.flags & SIGNALED != 0 || fault(Fault::UnsignalledCompletes) {
            let (wr_id, opcode) = (request.id, request.op.completes_as());
            // A send's or a write's length is undefined in its completion.
            let byte_len = if request.op.fetches() { length } else { 0 };
            let completion = Completion { wr_id, opcode, byte_len, ..Completion::default() };
            self.complete(core, completion, frees, false);
        }
    }

    /// Fails the work that is being sent, once all before it has completed.
    fn fail_in_order(&mut self, core: &mut Core, status: u32) -> Turn {
        if self.requester.sent == 0 {
            self.fail(core, status);
        }
        Turn::Idle
    }

    fn fail(&mut self, core: &mut Core, status: u32) {
        let is_told = |work: &Work| {
            work.request.flags & SIGNALED != 0 || !fault(QpFault::ErrorUnsignalledSilent)
        };
        if let Some((work, frees)) = self.requester.pop().filter(|it| is_told(&it.0)) {
            self.complete(core, Self::failure(work.request.id, status), frees, false);
        }
        if !fault(QpFault::ErrorIgnored) {
            self.enter_error(core);
        }
    }

    fn go_back(&mut self, core: &mut Core, offset: u32, pause: (Nanos, bool)) {
        let sender = &mut self.requester;
        (sender.sent, sender.offset, sender.fetching) = (0, offset, 0);
        (sender.pause, sender.cautious) = (Some(pause), true);
        sender.attempt = sender.attempt.wrapping_add(1);
        if pause.0 != NEVER {
            core.timers.push(Reverse((pause.0, self.number)));
        }
    }

    fn await_receiver(&mut self, core: &mut Core, offset: u32, until: Nanos) {
        core.counters.note(self.port, Counter::RnrNak);
        let (sender, limit) = (&mut self.requester, self.attr.rnr_retry);
        let is_limited = if limit == FOR_EVER {
            fault(Fault::RnrGivesUp)
        } else {
            !fault(Fault::RnrLimitIgnored)
        };
        if is_limited && sender.rnr_retries >= limit {
            core.counters.note(self.port, Counter::RnrRetriesExceeded);
            return self.fail(core, IBV_WC_RNR_RETRY_EXC_ERR);
        }
        (sender.retries, sender.rnr_retries) = (0, sender.rnr_retries.saturating_add(1));
        self.go_back(core, offset, (if fault(Fault::RnrNoResend) { NEVER } else { until }, false));
    }

    fn await_timeout(&mut self, core: &mut Core, offset: u32, now: Nanos) {
        let until = match 4096 << self.attr.timeout {
            _ if self.attr.timeout == 0 || fault(QpFault::TimeoutNoResend) => NEVER,
            wait if fault(QpFault::AckTimerNarrow) => now + (wait & 0xffff_ffff),
            wait => now + wait,
        };
        self.go_back(core, offset, (until, true));
    }

    /// A timer has run out.
    pub(super) fn resume(&mut self, core: &mut Core, now: Nanos) {
        let is_sending = self.is_sending();
        let (sender, limit) = (&mut self.requester, self.attr.retry_cnt);
        let Some((until, timed_out)) = sender.pause.take_if(|pause| pause.0 <= now) else { return };
        sender.released_at = until;
        if timed_out && is_sending {
            core.counters.note(self.port, Counter::AckTimeout);
            let is_unlimited =
                fault(Fault::RetryLimitIgnored) || limit == FOR_EVER && fault(Fault::Retry7Forever);
            if !is_unlimited && sender.retries >= limit {
                core.counters.note(self.port, Counter::RetriesExceeded);
                return self.fail(core, IBV_WC_RETRY_EXC_ERR);
            }
            sender.retries = sender.retries.saturating_add(1);
        }
        self.schedule(core);
    }

    /// A process has died, with whatever was on its way there.
    pub(super) fn lose_peer(&mut self, core: &mut Core, process: ProcessId, now: Nanos) {
        let sender = &self.requester;
        if self.setup.transport == IBV_QPT_RC
            && sender.pause.is_none()
            && sender.sent > 0
            && self.peer(core).is_some_and(|peer| peer.process == process)
        {
            self.await_timeout(core, 0, now);
        }
    }
}
