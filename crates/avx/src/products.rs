//! The inner loops of matrix products, for vectors of either width.

use ulna_cpu_engine::{FloatProduct, IntegerProduct, Prefetch, Simd};

/// The instructions of those loops.
pub trait Products: Simd {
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

/// Runs the body for each step along the depth, four at a time with one prefetch. `$next` has the step's weights.
macro_rules! for_steps {
    ($step:ident in $steps:expr, $next:ident in $weights:ident by $size:expr, $prefetch:ident => $body:block) => {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        use ulna_cpu_engine::{opaque, stepped, unrolled};

        let (steps, mut done) = ($steps, 0);
        while done < steps & !3 {
            _mm_prefetch::<_MM_HINT_T1>($prefetch.next.cast());
            $prefetch.next = $prefetch.next.wrapping_add($prefetch.step);
            unrolled!(offset < 4 => {
                let ($step, $next) = (done + offset, $weights.add(offset * $size));
                $body
            });
            (done, $weights) = (opaque(done + 4), stepped($weights, 4 * $size));
        }
        while done < steps {
            let ($step, $next) = (done, $weights);
            $body;
            (done, $weights) = (opaque(done + 1), stepped($weights, $size));
        }
    };
}
pub(crate) use for_steps;

/// Each input is broadcast against a row of weights.
pub struct Broadcast;

impl<S: Products> FloatProduct<S> for Broadcast {
    type Operand = f32;

    #[inline(always)]
    unsafe fn multiply<const ROWS: usize, const VECTORS: usize>(
        s: S,
        sums: &mut [[S::F32; VECTORS]; ROWS],
        rows: [*const f32; ROWS],
        mut weights: *const f32,
        depth: usize,
        prefetch: &mut Prefetch,
    ) -> *const f32 {
        // SAFETY: `s` proves the features, and the caller vouches for the pointers.
        unsafe {
            for_steps!(step in depth, next in weights by S::LANES * VECTORS, prefetch => {
                let mut columns = [s.splat(0.0); VECTORS];
                for vector in 0..VECTORS {
                    columns[vector] = s.load(next.add(S::LANES * vector));
                }
                for row in 0..ROWS {
                    let value = s.splat(*rows[row].add(step));
                    for vector in 0..VECTORS {
                        sums[row][vector] = s.add_product(sums[row][vector], value, columns[vector]);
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

impl<S: Products> IntegerProduct<S> for Pairs {
    const DEPTH_STEP: usize = 2;
    type Input = i16;

    #[inline(always)]
    unsafe fn multiply<const ROWS: usize, const VECTORS: usize>(
        s: S,
        sums: &mut [[S::I32; VECTORS]; ROWS],
        rows: [*const i16; ROWS],
        mut weights: *const i8,
        depth: usize,
        prefetch: &mut Prefetch,
    ) -> *const i8 {
        // SAFETY: `s` proves the features, and the caller vouches for the pointers.
        unsafe {
            for_steps!(step in depth / 2, next in weights by 2 * S::LANES * VECTORS, prefetch => {
                let mut columns = [s.splat_pair(0); VECTORS];
                for vector in 0..VECTORS {
                    columns[vector] = s.load_pairs(next.add(2 * S::LANES * vector));
                }
                for row in 0..ROWS {
                    let pair = s.splat_pair(rows[row].add(2 * step).cast::<i32>().read_unaligned());
                    for vector in 0..VECTORS {
                        sums[row][vector] = s.add_products(sums[row][vector], pair, columns[vector]);
                    }
                }
            });
        }
        weights
    }
}
