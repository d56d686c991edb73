//! One queue pair with its two completion queues: its states, its posts and its completions.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use common::probe::{Finding, ProbeContext, Probed, Queue, until};
use common::require;
use common::verbs::{AddressHandle, AsyncEvent, Attribute, Attributes, Completion, Cq};
use common::verbs::{Qp, QpState, Refused, Work};

use crate::bench::Bench;
use crate::buffer::Arena;
use crate::mode::Mode;
use crate::rules::{self, WAY_UP};

/// A completion queue that gives its entries one at a time.
pub(crate) struct Completions {
    pub(crate) cq: Arc<Cq>,
    queue: RefCell<Queue>,
    polled: RefCell<VecDeque<Completion>>,
}

impl Completions {
    pub(crate) fn new(queue: Queue) -> Self {
        Self { cq: queue.cq.clone(), queue: RefCell::new(queue), polled: RefCell::default() }
    }

    /// The oldest entry that is `wanted`, if one comes within `limit`. The others are kept.
    pub(crate) fn first(
        &self,
        limit: Duration,
        wanted: impl Fn(&Completion) -> bool,
    ) -> Probed<Option<Completion>> {
        let (mut queue, mut polled) = (self.queue.borrow_mut(), self.polled.borrow_mut());
        until(limit, || {
            if !polled.iter().any(&wanted) {
                polled.extend(queue.poll()?.iter().cloned());
            }
            Ok(polled.iter().any(&wanted))
        })?;
        Ok(polled.iter().position(wanted).and_then(|index| polled.remove(index)))
    }

    pub(crate) fn next(&self, limit: Duration) -> Probed<Option<Completion>> {
        self.first(limit, |_| true)
    }

    /// Whether there is an entry within `limit`. It is kept.
    pub(crate) fn has_entry(&self, limit: Duration) -> Probed<bool> {
        let entry = self.next(limit)?;
        Ok(entry.map(|entry| self.polled.borrow_mut().push_front(entry)).is_some())
    }

    /// Watches for `time` that nothing completes.
    pub(crate) fn stay_empty(&self, time: Duration) -> Probed<()> {
        let Some(extra) = self.next(time)? else { return Ok(()) };
        let (id, status) = (extra.id(), extra.status());
        Err(Finding::fail(format_args!("wr_id {id} completed ({status}) when none was due")))
    }

    pub(crate) fn discard(&self) -> Probed<()> {
        while self.next(Duration::ZERO)?.is_some() {}
        Ok(())
    }
}

pub(crate) struct End<'a> {
    pub(crate) qp: Qp,
    pub(crate) mode: Mode,
    pub(crate) sent: Completions,
    pub(crate) received: Completions,
    /// What each change of state sets.
    pub(crate) values: RefCell<Attributes>,
    /// On UD, the way to the other end's port.
    pub(crate) handle: Option<AddressHandle>,
    pub(crate) context: &'a ProbeContext,
    pub(crate) arena: &'a Arena,
    pub(crate) bench: &'a Bench<'a>,
}

impl End<'_> {
    pub(crate) fn get(&self, attribute: Attribute) -> u32 {
        self.values.borrow().get(attribute)
    }

    /// Takes effect at the next change that names the attribute.
    pub(crate) fn set(&self, attribute: Attribute, value: u32) {
        self.values.borrow_mut().set(attribute, value);
    }

    pub(crate) fn try_change(
        &self,
        to: Option<QpState>,
        which: &[Attribute],
    ) -> common::verbs::Result<()> {
        self.qp.change(to, which, &self.values.borrow())
    }

    /// A change that the contract allows. Only a refusal as invalid counts against the device, since
    /// finding a route can fail too.
    pub(crate) fn change(&self, to: Option<QpState>, which: &[Attribute]) -> Probed<()> {
        self.try_change(to, which).map_err(|error| match to {
            Some(QpState::SQD) if error.declines_feature() => {
                Finding::skip("the device has no SQD state")
            }
            _ if error.errno != libc::EINVAL => error.into(),
            Some(to) => Finding::fail(format_args!("a valid move to {to} was refused: {error}")),
            None => Finding::fail(format_args!("a valid change was refused: {error}")),
        })
    }

    /// Enters each of `states` with what that needs on the way up.
    pub(crate) fn advance(&self, states: &[QpState]) -> Probed<()> {
        for &to in states {
            self.change(Some(to), &rules::needed_for(self.mode.transport, to))?;
        }
        Ok(())
    }

    /// Goes to `state` by way of RESET. SQD and ERR are entered from RTS.
    pub(crate) fn restart_in(&self, state: QpState) -> Probed<()> {
        if let Some(last) = WAY_UP.iter().position(|&step| step == state) {
            return self.advance(&WAY_UP[..=last]);
        }
        self.advance(&WAY_UP)?;
        self.advance(&[state])?;
        self.finish_draining()
    }

    /// No other change is allowed while a send queue drains.
    pub(crate) fn finish_draining(&self) -> Probed<()> {
        let limit = self.context.timeout;
        let is_drained = || {
            let now = self.qp.read_back(&[Attribute::Draining])?;
            Ok(now.state() != QpState::SQD || now.get(Attribute::Draining) == 0)
        };
        require!(until(limit, is_drained)?, "sq_draining was still set after {limit:?}");
        Ok(())
    }

    pub(crate) fn state(&self) -> Probed<QpState> {
        Ok(self.qp.read_back(&[])?.state())
    }

    pub(crate) fn is_in(&self, expected: QpState) -> Probed<()> {
        let state = self.state()?;
        require!(state == expected, "ibv_query_qp gives the state {state}; expected {expected}");
        Ok(())
    }

    /// Waits for the device to move it to one of `states`.
    pub(crate) fn comes_to(&self, states: &[QpState]) -> Probed<()> {
        let has_come = until(self.context.grace(), || Ok(states.contains(&self.state()?)))?;
        if has_come { Ok(()) } else { self.is_in(states[0]) }
    }

    /// Posts one list, or one batch.
    pub(crate) fn post(&self, work: &[Work<'_>]) -> Result<(), Refused> {
        if self.mode.is_extended { self.qp.post_batch(work) } else { self.qp.post_send(work) }
    }

    /// The first asynchronous event within `limit` that has this name. Others are discarded.
    pub(crate) fn event(&self, name: &str, limit: Duration) -> Probed<Option<AsyncEvent>> {
        let mut found = None;
        until(limit, || {
            while found.is_none() {
                let Some(event) = self.context.event()? else { break };
                found = (event.name() == name).then_some(event);
            }
            Ok(found.is_some())
        })?;
        Ok(found)
    }
}
