//! The units in which buffers are laid out.

pub(super) const PAGE: usize = 4096;
const CACHE_LINE: usize = 64;

/// The distance between messages in a buffer. Adapters slow down when they share a cache line.
pub(crate) fn stride(size: u32) -> usize {
    (size as usize).next_multiple_of(CACHE_LINE)
}
