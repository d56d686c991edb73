//! Buffers that show every byte that the device has changed.
//!
//! A buffer is a list of pieces with guard bytes round each. Its pieces alternate between two
//! regions and lie in falling order of address, so that a device gets nothing right by assuming that
//! one entry of a list is like the one before.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use common::probe::{ProbeContext, Probed};
use common::require;
use common::verbs::{Memory, Remote, Span};

pub(crate) const PAGE: usize = 4096;
const GUARD: usize = 32;
const ALIGNMENT: usize = 8;

/// One end's registered memory. It is handed out in a ring, so the buffers that are in use at one
/// time must be fewer bytes than a region has.
pub(crate) struct Arena {
    regions: [Arc<Memory>; 2],
    len: usize,
    free_from: [Cell<usize>; 2],
    turn: Cell<usize>,
    random: RefCell<fastrand::Rng>,
}

struct Piece<'a> {
    memory: &'a Memory,
    offset: usize,
    len: usize,
    guards: Vec<u8>,
}

pub(crate) struct Buffer<'a> {
    /// What it is to a request, for a FAIL.
    role: &'static str,
    pieces: Vec<Piece<'a>>,
    /// What it held when it was last filled.
    pub(crate) initial: Vec<u8>,
}

impl Arena {
    /// Each run has the same bytes for the same `seed`.
    pub(crate) fn new(context: &ProbeContext, len: usize, seed: u64) -> Probed<Self> {
        Ok(Self {
            regions: [context.open_memory(len)?, context.open_memory(len)?],
            len,
            free_from: [Cell::new(0), Cell::new(0)],
            turn: Cell::new(0),
            random: RefCell::new(fastrand::Rng::with_seed(seed)),
        })
    }

    pub(crate) fn noise(&self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.random.borrow_mut().fill(&mut bytes);
        bytes
    }

    fn piece(&self, len: usize, in_page: Option<usize>) -> Piece<'_> {
        let region = self.turn.replace(1 - self.turn.get());
        let start_after = |free: usize| match in_page {
            Some(wanted) => free + GUARD + (PAGE + wanted - (free + GUARD) % PAGE) % PAGE,
            None => (free + GUARD).next_multiple_of(ALIGNMENT),
        };
        let mut offset = start_after(self.free_from[region].get());
        if offset + len + GUARD > self.len {
            offset = start_after(0);
        }
        self.free_from[region].set(offset + len + GUARD);
        let (memory, guards) = (&*self.regions[region], self.noise(2 * GUARD));
        memory.write(offset - GUARD, &guards[..GUARD]);
        memory.write(offset + len, &guards[GUARD..]);
        Piece { memory, offset, len, guards }
    }

    /// A buffer with pieces of these lengths, each `in_page` bytes into a page if that is given.
    pub(crate) fn buffer(
        &self,
        role: &'static str,
        lengths: &[u32],
        in_page: Option<usize>,
        initial: Vec<u8>,
    ) -> Buffer<'_> {
        let mut pieces: Vec<_> =
            lengths.iter().rev().map(|&len| self.piece(len as usize, in_page)).collect();
        pieces.reverse();
        let mut buffer = Buffer { role, pieces, initial: Vec::new() };
        buffer.fill(initial);
        buffer
    }
}

impl Buffer<'_> {
    pub(crate) fn spans(&self) -> Vec<Span<'_>> {
        self.pieces.iter().map(|piece| piece.memory.span(piece.offset, piece.len as u32)).collect()
    }

    /// The place of its first piece.
    pub(crate) fn remote(&self) -> Remote {
        self.remote_at(0)
    }

    pub(crate) fn remote_at(&self, offset: usize) -> Remote {
        self.pieces[0].memory.remote(self.pieces[0].offset + offset)
    }

    pub(crate) fn fill(&mut self, bytes: Vec<u8>) {
        let mut rest = &bytes[..];
        for piece in &self.pieces {
            piece.memory.write(piece.offset, &rest[..piece.len]);
            rest = &rest[piece.len..];
        }
        self.initial = bytes;
    }

    pub(crate) fn read(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.initial.len()];
        let mut rest = &mut bytes[..];
        for piece in &self.pieces {
            let (own, later) = rest.split_at_mut(piece.len);
            piece.memory.read(piece.offset, own);
            rest = later;
        }
        bytes
    }

    /// Its first eight bytes.
    pub(crate) fn word(&self) -> u64 {
        let bytes = self.read();
        u64::from_ne_bytes(std::array::from_fn(|index| bytes[index]))
    }

    /// It has `expected` from `start` on, and nothing round it has changed.
    pub(crate) fn holds(&self, start: usize, expected: &[u8]) -> Probed<()> {
        let (role, all) = (self.role, self.read());
        let found = &all[start..start + expected.len()];
        if found != expected {
            let is_wrong = |&at: &usize| found[at] != expected[at];
            let wrong = (0..found.len()).filter(is_wrong).count();
            let at = (0..found.len()).find(is_wrong).unwrap_or_default();
            let is_unwritten = found[at] == self.initial[start + at];
            let what = match is_unwritten {
                true => "was not written".to_owned(),
                false => format!("is {:#04x}, not {:#04x}", found[at], expected[at]),
            };
            require!(false, "byte {} of the {role} {what} ({wrong} wrong in all)", start + at);
        }
        self.keeps_its_guards()
    }

    pub(crate) fn holds_word(&self, expected: u64) -> Probed<()> {
        let (role, found) = (self.role, self.word());
        require!(found == expected, "the {role} is {found:#x}; expected {expected:#x}");
        self.keeps_its_guards()
    }

    pub(crate) fn is_untouched(&self) -> Probed<()> {
        let (role, found) = (self.role, self.read());
        if found != self.initial {
            let at = found.iter().zip(&self.initial).take_while(|(is, was)| is == was).count();
            require!(false, "byte {at} of the {role} was changed");
        }
        self.keeps_its_guards()
    }

    pub(crate) fn keeps_its_guards(&self) -> Probed<()> {
        let (role, mut found) = (self.role, [0; 2 * GUARD]);
        for (index, piece) in self.pieces.iter().enumerate() {
            piece.memory.read(piece.offset - GUARD, &mut found[..GUARD]);
            piece.memory.read(piece.offset + piece.len, &mut found[GUARD..]);
            let Some(at) = found.iter().zip(&piece.guards).position(|(is, was)| is != was) else {
                continue;
            };
            let side = if at < GUARD { "before" } else { "after" };
            let entry = match self.pieces.len() {
                1 => String::new(),
                _ => format!("entry {} of ", index + 1),
            };
            require!(false, "memory just {side} {entry}the {role} was overwritten");
        }
        Ok(())
    }
}
