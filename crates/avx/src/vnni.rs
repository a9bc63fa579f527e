//! The 8-bit GEMMs that multiply four bytes in each lane: with VNNI for vectors of either width, and with `vpmaddubsw`.

use std::arch::asm;
use std::arch::x86_64::*;

use ulna_cpu_engine::{GemmInstructions, IntegerGemm, Prefetch, for_k};

use crate::avx2::Avx2;
use crate::avx512::Avx512;

/// The functions need VNNI for their width.
pub trait DotProduct: GemmInstructions {
    /// Adds to each lane the four products of its unsigned and its signed bytes.
    unsafe fn add_dot(sum: Self::I32, unsigned: Self::I32, signed: Self::I32) -> Self::I32;
    /// Adds to each lane the two products of its signed halves.
    unsafe fn add_pair_dot(sum: Self::I32, a: Self::I32, b: Self::I32) -> Self::I32;
}

/// In assembly, so that it can be inlined into tiles that are compiled without VNNI.
macro_rules! dot_product {
    ($name:ident, $feature:literal, $instruction:literal, $register:ident) => {
        #[inline]
        #[target_feature(enable = $feature)]
        unsafe fn $name(mut sum: Self::I32, a: Self::I32, b: Self::I32) -> Self::I32 {
            // SAFETY: the caller vouches for VNNI, and this only computes in registers.
            unsafe {
                asm!(
                    $instruction,
                    inout($register) sum,
                    in($register) a,
                    in($register) b,
                    options(nostack, preserves_flags),
                );
            }
            sum
        }
    };
}

impl DotProduct for Avx2 {
    dot_product!(add_dot, "avx2", "{{vex}} vpdpbusd {}, {}, {}", ymm_reg);
    dot_product!(add_pair_dot, "avx2", "{{vex}} vpdpwssd {}, {}, {}", ymm_reg);
}

impl DotProduct for Avx512 {
    dot_product!(add_dot, "avx512f", "vpdpbusd {}, {}, {}", zmm_reg);
    dot_product!(add_pair_dot, "avx512f", "vpdpwssd {}, {}, {}", zmm_reg);
}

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
