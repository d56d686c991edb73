//! One request on the memory under test: posting it, hearing how it ended, and judging that.
//!
//! A WRITE's completion shows nothing of the responder on UC or iWARP. There a *marker* follows it:
//! a SEND, which arrives once the WRITE has been dealt with, or is flushed if that broke the
//! connection.

use std::time::Duration;

use common::probe::{Finding, Probed, until};
use common::require;
use common::verbs::{
    Completion, CompletionStatus, Entry, Op, Refused, Transfer, Transport, UD_HEADER,
};

use crate::arena::Piece;
use crate::effects::Effects;
use crate::link::{End, Link};
use crate::way::{Role, Way};

/// Added to an attempt's number to give each of its `wr_id`s.
const REQUEST: u64 = 0;
const RECEIVE: u64 = 1;
const MARKER: u64 = 2;
pub(crate) const IDS: u64 = 3;

/// What a probe may add to a request.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Extra {
    Nothing,
    /// A marker behind a WRITE, even where none is needed.
    Marker,
    /// A SEND invalidates this key.
    Invalidate(u32),
}

pub(crate) struct Attempt {
    pub(crate) way: Way,
    id: u64,
    extra: Extra,
    own: Vec<Entry>,
    partner: Entry,
    effects: Effects,
    is_allowed: bool,
    has_receive: bool,
    /// Whether the responder learns the whole range from the first packet.
    checks_whole: bool,
    pub(crate) refused_post: Option<Refused>,
    pub(crate) request: Option<Completion>,
    /// That of the message itself, or of the marker.
    pub(crate) receive: Option<Completion>,
}

/// The two ends, that of the memory under test first.
type Ends<'a, 'b> = &'a mut [End<'b>; 2];

impl Attempt {
    /// Fills the buffers. `partner` is the start of the partner's.
    pub(crate) fn new(
        way: Way,
        pieces: &[Piece],
        partner: &Piece,
        id: u64,
        extra: Extra,
        is_iwarp: bool,
    ) -> Self {
        let own: Vec<_> = pieces.iter().map(|piece| piece.entry).collect();
        let len = own.iter().fold(0u32, |sum, entry| sum.wrapping_add(entry.len));
        let is_plain_write = matches!(way.role, Role::Write | Role::WriteSource);
        let needs_marker = is_plain_write && (is_iwarp || !way.is_reliable());
        let extra = if needs_marker { Extra::Marker } else { extra };
        Self {
            way,
            id,
            extra,
            own,
            partner: Entry { len, ..partner.entry },
            effects: Effects::prepare(way, pieces, partner, &mut fastrand::Rng::with_seed(id)),
            is_allowed: pieces.iter().all(Piece::is_allowed),
            has_receive: extra == Extra::Marker
                || way.op() == Op::Send
                || way.role == Role::WriteImmediate,
            checks_whole: way.is_remote() && !is_iwarp && way.transport != Transport::Srd,
            refused_post: None,
            request: None,
            receive: None,
        }
    }

    pub(crate) fn post_receive(&self, link: &Link, ends: Ends<'_, '_>) -> Probed<()> {
        let end = &ends[usize::from(self.way.is_posted_here())];
        let mut list = match self.way.role {
            _ if !self.has_receive => return Ok(()),
            Role::Receive | Role::SharedReceive => self.own.clone(),
            // Software iWARP takes no receive without an entry.
            Role::SendSource => vec![Entry { len: self.partner.len.max(1), ..self.partner }],
            _ => vec![end.spare(1)],
        };
        if self.way.transport == Transport::Ud {
            list.insert(0, end.spare(UD_HEADER));
        }
        Ok(link.direction(self.way)[1].post_entries(self.id + RECEIVE, &list)?)
    }

    /// Posts the request, and waits until it has ended.
    pub(crate) fn run(&mut self, link: &Link, ends: Ends<'_, '_>) -> Probed<()> {
        self.refused_post = self.post(link, ends).err();
        if self.refused_post.is_some() {
            return Ok(());
        }
        let (timeout, grace) = (ends[0].context.timeout, ends[0].context.grace());
        self.wait(ends, timeout, |attempt| attempt.request.is_some())?;
        require!(self.request.is_some(), "it did not complete in {timeout:?}");
        let has_succeeded = succeeded(&self.request);
        if self.has_receive && (has_succeeded || self.way.is_receive()) {
            let limit = if has_succeeded && self.way.is_reliable() { timeout } else { grace };
            self.wait(ends, limit, |attempt| attempt.receive.is_some())?;
        }
        Ok(())
    }

    fn post(&self, link: &Link, ends: Ends<'_, '_>) -> Result<(), Refused> {
        let (way, partner) = (self.way, [self.partner]);
        let (local, remote) = if way.is_posted_here() {
            (&self.own[..], self.partner)
        } else {
            (&partner[..], self.own[0])
        };
        let request = Transfer {
            id: self.id + REQUEST,
            op: way.op(),
            immediate: (way.role == Role::WriteImmediate).then_some(self.id as u32),
            local,
            remote,
            operands: self.effects.operands,
            datagram: link.datagram(way),
        };
        let (qp, spare) =
            (link.direction(way)[0], [ends[usize::from(!way.is_posted_here())].spare(1)]);
        match self.extra {
            Extra::Nothing => qp.post_transfers(&[request]),
            Extra::Invalidate(key) => qp.post_send_invalidate(&request, key),
            Extra::Marker => {
                let marker =
                    Transfer { id: self.id + MARKER, op: Op::Send, local: &spare, ..request };
                qp.post_transfers(&[request, marker])
            }
        }
    }

    /// Completions of earlier attempts are passed over.
    pub(crate) fn wait(
        &mut self,
        ends: Ends<'_, '_>,
        limit: Duration,
        is_done: impl Fn(&Self) -> bool,
    ) -> Probed<bool> {
        until(limit, || {
            for end in ends.iter_mut() {
                for completion in end.queue.poll()? {
                    match completion.id().wrapping_sub(self.id) {
                        REQUEST => self.request = Some(completion.clone()),
                        RECEIVE => self.receive = Some(completion.clone()),
                        _ => {}
                    }
                }
            }
            Ok(is_done(self))
        })
    }

    /// Why it did not go through, if the completions show that.
    pub(crate) fn refusal(&self) -> Option<String> {
        let failed = |completion: &Option<Completion>| {
            completion.as_ref().map(Completion::status).filter(|_| !succeeded(completion))
        };
        let receive =
            if self.extra == Extra::Marker { "the SEND behind it" } else { "its receive" };
        if let Some(Refused { verb, code, .. }) = self.refused_post {
            Some(format!("{verb} returned {code}"))
        } else if let Some(status) = failed(&self.receive).filter(|_| self.way.is_receive()) {
            Some(format!("it completed with {status}"))
        } else if let Some(status) = failed(&self.request) {
            Some(format!("the request completed with {status}"))
        } else if let Some(status) = failed(&self.receive) {
            Some(format!("{receive} got {status}"))
        } else {
            (self.has_receive && self.receive.is_none())
                .then(|| format!("{receive} never completed"))
        }
    }

    pub(crate) fn is_allowed(&self) -> bool {
        self.is_allowed
    }

    /// For a request that is allowed: it succeeded, and did all that it should and no more.
    pub(crate) fn judge_allowed(&self, grace: Duration) -> Probed<()> {
        if let Some(refusal) = self.refusal() {
            return Err(Finding::fail(format_args!("{refusal}; expected success")));
        }
        self.effects.expect_all();
        // A completion at one end does not prove that the other's processor sees the bytes yet.
        if !until(grace, || Ok(self.effects.are_as_expected()))? {
            self.effects.compare(false).map_err(|found| found.under("it succeeded"))?;
        }
        Ok(())
    }

    /// For one that is not, once its queue pairs are gone. Says whether a part of it was carried
    /// out, on a transport that could have known better.
    pub(crate) fn judge_refused(&self) -> Probed<bool> {
        let compared = self.effects.compare(true);
        // UC drops a WRITE without a word, so there only the memory can tell.
        let is_silent = self.way.is_remote() && !self.way.is_reliable();
        match (self.refusal(), compared) {
            (None, Ok(_)) if !is_silent => Err(Finding::fail("it succeeded; expected a refusal")),
            (None, Err(found)) => Err(found.under("it was not refused")),
            (Some(refusal), Err(found)) => {
                Err(found.under(format_args!("{refusal}, but too late")))
            }
            (_, Ok(is_partial)) => Ok(is_partial && self.checks_whole),
        }
    }

    /// Takes the memory as it now is for the record, without a verdict.
    pub(crate) fn forget(&self) {
        let _ = self.effects.compare(true);
    }
}

pub(crate) fn succeeded(completion: &Option<Completion>) -> bool {
    completion.as_ref().is_some_and(|completion| completion.status() == CompletionStatus::SUCCESS)
}
