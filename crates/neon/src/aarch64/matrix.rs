//! The 8-bit GEMM with `smmla`, which multiplies two rows by two columns, eight deep. It has no stable intrinsic.

use std::arch::aarch64::*;
use std::arch::asm;

use ulna_cpu_engine::{opaque, opaque_add, unrolled};

use super::dot::dot;
use super::{Accumulators, Tier};

#[inline]
#[target_feature(enable = "i8mm")]
pub fn multiply_pairs(mut acc: int32x4_t, rows: int8x16_t, columns: int8x16_t) -> int32x4_t {
    // SAFETY: this only computes in registers.
    unsafe {
        asm!(
            "smmla {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) acc,
            in(vreg) rows,
            in(vreg) columns,
            options(nostack, preserves_flags),
        );
    }
    acc
}

/// The low halves of two vectors, and their high halves.
#[inline(always)]
fn zip_halves(first: int8x16_t, mut second: int8x16_t) -> [int8x16_t; 2] {
    let low;
    // SAFETY: this only computes in registers.
    unsafe {
        asm!(
            "zip1 {0:v}.2d, {1:v}.2d, {2:v}.2d",
            "zip2 {2:v}.2d, {1:v}.2d, {2:v}.2d",
            out(vreg) low,
            in(vreg) first,
            inout(vreg) second,
            options(nostack, preserves_flags),
        );
    }
    [low, second]
}

/// Adds one block along K, of which `pairs` has each two rows.
#[inline(always)]
#[allow(unconditional_panic, reason = "the rounds beyond the end are never compiled")]
unsafe fn add_block<const ROWS: usize, const VECTORS: usize>(
    acc: &mut Accumulators<ROWS, VECTORS>,
    pairs: &[int8x16_t; ROWS],
    weights: *const i8,
) {
    // SAFETY: the caller vouches for the instructions and the weights.
    unsafe {
        unrolled!(half < 2 * VECTORS => {
            let columns = vld1q_s8(weights.add(16 * half));
            for pair in 0..ROWS / 2 {
                let sum = &mut acc[2 * pair + half % 2][half / 2];
                *sum = multiply_pairs(*sum, pairs[pair], columns);
            }
        });
    }
}

#[derive(Clone, Copy)]
pub struct I8mm;

// SAFETY: it reads `k` values of each row, and their weights.
unsafe impl Tier for I8mm {
    type InOrder = Self;
    const NAME: &'static str = "NEON with dotprod and i8mm";
    const K_BLOCK: usize = 8;
    type Input = i8;

    #[inline(never)]
    #[target_feature(enable = "dotprod,i8mm")]
    unsafe fn vectorize<R>(code: impl FnOnce() -> R) -> R {
        code()
    }

    #[inline(always)]
    unsafe fn multiply<const ROWS: usize, const VECTORS: usize>(
        acc: &mut Accumulators<ROWS, VECTORS>,
        rows: [*const i8; ROWS],
        mut weights: *const i8,
        k: usize,
    ) -> *const i8 {
        const { assert!(ROWS == 1 || ROWS.is_multiple_of(2)) };
        // SAFETY: the caller vouches for the instructions, for `k` values of each row, and for their weights.
        unsafe {
            if ROWS == 1 {
                multiply_one_row(&mut acc[0], rows[0], weights, k);
                return weights.add(k * 4 * VECTORS);
            }
            let (mut first, mut second) = ([vdupq_n_s8(0); ROWS], [vdupq_n_s8(0); ROWS]);
            let mut done = 0;
            while done < k / 16 * 16 {
                for pair in 0..ROWS / 2 {
                    let (upper, lower) = (rows[2 * pair].add(done), rows[2 * pair + 1].add(done));
                    [first[pair], second[pair]] = zip_halves(vld1q_s8(upper), vld1q_s8(lower));
                }
                done = opaque(done + 16);
                add_block(acc, &first, weights);
                add_block(acc, &second, weights.add(32 * VECTORS));
                weights = opaque_add(weights, 64 * VECTORS);
            }
            if done < k {
                for pair in 0..ROWS / 2 {
                    let (upper, lower) = (rows[2 * pair].add(done), rows[2 * pair + 1].add(done));
                    first[pair] = vcombine_s8(vld1_s8(upper), vld1_s8(lower));
                }
                add_block(acc, &first, weights);
                weights = weights.add(32 * VECTORS);
            }
        }
        weights
    }

    /// Of each two rows, the first gets both low halves and the second both high halves.
    #[inline(always)]
    fn swizzle<const ROWS: usize, const VECTORS: usize>(acc: &mut Accumulators<ROWS, VECTORS>) {
        for pair in 0..ROWS / 2 {
            for vector in 0..VECTORS {
                // SAFETY: every AArch64 processor has NEON.
                unsafe {
                    let a = vreinterpretq_s64_s32(acc[2 * pair][vector]);
                    let b = vreinterpretq_s64_s32(acc[2 * pair + 1][vector]);
                    acc[2 * pair][vector] = vreinterpretq_s32_s64(vzip1q_s64(a, b));
                    acc[2 * pair + 1][vector] = vreinterpretq_s32_s64(vzip2q_s64(a, b));
                }
            }
        }
    }
}

/// A lone row has no partner, so it takes `sdot`, which leaves two partial accumulators for each column.
#[inline(always)]
unsafe fn multiply_one_row<const VECTORS: usize>(
    acc: &mut [int32x4_t; VECTORS],
    row: *const i8,
    weights: *const i8,
    k: usize,
) {
    // SAFETY: as for `multiply`.
    unsafe {
        let mut partial = [[vdupq_n_s32(0); 2]; VECTORS];
        for block in 0..k / 8 {
            let values = vld1_s8(row.add(8 * block));
            for vector in 0..2 * VECTORS {
                let sum = &mut partial[vector / 2][vector % 2];
                let columns = vld1q_s8(weights.add(16 * (2 * VECTORS * block + vector)));
                *sum = dot(*sum, vcombine_s8(values, values), columns);
            }
        }
        for vector in 0..VECTORS {
            acc[vector] = vaddq_s32(acc[vector], vpaddq_s32(partial[vector][0], partial[vector][1]));
        }
    }
}
