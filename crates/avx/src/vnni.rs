//! The 8-bit GEMMs that multiply four bytes in each lane: with VNNI for vectors of either width, and with `vpmaddubsw`.

use std::arch::asm;
use std::arch::x86_64::*;

use ulna_cpu_engine::{GemmInstructions, IntegerGemm, NibbleDot, Prefetch, for_k};

use crate::avx2::Avx2;
use crate::avx512::Avx512;

/// The functions need VNNI for their width.
pub trait DotProduct: GemmInstructions {
    /// Adds to each lane the four products of its unsigned and its signed bytes.
    unsafe fn add_dot(sum: Self::I32, unsigned: Self::I32, signed: Self::I32) -> Self::I32;
    unsafe fn add_lanes(a: Self::I32, b: Self::I32) -> Self::I32;
}

/// In assembly, so that it can be inlined into tiles that are compiled without VNNI.
macro_rules! dot_product {
    ($vectors:ty, $feature:literal, $instruction:literal, $register:ident, $add:ident) => {
        impl DotProduct for $vectors {
            #[inline]
            #[target_feature(enable = $feature)]
            unsafe fn add_dot(mut sum: Self::I32, unsigned: Self::I32, signed: Self::I32) -> Self::I32 {
                // SAFETY: the caller vouches for VNNI, and this only computes in registers.
                unsafe {
                    asm!(
                        $instruction,
                        inout($register) sum,
                        in($register) unsigned,
                        in($register) signed,
                        options(nostack, preserves_flags),
                    );
                }
                sum
            }

            #[inline]
            #[target_feature(enable = $feature)]
            unsafe fn add_lanes(a: Self::I32, b: Self::I32) -> Self::I32 {
                $add(a, b)
            }
        }
    };
}

dot_product!(Avx2, "avx2", "{{vex}} vpdpbusd {}, {}, {}", ymm_reg, _mm256_add_epi32);
dot_product!(Avx512, "avx512f", "vpdpbusd {}, {}, {}", zmm_reg, _mm512_add_epi32);

/// Four inputs are broadcast against four weights in each column. `vpdpbusd` wants the inputs unsigned. Flipping their sign
/// bits here, and not once as they are staged, would take up to half of the time of a narrow tile.
pub struct Vnni;

// SAFETY: it reads `k` values of each row, and `k / 4` blocks of weights.
unsafe impl<S: DotProduct> IntegerGemm<S> for Vnni {
    const K_BLOCK: usize = 4;
    type Input = u8;

    #[inline(always)]
    unsafe fn multiply<const ROWS: usize, const VECTORS: usize>(
        s: S,
        acc: &mut [[S::I32; VECTORS]; ROWS],
        rows: [*const u8; ROWS],
        weights: *const i8,
        k: usize,
        prefetch: &mut Prefetch,
    ) -> *const i8 {
        // SAFETY: the caller vouches for the instructions and the pointers.
        unsafe { multiply::<S, Self, ROWS, VECTORS>(s, acc, rows, weights, k, prefetch) }
    }
}

/// The same without VNNI, in three instructions for its one. That is still fewer than `Pairs` takes for as many products.
pub struct SaturatingPairs;

// SAFETY: likewise.
unsafe impl IntegerGemm<Avx2> for SaturatingPairs {
    const K_BLOCK: usize = 4;
    type Input = u8;
    const SATURATES: bool = true;

    #[inline(always)]
    unsafe fn multiply<const ROWS: usize, const VECTORS: usize>(
        s: Avx2,
        acc: &mut [[__m256i; VECTORS]; ROWS],
        rows: [*const u8; ROWS],
        weights: *const i8,
        k: usize,
        prefetch: &mut Prefetch,
    ) -> *const i8 {
        // SAFETY: `s` proves the features, and the caller vouches for the pointers.
        unsafe { multiply::<Avx2, Self, ROWS, VECTORS>(s, acc, rows, weights, k, prefetch) }
    }
}

/// A way to add to each lane the four products of its unsigned and its signed bytes.
trait FourProducts<S: GemmInstructions> {
    unsafe fn add(sum: S::I32, unsigned: S::I32, signed: S::I32) -> S::I32;
}

impl<S: DotProduct> FourProducts<S> for Vnni {
    #[inline(always)]
    unsafe fn add(sum: S::I32, unsigned: S::I32, signed: S::I32) -> S::I32 {
        // SAFETY: the caller vouches for VNNI.
        unsafe { S::add_dot(sum, unsigned, signed) }
    }
}

impl FourProducts<Avx2> for SaturatingPairs {
    /// In assembly that is not pure, so that the instructions stay in order and the tile in its registers.
    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn add(mut sum: __m256i, unsigned: __m256i, signed: __m256i) -> __m256i {
        // With `_` for an operand, LLVM may choose no vector register at all.
        let _products: __m256i;
        // SAFETY: this only computes in registers.
        unsafe {
            asm!(
                "vpmaddubsw {products}, {unsigned}, {signed}",
                "vpmaddwd {products}, {products}, {ones}",
                "vpaddd {sum}, {sum}, {products}",
                sum = inout(ymm_reg) sum,
                unsigned = in(ymm_reg) unsigned,
                signed = in(ymm_reg) signed,
                ones = in(ymm_reg) _mm256_set1_epi16(1),
                products = out(ymm_reg) _products,
                options(nostack, preserves_flags),
            );
        }
        sum
    }
}

/// As [`IntegerGemm::multiply`].
#[inline(always)]
unsafe fn multiply<S: GemmInstructions, D: FourProducts<S>, const ROWS: usize, const VECTORS: usize>(
    s: S,
    acc: &mut [[S::I32; VECTORS]; ROWS],
    rows: [*const u8; ROWS],
    mut weights: *const i8,
    k: usize,
    prefetch: &mut Prefetch,
) -> *const i8 {
    // SAFETY: the caller vouches for the instructions and the pointers.
    unsafe {
        for_k!(s, index in k / 4, next in weights by 4 * S::LANES * VECTORS, prefetch => {
            let mut columns = [s.splat_pair(0); VECTORS];
            for vector in 0..VECTORS {
                columns[vector] = s.load_i32(next.add(4 * S::LANES * vector).cast());
            }
            for row in 0..ROWS {
                let four = s.splat_pair(rows[row].add(4 * index).cast::<i32>().read_unaligned());
                for vector in 0..VECTORS {
                    acc[row][vector] = D::add(acc[row][vector], four, columns[vector]);
                }
            }
        });
    }
    weights
}

// SAFETY: it reads one vector, or 32 inputs.
unsafe impl<S: DotProduct> NibbleDot<S> for Vnni {
    #[inline(always)]
    unsafe fn split(s: S, from: *const u8) -> [S::I32; 2] {
        // SAFETY: the caller vouches for the pointer.
        unsafe { s.load_nibbles(from) }
    }

    /// Two sums halve the time that each waits for the one before.
    #[inline(always)]
    unsafe fn dot(s: S, weights: &[S::I32; 8], inputs: *const i8) -> S::I32 {
        // SAFETY: the caller vouches for the instructions and the pointer.
        unsafe {
            let mut sums = [s.splat_pair(0); 2];
            for at in 0..8 {
                let four = s.splat_pair(inputs.add(4 * at).cast::<i32>().read_unaligned());
                sums[at % 2] = S::add_dot(sums[at % 2], weights[at], four);
            }
            S::add_lanes(sums[0], sums[1])
        }
    }
}
