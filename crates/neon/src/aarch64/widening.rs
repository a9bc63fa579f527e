//! 8-bit arithmetic in ARMv8.0: operands are widened to 16 bits, and their products added in 32.

use std::arch::aarch64::*;
use std::arch::asm;

use ulna_core::layers::Clamp;
use ulna_cpu_engine::{Requantization, Simd, TapFormat, TapWeights, Taps, opaque_add};

use super::bytes::Bytes;
use super::lanes::{for_k, for_lanes};
use super::vectors::load_four_bytes;
use super::{Accumulators, Plain, Tier, Vectors};

#[inline(always)]
fn widen(columns: int8x8_t) -> int16x8_t {
    let wide;
    // SAFETY: this only computes in registers.
    unsafe { asm!("sxtl {0:v}.8h, {1:v}.8b", lateout(vreg) wide, in(vreg) columns, options(nostack, preserves_flags)) };
    wide
}

/// Adds eight columns to a pair of vectors, or four to a lone one.
#[inline(always)]
fn add_lane<const LANE: usize>(acc: &mut [int32x4_t], pair: usize, columns: int16x8_t, values: int16x8_t) {
    // SAFETY: this only computes in registers.
    unsafe {
        asm!(
            "smlal {0:v}.4s, {1:v}.4h, {2:v}.h[{3}]",
            inout(vreg) acc[2 * pair],
            in(vreg) columns,
            in(vreg_low16) values,
            const LANE,
            options(nostack, preserves_flags),
        );
        if acc.len() > 1 {
            asm!(
                "smlal2 {0:v}.4s, {1:v}.8h, {2:v}.h[{3}]",
                inout(vreg) acc[2 * pair + 1],
                in(vreg) columns,
                in(vreg_low16) values,
                const LANE,
                options(nostack, preserves_flags),
            );
        }
    }
}

/// The GEMM for cores that issue in order. Weights are loaded and widened ahead of their use.
#[derive(Clone, Copy)]
pub struct Widening;

// SAFETY: it reads `k` values of each row, and their weights.
unsafe impl Tier for Widening {
    type InOrder = Self;
    const NAME: &'static str = "NEON";
    const K_BLOCK: usize = 1;
    type Input = i16;

    #[inline(never)]
    unsafe fn vectorize<R>(code: impl FnOnce() -> R) -> R {
        code()
    }

    #[inline(always)]
    unsafe fn multiply<const ROWS: usize, const VECTORS: usize>(
        acc: &mut Accumulators<ROWS, VECTORS>,
        rows: [*const i16; ROWS],
        mut weights: *const i8,
        k: usize,
    ) -> *const i8 {
        // SAFETY: the caller vouches for `k` values of each row, and for their weights.
        unsafe {
            let load = |weights: *const i8, index: usize| {
                if VECTORS == 1 { load_four_bytes(weights.add(4 * index)) } else { vld1_s8(weights.add(8 * index)) }
            };
            let mut done = 0;
            for_k!(values = vld1q_s16, 8 of rows from done to k => {
                let columns = |index| load(weights, index);
                for_lanes!([0 1 2 3 4 5 6 7], VECTORS.div_ceil(2), true, columns, widen, add_lane, acc, values);
                weights = opaque_add(weights, 32 * VECTORS);
            });
            for_k!(values = vld1q_dup_s16, 1 of rows from done to k => {
                for_lanes!([0], VECTORS.div_ceil(2), true, |index| load(weights, index), widen, add_lane, acc, values);
                weights = opaque_add(weights, 4 * VECTORS);
            });
        }
        weights
    }
}

/// The items of [`Taps`] for eight channels whose accumulators are integers.
macro_rules! integer_accumulators {
    ($tier:ty) => {
        type Element = i8;
        type Accumulator = [int32x4_t; 2];

        #[inline(always)]
        unsafe fn start(_: Vectors<$tier>, header: *const u8) -> Self::Accumulator {
            // SAFETY: the caller vouches for the pointer.
            unsafe { [vld1q_s32(header.cast()), vld1q_s32(header.add(16).cast())] }
        }

        #[inline(always)]
        unsafe fn store(
            s: Vectors<$tier>,
            to: [*mut i8; 4],
            acc: [Self::Accumulator; 4],
            header: *const u8,
            _: Clamp,
            requantization: Requantization,
        ) {
            // SAFETY: the caller vouches for the pointers.
            unsafe {
                let [low, high] = <Self as Taps<Vectors<$tier>>>::start(s, header.add(32));
                for pair in 0..2 {
                    let [a, b] = acc[2 * pair];
                    let [c, d] = acc[2 * pair + 1];
                    let values = [s.rescale(a, low), s.rescale(b, high), s.rescale(c, low), s.rescale(d, high)];
                    s.store_i8x4::<2>([to[2 * pair], to[2 * pair + 1], to[0], to[0]], values, requantization);
                }
            }
        }
    };
}
pub(super) use integer_accumulators;

pub struct WideningTaps;

// SAFETY: it touches eight channels of one row, in plain NEON.
unsafe impl Taps<Plain> for WideningTaps {
    const FORMAT: TapFormat = TapFormat { channels: 8, rows: 1, weights: TapWeights::I16 };
    type Pixel = int16x8_t;
    type Weights = int16x8_t;

    integer_accumulators!(Bytes);

    #[inline(always)]
    unsafe fn pixel(_: Plain, rows: [*const i8; 4]) -> int16x8_t {
        // SAFETY: the caller vouches for the pointer.
        unsafe { vmovl_s8(vld1_s8(rows[0])) }
    }

    #[inline(always)]
    unsafe fn weights(_: Plain, from: *const u8) -> int16x8_t {
        // SAFETY: the caller vouches for the pointer.
        unsafe { vld1q_s16(from.cast()) }
    }

    #[inline(always)]
    fn add(_: Plain, [low, high]: Self::Accumulator, pixel: int16x8_t, weights: int16x8_t) -> Self::Accumulator {
        // SAFETY: every AArch64 processor has NEON.
        unsafe { [vmlal_s16(low, vget_low_s16(pixel), vget_low_s16(weights)), vmlal_high_s16(high, pixel, weights)] }
    }
}
