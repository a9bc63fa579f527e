//! The inner loops of GEMMs for processors that cannot multiply by a lane: each input is broadcast to a whole vector.

use crate::{FloatGemm, IntegerGemm, Prefetch, Simd};

/// The instructions of those loops.
#[allow(clippy::missing_safety_doc, reason = "each pointer must be valid for what is loaded")]
pub trait GemmInstructions: Simd {
    /// Widens a pair of weights for each lane.
    unsafe fn load_pairs(self, from: *const i8) -> Self::I32;
    /// Adds to each 16 bits the two products of its unsigned and its signed bytes.
    fn add_byte_products(self, sum: Self::I32, unsigned: Self::I32, signed: Self::I32) -> Self::I32;
    /// Adds the two halves of each lane.
    fn sum_pairs(self, pairs: Self::I32) -> Self::I32;
    /// The bfloat16 in the low half of each lane, or that in the high half.
    fn widen_bf16(self, pairs: Self::Vector, is_high: bool) -> Self::Vector;
    /// The same 32 bits in each lane.
    fn splat_pair(self, pair: i32) -> Self::I32;
    /// `sum + a * b`
    fn add_product(self, sum: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// Adds both products of each lane's pair.
    fn add_products(self, sum: Self::I32, a: Self::I32, b: Self::I32) -> Self::I32;

    /// [`Self::add_byte_products`] with nothing to add them to.
    #[inline(always)]
    fn multiply_bytes(self, unsigned: Self::I32, signed: Self::I32) -> Self::I32 {
        self.add_byte_products(self.splat_pair(0), unsigned, signed)
    }

    /// [`Self::add_products`] with nothing to add them to.
    #[inline(always)]
    fn multiply_pairs(self, a: Self::I32, b: Self::I32) -> Self::I32 {
        self.add_products(self.splat_pair(0), a, b)
    }
}

/// Runs the body for each block along K, four at a time with one share of the prefetch for a tile of `ROWS`. `$next` has the block's weights.
#[macro_export]
macro_rules! for_k {
    ($s:ident, $index:ident in $blocks:expr, $next:ident in $weights:ident by $size:expr, $prefetch:ident => $body:block) => {
        use $crate::{opaque, opaque_add, unrolled};

        let (blocks, mut done) = ($blocks, 0);
        while done < blocks & !3 {
            $prefetch.advance($s, ROWS, $weights, $size);
            unrolled!(offset < 4 => {
                let ($index, $next) = (done + offset, $weights.add(offset * $size));
                $body
            });
            (done, $weights) = (opaque(done + 4), opaque_add($weights, 4 * $size));
        }
        while done < blocks {
            let ($index, $next) = (done, $weights);
            $body;
            (done, $weights) = (opaque(done + 1), opaque_add($weights, $size));
        }
    };
}

/// Each input is broadcast against a row of weights.
pub struct Broadcast;

// SAFETY: it reads `k` values of each row, and `k` rows of weights.
unsafe impl<S: GemmInstructions> FloatGemm<S> for Broadcast {
    #[inline(always)]
    unsafe fn multiply<const ROWS: usize, const VECTORS: usize>(
        s: S,
        acc: &mut [[S::Vector; VECTORS]; ROWS],
        rows: [*const f32; ROWS],
        mut weights: *const f32,
        k: usize,
        prefetch: &mut Prefetch,
    ) -> *const f32 {
        // SAFETY: `s` proves the features, and the caller vouches for the pointers.
        unsafe {
            for_k!(s, index in k, next in weights by S::LANES * VECTORS, prefetch => {
                let mut columns = [s.splat(0.0); VECTORS];
                for vector in 0..VECTORS {
                    columns[vector] = s.load(next.add(S::LANES * vector));
                }
                for row in 0..ROWS {
                    let value = s.splat(*rows[row].add(index));
                    for vector in 0..VECTORS {
                        acc[row][vector] = s.add_product(acc[row][vector], value, columns[vector]);
                    }
                }
            });
        }
        weights
    }
}

/// A pair of widened inputs is broadcast against a pair of weights in each column, so no sum is ever added across
/// lanes. The weights are widened here, once for all rows of the tile.
pub struct Pairs;

// SAFETY: it reads `k` values of each row, and `k / 2` blocks of weights.
unsafe impl<S: GemmInstructions> IntegerGemm<S> for Pairs {
    const K_BLOCK: usize = 2;
    type Input = i16;

    #[inline(always)]
    unsafe fn multiply<const ROWS: usize, const VECTORS: usize>(
        s: S,
        acc: &mut [[S::I32; VECTORS]; ROWS],
        rows: [*const i16; ROWS],
        mut weights: *const i8,
        k: usize,
        prefetch: &mut Prefetch,
    ) -> *const i8 {
        // SAFETY: `s` proves the features, and the caller vouches for the pointers.
        unsafe {
            for_k!(s, index in k / 2, next in weights by 2 * S::LANES * VECTORS, prefetch => {
                let mut columns = [s.splat_pair(0); VECTORS];
                for vector in 0..VECTORS {
                    columns[vector] = s.load_pairs(next.add(2 * S::LANES * vector));
                }
                for row in 0..ROWS {
                    let pair = s.splat_pair(rows[row].add(2 * index).cast::<i32>().read_unaligned());
                    for vector in 0..VECTORS {
                        acc[row][vector] = s.add_products(acc[row][vector], pair, columns[vector]);
                    }
                }
            });
        }
        weights
    }
}

/// As [`Broadcast`], with weights that are widened as they are read.
pub struct WidenedBroadcast;

// SAFETY: it reads `k` values of each row, and `k / 2` rows of pairs.
unsafe impl<S: GemmInstructions> FloatGemm<S> for WidenedBroadcast {
    const HAS_BF16_PAIRS: bool = true;

    #[inline(always)]
    unsafe fn multiply<const ROWS: usize, const VECTORS: usize>(
        s: S,
        acc: &mut [[S::Vector; VECTORS]; ROWS],
        rows: [*const f32; ROWS],
        mut weights: *const f32,
        k: usize,
        prefetch: &mut Prefetch,
    ) -> *const f32 {
        // SAFETY: `s` proves the features, and the caller vouches for the pointers.
        unsafe {
            for_k!(s, index in k / 2, next in weights by S::LANES * VECTORS, prefetch => {
                crate::unrolled!(half < 2 => {
                    let mut columns = [s.splat(0.0); VECTORS];
                    for vector in 0..VECTORS {
                        columns[vector] = s.widen_bf16(s.load(next.add(S::LANES * vector)), half == 1);
                    }
                    for row in 0..ROWS {
                        let value = s.splat(*rows[row].add(2 * index + half));
                        for vector in 0..VECTORS {
                            acc[row][vector] = s.add_product(acc[row][vector], value, columns[vector]);
                        }
                    }
                });
            });
        }
        weights
    }
}
