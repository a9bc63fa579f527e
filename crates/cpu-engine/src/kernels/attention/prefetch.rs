//! Keeps the memory busy while a kernel reads keys or values.

use super::{KvBlock, Stored};
use crate::Simd;
use crate::memory::CACHE_LINE;

/// How far ahead rows are prefetched.
const PREFETCH_ROWS: usize = 16;

/// Prefetches the rows of a block in order, a few cache lines at a time.
pub(super) struct Prefetcher {
    row: *const u8,
    /// Within the row.
    offset: usize,
    row_bytes: usize,
    stride_bytes: usize,
}

impl Prefetcher {
    /// Starts [`PREFETCH_ROWS`] after a row, or at that row if no such rows are to be read.
    #[inline(always)]
    pub fn ahead_of<T: Stored>(block: KvBlock<'_>, row: usize) -> Self {
        let first = if row + PREFETCH_ROWS < block.rows + block.later_rows { row + PREFETCH_ROWS } else { row };
        Self {
            row: block.elements.values::<T>().as_ptr().wrapping_add(first * block.stride).cast(),
            offset: 0,
            row_bytes: block.size * size_of::<T>(),
            stride_bytes: block.stride * size_of::<T>(),
        }
    }

    /// Keeps pace with a loop that has read so many vectors.
    #[inline(always)]
    pub fn advance<S: Simd, T>(&mut self, s: S, vectors: usize) {
        for _ in 0..(vectors * S::LANES * size_of::<T>()).div_ceil(CACHE_LINE) {
            s.prefetch(self.row.wrapping_add(self.offset));
            self.offset += CACHE_LINE;
            if self.offset >= self.row_bytes {
                self.row = self.row.wrapping_add(self.stride_bytes);
                self.offset = 0;
            }
        }
    }
}
