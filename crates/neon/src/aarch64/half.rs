//! Float products in 16 bits, for those who ask for them: twice as many in each instruction.
//!
//! Inputs and weights are rounded to `f16`. Sums run in `f16` only for a stretch of the depth, and those of the
//! stretches are added in `f32`, so the error does not grow with the depth.

use std::arch::aarch64::*;
use std::arch::asm;
use std::convert::identity;

use ulna_core::f16;
use ulna_cpu_engine::{FloatProduct, Prefetch, Tile, stepped};

use super::Plain;
use super::lanes::{for_lanes, for_steps};

const STRETCH: usize = 64;

/// To be used only where the processor has `fp16`.
pub const TILES: &[Tile] = &[Tile::float::<Plain, HalfProduct, 4, 4>(), Tile::float::<Plain, HalfProduct, 4, 2>()];

/// Eight `f16`, which have no stable type of their own yet.
type Halves = uint16x8_t;

#[inline]
#[target_feature(enable = "fp16")]
fn add_lane<const LANE: usize>(sums: &mut [Halves], pair: usize, columns: Halves, values: Halves) {
    // SAFETY: this only computes in registers.
    unsafe {
        asm!(
            "fmla {0:v}.8h, {1:v}.8h, {2:v}.h[{3}]",
            inout(vreg) sums[pair],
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

pub fn narrow(input: &[f32], output: &mut [f16]) {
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
    last.iter_mut().zip(rest).for_each(|(result, &real)| *result = f16::from_f32(real));
}

pub struct HalfProduct;

impl FloatProduct<Plain> for HalfProduct {
    type Operand = u16;

    #[inline(never)]
    #[target_feature(enable = "fp16")]
    unsafe fn vectorize(_: Plain, code: impl FnOnce()) {
        code();
    }

    #[inline(always)]
    unsafe fn multiply<const ROWS: usize, const VECTORS: usize>(
        _: Plain,
        sums: &mut [[float32x4_t; VECTORS]; ROWS],
        rows: [*const u16; ROWS],
        mut weights: *const u16,
        depth: usize,
        _: &mut Prefetch,
    ) -> *const u16 {
        // SAFETY: the caller vouches for `fp16`, for `depth` values of each row, and for their weights.
        unsafe {
            let (mut done, mut end) = (0, 0);
            while end < depth {
                end = depth.min(end + STRETCH);
                let mut partial = [[vdupq_n_u16(0); VECTORS]; ROWS];
                for_steps!(values = vld1q_u16, 8 of rows from done to end => {
                    let load = |index: usize| vld1q_u16(weights.add(8 * index));
                    for_lanes!([0 1 2 3 4 5 6 7], VECTORS / 2, false, load, identity, add_lane, partial, values);
                    weights = stepped(weights, 32 * VECTORS);
                });
                for_steps!(values = vld1q_dup_u16, 1 of rows from done to end => {
                    let load = |index: usize| vld1q_u16(weights.add(8 * index));
                    for_lanes!([0], VECTORS / 2, false, load, identity, add_lane, partial, values);
                    weights = stepped(weights, 4 * VECTORS);
                });
                for row in 0..ROWS {
                    for vector in 0..VECTORS {
                        sums[row][vector] = vaddq_f32(sums[row][vector], widen(partial[row][vector / 2])[vector % 2]);
                    }
                }
            }
        }
        weights
    }
}
