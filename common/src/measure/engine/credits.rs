//! Telling a sender how much room its receiver has, over a queue pair kept for that.
//!
//! A credit is two big-endian words: a queue, and all the receives that were ever posted to it.

use std::sync::Arc;

use super::lane::CreditQueues;
use super::receiver::Receiver;
use super::sender::Sender;
use crate::Result;
use crate::ledger::{
    QpAccounts, ReceiveAccount, failed, is_receive, post_refused, send_id, unsound,
};
use crate::verbs::{Completion, CompletionStatus, Memory, Op, ReceiveList, SendBatch, Work};

const BYTES: u32 = CreditQueues::MESSAGE;

pub(super) struct Credits {
    send: SendBatch,
    receive: ReceiveList,
    /// A ring of slots to send from, and then one to receive into.
    memory: Arc<Memory>,
    depth: u64,
    accounts: QpAccounts,
}

impl Credits {
    pub(super) fn new(queues: &CreditQueues, depth: u32) -> Result<Self> {
        let memory = &queues.memory;
        let mut credits = Self {
            send: SendBatch::new(&[Work::new(0, Op::Send, memory.span(0, BYTES))], 1, memory),
            receive: ReceiveList::new(memory, &[0], BYTES),
            memory: memory.clone(),
            depth: depth.into(),
            accounts: QpAccounts::new(depth, queues.cq.device.completes_in_order()),
        };
        credits.refill(queues)?;
        Ok(credits)
    }

    fn receive_slot(&self, id: u64) -> usize {
        (self.depth + ReceiveAccount::count(id) % self.depth) as usize * BYTES as usize
    }

    fn refill(&mut self, queues: &CreditQueues) -> Result<()> {
        while self.accounts.receives.outstanding() < self.depth {
            self.post_receive(queues)?;
        }
        Ok(())
    }

    fn post_receive(&mut self, queues: &CreditQueues) -> Result<()> {
        let id = self.accounts.receives.next_posted;
        self.receive.set_id(0, id);
        self.receive.set_local(0, self.receive_slot(id));
        let posted = self.receive.post(&queues.qp, None, 1);
        posted.map_err(|error| {
            post_refused(error, self.accounts.receives.outstanding(), self.depth)
        })?;
        self.accounts.receives.next_posted += 1;
        Ok(())
    }

    /// Announces the receiver's new room, as far as there is room to.
    pub(super) fn announce(
        &mut self,
        queues: &CreditQueues,
        receiver: &mut Receiver,
    ) -> Result<()> {
        while self.accounts.sends.posted - self.accounts.sends.completed < self.depth {
            let Some(queue) = receiver.unannounced.as_mut().and_then(Vec::pop) else { break };
            let receives = ReceiveAccount::count(receiver.accounts[usize::from(queue)].next_posted);
            let (number, slot) = (
                self.accounts.sends.posted,
                (self.accounts.sends.posted % self.depth) as usize * BYTES as usize,
            );
            self.memory
                .write(slot, &(u128::from(queue) << 64 | u128::from(receives)).to_be_bytes());
            self.send.set_local(0, slot);
            let posted = self.send.post(&queues.qp, 1, send_id(0, number, number + 1), false);
            posted.map_err(|error| {
                post_refused(error, number - self.accounts.sends.completed, self.depth)
            })?;
            self.accounts.sends.posted += 1;
        }
        Ok(())
    }

    pub(super) fn complete(
        &mut self,
        queues: &CreditQueues,
        completion: &Completion,
        sender: Option<&mut Sender>,
    ) -> Result<()> {
        let id = completion.id();
        if completion.status() != CompletionStatus::SUCCESS {
            return Err(failed(&queues.cq.device, completion, "a credit"));
        }
        if !is_receive(id) {
            return self.accounts.complete_send(id).map_err(|fault| unsound(fault, id));
        }
        self.accounts.complete_receive(id).map_err(|fault| unsound(fault, id))?;
        let mut bytes = [0; BYTES as usize];
        self.memory.read(self.receive_slot(id), &mut bytes);
        let credit = u128::from_be_bytes(bytes);
        if let Some(sender) = sender {
            sender.credit((credit >> 64) as usize, credit as u64);
        }
        self.refill(queues)
    }
}
