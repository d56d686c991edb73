//! Pages of host memory that a device, and any thread, may change at any time.
//!
//! They are never lent as bytes. Every access is an atomic one of a whole aligned word, so no
//! access can be a data race. Whether the bytes are those of a whole message is for the caller to
//! know: from a completion, after which the provider has ordered the device's writes, or by
//! comparing every one of them.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use memmap2::{MmapOptions, MmapRaw};

const WORD: usize = size_of::<u64>();

pub(crate) struct HostPages(MmapRaw);

impl HostPages {
    /// Zeroed pages, of the size `huge` if that is given.
    pub(super) fn new(len: usize, huge: Option<usize>) -> io::Result<Self> {
        let mut options = MmapOptions::new();
        let len = len.checked_next_multiple_of(huge.unwrap_or(WORD));
        options.len(len.ok_or(io::ErrorKind::OutOfMemory)?);
        if let Some(huge) = huge {
            options.huge(Some(huge.ilog2() as u8));
        }
        Ok(Self(options.map_anon()?.into()))
    }

    /// A part of `file`, which is zeroed.
    pub(super) fn of_file(file: &File, offset: u64, len: usize) -> io::Result<Self> {
        let len = len.next_multiple_of(WORD);
        let pages = Self(MmapOptions::new().offset(offset).len(len).map_raw(file)?);
        for word in pages.words() {
            word.store(0, Relaxed);
        }
        Ok(pages)
    }

    /// Has the kernel allocate every page of new memory now.
    pub(super) fn touch(&self) {
        const SMALLEST_PAGE: usize = 4096;
        for word in self.words().iter().step_by(SMALLEST_PAGE / WORD) {
            word.store(0, Relaxed);
        }
    }

    pub(super) fn address(&self) -> u64 {
        self.0.as_ptr() as u64
    }

    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned, lives as long as `self`, and is reached in no other way.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / WORD) }
    }

    pub(super) fn write(&self, offset: usize, bytes: &[u8]) {
        let (head, rest) = bytes.split_at(bytes_before_a_word(offset).min(bytes.len()));
        let (body, tail) = rest.split_at(rest.len() / WORD * WORD);
        self.write_part(offset, head);
        let words = &self.words()[(offset + head.len()) / WORD..][..body.len() / WORD];
        for (word, chunk) in words.iter().zip(body.chunks_exact(WORD)) {
            word.store(u64::from_ne_bytes(std::array::from_fn(|at| chunk[at])), Relaxed);
        }
        self.write_part(offset + head.len() + body.len(), tail);
    }

    /// Changes a part of one word. The rest may be another message's, and is left as it is.
    fn write_part(&self, offset: usize, bytes: &[u8]) {
        if bytes.is_empty() {
            return;
        }
        let _ = self.words()[offset / WORD].fetch_update(Relaxed, Relaxed, |word| {
            let mut word = word.to_ne_bytes();
            word[within_word(offset, bytes.len())].copy_from_slice(bytes);
            Some(u64::from_ne_bytes(word))
        });
    }

    pub(super) fn read(&self, offset: usize, bytes: &mut [u8]) {
        let (head, rest) = bytes.split_at_mut(bytes_before_a_word(offset).min(bytes.len()));
        let (body, tail) = rest.split_at_mut(rest.len() / WORD * WORD);
        self.read_part(offset, head);
        let words = &self.words()[(offset + head.len()) / WORD..][..body.len() / WORD];
        for (word, chunk) in words.iter().zip(body.chunks_exact_mut(WORD)) {
            chunk.copy_from_slice(&word.load(Relaxed).to_ne_bytes());
        }
        self.read_part(offset + head.len() + body.len(), tail);
    }

    fn read_part(&self, offset: usize, bytes: &mut [u8]) {
        if !bytes.is_empty() {
            let word = self.words()[offset / WORD].load(Relaxed).to_ne_bytes();
            bytes.copy_from_slice(&word[within_word(offset, bytes.len())]);
        }
    }

    pub(super) fn byte(&self, offset: usize) -> CpuByte<'_> {
        CpuByte { word: &self.words()[offset / WORD], shift: 8 * (offset % WORD) as u32 }
    }
}

fn bytes_before_a_word(offset: usize) -> usize {
    offset.next_multiple_of(WORD) - offset
}

fn within_word(offset: usize, len: usize) -> Range<usize> {
    offset % WORD..offset % WORD + len
}

/// One byte that a loop reads or writes directly.
#[derive(Clone, Copy)]
pub(crate) struct CpuByte<'a> {
    word: &'a AtomicU64,
    shift: u32,
}

impl CpuByte<'_> {
    /// Reads it anew each time, for a loop that waits for it to change.
    #[inline]
    pub(crate) fn get(self) -> u8 {
        (u64::from_le(self.word.load(Acquire)) >> self.shift) as u8
    }

    /// Only for a buffer that nothing else writes, since the whole word is stored.
    #[inline]
    pub(crate) fn set(self, value: u8) {
        let others = u64::from_le(self.word.load(Relaxed)) & !(0xff << self.shift);
        self.word.store((others | u64::from(value) << self.shift).to_le(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_range_is_written_and_read_as_in_a_plain_array() {
        const LEN: usize = 61;
        let (pages, mut model) = (HostPages::new(LEN, None).unwrap(), [0; LEN]);
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let from = random.usize(..=LEN);
            let range = from..random.usize(from..=LEN);
            if random.bool() {
                random.fill(&mut model[range.clone()]);
                pages.write(from, &model[range]);
            } else {
                let mut found = vec![0; range.len()];
                pages.read(from, &mut found);
                assert_eq!(found, model[range]);
            }
            let at = random.usize(..LEN);
            assert_eq!(pages.byte(at).get(), model[at]);
            model[at] = random.u8(..);
            pages.byte(at).set(model[at]);
        }
    }
}
