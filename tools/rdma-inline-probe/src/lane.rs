//! A connection that carries trials, and compares every byte that arrives.
//!
//! Each message uses up one receive. A write is followed by an empty send for that purpose, unless
//! its immediate does it, since only a receive's completion shows that the data has landed.

use std::sync::Arc;

use common::probe::{Pair, ProbeContext, Probed, Queue};
use common::verbs::{Capacity, Completion, CompletionStatus, Memory, Op, Refused, Retries};
use common::verbs::{Transport, UD_HEADER, Work};

use crate::calls::Calls;
use crate::options::Case;
use crate::trial::{Fault, Style, Trial};

/// Messages in flight at once, so that one that overruns its slot in the queue spoils the next.
const BURST: u32 = 8;
/// Bytes after a message that must stay blank, and between the pieces of a source.
const GUARD: usize = 64;
const BLANK: u8 = 0xfd;
const SPOILED: u8 = 0xfe;

pub(crate) enum Progress {
    /// Nothing new has come. It is this fault if that lasts.
    Waiting(Fault),
    Moving,
    Ended(Option<Fault>),
}

pub(crate) struct Lane {
    pair: Pair,
    sent: Queue,
    received: Queue,
    /// [`BURST`] of each, `stride` apart.
    sources: Arc<Memory>,
    targets: Arc<Memory>,
    stride: usize,
    sges: usize,
    case: Case,
    calls: Calls,
    /// Counts of messages: those verified, those posted, and the receives posted for them.
    verified: u64,
    posted: u64,
    ready: u64,
    /// The trial's last message is the one before this.
    end: u64,
    sends_due: usize,
    completions: [Vec<Completion>; 2],
}

impl Lane {
    /// A lane for messages of up to `longest` bytes.
    pub(crate) fn new(
        context: &ProbeContext,
        case: Case,
        calls: Calls,
        capacity: Capacity,
        longest: u32,
    ) -> Probed<Self> {
        let far = context.far();
        let (sent, received) = (context.queue(4 * BURST, None)?, far.queue(4 * BURST, None)?);
        let sender = calls.spec(context, case, capacity, &sent);
        // The peer sends nothing, and may be a device with other limits.
        let receives = capacity.receives.min(far.port.device.limits.queue_depth);
        let plain = Capacity { sends: 1, receives, send_sges: 1, inline: 0 };
        let receiver = Calls::Classic.spec(far, case, plain, &received);
        let stride = (UD_HEADER + longest) as usize + GUARD * (1 + capacity.send_sges as usize);
        Ok(Self {
            sources: context.memory(BURST as usize * stride)?,
            targets: far.memory(BURST as usize * stride)?,
            pair: context.pair(&sender, &receiver, Retries::default())?,
            sent,
            received,
            stride,
            sges: capacity.send_sges as usize,
            case,
            calls,
            verified: 0,
            posted: 0,
            ready: 0,
            end: 0,
            sends_due: 0,
            completions: Default::default(),
        })
    }

    pub(crate) fn granted(&self) -> u32 {
        self.pair.near.granted().inline
    }

    /// Whether the last trial left nothing behind, so that another can follow.
    pub(crate) fn is_clear(&self) -> bool {
        self.verified == self.posted
    }

    pub(crate) fn begin(&mut self, trial: Trial) {
        // An adapter's ring can be longer than the depth that it grants.
        let round = 2 * u64::from(self.pair.near.granted().sends);
        self.end = self.posted + if trial.style == Style::RoundTheQueue { round } else { 1 };
    }

    /// Takes the trial as far as it will go without waiting.
    pub(crate) fn advance(&mut self, trial: Trial) -> Probed<Progress> {
        if self.is_clear() {
            let refusal = self.post_burst(trial)?.map(|refused| Fault::Refused(refused.code));
            return Ok(refusal.map_or(Progress::Moving, |fault| Progress::Ended(Some(fault))));
        }
        let [sends, receives] = &mut self.completions;
        let moved = self.sent.poll_into(sends)? | self.received.poll_into(receives)?;
        let mut statuses = sends.iter().chain(receives.iter()).map(Completion::status);
        if let Some(status) = statuses.find(|&status| status != CompletionStatus::SUCCESS) {
            return Ok(Progress::Ended(Some(Fault::Failed(status))));
        }
        let sending = sends.len() < self.sends_due;
        if sending || (receives.len() as u64) < self.posted - self.verified {
            let silence = if sending { Fault::Hung } else { Fault::Lost };
            return Ok(if moved { Progress::Moving } else { Progress::Waiting(silence) });
        }
        let [_, receives] = std::mem::take(&mut self.completions);
        let mut arrivals = (self.verified..self.posted).zip(&receives);
        let fault = arrivals.find_map(|(message, receive)| self.compare(trial, message, receive));
        (self.verified, self.sends_due) = (self.posted, 0);
        Ok(if fault.is_some() || self.posted == self.end {
            Progress::Ended(fault)
        } else {
            Progress::Moving
        })
    }

    fn post_burst(&mut self, trial: Trial) -> Probed<Option<Refused>> {
        // SRD may put a message into any receive that is posted.
        let most = if self.case.transport == Transport::Srd { 1 } else { BURST };
        let burst = most.min(self.pair.near.granted().sends / 2).max(1);
        while self.posted < self.end.min(self.verified + u64::from(burst)) {
            let (message, target) = (self.posted, self.slot(self.posted));
            self.targets.write(target, &vec![BLANK; self.stride]);
            // A refused message has left its receive for this one.
            if self.ready == message {
                self.pair
                    .far
                    .post_receive(&[(message, self.targets.span(target, self.stride as u32))])?;
                self.ready += 1;
            }
            if let Err(refused) = self.post(trial, message) {
                return Ok(Some(refused));
            }
            (self.posted, self.sends_due) = (message + 1, self.sends_due + 1);
            if self.case.op == Op::Write && !trial.immediate {
                self.pair.near.post_send(&[Work::new(
                    message,
                    Op::Send,
                    self.sources.span(0, 0),
                )])?;
                self.sends_due += 1;
            }
        }
        Ok(None)
    }

    /// Posts one message, and spoils its source at once if it is inline.
    fn post(&self, trial: Trial, message: u64) -> Result<(), Refused> {
        let source = self.slot(message);
        let (bytes, spoiled) = (pattern(trial, message), vec![SPOILED; self.stride]);
        let sges = if trial.style == Style::SeveralSges { self.sges } else { 1 };
        let mut work = Work::new(message, self.case.op, self.sources.span(0, 0));
        let mut offset = source;
        for piece in bytes.chunks(bytes.len().div_ceil(sges).max(1)) {
            self.sources.write(offset, piece);
            let span = self.sources.span(offset, piece.len() as u32);
            work.spans.push(if trial.style == Style::WrongKey {
                span.with_wrong_key()
            } else {
                span
            });
            offset += piece.len() + GUARD;
        }
        work.remote = self.targets.remote(self.slot(message));
        work.datagram = self.pair.datagram();
        work.immediate = trial.immediate.then(|| immediate(message));
        work.inline = trial.style != Style::NotInline;
        match self.calls {
            Calls::Classic => self.pair.near.post_send(std::slice::from_ref(&work))?,
            Calls::Extended { .. } => self.pair.near.post_extended(&work)?,
        }
        if work.inline {
            self.sources.write(source, &spoiled);
        }
        Ok(())
    }

    fn compare(&self, trial: Trial, message: u64, receive: &Completion) -> Option<Fault> {
        let header = if self.case.transport == Transport::Ud { UD_HEADER } else { 0 };
        let (due, mut found) = (pattern(trial, message), vec![0; trial.size as usize + GUARD]);
        self.targets.read(self.slot(message) + header as usize, &mut found);
        let (payload, guard) = found.split_at(due.len());
        let length = (self.case.op == Op::Send).then_some(trial.size + header);
        let unreliable_write = self.case.op == Op::Write && self.case.transport != Transport::Rc;
        match payload.iter().zip(&due).position(|(found, due)| found != due) {
            Some(0) if unreliable_write && payload[0] == BLANK => Some(Fault::Lost),
            Some(at) if payload[at..].iter().all(|&byte| byte == BLANK) => Some(Fault::CutShort),
            Some(at) if payload[at..].iter().all(|&byte| byte == SPOILED) => Some(Fault::ReadLate),
            Some(_) => Some(Fault::Corrupted),
            None if length.is_some_and(|length| receive.bytes() < length) => Some(Fault::CutShort),
            None if length.is_some_and(|length| receive.bytes() > length) => Some(Fault::Corrupted),
            None if guard != [BLANK; GUARD] => Some(Fault::Corrupted),
            None => (receive.immediate() != trial.immediate.then(|| immediate(message)))
                .then_some(Fault::WrongImmediate),
        }
    }

    fn slot(&self, message: u64) -> usize {
        (message % u64::from(BURST)) as usize * self.stride
    }
}

/// Bytes that differ from one message to the next, and are never [`BLANK`] or [`SPOILED`].
fn pattern(trial: Trial, message: u64) -> Vec<u8> {
    (0..u64::from(trial.size)).map(|at| ((at * 7 + at / 251 + message * 13) % 251) as u8).collect()
}

fn immediate(message: u64) -> u32 {
    0x1234_5678 ^ message as u32
}
