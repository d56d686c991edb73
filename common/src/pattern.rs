//! Contents that differ for every message and every place in it, so that any mix-up shows.
//!
//! Both ends work the bytes out from a message's number, so nothing else has to cross. That makes
//! the formula a part of the control protocol: it never changes.

use crate::verbs::Memory;
use crate::{Failure, Result, Status};

const CHUNK: usize = 1024;
/// Each copy to or from a GPU is a call of its driver, which takes microseconds.
const GPU_CHUNK: usize = 1 << 20;
/// How far to look for the message whose contents arrived instead.
const NEIGHBOURS: u32 = 4096;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Pattern {
    /// Tells apart the directions, threads and queue pairs.
    pub(crate) stream: u32,
    pub(crate) message: u32,
}

impl Pattern {
    /// Word `index`. Each step mixes all the bits, so that even one byte tells messages apart.
    fn word(self, index: usize) -> u64 {
        let seed = u64::from(self.stream) << 32 | u64::from(self.message);
        let word = (seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ !(index as u64))
            .wrapping_mul(0xd6e8_feb8_6659_fd93);
        word ^ word >> 32
    }

    /// The pattern from byte `start`, a multiple of 8, over at least `len` bytes of `chunk`.
    fn fill(self, start: usize, len: usize, flip: u64, chunk: &mut [u8]) {
        let words = chunk[..len.next_multiple_of(8)].chunks_exact_mut(8);
        for (bytes, index) in words.zip(start / 8..) {
            bytes.copy_from_slice(&(self.word(index) ^ flip).to_le_bytes());
        }
    }

    fn store(self, memory: &Memory, offset: usize, size: u32, flip: u64) {
        match gpu_chunk(memory, size) {
            Some(mut chunk) => self.store_through(&mut chunk, memory, offset, size, flip),
            None => self.store_through(&mut [0; CHUNK], memory, offset, size, flip),
        }
    }

    #[inline]
    fn store_through(self, chunk: &mut [u8], memory: &Memory, offset: usize, size: u32, flip: u64) {
        for (start, len) in chunks(size, chunk.len()) {
            self.fill(start, len, flip, chunk);
            memory.write(offset + start, &chunk[..len]);
        }
    }

    pub(crate) fn write(self, memory: &Memory, offset: usize, size: u32) {
        self.store(memory, offset, size, 0);
    }

    /// Makes every byte differ from the pattern.
    pub(crate) fn spoil(self, memory: &Memory, offset: usize, size: u32) {
        self.store(memory, offset, size, u64::MAX);
    }

    /// The first byte that is wrong: its place, what it should be, and what it is.
    pub(crate) fn mismatch(
        self,
        memory: &Memory,
        offset: usize,
        size: u32,
    ) -> Option<(usize, u8, u8)> {
        match gpu_chunk(memory, size) {
            Some(mut chunk) => self.compare(&mut chunk.clone(), &mut chunk, memory, offset, size),
            None => self.compare(&mut [0; CHUNK], &mut [0; CHUNK], memory, offset, size),
        }
    }

    #[inline]
    fn compare(
        self,
        expected: &mut [u8],
        found: &mut [u8],
        memory: &Memory,
        offset: usize,
        size: u32,
    ) -> Option<(usize, u8, u8)> {
        for (start, len) in chunks(size, found.len()) {
            self.fill(start, len, 0, expected);
            memory.read(offset + start, &mut found[..len]);
            if expected[..len] != found[..len] {
                let at = (0..len).find(|&at| expected[at] != found[at])?;
                return Some((start + at, expected[at], found[at]));
            }
        }
        None
    }

    pub(crate) fn check(self, memory: &Memory, offset: usize, size: u32) -> Result<()> {
        self.mismatch(memory, offset, size)
            .map_or(Ok(()), |wrong| Err(self.explain(memory, offset, size, wrong)))
    }

    #[cold]
    fn explain(
        self,
        memory: &Memory,
        offset: usize,
        size: u32,
        (at, expected, found): (usize, u8, u8),
    ) -> Failure {
        let (message, qp) = (self.message, self.stream & 0xffff);
        let failure = wrong_data(format!(
            "byte {at} of {size} in message {message} of queue pair {qp} is {found:#04x}, not {expected:#04x}"
        ));
        let word = at / 8;
        if size as usize / 8 <= word {
            return failure;
        }
        let mut bytes = [0; 8];
        memory.read(offset + word * 8, &mut bytes);
        let mut near = message.saturating_sub(NEIGHBOURS)..message.saturating_add(NEIGHBOURS);
        match near.find(|&message| Self { message, ..self }.word(word).to_le_bytes() == bytes) {
            Some(other) => failure.evidence(format!(
                "it belongs to message {other}: this one is stale, torn or misplaced"
            )),
            None => failure,
        }
    }
}

pub(crate) fn wrong_data(evidence: String) -> Failure {
    Failure::new(Status::No, "the data did not verify")
        .evidence(evidence)
        .remedy("try -I 0 to rule inline data out; otherwise suspect the adapters, their firmware, PCIe or memory")
}

/// Room for the copies of a message, where the usual chunks would be too many.
#[inline]
fn gpu_chunk(memory: &Memory, size: u32) -> Option<Vec<u8>> {
    let is_needed = size as usize > CHUNK && !memory.is_cpu_accessible();
    is_needed.then(|| vec![0; (size as usize).next_multiple_of(8).min(GPU_CHUNK)])
}

fn chunks(size: u32, chunk: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..size as usize).step_by(chunk).map(move |start| (start, chunk.min(size as usize - start)))
}
