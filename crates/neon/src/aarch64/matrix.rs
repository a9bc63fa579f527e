//! The 8-bit GEMM with `smmla`, which multiplies two rows by two columns, eight deep. It has no stable intrinsic.

use std::arch::aarch64::*;
use std::arch::asm;

use ulna_cpu_engine::opaque_add;

use super::dot::dot;
use super::{Accumulators, Tier};

#[inline]
#[target_feature(enable = "i8mm")]
fn multiply_pairs(mut acc: int32x4_t, rows: int8x16_t, columns: int8x16_t) -> int32x4_t {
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

/// Eight bytes from each of two rows, which move on.
#[inline(always)]
unsafe fn load_pair([first, second]: &mut [*const i8; 2]) -> int8x16_t {
    let pair;
    // SAFETY: the caller vouches for the pointers.
    unsafe {
        asm!(
            "ldr {0:d}, [{1}], #8",
            "ld1 {{{0:v}.d}}[1], [{2}], #8",
            out(vreg) pair,
            inout(reg) *first,
            inout(reg) *second,
            options(readonly, nostack, preserves_flags),
        );
    }
    pair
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
        mut rows: [*const i8; ROWS],
        mut weights: *const i8,
        k: usize,
    ) -> *const i8 {
        const { assert!(ROWS == 1 || ROWS.is_multiple_of(2)) };
        macro_rules! block {
            ($first:expr) => {
                let mut pairs = [vdupq_n_s8(0); ROWS];
                for pair in 0..ROWS / 2 {
                    pairs[pair] = load_pair(&mut rows.as_chunks_mut().0[pair]);
                }
                for vector in 0..VECTORS {
                    let from = weights.add(32 * ($first + vector));
                    let columns = [vld1q_s8(from), vld1q_s8(from.add(16))];
                    for row in 0..ROWS {
                        acc[row][vector] = multiply_pairs(acc[row][vector], pairs[row / 2], columns[row % 2]);
                    }
                }
            };
        }
        // SAFETY: the caller vouches for the instructions, for `k` values of each row, and for their weights.
        unsafe {
            if ROWS == 1 {
                multiply_one_row(&mut acc[0], rows[0], weights, k);
                return weights.add(k * 4 * VECTORS);
            }
            let end = weights.add(k / 16 * 64 * VECTORS);
            while weights < end {
                block!(0);
                block!(VECTORS);
                weights = opaque_add(weights, 64 * VECTORS);
            }
            if !k.is_multiple_of(16) {
                block!(0);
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
