//! 8-bit arithmetic with `sdot`, which adds four products to each lane. Its intrinsics are not stable yet.

use std::arch::aarch64::*;
use std::arch::asm;
use std::convert::identity;

use ulna_core::layers::Clamp;
use ulna_cpu_engine::{Requantization, Simd, TapFormat, TapWeights, Taps, opaque_add};

use super::lanes::{for_k, for_lanes};
use super::widening::integer_accumulators;
use super::{Accumulators, Tier, Vectors};

#[inline]
#[target_feature(enable = "dotprod")]
pub fn dot(mut sum: int32x4_t, a: int8x16_t, b: int8x16_t) -> int32x4_t {
    // SAFETY: this only computes in registers.
    unsafe {
        asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sum,
            in(vreg) a,
            in(vreg) b,
            options(nostack, preserves_flags),
        )
    };
    sum
}

#[inline]
#[target_feature(enable = "dotprod")]
pub fn add_lane<const LANE: usize>(acc: &mut [int32x4_t], vector: usize, columns: int8x16_t, values: int8x16_t) {
    // SAFETY: this only computes in registers.
    unsafe {
        asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.4b[{3}]",
            inout(vreg) acc[vector],
            in(vreg) columns,
            in(vreg) values,
            const LANE,
            options(nostack, preserves_flags),
        );
    }
}

#[inline(always)]
unsafe fn load_first(from: *const i8) -> int8x16_t {
    // SAFETY: the caller vouches for four bytes.
    unsafe { vreinterpretq_s8_f32(vsetq_lane_f32::<0>(from.cast::<f32>().read_unaligned(), vdupq_n_f32(0.0))) }
}

#[derive(Clone, Copy)]
pub struct DotProduct<const IN_ORDER: bool>;

/// A tier that has `sdot`.
pub trait HasDot: Tier {}

impl<const IN_ORDER: bool> HasDot for DotProduct<IN_ORDER> {}

// SAFETY: it reads `k` values of each row, and their weights.
unsafe impl<const IN_ORDER: bool> Tier for DotProduct<IN_ORDER> {
    type InOrder = DotProduct<true>;
    const NAME: &'static str = "NEON with dotprod";
    const K_BLOCK: usize = 4;
    type Input = i8;
    type Taps = DotTaps;

    #[inline(never)]
    #[target_feature(enable = "dotprod")]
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
        // SAFETY: the caller vouches for `sdot`, for `k` values of each row, and for their weights.
        unsafe {
            let mut done = 0;
            for_k!(values = vld1q_s8, 16 of rows from done to k => {
                let load = |index: usize| vld1q_s8(weights.add(16 * index));
                for_lanes!([0 1 2 3], VECTORS, IN_ORDER, load, identity, add_lane, acc, values);
                weights = opaque_add(weights, 64 * VECTORS);
            });
            for_k!(values = load_first, 4 of rows from done to k => {
                let load = |index: usize| vld1q_s8(weights.add(16 * index));
                for_lanes!([0], VECTORS, IN_ORDER, load, identity, add_lane, acc, values);
                weights = opaque_add(weights, 16 * VECTORS);
            });
        }
        weights
    }
}

/// Depthwise taps four filter rows at a time: each lane gets one channel's pixels from those rows.
pub struct DotTaps;

// SAFETY: it touches eight channels of four rows, and `HasDot` proves `sdot`.
unsafe impl<T: HasDot> Taps<Vectors<T>> for DotTaps {
    const FORMAT: TapFormat = TapFormat { channels: 8, rows: 4, weights: TapWeights::I8 };
    type Pixel = [int8x16_t; 2];
    type Weights = [int8x16_t; 2];

    integer_accumulators!(T);

    #[inline(always)]
    unsafe fn pixel(_: Vectors<T>, rows: [*const i8; 4]) -> [int8x16_t; 2] {
        // SAFETY: the caller vouches for the pointers.
        unsafe {
            let load = |row: usize| vcombine_s8(vld1_s8(rows[row]), vdup_n_s8(0));
            let even = vzip1q_s8(load(0), load(2));
            let odd = vzip1q_s8(load(1), load(3));
            [vzip1q_s8(even, odd), vzip2q_s8(even, odd)]
        }
    }

    #[inline(always)]
    unsafe fn weights(_: Vectors<T>, from: *const u8) -> [int8x16_t; 2] {
        // SAFETY: the caller vouches for the pointer.
        unsafe { [vld1q_s8(from.cast()), vld1q_s8(from.add(16).cast())] }
    }

    #[inline(always)]
    fn add(_: Vectors<T>, sum: Self::Accumulator, pixel: [int8x16_t; 2], weights: [int8x16_t; 2]) -> Self::Accumulator {
        // SAFETY: the first argument proves `sdot`.
        unsafe { [dot(sum[0], pixel[0], weights[0]), dot(sum[1], pixel[1], weights[1])] }
    }
}
