//! What a request does to memory if it is carried out, and whether that is what happened.
//!
//! The other end of the request is the *partner's* buffer, which allows everything. Before each
//! request it gets bytes that all differ from those of the memory under test, so that every byte
//! that moves, in either direction, shows.

use std::rc::Rc;

use common::probe::{Finding, Probed};
use common::verbs::Op;

use crate::arena::{Arena, Difference, Piece, overlap};
use crate::way::{WORD, Way};

/// Bytes that a request writes.
struct Write {
    is_to_partner: bool,
    offset: i64,
    bytes: Vec<u8>,
}

pub(crate) struct Effects {
    subject: Rc<Arena>,
    partner: Rc<Arena>,
    /// Where the first piece's region or window begins, and the partner's buffer.
    origins: [i64; 2],
    /// What its keys allow. A refused request may have done some of it.
    allowed: Vec<Write>,
    pub(crate) operands: [u64; 2],
}

impl Effects {
    /// Fills the `partner`'s buffer for a request on `pieces`, as far as the buffer goes.
    pub(crate) fn prepare(
        way: Way,
        pieces: &[Piece],
        partner: &Piece,
        random: &mut fastrand::Rng,
    ) -> Self {
        let first = &pieces[0];
        let mut effects = Self {
            subject: first.arena.clone(),
            partner: partner.arena.clone(),
            origins: [first.offset - first.at, partner.offset],
            allowed: Vec::new(),
            operands: [0; 2],
        };
        if way.is_atomic() {
            effects.prepare_atomic(way, first);
            return effects;
        }
        let mut done = 0;
        for piece in pieces {
            let len = i64::from(piece.entry.len).min(partner.granted.end - partner.offset - done);
            effects.prepare_copy(way, piece, (partner.offset + done, len), random);
            done += len;
        }
        effects
    }

    fn prepare_copy(
        &mut self,
        way: Way,
        piece: &Piece,
        (at, len): (i64, i64),
        random: &mut fastrand::Rng,
    ) {
        let (own, mut others) =
            (self.subject.expected(piece.offset, len as usize), vec![0; len as usize]);
        random.fill(&mut others);
        for (other, own) in others.iter_mut().zip(&own) {
            *other = own ^ (*other | 1);
        }
        self.partner.write(at, &others);
        let granted = overlap(piece.offset..piece.offset + len, piece.granted.clone());
        if !granted.is_empty() {
            let (skipped, end) = (granted.start - piece.offset, granted.end - piece.offset);
            let (offset, bytes) =
                if way.only_reads() { (at + skipped, own) } else { (granted.start, others) };
            self.allow(way.only_reads(), offset, &bytes[skipped as usize..end as usize]);
        }
    }

    /// A word is eight equal bytes before and after, so the device's byte order does not matter.
    fn prepare_atomic(&mut self, way: Way, piece: &Piece) {
        let word = |byte| [byte; WORD as usize];
        let (own, at) = (self.subject.expected(piece.offset, WORD as usize), self.origins[1]);
        let mut old = own[0];
        if !way.is_remote() {
            old = (1..).find(|byte| !own.contains(byte)).unwrap_or_default();
            self.partner.write(at, &word(old));
            self.allow(true, at, &word(old + 1));
            if piece.is_allowed() {
                self.allow(false, piece.offset, &word(old));
            }
        } else {
            if own != word(old) || old == u8::MAX {
                old = 1;
                self.subject.write(piece.offset, &word(old));
            }
            self.partner.write(at, &word(!old));
            if piece.is_allowed() {
                self.allow(true, at, &word(old));
                self.allow(false, piece.offset, &word(old + 1));
            }
        }
        let operands = if way.op() == Op::FetchAdd { [1, 0] } else { [old, old + 1] };
        self.operands = operands.map(|byte| u64::from_ne_bytes(word(byte)));
    }

    fn allow(&mut self, is_to_partner: bool, offset: i64, bytes: &[u8]) {
        self.allowed.push(Write { is_to_partner, offset, bytes: bytes.to_vec() });
    }

    /// Adds them all to the arenas' records.
    pub(crate) fn expect_all(&self) {
        for write in &self.allowed {
            let arena = if write.is_to_partner { &self.partner } else { &self.subject };
            arena.expect(write.offset, &write.bytes);
        }
    }

    pub(crate) fn are_as_expected(&self) -> bool {
        self.subject.is_as_expected() && self.partner.is_as_expected()
    }

    /// Fails if any byte differs from the record, apart from those that the keys allow if
    /// `may_be_partial`. Says whether there were such. The record is then the memory as it is.
    pub(crate) fn compare(&self, may_be_partial: bool) -> Probed<bool> {
        let mut is_partial = false;
        let found = [&self.subject, &self.partner].map(|arena| arena.take_differences());
        for (side, mut differences) in found.into_iter().enumerate() {
            let all = differences.len();
            differences.retain(|byte| !may_be_partial || !self.allows(side == 1, byte));
            is_partial |= differences.len() < all;
            let Some(Difference { offset, found, expected }) = differences.first() else {
                continue;
            };
            let (count, at) = (differences.len(), offset - self.origins[side]);
            let whose = ["the memory", "the partner's buffer"][side];
            let how = if may_be_partial { "changed" } else { "wrong" };
            let plural = if count == 1 { "" } else { "s" };
            return Err(Finding::fail(format_args!(
                "{whose} has {count} {how} byte{plural}, the first at offset {at} \
                 ({found:#04x}, not {expected:#04x})"
            )));
        }
        Ok(is_partial)
    }

    fn allows(&self, is_to_partner: bool, byte: &Difference) -> bool {
        self.allowed.iter().filter(|write| write.is_to_partner == is_to_partner).any(|write| {
            let index = usize::try_from(byte.offset - write.offset);
            index.is_ok_and(|index| write.bytes.get(index) == Some(&byte.found))
        })
    }
}
