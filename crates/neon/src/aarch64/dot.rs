//! 8-bit arithmetic with `sdot`, which adds four products to each lane. Its intrinsics are not stable yet.

use std::arch::aarch64::*;
use std::arch::asm;
use std::convert::identity;

use ulna_core::layers::Clamp;
use ulna_cpu_engine::{Requantization, Simd, TapFormat, TapWeights, Taps, opaque_add};

use super::lanes::{for_k, for_lanes};
use super::vectors::load_half;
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

/// Writes a function that loads four vectors and steps past them, in one instruction. The intrinsic becomes three.
///
/// That instruction needs neighbouring registers, which only their names can ask for.
macro_rules! four_loader {
    ($visibility:vis $name:ident: $a:tt $b:tt $c:tt $d:tt) => {
        #[inline(always)]
        $visibility unsafe fn $name(from: &mut *const i8) -> [int8x16_t; 4] {
            let (a, b, c, d);
            // SAFETY: the caller vouches for 64 bytes.
            unsafe {
                std::arch::asm!(
                    concat!("ld1 {{", $a, ".16b-", $d, ".16b}}, [{}], #64"),
                    inout(reg) *from, out($a) a, out($b) b, out($c) c, out($d) d,
                    options(readonly, nostack, preserves_flags),
                );
            }
            [a, b, c, d]
        }
    };
}
pub(super) use four_loader;

four_loader!(pub load_four: "v28" "v29" "v30" "v31");

#[derive(Clone, Copy)]
pub struct DotProduct<const IN_ORDER: bool>;

// SAFETY: it reads `k` values of each row, and their weights.
unsafe impl<const IN_ORDER: bool> Tier for DotProduct<IN_ORDER> {
    type InOrder = DotProduct<true>;
    const NAME: &'static str = "NEON with dotprod";
    const K_BLOCK: usize = 4;
    type Input = i8;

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
            // One row leaves registers free for four vectors of weights at a time, and needs a longer round to pay for the loop.
            if ROWS == 1 && VECTORS == 4 && !IN_ORDER {
                let mut row = rows[0];
                done = k / 32 * 32;
                while row != rows[0].add(done) {
                    let values = [vld1q_s8(row), vld1q_s8(row.add(16))];
                    macro_rules! lanes {
                        ($values:expr, $($lane:literal)*) => {$(
                            for (vector, columns) in load_four(&mut weights).into_iter().enumerate() {
                                add_lane::<$lane>(&mut acc[0], vector, columns, $values);
                            }
                        )*};
                    }
                    row = opaque_add(row, 32);
                    lanes!(values[0], 0 1 2 3);
                    lanes!(values[1], 0 1 2 3);
                }
            }
            for_k!(values = vld1q_s8, 16 of rows from done to k => {
                let load = |index: usize| vld1q_s8(weights.add(16 * index));
                for_lanes!([0 1 2 3], VECTORS, IN_ORDER, load, identity, add_lane, acc, values);
                weights = opaque_add(weights, 64 * VECTORS);
            });
            if k.is_multiple_of(16) {
                return weights;
            }
            for_k!(once values = load_half, 8 of rows from done to k => {
                let load = |index: usize| vld1q_s8(weights.add(16 * index));
                for_lanes!([0 1], VECTORS, IN_ORDER, load, identity, add_lane, acc, values);
                weights = opaque_add(weights, 32 * VECTORS);
            });
            for_k!(once values = load_first, 4 of rows from done to k => {
                let load = |index: usize| vld1q_s8(weights.add(16 * index));
                for_lanes!([0], VECTORS, IN_ORDER, load, identity, add_lane, acc, values);
                weights = opaque_add(weights, 16 * VECTORS);
            });
            debug_assert_eq!(done, k);
        }
        weights
    }
}

/// Depthwise taps three filter rows at a time: each lane gets one channel's pixels from those rows.
///
/// Weights less a zero point need nine bits. So with an `OFFSET`, the pixels are multiplied with each of the two.
pub struct DotTaps<const OFFSET: bool>;

pub type WithDot = Vectors<DotProduct<false>>;

// SAFETY: it touches eight channels of three rows, and its vectors prove `sdot`.
unsafe impl<const OFFSET: bool> Taps<WithDot> for DotTaps<OFFSET> {
    const FORMAT: TapFormat =
        TapFormat { channels: 8, rows: 3, weights: if OFFSET { TapWeights::OffsetI8 } else { TapWeights::I8 } };
    type Pixel = [int8x16_t; 2];
    type Weights = [int8x16_t; 3];

    integer_accumulators!(DotProduct<false>);

    #[inline(always)]
    unsafe fn pixel(_: WithDot, rows: [*const i8; 4]) -> [int8x16_t; 2] {
        // Of the first two rows by turns, and of the third. The fourth weight of each lane is zero.
        const LOW: [u8; 16] = [0, 1, 16, 16, 2, 3, 17, 17, 4, 5, 18, 18, 6, 7, 19, 19];
        const HIGH: [u8; 16] = [8, 9, 20, 20, 10, 11, 21, 21, 12, 13, 22, 22, 14, 15, 23, 23];
        // SAFETY: the caller vouches for the pointers.
        unsafe {
            let table = int8x16x2_t(vzip1q_s8(load_half(rows[0]), load_half(rows[1])), load_half(rows[2]));
            [vqtbl2q_s8(table, vld1q_u8(LOW.as_ptr())), vqtbl2q_s8(table, vld1q_u8(HIGH.as_ptr()))]
        }
    }

    #[inline(always)]
    unsafe fn weights(_: WithDot, from: *const u8) -> [int8x16_t; 3] {
        // SAFETY: the caller vouches for the pointer.
        unsafe {
            [vld1q_s8(from.cast()), vld1q_s8(from.add(16).cast()), vld1q_s8(from.add(32 * usize::from(OFFSET)).cast())]
        }
    }

    #[inline(always)]
    fn add(
        _: WithDot,
        sum: Self::Accumulator,
        pixel: [int8x16_t; 2],
        [low, high, offset]: [int8x16_t; 3],
    ) -> Self::Accumulator {
        // SAFETY: the first argument proves `sdot`.
        unsafe {
            let sum = [dot(sum[0], pixel[0], low), dot(sum[1], pixel[1], high)];
            if OFFSET { [dot(sum[0], pixel[0], offset), dot(sum[1], pixel[1], offset)] } else { sum }
        }
    }
}
