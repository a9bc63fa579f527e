//! The float GEMM, in three schedules.

use std::arch::aarch64::*;
use std::arch::asm;
use std::convert::identity;

use ulna_cpu_engine::{FloatGemm, Microkernel, Prefetch, opaque, opaque_add, unrolled};

use super::Plain;
use super::lanes::{for_k, for_lanes};

/// For cores that reorder: the fewest instructions.
pub const OUT_OF_ORDER: &[Microkernel] = &[
    Microkernel::float::<Plain, F32Gemm<false>, 6, 4>(),
    Microkernel::float::<Plain, F32Gemm<false>, 8, 2>(),
    Microkernel::float::<Plain, F32Gemm<false>, 8, 1>(),
];
/// For a Cortex-A55 and its successors, which load while they multiply.
pub const IN_ORDER: &[Microkernel] = &[
    Microkernel::float::<Plain, F32Gemm<true>, 6, 4>(),
    Microkernel::float::<Plain, F32Gemm<true>, 8, 2>(),
    Microkernel::float::<Plain, F32Gemm<true>, 8, 1>(),
];
/// For a Cortex-A53, which cannot: only the narrow tiles, which have the registers to load four rows of weights at once.
pub const IN_TURNS: &[Microkernel] = IN_ORDER.split_at(1).1;

#[inline(always)]
fn add_lane<const LANE: usize>(acc: &mut [float32x4_t], vector: usize, columns: float32x4_t, values: float32x4_t) {
    // SAFETY: this only computes in registers.
    unsafe {
        asm!(
            "fmla {0:v}.4s, {1:v}.4s, {2:v}.s[{3}]",
            inout(vreg) acc[vector],
            in(vreg) columns,
            in(vreg) values,
            const LANE,
            options(nostack, preserves_flags),
        );
    }
}

#[inline(always)]
unsafe fn load_first(from: *const f32) -> float32x4_t {
    // SAFETY: the caller vouches for one float.
    unsafe { vsetq_lane_f32::<0>(*from, vdupq_n_f32(0.0)) }
}

/// Takes all but the last four of K or more, and gives the bytes of a row that it has done, and the next weights.
///
/// A core that issues in order stands still through a run of loads. So each register is loaded for the next round as soon
/// as this one is done with it, between two multiplications.
#[inline(always)]
unsafe fn multiply_ahead<const ROWS: usize, const VECTORS: usize>(
    acc: &mut [[float32x4_t; VECTORS]; ROWS],
    rows: [*const f32; ROWS],
    mut weights: *const f32,
    k: usize,
) -> (usize, *const f32) {
    if k < 8 {
        return (0, weights);
    }
    // SAFETY: the caller vouches for `k` values of each row and for their weights, and a round follows each of these.
    unsafe {
        let (mut done, last) = (0, (k / 4 - 1) * 16);
        let (mut values, mut columns) = (rows.map(|row| vld1q_f32(row)), [vld1q_f32(weights); 2]);
        macro_rules! lanes {
            ($($lane:literal)*) => {$(unrolled!(vector < VECTORS => {
                let index = $lane * VECTORS + vector;
                columns[(index + 1) % 2] = vld1q_f32(weights.add(4 * (index + 1)));
                for row in 0..ROWS {
                    add_lane::<$lane>(&mut acc[row], vector, columns[index % 2], values[row]);
                    if index + 1 == 4 * VECTORS {
                        values[row] = vld1q_f32(rows[row].byte_add(done));
                    }
                }
            });)*};
        }
        while done < last {
            done = opaque(done + 16);
            lanes!(0 1 2 3);
            weights = opaque_add(weights, 16 * VECTORS);
        }
        (done, weights)
    }
}

pub struct F32Gemm<const IN_ORDER: bool>;

// SAFETY: it reads `k` values of each row, and `k` rows of weights.
unsafe impl<const IN_ORDER: bool> FloatGemm<Plain> for F32Gemm<IN_ORDER> {
    #[inline(always)]
    unsafe fn multiply<const ROWS: usize, const VECTORS: usize>(
        _: Plain,
        acc: &mut [[float32x4_t; VECTORS]; ROWS],
        rows: [*const f32; ROWS],
        mut weights: *const f32,
        k: usize,
        _: &mut Prefetch,
    ) -> *const f32 {
        // SAFETY: the caller vouches for `k` values of each row, and for their weights.
        unsafe {
            let mut done = 0;
            if IN_ORDER && VECTORS == 4 && ROWS > 4 {
                (done, weights) = multiply_ahead(acc, rows, weights, k);
            }
            for_k!(values = vld1q_f32, 4 of rows from done to k => {
                let (at_once, from) = (IN_ORDER && VECTORS <= 2, weights);
                let mut all = [values[0]; 8];
                unrolled!(index < if IN_ORDER && VECTORS <= 2 { 4 * VECTORS } else { 0 } => {
                    all[index % 8] = vld1q_f32(from.add(4 * index));
                });
                if at_once {
                    weights = opaque_add(from, 16 * VECTORS);
                }
                let load = |index: usize| if at_once { all[index % 8] } else { vld1q_f32(from.add(4 * index)) };
                for_lanes!([0 1 2 3], VECTORS, IN_ORDER, load, identity, add_lane, acc, values);
                if !at_once {
                    weights = opaque_add(from, 16 * VECTORS);
                }
            });
            for_k!(values = load_first, 1 of rows from done to k => {
                let load = |index: usize| vld1q_f32(weights.add(4 * index));
                for_lanes!([0], VECTORS, IN_ORDER, load, identity, add_lane, acc, values);
                weights = opaque_add(weights, 4 * VECTORS);
            });
        }
        weights
    }
}
