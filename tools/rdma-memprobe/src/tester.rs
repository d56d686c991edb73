//! What every probe works with: the two ends, the ways that they have, and the sweep of cases.

use std::fmt::Display;
use std::rc::Rc;
use std::sync::Arc;

use common::probe::{Finding, ProbeContext, Probed, Sweep};
use common::record::Verdict;
use common::require;
use common::verbs::{self, AccessFlags, Completion, Domain, Op, Refused, Region, Transport};

use crate::arena::{Arena, Grant, Piece, page};
use crate::attempt::{Attempt, Extra, IDS};
use crate::link::{End, Link};
use crate::way::{Role, WORD, Way};

/// The pages of an ordinary arena, and of the partner's.
pub(crate) const PAGES: usize = 4;
/// Where requests begin in the partner's region.
const PARTNER_START: i64 = 64;
/// UC and UD may lose a message, so one that is allowed gets this many tries.
const UNRELIABLE_TRIES: u32 = 3;

pub(crate) struct Tester<'a> {
    pub(crate) context: &'a ProbeContext,
    /// The most that a region can be given on both devices, apart from MW_BIND.
    pub(crate) all_flags: AccessFlags,
    link: Option<Link>,
    partner: (Region, Grant),
    /// That of the memory under test, and the partner's.
    pub(crate) ends: [End<'a>; 2],
    next_id: u64,
    sweep: Sweep,
}

/// What to make of a valid registration that failed.
fn unregistered(context: &ProbeContext, error: verbs::Error, len: usize) -> Finding {
    match error.errno {
        // An ordinary buffer of that size meets the same limit, and explains it.
        libc::ENOMEM | libc::EPERM => context.memory(len).err().map_or(error.into(), Finding::from),
        libc::EINVAL | libc::EFAULT | libc::EACCES => {
            Finding::fail(format_args!("{error}; expected a region of {len} bytes"))
        }
        _ => error.into(),
    }
}

impl<'a> Tester<'a> {
    pub(crate) fn new(context: &'a ProbeContext) -> Probed<Self> {
        Self::with_room(context, PAGES)
    }

    /// For messages of up to so many pages.
    pub(crate) fn with_room(context: &'a ProbeContext, pages: usize) -> Probed<Self> {
        let transport = context.port.device.reliable_transport();
        let rights = [
            (Op::Write, AccessFlags::REMOTE_WRITE),
            (Op::Read, AccessFlags::REMOTE_READ),
            (Op::FetchAdd, AccessFlags::REMOTE_ATOMIC),
        ];
        let claimed = rights.into_iter().filter(|&(op, _)| context.supports(transport, op));
        let all_flags = claimed.fold(AccessFlags::LOCAL_WRITE, |all, (_, flag)| all | flag);
        let ends = [End::new(context, all_flags)?, End::new(context.far(), all_flags)?];
        let len = pages * page() + PARTNER_START as usize;
        let partner = Arena::new(pages + 1)?.register(&ends[1].domain, (0, len), None, all_flags);
        let partner = partner.map_err(|error| unregistered(context.far(), error, len))?;
        Ok(Self { context, all_flags, link: None, partner, ends, next_id: 0, sweep: Sweep::new() })
    }

    pub(crate) fn domain(&self) -> Arc<Domain> {
        self.ends[0].domain.clone()
    }

    /// A domain that no queue pair is in.
    pub(crate) fn other_domain(&self) -> Probed<Arc<Domain>> {
        Ok(Domain::new(&self.context.port.device)?)
    }

    pub(crate) fn register_in(
        &self,
        domain: &Arc<Domain>,
        arena: &Rc<Arena>,
        range: (usize, usize),
        flags: AccessFlags,
    ) -> Probed<(Region, Grant)> {
        arena
            .register(domain, range, None, flags)
            .map_err(|error| unregistered(self.context, error, range.1))
    }

    /// Registers an offset and a length of `arena`, in the queue pairs' domain.
    pub(crate) fn register(
        &self,
        arena: &Rc<Arena>,
        range: (usize, usize),
        flags: AccessFlags,
    ) -> Probed<(Region, Grant)> {
        self.register_in(&self.ends[0].domain, arena, range, flags)
    }

    /// One page of an arena of its own.
    pub(crate) fn new_region(&self, flags: AccessFlags) -> Probed<(Region, Grant)> {
        self.register(&Arena::new(1)?, (0, page()), flags)
    }

    /// Every way that both devices have of playing one of `roles`.
    pub(crate) fn ways(&self, roles: &[Role]) -> Vec<Way> {
        let (context, device) = (self.context, &self.context.port.device);
        let (reliable, is_iwarp) = (device.reliable_transport(), context.is_iwarp());
        let exists = |way: &Way| match (way.transport, way.role) {
            (Transport::Uc | Transport::Ud, _) if is_iwarp => false,
            (Transport::Uc, role) => {
                reliable == Transport::Rc
                    && matches!(role, Role::Write | Role::SendSource | Role::Receive)
            }
            // The header takes an entry of its own.
            (Transport::Ud, Role::SendSource | Role::Receive) => {
                self.ends.iter().all(|end| end.most_entries() > 1)
            }
            (Transport::Ud, _) => false,
            (_, Role::WriteImmediate) => !is_iwarp,
            (_, Role::SharedReceive) => device.limits.srq_depth > 0,
            _ => true,
        };
        let on = |transport| roles.iter().map(move |&role| Way { transport, role });
        let all = [reliable, Transport::Uc, Transport::Ud].into_iter().flat_map(on);
        all.filter(|way| exists(way) && context.supports(way.transport, way.op())).collect()
    }

    /// The same on RC alone, for a claim about `what`, which only RC has.
    pub(crate) fn rc_ways(&self, roles: &[Role], what: &str) -> Probed<Vec<Way>> {
        if self.context.port.device.reliable_transport() != Transport::Rc {
            return Err(Finding::skip(format_args!("{what} needs RC, which the device lacks")));
        }
        Ok(self.ways(roles).into_iter().filter(|way| way.transport == Transport::Rc).collect())
    }

    pub(crate) fn case(
        &mut self,
        label: impl Display,
        attempt: impl FnOnce(&mut Self) -> Probed<()>,
    ) -> Probed<()> {
        let mut sweep = std::mem::take(&mut self.sweep);
        let outcome = sweep.case(label, |sweep| {
            std::mem::swap(sweep, &mut self.sweep);
            let outcome = attempt(self);
            std::mem::swap(sweep, &mut self.sweep);
            outcome
        });
        self.sweep = sweep;
        outcome
    }

    /// A case for each of `items`, labelled by it.
    pub(crate) fn each<T: Display + Copy>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut attempt: impl FnMut(&mut Self, T) -> Probed<()>,
    ) -> Probed<()> {
        items.into_iter().try_for_each(|item| self.case(item, |tester| attempt(tester, item)))
    }

    pub(crate) fn each_way(
        &mut self,
        roles: &[Role],
        attempt: impl FnMut(&mut Self, Way) -> Probed<()>,
    ) -> Probed<()> {
        self.each(self.ways(roles), attempt)
    }

    pub(crate) fn note(&mut self, departure: impl Display) {
        self.sweep.note(departure);
    }

    pub(crate) fn finish(self, claim: impl Display) -> Probed {
        self.sweep.finish(claim)
    }

    /// The longest message that can go this way.
    pub(crate) fn longest(&self, way: Way) -> u32 {
        let room = (self.partner.1.len - PARTNER_START) as u32;
        if way.is_atomic() {
            WORD
        } else {
            room.min(self.context.longest_message(way.transport, way.op()))
        }
    }

    /// A case of one piece, unless it is one that no request of this way can have.
    pub(crate) fn check(&mut self, label: impl Display, way: Way, piece: &Piece) -> Probed<()> {
        let is_aligned = !way.is_atomic() || piece.entry.address % u64::from(WORD) == 0;
        if !is_aligned || !(way.shortest()..=self.longest(way)).contains(&piece.entry.len) {
            return Ok(());
        }
        self.case(label, |tester| tester.expect(way, std::slice::from_ref(piece)))
    }

    /// Makes one request, which must go through exactly if all its pieces are allowed.
    pub(crate) fn expect(&mut self, way: Way, pieces: &[Piece]) -> Probed<()> {
        let may_be_lost = !way.is_reliable() && pieces.iter().all(Piece::is_allowed);
        let mut tries = if may_be_lost { UNRELIABLE_TRIES } else { 1 };
        loop {
            let attempt = self.provoke(way, pieces, Extra::Nothing)?;
            tries -= 1;
            match self.judge(&attempt) {
                Err(found) if found.verdict == Verdict::Fail && tries > 0 => self.forget(&attempt),
                outcome => return outcome,
            }
        }
    }

    pub(crate) fn link(&mut self, way: Way) -> Probed<&mut Link> {
        Self::connect(&mut self.link, &mut self.ends, way)
    }

    fn connect<'l>(
        slot: &'l mut Option<Link>,
        ends: &mut [End<'_>; 2],
        way: Way,
    ) -> Probed<&'l mut Link> {
        let link = match slot.take().filter(|link| link.suits(way)) {
            Some(link) => link,
            None => {
                for end in ends.iter_mut() {
                    while !end.queue.poll()?.is_empty() {}
                }
                Link::new([&ends[0], &ends[1]], way)?
            }
        };
        Ok(slot.insert(link))
    }

    /// Puts `link` in the place of the current connection. With none, the next request makes one.
    pub(crate) fn swap_link(&mut self, link: Option<Link>) -> Option<Link> {
        std::mem::replace(&mut self.link, link)
    }

    /// Makes the receive for a request ready. [`Tester::run`] posts the request itself.
    pub(crate) fn prepare(&mut self, way: Way, pieces: &[Piece], extra: Extra) -> Probed<Attempt> {
        let (id, mut partner) = (self.new_id(), self.partner.1.piece(way, PARTNER_START, 0));
        let (lkey, rkey) = self.partner.1.keys;
        partner.entry.key = if way.is_posted_here() && way.op() != Op::Send { rkey } else { lkey };
        let link = Self::connect(&mut self.link, &mut self.ends, way)?;
        let attempt = Attempt::new(way, pieces, &partner, id, extra, self.context.is_iwarp());
        attempt.post_receive(link, &mut self.ends)?;
        Ok(attempt)
    }

    pub(crate) fn run(&mut self, way: Way, attempt: &mut Attempt) -> Probed<()> {
        attempt.run(Self::connect(&mut self.link, &mut self.ends, way)?, &mut self.ends)
    }

    /// Makes a request and waits for its end. Its connection stays until it is judged or forgotten.
    pub(crate) fn provoke(&mut self, way: Way, pieces: &[Piece], extra: Extra) -> Probed<Attempt> {
        let mut attempt = self.prepare(way, pieces, extra)?;
        self.run(way, &mut attempt)?;
        Ok(attempt)
    }

    pub(crate) fn judge(&mut self, attempt: &Attempt) -> Probed<()> {
        if attempt.is_allowed() {
            return attempt.judge_allowed(self.context.grace());
        }
        // Without queue pairs, nothing can land after the memory has been compared.
        self.link = None;
        if attempt.judge_refused()? {
            // A responder may check a WRITE packet by packet, but a READ's request has its length.
            require!(attempt.way.op() != Op::Read, "a part was read before the refusal");
            self.note("the part inside the bounds was written before the refusal");
        }
        Ok(())
    }

    pub(crate) fn forget(&mut self, attempt: &Attempt) {
        self.link = None;
        attempt.forget();
    }

    fn new_id(&mut self) -> u64 {
        self.next_id += IDS;
        self.next_id
    }

    /// Has `post` put work that sends nothing on the RC queue pair of the memory under test, and
    /// waits for its completion.
    pub(crate) fn do_locally(
        &mut self,
        post: impl FnOnce(&mut Link, u64) -> Result<(), Refused>,
    ) -> Probed<Result<Completion, Refused>> {
        let (id, timeout) = (self.new_id(), self.context.timeout);
        if let Err(refused) =
            post(self.link(Way { transport: Transport::Rc, role: Role::Write })?, id)
        {
            return Ok(Err(refused));
        }
        loop {
            let taken = self.ends[0].queue.take(1)?;
            require!(!taken.is_empty(), "it did not complete in {timeout:?}");
            if let Some(completion) = taken.into_iter().find(|completion| completion.id() == id) {
                return Ok(Ok(completion));
            }
        }
    }
}
