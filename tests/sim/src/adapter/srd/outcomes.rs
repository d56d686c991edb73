//! How an SRD message ends for its sender: with an answer, in silence, or flushed.

use std::cmp::Reverse;

use rdma_sys::ibv_wc_status::{
    IBV_WC_LOC_PROT_ERR, IBV_WC_REM_ABORT_ERR, IBV_WC_RESP_TIMEOUT_ERR, IBV_WC_RETRY_EXC_ERR,
    IBV_WC_RNR_RETRY_EXC_ERR, IBV_WC_SUCCESS, IBV_WC_WR_FLUSH_ERR,
};

use super::requester::Sends;
use crate::adapter::cq::Frees;
use crate::adapter::memory::LOCAL_WRITE;
use crate::adapter::post::Request;
use crate::adapter::{Core, Qp};
use crate::config::{Counter, Fault, fault};
use crate::fabric::{Kind, Packet, ProcessId};
use crate::os::{MICROSECOND, Nanos, SECOND};
use crate::work::Completion;

const RNR_WAIT: Nanos = 200 * MICROSECOND;
const FOR_EVER: u8 = 7;
/// How long a message goes unanswered before it fails.
const UNRESPONSIVE: Nanos = SECOND;

impl Qp {
    pub(super) fn hear_srd(&mut self, core: &mut Core, answer: &Packet, data: &[u8], now: Nanos) {
        let (sends, serial) = (&mut self.srd.sends, answer.serial);
        if sends.messages.get(&serial).is_none_or(|message| message.attempt != answer.attempt) {
            return;
        }
        sends.has_heard |= answer.kind != Kind::Lost;
        match answer.kind {
            Kind::Ack | Kind::Request => self.finish(core, serial, IBV_WC_SUCCESS),
            Kind::Response => self.take_piece(core, answer, data),
            Kind::Nak(status) => self.finish(core, serial, status),
            Kind::NotReady(_) => self.await_receive(core, serial, now),
            Kind::Lost | Kind::OutOfSequence => self.lose(core, serial, now),
        }
    }

    fn take_piece(&mut self, core: &mut Core, response: &Packet, data: &[u8]) {
        let count = Packet::count(response.length, response.mtu);
        core.counters.received(self.port, count.into(), response.length.into());
        let rights = (self.setup.pd, LOCAL_WRITE);
        let sges = &self.message(response.serial).work.request.sges;
        if core.regions.scatter(rights, sges, response.offset, data).is_none() {
            self.finish(core, response.serial, IBV_WC_LOC_PROT_ERR);
        } else if response.offset == 0 {
            self.finish(core, response.serial, IBV_WC_SUCCESS);
        }
    }

    fn await_receive(&mut self, core: &mut Core, serial: u64, now: Nanos) {
        let limit = if self.setup.device.efa.retries_rnr { self.attr.rnr_retry } else { 0 };
        let message = self.message(serial);
        if limit != FOR_EVER && message.attempt >= limit.into() {
            return self.finish(core, serial, IBV_WC_RNR_RETRY_EXC_ERR);
        }
        (message.attempt, message.unsent) = (message.attempt.wrapping_add(1), message.work.length);
        self.pause(core, serial, now + RNR_WAIT);
    }

    pub(super) fn lose(&mut self, core: &mut Core, serial: u64, now: Nanos) {
        core.counters.note(self.port, Counter::AckTimeout);
        let message = self.message(serial);
        (message.attempt, message.is_lost) = (message.attempt.wrapping_add(1), true);
        self.srd.sends.stop_sending(serial);
        if !fault(Fault::RetryLimitIgnored) {
            self.pause(core, serial, now + UNRESPONSIVE);
        }
    }

    pub(super) fn pause(&mut self, core: &mut Core, serial: u64, until: Nanos) {
        self.srd.sends.paused.insert((until, serial));
        core.timers.push(Reverse((until, self.number)));
    }

    /// A timer has run out.
    pub(in crate::adapter) fn resume_srd(&mut self, core: &mut Core, now: Nanos) {
        while let Some(&(until, serial)) = self.srd.sends.paused.first().filter(|it| it.0 <= now) {
            let sends = &mut self.srd.sends;
            sends.paused.pop_first();
            let Some(message) = sends.messages.get_mut(&serial) else { continue };
            if message.is_lost {
                // The adapter tells a peer that fell silent from one that never answered.
                let status =
                    if sends.has_heard { IBV_WC_RESP_TIMEOUT_ERR } else { IBV_WC_RETRY_EXC_ERR };
                core.counters.note(self.port, Counter::RetriesExceeded);
                self.finish(core, serial, status);
            } else {
                message.work.posted_at = until;
                sends.ready.push_back(serial);
            }
        }
        self.schedule(core);
    }

    /// A process has died, with whatever was on its way there.
    pub(in crate::adapter) fn lose_srd_peer(&mut self, core: &mut Core, process: ProcessId) {
        let mut aborted = Vec::new();
        for (&serial, message) in &self.srd.sends.messages {
            let to = message.work.request.datagram.and_then(|to| core.wire.switch.locate(to.qp));
            if message.unsent == 0 && to.is_some_and(|to| to.process == process) {
                aborted.push(serial);
            }
        }
        for serial in aborted {
            self.finish(core, serial, IBV_WC_REM_ABORT_ERR);
        }
    }

    pub(in crate::adapter) fn flush_srd(&mut self, core: &mut Core, with_completions: bool) {
        let flushed = std::mem::take(&mut self.srd.sends.messages);
        self.srd.sends.ready.clear();
        for message in flushed.into_values().filter(|_| with_completions) {
            let failure = Self::failure(message.work.request.id, IBV_WC_WR_FLUSH_ERR);
            self.complete(core, failure, Frees::Sends(0), false);
        }
    }

    pub(super) fn finish(&mut self, core: &mut Core, serial: u64, status: u32) {
        self.srd.sends.stop_sending(serial);
        let Some(message) = self.srd.sends.messages.remove(&serial) else { return };
        let Request { id: wr_id, op, .. } = message.work.request;
        let completion = match status {
            IBV_WC_SUCCESS => {
                Completion { wr_id, opcode: op.completes_as(), ..Completion::default() }
            }
            _ => Self::failure(wr_id, status),
        };
        self.complete(core, completion, Frees::Sends(0), false);
    }
}

impl Sends {
    /// Only the first of those that are ready can have been answered, or have failed.
    fn stop_sending(&mut self, serial: u64) {
        if self.ready.front() == Some(&serial) {
            self.ready.pop_front();
        }
    }
}
