//! The float matrix product, which is the same in every tier.

use std::arch::aarch64::*;
use std::arch::asm;
use std::convert::identity;

use ulna_cpu_engine::stepped;

use super::lanes::{for_lanes, for_steps};

#[inline(always)]
fn add_lane<const LANE: usize>(sums: &mut [float32x4_t], vector: usize, columns: float32x4_t, values: float32x4_t) {
    // SAFETY: this only computes in registers.
    unsafe {
        asm!("fmla {0:v}.4s, {1:v}.4s, {2:v}.s[{3}]", inout(vreg) sums[vector], in(vreg) columns, in(vreg) values, const LANE, options(nostack, preserves_flags));
    }
}

#[inline(always)]
unsafe fn load_first(from: *const f32) -> float32x4_t {
    // SAFETY: the caller vouches for one float.
    unsafe { vsetq_lane_f32::<0>(*from, vdupq_n_f32(0.0)) }
}

#[inline(always)]
pub unsafe fn multiply<const ROWS: usize, const VECTORS: usize>(
    in_order: bool,
    sums: &mut [[float32x4_t; VECTORS]; ROWS],
    rows: [*const f32; ROWS],
    mut weights: *const f32,
    depth: usize,
) -> *const f32 {
    // SAFETY: the caller vouches for `depth` values of each row, and for their weights.
    unsafe {
        let mut done = 0;
        for_steps!(values = vld1q_f32, 4 of rows from done to depth => {
            let load = |index: usize| vld1q_f32(weights.add(4 * index));
            for_lanes!([0 1 2 3], VECTORS, in_order, load, identity, add_lane, sums, values);
            weights = stepped(weights, 16 * VECTORS);
        });
        for_steps!(values = load_first, 1 of rows from done to depth => {
            let load = |index: usize| vld1q_f32(weights.add(4 * index));
            for_lanes!([0], VECTORS, in_order, load, identity, add_lane, sums, values);
            weights = stepped(weights, 4 * VECTORS);
        });
    }
    weights
}
