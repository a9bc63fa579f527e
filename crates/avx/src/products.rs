//! The inner loops of matrix products in AVX2.

use std::arch::asm;
use std::arch::x86_64::*;

use ulna_cpu_engine::{ConvertedTaps, FloatProduct, Isa, Prefetch, Simd, Tile, opaque, stepped};

use crate::vectors::Avx2;

/// Runs the body for each step along the depth, four at a time with one prefetch. `$next` has the step's weights.
macro_rules! for_steps {
    ($step:ident in $steps:expr, $next:ident in $weights:ident by $size:expr, $prefetch:ident => $body:block) => {
        let (steps, mut done) = ($steps, 0);
        while done < steps & !3 {
            _mm_prefetch::<_MM_HINT_T1>($prefetch.next.cast());
            $prefetch.next = $prefetch.next.wrapping_add($prefetch.step);
            for offset in 0..4 {
                let ($step, $next) = (done + offset, $weights.add(offset * $size));
                $body
            }
            (done, $weights) = (opaque(done + 4), stepped($weights, 4 * $size));
        }
        while done < steps {
            let ($step, $next) = (done, $weights);
            $body;
            (done, $weights) = (opaque(done + 1), stepped($weights, $size));
        }
    };
}

impl FloatProduct<Self> for Avx2 {
    type Operand = f32;

    #[inline(always)]
    unsafe fn multiply<const ROWS: usize, const VECTORS: usize>(
        s: Self,
        sums: &mut [[__m256; VECTORS]; ROWS],
        rows: [*const f32; ROWS],
        mut weights: *const f32,
        depth: usize,
        prefetch: &mut Prefetch,
    ) -> *const f32 {
        // SAFETY: `s` proves the features, and the caller vouches for the pointers.
        unsafe {
            for_steps!(step in depth, next in weights by 8 * VECTORS, prefetch => {
                let mut columns = [s.splat(0.0); VECTORS];
                for vector in 0..VECTORS {
                    columns[vector] = s.load(next.add(8 * vector));
                }
                for row in 0..ROWS {
                    let value = s.splat(*rows[row].add(step));
                    for vector in 0..VECTORS {
                        sums[row][vector] = add_product(sums[row][vector], value, columns[vector]);
                    }
                }
            });
        }
        weights
    }
}

impl Isa for Avx2 {
    const NAME: &'static str = "AVX2 with FMA";
    const DEPTH_STEP: usize = 2;
    type Input = i16;
    type IntegerTaps = ConvertedTaps;
    type OffsetTaps = ConvertedTaps;

    fn float_tiles(self) -> &'static [Tile] {
        const TILES: &[Tile] =
            &[Tile::float::<Avx2, Avx2, 6, 2>(), Tile::float::<Avx2, Avx2, 4, 3>(), Tile::float::<Avx2, Avx2, 8, 1>()];
        TILES
    }

    fn integer_tiles(self) -> &'static [Tile] {
        const { &[Tile::integer::<Self, 6, 2>(), Tile::integer::<Self, 8, 1>()] }
    }

    /// A pair of widened inputs is broadcast against a pair of weights in each column, so no sum is ever added across
    /// lanes. Widening the weights here is free: it takes a port that the multiplications cannot use.
    #[inline(always)]
    unsafe fn multiply_i8<const ROWS: usize, const VECTORS: usize>(
        self,
        sums: &mut [[__m256i; VECTORS]; ROWS],
        rows: [*const i16; ROWS],
        mut weights: *const i8,
        depth: usize,
        prefetch: &mut Prefetch,
    ) -> *const i8 {
        // SAFETY: `self` proves the features, and the caller vouches for the pointers.
        unsafe {
            for_steps!(step in depth / 2, next in weights by 16 * VECTORS, prefetch => {
                let mut columns = [_mm256_setzero_si256(); VECTORS];
                for vector in 0..VECTORS {
                    columns[vector] = _mm256_cvtepi8_epi16(_mm_loadu_si128(next.add(16 * vector).cast()));
                }
                for row in 0..ROWS {
                    let pair = _mm256_set1_epi32(rows[row].add(2 * step).cast::<i32>().read_unaligned());
                    for vector in 0..VECTORS {
                        sums[row][vector] = add_products(sums[row][vector], pair, columns[vector]);
                    }
                }
            });
        }
        weights
    }
}

// These two are assembly that is not declared pure, so that they and the loads between them stay in the order written.
// A tile takes every register, and any other order spills.

#[inline]
#[target_feature(enable = "avx2,fma")]
fn add_product(mut sum: __m256, a: __m256, b: __m256) -> __m256 {
    // SAFETY: this only computes in registers.
    unsafe {
        asm!(
            "vfmadd231ps {}, {}, {}",
            inout(ymm_reg) sum,
            in(ymm_reg) a,
            in(ymm_reg) b,
            options(nostack, preserves_flags),
        )
    };
    sum
}
#[inline]
#[target_feature(enable = "avx2")]
fn add_products(mut sum: __m256i, a: __m256i, b: __m256i) -> __m256i {
    // SAFETY: this only computes in registers.
    unsafe {
        asm!(
            "vpmaddwd {products}, {a}, {b}",
            "vpaddd {sum}, {sum}, {products}",
            sum = inout(ymm_reg) sum,
            a = in(ymm_reg) a,
            b = in(ymm_reg) b,
            products = out(ymm_reg) _,
            options(nostack, preserves_flags),
        );
    }
    sum
}
