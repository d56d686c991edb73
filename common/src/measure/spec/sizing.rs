//! Where messages lie in a buffer.
//!
//! Adapters slow down when the messages in flight share a cache line. So small ones go round a
//! page, a line or more apart, and each queue pair has a region of its own where there is room.

use crate::os;

/// The cache line that both ends assume wherever they must agree on a place.
const AGREED_LINE: usize = 64;
const USUAL_PAGE: usize = 4096;
/// Further queue pairs share these, since each region has prebuilt receives of its own.
const MOST_REGIONS: usize = 32;
/// What regions may add to a buffer. More could pass the usual limit on locked memory.
const MOST_EXTRA_BYTES: usize = 1 << 20;

/// The distance between slots that both ends count on.
pub(crate) fn stride(size: u32) -> usize {
    (size as usize).next_multiple_of(AGREED_LINE)
}

/// One machine's units of memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Spacing {
    line: usize,
    page: usize,
}

impl Spacing {
    pub(crate) const USUAL: Self = Self { line: AGREED_LINE, page: USUAL_PAGE };

    pub(crate) fn of_this_machine() -> Self {
        Self {
            line: os::cache_line().unwrap_or(Self::USUAL.line),
            page: os::page_size().unwrap_or(Self::USUAL.page),
        }
    }

    /// The regions that `qps` queue pairs use.
    pub(crate) fn regions(qps: usize) -> usize {
        qps.clamp(1, MOST_REGIONS)
    }

    /// What belongs to the region of `queue`, given something for each region.
    #[inline]
    pub(crate) fn region_of<T>(regions: &mut [T], queue: usize) -> &mut T {
        &mut regions[queue % MOST_REGIONS]
    }

    /// A buffer for `qps` queue pairs whose messages need up to `slot` bytes. If `has_smaller`
    /// sizes, the receives for those are staggered, though each must still have room for a `slot`.
    pub(super) fn buffer_bytes(self, slot: usize, qps: usize, has_smaller: bool) -> usize {
        let region = slot.next_multiple_of(self.line).max(self.page);
        let extra = region.saturating_mul(Self::regions(qps) - 1).min(MOST_EXTRA_BYTES);
        region + extra + if has_smaller { self.page } else { 0 }
    }

    /// Where the `index`-th message of `size` bytes in `region` begins: at `last` or before.
    /// Messages lie alike in every region, so one shift takes a batch from the first to another.
    pub(crate) fn offset(self, size: u32, region: usize, index: usize, last: usize) -> usize {
        let step = (size as usize).max(1).next_multiple_of(self.line);
        let places = last / step + 1;
        let in_region = (self.page / step).clamp(1, places);
        (region % (places / in_region) * in_region + index % in_region) * step
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// The cache lines in which 64 messages of each of `qps` queue pairs begin.
    fn lines(spacing: Spacing, size: u32, slot: usize, qps: usize) -> usize {
        let last = spacing.buffer_bytes(slot, qps, slot > stride(size)) - slot;
        let places = (0..qps).flat_map(|region| (0..64).map(move |index| (region, index)));
        let offsets = places.map(|(region, index)| spacing.offset(size, region, index, last));
        let offsets: BTreeSet<_> = offsets.collect();
        assert!(offsets.iter().all(|&offset| offset <= last && offset % spacing.line == 0));
        offsets.len()
    }

    #[test]
    fn messages_in_flight_share_no_cache_line() {
        let large_pages = Spacing { line: 128, page: 64 << 10 };
        assert_eq!(lines(Spacing::USUAL, 8, 64, 1), 64);
        assert_eq!(lines(Spacing::USUAL, 8, 64, 8), 8 * 64);
        assert_eq!(lines(Spacing::USUAL, 65536, 65536, 8), 8);
        assert_eq!(lines(large_pages, 8, 64, 2), 2 * 64);
        assert_eq!(lines(large_pages, 4096, 4096, 1), 16);
    }

    #[test]
    fn a_size_lies_in_a_sweep_as_it_does_alone() {
        assert_eq!(lines(Spacing::USUAL, 1024, 8 << 20, 4), lines(Spacing::USUAL, 1024, 1024, 4));
    }
}
