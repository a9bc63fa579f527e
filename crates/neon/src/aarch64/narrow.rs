//! Inner loops for weights that are narrower than what they are multiplied in: bfloat16, and four bits.

use std::arch::aarch64::*;

use ulna_cpu_engine::{FloatGemm, Microkernel, NibbleDot, Prefetch};

use super::{Plain, Tier, Vectors};

pub const BF16_MICROKERNELS: &[Microkernel] = &[Microkernel::float::<Plain, Widened, 4, 4>()];

struct Widened;

// SAFETY: it reads `k` values of each row, and `k / 2` rows of pairs.
unsafe impl FloatGemm<Plain> for Widened {
    const HAS_BF16_PAIRS: bool = true;

    #[inline(always)]
    unsafe fn multiply<const ROWS: usize, const VECTORS: usize>(
        _: Plain,
        acc: &mut [[float32x4_t; VECTORS]; ROWS],
        rows: [*const f32; ROWS],
        mut weights: *const f32,
        k: usize,
        _: &mut Prefetch,
    ) -> *const f32 {
        // SAFETY: the caller vouches for the pointers.
        unsafe {
            for index in (0..k).step_by(2) {
                let mut values = [vdup_n_f32(0.0); ROWS];
                for row in 0..ROWS {
                    values[row] = vld1_f32(rows[row].add(index));
                }
                for vector in 0..VECTORS {
                    let pairs = vld1q_u32(weights.add(4 * vector).cast());
                    let low = vreinterpretq_f32_u32(vshlq_n_u32::<16>(pairs));
                    let high = vreinterpretq_f32_u32(vandq_u32(pairs, vdupq_n_u32(!0xffff)));
                    for row in 0..ROWS {
                        let sum = vfmaq_lane_f32::<0>(acc[row][vector], low, values[row]);
                        acc[row][vector] = vfmaq_lane_f32::<1>(sum, high, values[row]);
                    }
                }
                weights = weights.add(4 * VECTORS);
            }
        }
        weights
    }
}

// SAFETY: it reads one vector, or 32 inputs, and only the tiers that have `sdot` take blocks of four or more.
unsafe impl<T: Tier> NibbleDot<Self> for Vectors<T> {
    #[inline(always)]
    unsafe fn split(_: Self, from: *const u8) -> [int32x4_t; 2] {
        // SAFETY: the caller vouches for the pointer.
        unsafe {
            let bytes = vld1q_u8(from);
            [vreinterpretq_s32_u8(vandq_u8(bytes, vdupq_n_u8(15))), vreinterpretq_s32_u8(vshrq_n_u8::<4>(bytes))]
        }
    }

    #[inline(always)]
    unsafe fn dot(_: Self, weights: &[int32x4_t; 8], inputs: *const i8) -> int32x4_t {
        // SAFETY: the caller vouches for the instructions and the pointer.
        unsafe {
            if T::K_BLOCK >= 4 {
                let (mut sum, values) = ([vdupq_n_s32(0)], [vld1q_s8(inputs), vld1q_s8(inputs.add(16))]);
                for half in 0..2 {
                    let columns = |lane: usize| vreinterpretq_s8_s32(weights[4 * half + lane]);
                    super::dot::add_lane::<0>(&mut sum, 0, columns(0), values[half]);
                    super::dot::add_lane::<1>(&mut sum, 0, columns(1), values[half]);
                    super::dot::add_lane::<2>(&mut sum, 0, columns(2), values[half]);
                    super::dot::add_lane::<3>(&mut sum, 0, columns(3), values[half]);
                }
                return sum[0];
            }
            // Sixteen products of at most 15 × 127 fit in 16 bits.
            let (mut low, mut high) = (vdupq_n_s16(0), vdupq_n_s16(0));
            for at in 0..8 {
                let four = vreinterpretq_s8_s32(vdupq_n_s32(inputs.add(4 * at).cast::<i32>().read_unaligned()));
                let columns = vreinterpretq_s8_s32(weights[at]);
                low = vmlal_s8(low, vget_low_s8(columns), vget_low_s8(four));
                high = vmlal_high_s8(high, columns, four);
            }
            vpaddlq_s16(vpaddq_s16(low, high))
        }
    }
}
