//! How large the pieces of work are that should stay in a core's caches.

use crate::processor::Processor;

/// All sizes are in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Blocking {
    /// What the bands of a chain should add up to, which leaves room for the weights.
    pub bands: usize,
    /// What a chain may keep in use, weights included: most of the second-level cache.
    pub chain: usize,
    /// A block of pixels with its results, in a GEMM whose weights stay in the first-level cache.
    pub small_block: usize,
    /// With larger weights, the block of pixels in the second-level cache that each panel is multiplied with.
    pub large_block: usize,
}

impl Blocking {
    pub fn of_this_processor() -> Self {
        Self::for_cache(Processor::get().l2_cache)
    }

    /// The sizes were tuned with second-level caches of 512 KiB and of 1 MiB, and follow the line through those two.
    /// Larger blocks have not been seen to gain, and much smaller ones cannot fill their tiles.
    fn for_cache(bytes: usize) -> Self {
        let cache = bytes.clamp(256 << 10, 1 << 20);
        let beyond_half = cache.saturating_sub(512 << 10);
        Self {
            bands: cache * 3 / 16 + beyond_half / 8,
            chain: cache * 3 / 4,
            small_block: (16 << 10) + beyond_half * 3 / 32,
            large_block: cache * 25 / 64,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_grow_with_the_cache_within_bounds() {
        for (cache, expected) in [
            (128, [48, 192, 16, 100]),
            (512, [96, 384, 16, 200]),
            (1024, [256, 768, 64, 400]),
            (4096, [256, 768, 64, 400]),
        ] {
            let Blocking { bands, chain, small_block, large_block } = Blocking::for_cache(cache << 10);
            assert_eq!([bands, chain, small_block, large_block].map(|bytes| bytes >> 10), expected, "{cache} KiB");
        }
    }
}
