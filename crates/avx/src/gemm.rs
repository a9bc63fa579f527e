//! The inner loops of GEMMs, for vectors of either width.

use ulna_cpu_engine::{FloatGemm, IntegerGemm, Prefetch, Simd};

/// The instructions of those loops.
pub trait GemmInstructions: Simd {
    /// Widens a pair of weights for each lane.
    unsafe fn load_pairs(self, from: *const i8) -> Self::I32;
    fn splat_pair(self, pair: i32) -> Self::I32;
    fn add_product(self, sum: Self::F32, a: Self::F32, b: Self::F32) -> Self::F32;
    /// Adds both products of each lane's pair.
    fn add_products(self, sum: Self::I32, a: Self::I32, b: Self::I32) -> Self::I32;
}

/// Writes `add_product` and `add_products` as assembly that is not declared pure, so that they and the loads between
/// them stay in the order written. A tile takes every register, and any other order spills.
macro_rules! in_order {
    ($features:literal, $register:ident, $floats:ty, $integers:ty) => {
        #[inline]
        #[target_feature(enable = $features)]
        fn add_product(mut sum: $floats, a: $floats, b: $floats) -> $floats {
            // SAFETY: this only computes in registers.
            unsafe {
                std::arch::asm!(
                    "vfmadd231ps {}, {}, {}",
                    inout($register) sum,
                    in($register) a,
                    in($register) b,
                    options(nostack, preserves_flags),
                );
            }
            sum
        }

        #[inline]
        #[target_feature(enable = $features)]
        fn add_products(mut sum: $integers, a: $integers, b: $integers) -> $integers {
            // With `_` for an operand, LLVM may choose no vector register at all.
            let _products: $integers;
            // SAFETY: this only computes in registers.
            unsafe {
                std::arch::asm!(
                    "vpmaddwd {products}, {a}, {b}",
                    "vpaddd {sum}, {sum}, {products}",
                    sum = inout($register) sum,
                    a = in($register) a,
                    b = in($register) b,
                    products = out($register) _products,
                    options(nostack, preserves_flags),
                );
            }
            sum
        }
    };
}
pub(crate) use in_order;

/// Runs the body for each block along K, four at a time with one prefetch. `$next` has the block's weights.
macro_rules! for_k {
    ($index:ident in $blocks:expr, $next:ident in $weights:ident by $size:expr, $prefetch:ident => $body:block) => {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        use ulna_cpu_engine::{opaque, opaque_add, unrolled};

        let (blocks, mut done) = ($blocks, 0);
        while done < blocks & !3 {
            _mm_prefetch::<_MM_HINT_T1>($prefetch.next.cast());
            $prefetch.next = $prefetch.next.wrapping_add($prefetch.stride);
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
pub(crate) use for_k;

/// Each input is broadcast against a row of weights.
pub struct Broadcast;

// SAFETY: it reads `k` values of each row, and `k` rows of weights.
unsafe impl<S: GemmInstructions> FloatGemm<S> for Broadcast {
    type Operand = f32;

    #[inline(always)]
    unsafe fn multiply<const ROWS: usize, const VECTORS: usize>(
        s: S,
        acc: &mut [[S::F32; VECTORS]; ROWS],
        rows: [*const f32; ROWS],
        mut weights: *const f32,
        k: usize,
        prefetch: &mut Prefetch,
    ) -> *const f32 {
        // SAFETY: `s` proves the features, and the caller vouches for the pointers.
        unsafe {
            for_k!(index in k, next in weights by S::LANES * VECTORS, prefetch => {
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
            for_k!(index in k / 2, next in weights by 2 * S::LANES * VECTORS, prefetch => {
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
