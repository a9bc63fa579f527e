//! The GEMM in `f16`, for those who ask for it: twice as many multiply-adds in each instruction.
//!
//! Inputs and weights are rounded to `f16`. Accumulators run in `f16` only for a stretch of K, and those of the
//! stretches are added in `f32`, so the error does not grow with K.

use std::arch::aarch64::*;
use std::arch::asm;
use std::convert::identity;

use ulna_core::f16;
use ulna_cpu_engine::{FloatGemm, Microkernel, Prefetch, opaque_add};

use super::Plain;
use super::lanes::{for_k, for_lanes};

const STRETCH: usize = 64;

/// To be used only where the processor has `fp16`.
pub const MICROKERNELS: &[Microkernel] =
    &[Microkernel::float::<Plain, HalfGemm, 4, 4>(), Microkernel::float::<Plain, HalfGemm, 4, 2>()];

/// Eight `f16`, which have no stable type of their own yet.
type Halves = uint16x8_t;

#[inline]
#[target_feature(enable = "fp16")]
fn add_lane<const LANE: usize>(acc: &mut [Halves], pair: usize, columns: Halves, values: Halves) {
    // SAFETY: this only computes in registers.
    unsafe {
        asm!(
            "fmla {0:v}.8h, {1:v}.8h, {2:v}.h[{3}]",
            inout(vreg) acc[pair],
            in(vreg) columns,
            in(vreg_low16) values,
            const LANE,
            options(nostack, preserves_flags),
        );
    }
}

#[inline(always)]
fn widen(halves: Halves) -> [float32x4_t; 2] {
    let (low, high);
    // SAFETY: this only computes in registers.
    unsafe {
        asm!(
            "fcvtl {0:v}.4s, {2:v}.4h",
            "fcvtl2 {1:v}.4s, {2:v}.8h",
            out(vreg) low,
            lateout(vreg) high,
            in(vreg) halves,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    [low, high]
}

pub fn to_f16(input: &[f32], output: &mut [f16]) {
    let (blocks, rest) = input[..output.len()].as_chunks::<16>();
    let (results, last) = output.as_chunks_mut::<16>();
    for (block, result) in blocks.iter().zip(results) {
        for eight in [0, 8] {
            // SAFETY: eight elements are left in both arrays, and every AArch64 processor can convert.
            unsafe {
                let low = vld1q_f32(block[eight..].as_ptr());
                let high = vld1q_f32(block[eight + 4..].as_ptr());
                let halves;
                asm!(
                    "fcvtn {0:v}.4h, {1:v}.4s",
                    "fcvtn2 {0:v}.8h, {2:v}.4s",
                    out(vreg) halves,
                    in(vreg) low,
                    in(vreg) high,
                    options(pure, nomem, nostack, preserves_flags),
                );
                vst1q_u16(result[eight..].as_mut_ptr().cast(), halves);
            }
        }
    }
    last.iter_mut().zip(rest).for_each(|(result, &value)| *result = f16::from_f32(value));
}

pub struct HalfGemm;

// SAFETY: it reads `k` values of each row, and `k` rows of weights.
unsafe impl FloatGemm<Plain> for HalfGemm {
    type Operand = f16;

    #[inline(never)]
    #[target_feature(enable = "fp16")]
    unsafe fn vectorize(_: Plain, code: impl FnOnce()) {
        code();
    }

    #[inline(always)]
    unsafe fn multiply<const ROWS: usize, const VECTORS: usize>(
        _: Plain,
        acc: &mut [[float32x4_t; VECTORS]; ROWS],
        rows: [*const f16; ROWS],
        weights: *const f16,
        k: usize,
        _: &mut Prefetch,
    ) -> *const f16 {
        let (rows, mut weights) = (rows.map(<*const f16>::cast::<u16>), weights.cast::<u16>());
        // SAFETY: the caller vouches for `fp16`, for `k` values of each row, and for their weights.
        unsafe {
            let (mut done, mut end) = (0, 0);
            while end < k {
                end = k.min(end + STRETCH);
                let mut partial = [[vdupq_n_u16(0); VECTORS]; ROWS];
                for_k!(values = vld1q_u16, 8 of rows from done to end => {
                    let load = |index: usize| vld1q_u16(weights.add(8 * index));
                    for_lanes!([0 1 2 3 4 5 6 7], VECTORS / 2, false, load, identity, add_lane, partial, values);
                    weights = opaque_add(weights, 32 * VECTORS);
                });
                for_k!(values = vld1q_dup_u16, 1 of rows from done to end => {
                    let load = |index: usize| vld1q_u16(weights.add(8 * index));
                    for_lanes!([0], VECTORS / 2, false, load, identity, add_lane, partial, values);
                    weights = opaque_add(weights, 4 * VECTORS);
                });
                for row in 0..ROWS {
                    for vector in 0..VECTORS {
                        acc[row][vector] = vaddq_f32(acc[row][vector], widen(partial[row][vector / 2])[vector % 2]);
                    }
                }
            }
        }
        weights.cast()
    }
}
