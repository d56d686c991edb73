//! A message with its buffers, and all that must be true once it has been carried out.
//!
//! Every probe's traffic is judged here, so every probe checks every byte and every field of the
//! completions, whatever else it is about.

use std::time::Duration;

use common::probe::{Finding, Probed, until};
use common::require;
use common::verbs::{Attribute, Completion, CompletionStatus, Op, Transport, Work};

use crate::buffer::Buffer;
use crate::end::End;
use crate::message::Message;
use crate::mode::{OPERATIONS, WRITE};

/// `IBV_WC_WITH_INV`.
const WITH_INVALIDATE: u32 = 1 << 3;
/// The bytes of a receive that needs none, and what some receives have to spare.
const SPARE: u32 = 13;

pub(crate) struct Receive<'a> {
    pub(crate) id: u64,
    pub(crate) buffer: Buffer<'a>,
}

pub(crate) struct Transfer<'a> {
    pub(crate) from: &'a End<'a>,
    pub(crate) to: &'a End<'a>,
    pub(crate) message: Message,
    pub(crate) id: u64,
    /// The bytes that must arrive. For an atomic they are the word as it was.
    pub(crate) payload: Vec<u8>,
    pub(crate) local: Buffer<'a>,
    /// What a one-sided operation acts on. A SEND has an empty one.
    pub(crate) remote: Buffer<'a>,
    /// It is posted only for an operation that uses one up.
    pub(crate) receive: Receive<'a>,
    immediate: u32,
    operands: [u64; 2],
}

/// Bytes that differ from `bytes` everywhere, so that none passes for written by chance.
pub(crate) fn opposite(bytes: &[u8]) -> Vec<u8> {
    bytes.iter().map(|byte| !byte).collect()
}

fn word(bytes: &[u8]) -> u64 {
    u64::from_ne_bytes(std::array::from_fn(|index| bytes[index]))
}

impl<'a> Transfer<'a> {
    pub(crate) fn new(from: &'a End<'a>, to: &'a End<'a>, message: Message) -> Self {
        let payload = match message.words {
            Some([found, ..]) => found.to_ne_bytes().to_vec(),
            None => from.arena.noise(message.size() as usize),
        };
        Self::carrying(from, to, message, payload)
    }

    pub(crate) fn carrying(
        from: &'a End<'a>,
        to: &'a End<'a>,
        message: Message,
        payload: Vec<u8>,
    ) -> Self {
        let [near, far] = message.in_page.map_or([None; 2], |offsets| offsets.map(Some));
        let [id, receive_id] =
            message.ids.unwrap_or_else(|| [from.bench.new_id(), from.bench.new_id()]);
        let (source, blank) = (payload.clone(), opposite(&payload));
        let (own, other, own_role, other_role) = match message.operation.op {
            Op::Send => (source, Vec::new(), "source", "target"),
            Op::Write => (source, blank, "source", "target"),
            Op::Read => (blank, source, "destination", "source"),
            Op::FetchAdd | Op::CompareSwap => (blank, source, "result", "target"),
        };
        let random = word(&from.arena.noise(8));
        let operands = match (message.words, message.operation.op) {
            (Some([_, first, second]), _) => [first, second],
            (None, Op::CompareSwap) => [word(&payload), random],
            (None, _) => [random, 0],
        };
        let remote_place = far.filter(|_| message.operation.op != Op::Send);
        Self {
            local: from.arena.buffer(own_role, &message.list, near, own),
            remote: to.arena.buffer(other_role, &[other.len() as u32], remote_place, other),
            receive: Receive { id: receive_id, buffer: receive_buffer(to, &message, &payload) },
            immediate: message.immediate.unwrap_or(random as u32),
            from,
            to,
            message,
            id,
            payload,
            operands,
        }
    }

    pub(crate) fn work(&self) -> Work<'_> {
        let (message, nothing) = (&self.message, self.remote.spans()[0]);
        let mut work = Work::new(self.id, message.operation.op, nothing);
        (work.spans, work.remote) = (self.local.spans(), self.remote.remote());
        work.datagram = self.from.handle.as_ref().map(|handle| (handle, self.to.qp.number()));
        work.qkey = message.qkey.unwrap_or(self.to.get(Attribute::Qkey));
        work.immediate = message.operation.has_immediate.then_some(self.immediate);
        (work.operands, work.signalled) = (self.operands, message.signalled);
        (work.fenced, work.solicited) = (message.fenced, message.solicited);
        work.inline = message.inline;
        work
    }

    pub(crate) fn post_receive(&self) -> Probed<()> {
        if self.message.operation.needs_receive() {
            self.to.qp.post_scatter(self.receive.id, &self.receive.buffer.spans())?;
        }
        Ok(())
    }

    pub(crate) fn post(&self) -> Probed<()> {
        Ok(self.from.post(&[self.work()])?)
    }

    /// Posts its receive, and then the request.
    pub(crate) fn start(&self) -> Probed<()> {
        self.post_receive()?;
        self.post()
    }

    pub(crate) fn finish(&self) -> Probed<()> {
        self.completes()?;
        self.arrives()
    }

    /// Says in a finding that it is about this message.
    pub(crate) fn blame<T>(&self, outcome: Probed<T>) -> Probed<T> {
        outcome.map_err(|found| found.under(&self.message))
    }

    /// Its completion, of any status.
    ///
    /// Whether later work may complete before a READ is for one probe to judge. Here such work is
    /// passed over, so that a device with that fault can still be judged on the rest.
    pub(crate) fn completion(&self) -> Probed<Completion> {
        let has_overtaken = |entry: &Completion| {
            let mut plain = OPERATIONS.iter().filter(|operation| !operation.fetches());
            self.message.operation.fetches()
                && entry.id() != self.id
                && entry.status() == CompletionStatus::SUCCESS
                && plain.any(|operation| operation.completes_as().0 == entry.opcode())
        };
        let limit = self.from.context.timeout;
        let entry = self.from.sent.first(limit, |entry| !has_overtaken(entry))?;
        let entry = entry.ok_or_else(|| Finding::fail(format!("no completion in {limit:?}")))?;
        identify(&entry, "the completion", self.id, self.from)?;
        Ok(entry)
    }

    /// If it is signalled, it is the next to complete, and it succeeds.
    pub(crate) fn completes(&self) -> Probed<()> {
        if !self.message.signalled {
            return Ok(());
        }
        let entry = self.completion()?;
        succeeded(&entry, "it")?;
        // SRD is judged on these by one probe, for the same reason.
        if self.from.mode.transport == Transport::Srd {
            Ok(())
        } else {
            self.is_described_by(&entry)
        }
    }

    /// The fields of a send queue's completion that depend on the operation.
    pub(crate) fn is_described_by(&self, entry: &Completion) -> Probed<()> {
        let (operation, size) = (self.message.operation, self.message.size());
        let ((opcode, name), found, bytes) =
            (operation.completes_as(), entry.opcode(), entry.bytes());
        require!(found == opcode, "the completion has opcode {found}; expected {name} ({opcode})");
        let is_right = bytes == size || !operation.fetches();
        require!(is_right, "the completion has byte_len {bytes}; expected {size}");
        Ok(())
    }

    /// It has had its whole effect, and no other.
    pub(crate) fn arrives(&self) -> Probed<()> {
        if self.message.operation.needs_receive() {
            self.is_announced_by(&self.receive_completion()?)?;
        } else {
            self.await_landing()?;
        }
        self.has_landed()
    }

    /// The next completion of a receive, whichever that is.
    pub(crate) fn receive_completion(&self) -> Probed<Completion> {
        let limit = self.patience();
        self.to.received.next(limit)?.ok_or_else(|| {
            self.note_loss();
            Finding::fail(format!("the receive did not complete in {limit:?}"))
        })
    }

    fn patience(&self) -> Duration {
        if self.from.mode.is_reliable() { self.to.context.timeout } else { self.to.context.grace() }
    }

    fn note_loss(&self) {
        self.from.bench.has_lost_a_message.set(!self.from.mode.is_reliable());
    }

    /// Only a receive's completion proves that the far end's CPU can see the data, and only a
    /// request's own that the near end's can.
    fn await_landing(&self) -> Probed<()> {
        let is_unproven = self.message.operation == WRITE || !self.message.signalled;
        let limit = if is_unproven { self.to.context.grace() } else { Duration::ZERO };
        if !until(limit, || Ok(self.has_landed().is_ok()))? && self.remote.is_untouched().is_ok() {
            self.note_loss();
        }
        Ok(())
    }

    pub(crate) fn is_announced_by(&self, entry: &Completion) -> Probed<()> {
        const IT: &str = "the receive's completion";
        let operation = self.message.operation;
        identify(entry, IT, self.receive.id, self.to)?;
        succeeded(entry, "the receive")?;
        let ((opcode, name), found) = (operation.arrives_as(), entry.opcode());
        require!(found == opcode, "{IT} has opcode {found}; expected {name} ({opcode})");
        let (bytes, size) = (entry.bytes(), self.to.mode.header() + self.message.size());
        require!(bytes == size, "{IT} has byte_len {bytes}; expected {size}");
        let sent = self.immediate;
        match (entry.immediate(), operation.has_immediate) {
            (None, true) => require!(false, "{IT} lacks IBV_WC_WITH_IMM"),
            (Some(_), false) => require!(false, "{IT} has IBV_WC_WITH_IMM, but none was sent"),
            (Some(got), _) => {
                require!(got == sent, "{IT} has imm_data {got:#x}; expected {sent:#x}")
            }
            (None, false) => {}
        }
        require!(
            entry.flags() & WITH_INVALIDATE == 0,
            "{IT} has IBV_WC_WITH_INV, but none was sent"
        );
        let (source, sender) = (entry.source_qp(), self.from.qp.number());
        let is_right = source == sender || self.to.mode.is_connected();
        require!(is_right, "{IT} has src_qp {source}; expected {sender}");
        Ok(())
    }

    /// Every buffer is now as the operation must leave it.
    pub(crate) fn has_landed(&self) -> Probed<()> {
        let [first, second] = self.operands;
        let after = match self.message.operation.op {
            Op::Send => return self.local.is_untouched().and(self.was_received()),
            Op::Write => {
                self.remote.holds(0, &self.payload)?;
                return self.local.is_untouched().and(self.receive.buffer.is_untouched());
            }
            Op::Read => return self.local.holds(0, &self.payload).and(self.remote.is_untouched()),
            Op::FetchAdd => word(&self.payload).wrapping_add(first),
            Op::CompareSwap if word(&self.payload) == first => second,
            Op::CompareSwap => word(&self.payload),
        };
        self.local.holds_word(word(&self.payload))?;
        self.remote.holds_word(after)
    }

    fn was_received(&self) -> Probed<()> {
        let (buffer, start) = (&self.receive.buffer, self.to.mode.header() as usize);
        buffer.holds(start, &self.payload)?;
        let end = start + self.payload.len();
        if end < buffer.initial.len() && buffer.read()[end..] != buffer.initial[end..] {
            self.to.bench.notes.borrow_mut().push("a receive was changed beyond its message");
        }
        Ok(())
    }

    /// It has had no effect on memory.
    pub(crate) fn is_not_carried_out(&self) -> Probed<()> {
        self.remote.is_untouched()?;
        self.receive.buffer.is_untouched()?;
        self.local.is_untouched()
    }
}

/// By default one size in three leaves room to spare, so that `byte_len` cannot be the buffer's.
fn receive_buffer<'a>(to: &'a End<'a>, message: &Message, payload: &[u8]) -> Buffer<'a> {
    let is_send = message.operation.op == Op::Send;
    let (header, payload) = (to.mode.header(), if is_send { payload } else { &[] });
    let size = payload.len() as u32;
    let fitting = vec![header + size + if size % 3 == 0 { SPARE } else { 0 }];
    let lengths = message.receive.as_ref().unwrap_or(&fitting);
    let room = lengths.iter().sum::<u32>() as usize;
    let mut initial = [to.arena.noise(header as usize), opposite(payload)].concat();
    initial.extend(to.arena.noise(room.saturating_sub(initial.len())));
    initial.truncate(room);
    let in_page = message.in_page.filter(|_| is_send).map(|[_, far]| far);
    to.arena.buffer("receive", lengths, in_page, initial)
}

/// The fields that every completion has, whatever its status.
pub(crate) fn identify(entry: &Completion, it: &str, id: u64, end: &End<'_>) -> Probed<()> {
    let (found, status) = (entry.id(), entry.status());
    require!(found == id, "{it} has wr_id {found:#x} ({status}); expected {id:#x}");
    let (found, number) = (entry.qp_number(), end.qp.number());
    require!(found == number, "{it} has qp_num {found}; expected {number}");
    Ok(())
}

pub(crate) fn succeeded(entry: &Completion, it: &str) -> Probed<()> {
    require!(entry.status() == CompletionStatus::SUCCESS, "{it} completed with {}", entry.status());
    Ok(())
}

/// Posts all the receives, and then all the requests in one call.
pub(crate) fn start_all(transfers: &[Transfer<'_>]) -> Probed<()> {
    transfers.iter().try_for_each(Transfer::post_receive)?;
    post_all(transfers)
}

pub(crate) fn post_all(transfers: &[Transfer<'_>]) -> Probed<()> {
    let work: Vec<_> = transfers.iter().map(Transfer::work).collect();
    Ok(transfers[0].from.post(&work)?)
}

pub(crate) fn finish_all(transfers: &[Transfer<'_>]) -> Probed<()> {
    transfers.iter().try_for_each(|transfer| transfer.blame(transfer.completes()))?;
    transfers.iter().try_for_each(|transfer| transfer.blame(transfer.arrives()))
}
