//! The inner loop for weights that are packed as bfloat16.

use std::arch::aarch64::*;

use ulna_cpu_engine::{FloatGemm, Microkernel, Prefetch};

use super::Plain;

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
