//! The microkernels for weights in blocks.

use std::arch::aarch64::*;

use ulna_cpu_engine::{BlockDot, BlockKernel, PromptTile};

use super::dot::{WithDot, add_lane};
use super::prompt::{DotTile, MatrixTile};
use super::{Accumulators, Plain};

/// Weights of 8 bits could overflow sums of 16, and so get inputs of 16 bits.
pub const PLAIN: &[BlockKernel] = &[
    BlockKernel::new::<Plain, WideningBytes, 4, 2, 2>(),
    BlockKernel::new::<Plain, WideningPairs, 4, 2, 2>(),
    BlockKernel::new::<Plain, WideningPairs, 8, 2, 2>(),
];

pub const WITH_DOT: &[BlockKernel] = &with_dot::<DotTile>();
pub const WITH_I8MM: &[BlockKernel] = &with_dot::<MatrixTile>();

const fn with_dot<P: PromptTile<WithDot>>() -> [BlockKernel; 4] {
    [
        BlockKernel::new::<WithDot, DotBytes, 4, 2, 2>().with_prompt_tile::<WithDot, DotBytes, P, 4>(),
        BlockKernel::new::<WithDot, DotBytes, 8, 2, 2>().with_prompt_tile::<WithDot, DotBytes, P, 8>(),
        BlockKernel::new::<WithDot, DotDigits, 4, 4, 2>(),
        BlockKernel::new::<WithDot, DotDigits, 8, 4, 2>(),
    ]
}

/// Adds the products of sixteen inputs with the four vectors of weights from `first` on.
#[inline(always)]
unsafe fn add_sixteen<const VECTORS: usize>(
    acc: &mut [int32x4_t; VECTORS],
    weights: &[[int32x4_t; 8]; VECTORS],
    first: usize,
    inputs: int8x16_t,
) {
    // SAFETY: the caller vouches for `sdot`.
    unsafe {
        for vector in 0..VECTORS {
            let columns = &weights[vector][first..];
            add_lane::<0>(acc, vector, vreinterpretq_s8_s32(columns[0]), inputs);
            add_lane::<1>(acc, vector, vreinterpretq_s8_s32(columns[1]), inputs);
            add_lane::<2>(acc, vector, vreinterpretq_s8_s32(columns[2]), inputs);
            add_lane::<3>(acc, vector, vreinterpretq_s8_s32(columns[3]), inputs);
        }
    }
}

struct DotBytes;

// SAFETY: it reads one chunk of each row.
unsafe impl BlockDot<WithDot> for DotBytes {
    type Input = i8;
    const WEIGHTS_PER_LANE: usize = 4;
    const TAKES_FULL_BYTES: bool = true;
    const CENTRES_FIRST: bool = true;
    const HAS_SIGNED_BYTES: bool = true;

    #[inline(always)]
    unsafe fn dot<const ROWS: usize, const VECTORS: usize>(
        _: WithDot,
        weights: &[[int32x4_t; 8]; VECTORS],
        rows: [*const i8; ROWS],
    ) -> Accumulators<ROWS, VECTORS> {
        // SAFETY: the token proves `sdot`, and the caller vouches for the rows.
        unsafe {
            let mut acc = [[vdupq_n_s32(0); VECTORS]; ROWS];
            for half in 0..2 {
                for row in 0..ROWS {
                    add_sixteen(&mut acc[row], weights, 4 * half, vld1q_s8(rows[row].add(16 * half)));
                }
            }
            acc
        }
    }
}

/// Each input of 16 bits is split into two signed bytes, which are multiplied in turn.
struct DotDigits;

// SAFETY: likewise.
unsafe impl BlockDot<WithDot> for DotDigits {
    type Input = i16;
    const WEIGHTS_PER_LANE: usize = 4;
    const HAS_SIGNED_BYTES: bool = true;

    #[inline(always)]
    unsafe fn dot<const ROWS: usize, const VECTORS: usize>(
        _: WithDot,
        weights: &[[int32x4_t; 8]; VECTORS],
        rows: [*const i16; ROWS],
    ) -> Accumulators<ROWS, VECTORS> {
        // SAFETY: the token proves `sdot`, and the caller vouches for the rows.
        unsafe {
            let mut acc = [[vdupq_n_s32(0); VECTORS]; ROWS];
            for row in 0..ROWS {
                let int8x16x2_t(low, high) = vld2q_s8(rows[row].cast());
                // A negative low byte has borrowed 256 from the high one.
                add_sixteen(&mut acc[row], weights, 0, vsubq_s8(high, vshrq_n_s8::<7>(low)));
                for vector in 0..VECTORS {
                    acc[row][vector] = vshlq_n_s32::<8>(acc[row][vector]);
                }
                add_sixteen(&mut acc[row], weights, 0, low);
            }
            acc
        }
    }
}

/// Inputs of 8 bits times weights of 4. Sixteen products of at most 15 × 127 fit in 16 bits.
struct WideningBytes;

// SAFETY: likewise.
unsafe impl BlockDot<Plain> for WideningBytes {
    type Input = i8;
    const WEIGHTS_PER_LANE: usize = 4;

    #[inline(always)]
    unsafe fn dot<const ROWS: usize, const VECTORS: usize>(
        _: Plain,
        weights: &[[int32x4_t; 8]; VECTORS],
        rows: [*const i8; ROWS],
    ) -> Accumulators<ROWS, VECTORS> {
        // SAFETY: the caller vouches for the rows.
        unsafe {
            let mut acc = [[vdupq_n_s32(0); VECTORS]; ROWS];
            for row in 0..ROWS {
                for vector in 0..VECTORS {
                    let (mut low, mut high) = (vdupq_n_s16(0), vdupq_n_s16(0));
                    for step in 0..8 {
                        let four = vreinterpretq_s8_s32(broadcast(rows[row].cast(), step));
                        let columns = vreinterpretq_s8_s32(weights[vector][step]);
                        low = vmlal_s8(low, vget_low_s8(columns), vget_low_s8(four));
                        high = vmlal_high_s8(high, columns, four);
                    }
                    acc[row][vector] = vpaddlq_s16(vpaddq_s16(low, high));
                }
            }
            acc
        }
    }
}

/// Inputs of 16 bits.
struct WideningPairs;

// SAFETY: likewise.
unsafe impl BlockDot<Plain> for WideningPairs {
    type Input = i16;
    const WEIGHTS_PER_LANE: usize = 2;

    #[inline(always)]
    unsafe fn dot<const ROWS: usize, const VECTORS: usize>(
        _: Plain,
        weights: &[[int32x4_t; 8]; VECTORS],
        rows: [*const i16; ROWS],
    ) -> Accumulators<ROWS, VECTORS> {
        // SAFETY: the caller vouches for the rows.
        unsafe {
            let mut acc = [[vdupq_n_s32(0); VECTORS]; ROWS];
            for row in 0..ROWS {
                for vector in 0..VECTORS {
                    let (mut low, mut high) = (vdupq_n_s32(0), vdupq_n_s32(0));
                    for step in 0..8 {
                        let pair = vreinterpretq_s16_s32(broadcast(rows[row].cast(), step));
                        let columns = vreinterpretq_s16_s32(weights[vector][step]);
                        low = vmlal_s16(low, vget_low_s16(columns), vget_low_s16(pair));
                        high = vmlal_high_s16(high, columns, pair);
                    }
                    acc[row][vector] = vpaddq_s32(low, high);
                }
            }
            acc
        }
    }
}

/// The same 32 bits of a chunk in each lane.
#[inline(always)]
unsafe fn broadcast(chunk: *const i32, step: usize) -> int32x4_t {
    // SAFETY: the caller vouches for the chunk.
    unsafe { vdupq_n_s32(chunk.add(step).read_unaligned()) }
}
