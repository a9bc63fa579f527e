//! How large the pieces of work are that should stay in a core's caches.

/// All sizes are in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Blocking {
    /// What the bands of a chain should add up to, which leaves room for the weights.
    pub(crate) bands: usize,
    /// What a chain may keep in use, weights included: most of the second-level cache.
    pub(crate) chain: usize,
    /// A block of pixels with its results, in a GEMM whose weights stay in the first-level cache.
    pub(crate) small_block: usize,
    /// With larger weights, the block of pixels in the second-level cache that each panel is multiplied with.
    pub(crate) large_block: usize,
}

impl Blocking {
    /// For a second-level cache of this size. One that is small or unknown counts as 512 KiB.
    pub fn for_cache(bytes: usize) -> Self {
        if bytes >= 1 << 20 {
            Self { bands: 256 << 10, chain: 768 << 10, small_block: 64 << 10, large_block: 400 << 10 }
        } else {
            Self { bands: 96 << 10, chain: 384 << 10, small_block: 16 << 10, large_block: 200 << 10 }
        }
    }
}
