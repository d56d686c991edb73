//! Two queue pairs that face each other, and carrying messages between them.

use common::probe::{Probed, Stream, Sweep};
use common::verbs::{Attribute, QpState};

use crate::end::End;
use crate::message::Message;
use crate::mode::SEND;
use crate::transfer::{Transfer, finish_all, start_all};

/// How many messages of a sweep are under way at once, and how many bytes they may have.
const BATCH: usize = 16;
const BATCH_BYTES: u32 = 48 * 1024;

pub(crate) struct Link<'a> {
    pub(crate) near: End<'a>,
    pub(crate) far: End<'a>,
    /// Kept for as long as a connection that was not made by hand is to last.
    pub(crate) stream: Option<Stream>,
}

impl Link<'_> {
    pub(crate) fn set(&self, attribute: Attribute, value: u32) {
        self.near.set(attribute, value);
        self.far.set(attribute, value);
    }

    /// The first packet sequence numbers to the far end and back, for the next connection.
    pub(crate) fn set_psns(&self, forward: u32, back: u32) {
        for (from, to, psn) in [(&self.near, &self.far, forward), (&self.far, &self.near, back)] {
            from.set(Attribute::SendPsn, psn);
            to.set(Attribute::ReceivePsn, psn);
        }
    }

    /// Takes both ends to RESET, discards their completions, and connects them by hand again.
    pub(crate) fn reconnect(&self) -> Probed<()> {
        let ends = [&self.near, &self.far];
        let discard = |end: &End<'_>| end.sent.discard().and_then(|()| end.received.discard());
        // Providers differ in what RESET does with completions that have not been polled.
        for end in ends {
            discard(end)?;
            end.advance(&[QpState::RESET])?;
        }
        for end in ends {
            discard(end)?;
            end.advance(&[QpState::INIT, QpState::RTR, QpState::RTS])?;
        }
        Ok(())
    }

    /// Gives a message from the near end its buffers.
    pub(crate) fn stage(&self, message: Message) -> Transfer<'_> {
        Transfer::new(&self.near, &self.far, message)
    }

    pub(crate) fn stage_back(&self, message: Message) -> Transfer<'_> {
        Transfer::new(&self.far, &self.near, message)
    }

    pub(crate) fn stage_all(&self, messages: &[Message]) -> Vec<Transfer<'_>> {
        messages.iter().map(|message| self.stage(message.clone())).collect()
    }

    /// Carries one message, and judges it.
    pub(crate) fn carry(&self, message: Message) -> Probed<()> {
        let transfer = self.stage(message);
        transfer.blame(transfer.start().and_then(|()| transfer.finish()))
    }

    pub(crate) fn carry_back(&self, message: Message) -> Probed<()> {
        let transfer = self.stage_back(message);
        transfer.blame(transfer.start().and_then(|()| transfer.finish()))
    }

    /// Carries the messages as one list where the transport keeps their order, or else one by one.
    pub(crate) fn carry_all(&self, messages: &[Message]) -> Probed<()> {
        if !self.near.mode.is_connected() {
            return messages.iter().try_for_each(|message| self.carry(message.clone()));
        }
        let transfers = self.stage_all(messages);
        start_all(&transfers)?;
        finish_all(&transfers)
    }

    /// Makes a case of each message. Several are under way at once, where their order is kept.
    pub(crate) fn sweep(
        &self,
        sweep: &mut Sweep,
        messages: impl IntoIterator<Item = Message>,
    ) -> Probed<()> {
        let depth = self.near.qp.granted().sends.min(self.far.qp.granted().receives) as usize;
        let most = if self.near.mode.is_connected() { depth.clamp(1, BATCH) } else { 1 };
        let mut messages = messages.into_iter().peekable();
        while messages.peek().is_some() {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while let Some(message) = messages.next_if(|next| {
                batch.is_empty() || batch.len() < most && bytes + room(next) <= BATCH_BYTES
            }) {
                bytes += room(&message);
                batch.push(self.stage(message));
            }
            let started = start_all(&batch);
            started.map_err(|found| found.under(format_args!("from {} on", batch[0].message)))?;
            for transfer in &batch {
                sweep.case(&transfer.message, |_| transfer.finish())?;
            }
        }
        Ok(())
    }

    /// Shows that the plainest message gets through.
    pub(crate) fn control(&self) -> Probed<()> {
        self.carry(Message::new(SEND, 8)).map_err(|found| found.under("the control"))
    }

    /// Shows that a message still gets through, and that nothing else has.
    pub(crate) fn still_works(&self) -> Probed<()> {
        self.carry(Message::new(SEND, 9)).map_err(|found| found.under("afterwards"))
    }
}

/// About as much of an arena as a message takes.
fn room(message: &Message) -> u32 {
    let entries = message.list.len() + message.receive.as_ref().map_or(1, Vec::len);
    let gap = if message.in_page.is_some() { 4096 } else { 72 };
    message.size() + entries as u32 * gap
}
