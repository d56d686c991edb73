//! Memory with a record of what it should hold, and what a key grants of it.
//!
//! An arena has a guard page at each end, and every byte of it is compared after every request.
//! Offsets count from the first byte after the leading guard page.

use std::cell::RefCell;
use std::fmt;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use common::verbs::{self, AccessFlags, Domain, Entry, Pages, Region};

use crate::way::{WORD, Way};

pub(crate) fn page() -> usize {
    Pages::page_size()
}

pub(crate) struct Arena {
    pub(crate) pages: Rc<Pages>,
    expected: RefCell<Vec<u8>>,
}

/// A byte that is not what the record says.
pub(crate) struct Difference {
    pub(crate) offset: i64,
    pub(crate) found: u8,
    pub(crate) expected: u8,
}

impl Arena {
    /// Zeros that nothing has touched.
    pub(crate) fn untouched(pages: usize) -> verbs::Result<Rc<Self>> {
        let expected = RefCell::new(vec![0; (pages + 2) * page()]);
        Ok(Rc::new(Self { pages: Pages::new(pages + 2)?, expected }))
    }

    /// Random bytes. The even pages are touched first, so that neighbours lie apart in the machine.
    pub(crate) fn new(pages: usize) -> verbs::Result<Rc<Self>> {
        let (arena, count) = (Self::untouched(pages)?, pages as i64 + 2);
        let (mut random, mut bytes) = (fastrand::Rng::with_seed(count as u64), vec![0; page()]);
        for number in (0..count).step_by(2).chain((1..count).step_by(2)) {
            random.fill(&mut bytes);
            arena.write((number - 1) * page() as i64, &bytes);
        }
        Ok(arena)
    }

    /// The offsets that exist, with the guard pages.
    pub(crate) fn extent(&self) -> Range<i64> {
        -(page() as i64)..(self.expected.borrow().len() - page()) as i64
    }

    /// An offset's place in `pages`.
    pub(crate) fn index(offset: i64) -> usize {
        (offset + page() as i64) as usize
    }

    pub(crate) fn write(&self, offset: i64, bytes: &[u8]) {
        self.pages.write(Self::index(offset), bytes);
        self.expect(offset, bytes);
    }

    /// Records bytes that something else has written.
    pub(crate) fn expect(&self, offset: i64, bytes: &[u8]) {
        self.expected.borrow_mut()[Self::index(offset)..][..bytes.len()].copy_from_slice(bytes);
    }

    /// What the record has, with zeros for offsets that do not exist.
    pub(crate) fn expected(&self, offset: i64, len: usize) -> Vec<u8> {
        let (mut bytes, inside) =
            (vec![0; len], overlap(offset..offset + len as i64, self.extent()));
        if !inside.is_empty() {
            let known = &self.expected.borrow()[Self::index(inside.start)..Self::index(inside.end)];
            bytes[(inside.start - offset) as usize..][..known.len()].copy_from_slice(known);
        }
        bytes
    }

    pub(crate) fn is_as_expected(&self) -> bool {
        self.pages.contents() == *self.expected.borrow()
    }

    /// Compares every byte, and then takes what it found as the new record.
    pub(crate) fn take_differences(&self) -> Vec<Difference> {
        let before = self.expected.replace(self.pages.contents());
        let now = self.expected.borrow();
        if *now == before {
            return Vec::new();
        }
        let bytes = self.extent().zip(now.iter().zip(before));
        let differing = bytes.filter(|(_, (found, expected))| *found != expected);
        differing
            .map(|(offset, (&found, expected))| Difference { offset, found, expected })
            .collect()
    }

    pub(crate) fn register(
        self: &Rc<Self>,
        domain: &Arc<Domain>,
        (offset, len): (usize, usize),
        iova: Option<u64>,
        flags: AccessFlags,
    ) -> verbs::Result<(Region, Grant)> {
        let index = Self::index(offset as i64);
        let region = Region::new(domain, &self.pages, (index, len), iova, flags)?;
        let address = iova.unwrap_or(self.pages.address() + index as u64);
        let (arena, keys) = (self.clone(), region.keys());
        Ok((region, Grant { arena, keys, address, offset: offset as i64, len: len as i64, flags }))
    }
}

pub(crate) fn overlap(one: Range<i64>, other: Range<i64>) -> Range<i64> {
    one.start.max(other.start)..one.end.min(other.end)
}

/// What the keys of a region or a window should allow.
#[derive(Clone)]
pub(crate) struct Grant {
    pub(crate) arena: Rc<Arena>,
    /// The lkey and the rkey.
    pub(crate) keys: (u32, u32),
    /// By which work requests know the first byte.
    pub(crate) address: u64,
    pub(crate) offset: i64,
    pub(crate) len: i64,
    pub(crate) flags: AccessFlags,
}

impl Grant {
    /// `len` bytes from `at`, which counts from the first byte and need not be inside.
    pub(crate) fn piece(&self, way: Way, at: i64, len: u32) -> Piece {
        let key = if way.is_remote() { self.keys.1 } else { self.keys.0 };
        let granted_len = if self.flags.has(way.needs()) { self.len } else { 0 };
        Piece {
            arena: self.arena.clone(),
            entry: Entry { address: self.address.wrapping_add_signed(at), len, key },
            offset: self.offset + at,
            at,
            granted: self.offset..self.offset + granted_len,
        }
    }

    /// Where its first aligned word is.
    pub(crate) fn first_word(&self) -> i64 {
        (self.address.wrapping_neg() % u64::from(WORD)) as i64
    }

    /// An ordinary piece, near the start.
    pub(crate) fn sample(&self, way: Way) -> Piece {
        self.piece(way, self.first_word(), way.usual_len())
    }

    /// The same keys over a part of it.
    pub(crate) fn part(&self, at: i64, len: i64) -> Self {
        let (address, offset) = (self.address.wrapping_add_signed(at), self.offset + at);
        Self { address, offset, len, ..self.clone() }
    }
}

/// An entry of a request, and the bytes that its key should let that request use.
#[derive(Clone)]
pub(crate) struct Piece {
    pub(crate) arena: Rc<Arena>,
    pub(crate) entry: Entry,
    pub(crate) offset: i64,
    /// From the start of its region or window.
    pub(crate) at: i64,
    pub(crate) granted: Range<i64>,
}

impl Piece {
    pub(crate) fn is_allowed(&self) -> bool {
        let end = self.offset + i64::from(self.entry.len);
        self.entry.len == 0 || self.granted.start <= self.offset && end <= self.granted.end
    }

    /// The same entry, once its key should grant nothing.
    pub(crate) fn barred(&self) -> Self {
        Self { granted: 0..0, ..self.clone() }
    }

    pub(crate) fn with_key(&self, key: u32) -> Self {
        Self { entry: Entry { key, ..self.entry }, ..self.barred() }
    }

    /// For an address that is nowhere near its region.
    pub(crate) fn with_address(&self, address: u64) -> Self {
        Self { entry: Entry { address, ..self.entry }, ..self.barred() }
    }
}

impl fmt::Display for Piece {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.entry.len == 1 { "" } else { "s" };
        write!(f, "{} byte{plural} at offset {}", self.entry.len, self.at)
    }
}
