//! Tiles of four rows by eight columns, for a prompt's rows and weights in blocks.
//!
//! Each chunk's products are converted to float and scaled twice, which takes the same units as `sdot` and `smmla`. A
//! conversion would take two turns of one unit. So accumulators start at the bits of [`ROUNDER`], and that is subtracted.

use std::arch::aarch64::*;
use std::arch::asm;
use std::mem::transmute;

use ulna_cpu_engine::{PROMPT_ROWS, PromptTile, ROUNDER, TileInputs, opaque_add, unrolled};

use super::dot::{WithDot, add_lane, four_loader, load_four};
use super::matrix::{I8mm, multiply_pairs};
use super::vectors::pinned;
use super::{Accumulators, Tier};

/// Adding an integer below 2²² in size to the bits of one of these adds that integer to its value.
/// Loading these takes no vector unit, as a copy would.
static BASES: [f32; 32] = [ROUNDER; 32];

type Sums = [[float32x4_t; 2]; PROMPT_ROWS];

#[repr(C)]
pub struct Columns<const SCALES: usize> {
    /// For each vector of columns, its eight steps along K.
    weights: [[int8x16_t; 8]; 2],
    scales: [float32x4_t; SCALES],
}

/// Takes each column's zero point off its four weights in each vector.
#[inline(always)]
fn centred(weights: &[[int32x4_t; 8]; 2], zero_points: [float32x4_t; 2]) -> [[int8x16_t; 8]; 2] {
    // SAFETY: every AArch64 processor has NEON.
    unsafe {
        let mut results = [[vdupq_n_s8(0); 8]; 2];
        for vector in 0..2 {
            let bytes = vreinterpretq_s8_s32(vmulq_n_s32(vcvtq_s32_f32(zero_points[vector]), 0x0101_0101));
            for step in 0..8 {
                results[vector][step] = vsubq_s8(vreinterpretq_s8_s32(weights[vector][step]), bytes);
            }
        }
        results
    }
}

/// The integer that has been added to [`ROUNDER`].
#[inline(always)]
fn above_base(acc: int32x4_t) -> float32x4_t {
    // SAFETY: every AArch64 processor has NEON.
    unsafe { vsubq_f32(vreinterpretq_f32_s32(acc), vdupq_n_f32(ROUNDER)) }
}

four_loader!(load_upper_rows: "v16" "v17" "v18" "v19");
four_loader!(load_lower_rows: "v20" "v21" "v22" "v23");
four_loader!(load_bases: "v24" "v25" "v26" "v27");

/// With `sdot`. Its inputs are the rows one after the other, and then their scales.
pub struct DotTile;

// SAFETY: it reads nine of the ten vectors of inputs.
unsafe impl PromptTile<WithDot> for DotTile {
    type Columns = Columns<2>;

    #[inline(always)]
    fn columns(
        _: WithDot,
        weights: &[[int32x4_t; 8]; 2],
        zero_points: [float32x4_t; 2],
        scales: [float32x4_t; 2],
    ) -> Columns<2> {
        Columns { weights: centred(weights, zero_points), scales }
    }

    #[inline(always)]
    fn inputs(_: WithDot, values: [[[u8; 16]; 2]; PROMPT_ROWS], scales: [f32; PROMPT_ROWS]) -> TileInputs {
        let mut inputs = TileInputs::default();
        inputs[..8].copy_from_slice(values.as_flattened());
        inputs[8].copy_from_slice(scales.map(f32::to_ne_bytes).as_flattened());
        inputs
    }

    #[inline(never)]
    #[target_feature(enable = "dotprod")]
    unsafe fn multiply(
        _: WithDot,
        columns: &[Columns<2>],
        mut inputs: *const TileInputs,
        stride: usize,
        sums: &mut Sums,
    ) {
        let mut totals = *sums;
        // SAFETY: the token proves `sdot`, and the caller vouches for the inputs.
        unsafe {
            for chunk in columns {
                let mut next = inputs.cast::<i8>();
                let rows = [load_upper_rows(&mut next), load_lower_rows(&mut next)];
                let row_scales = vld1q_f32(next.cast());
                let (mut weights, mut bases) = (chunk.weights.as_ptr().cast::<i8>(), BASES.as_ptr().cast::<i8>());
                unrolled!(vector < 2 => {
                    let mut acc: [int32x4_t; PROMPT_ROWS] = transmute(load_bases(&mut bases));
                    for half in 0..2 {
                        let steps = load_four(&mut weights);
                        macro_rules! lanes {
                            ($($lane:literal)*) => {$(for row in 0..PROMPT_ROWS {
                                add_lane::<$lane>(&mut acc, row, steps[$lane], rows[row / 2][row % 2 * 2 + half]);
                            })*};
                        }
                        lanes!(0 1 2 3);
                    }
                    macro_rules! rows {
                        ($($row:literal)*) => {$(
                            let scaled = vmulq_laneq_f32::<$row>(above_base(acc[$row]), row_scales);
                            totals[$row][vector] = pinned(vfmaq_f32(totals[$row][vector], scaled, chunk.scales[vector]));
                        )*};
                    }
                    rows!(0 1 2 3);
                });
                inputs = inputs.wrapping_byte_add(stride);
            }
        }
        *sums = totals;
    }
}

/// With `smmla`, whose accumulator is two columns of one row and the same two of the next. Its inputs are each two rows
/// by turns, eight bytes at a time, and then their scales in the order of an accumulator.
///
/// Only a tier that has the instruction may list it.
pub struct MatrixTile;

/// One vector. The compiler would load two with one instruction, which a Neoverse V2 splits into three.
#[inline(always)]
unsafe fn load<const OFFSET: usize>(from: *const u8) -> int8x16_t {
    let vector;
    // SAFETY: the caller vouches for the address.
    unsafe {
        asm!("ldr {:q}, [{}, {}]", out(vreg) vector, in(reg) from, const OFFSET, options(readonly, nostack, preserves_flags));
    }
    vector
}

/// Of each two rows, the first gets both low halves and the second both high halves. This is its own inverse.
#[inline(always)]
fn swizzled(sums: Sums) -> Sums {
    // SAFETY: any bits are a vector.
    unsafe {
        let mut acc = transmute::<Sums, Accumulators<PROMPT_ROWS, 2>>(sums);
        I8mm::swizzle(&mut acc);
        transmute::<Accumulators<PROMPT_ROWS, 2>, Sums>(acc)
    }
}

// SAFETY: it reads the ten vectors of inputs. Only the tier with i8mm lists it. It takes the token for `sdot`, so that
// both tiers share one copy of the other loops.
unsafe impl PromptTile<WithDot> for MatrixTile {
    type Columns = Columns<4>;

    #[inline(always)]
    fn columns(
        _: WithDot,
        weights: &[[int32x4_t; 8]; 2],
        zero_points: [float32x4_t; 2],
        scales: [float32x4_t; 2],
    ) -> Columns<4> {
        let weights = centred(weights, zero_points);
        let mut columns = Columns { weights, scales: [scales[0]; 4] };
        // SAFETY: every AArch64 processor has NEON.
        unsafe {
            for vector in 0..2 {
                for step in 0..4 {
                    let [first, second] = [0, 1].map(|next| vreinterpretq_s32_s8(weights[vector][2 * step + next]));
                    columns.weights[vector][step] = vreinterpretq_s8_s32(vzip1q_s32(first, second));
                    columns.weights[vector][4 + step] = vreinterpretq_s8_s32(vzip2q_s32(first, second));
                }
                let (low, high) = (vget_low_f32(scales[vector]), vget_high_f32(scales[vector]));
                columns.scales[2 * vector] = vcombine_f32(low, low);
                columns.scales[2 * vector + 1] = vcombine_f32(high, high);
            }
        }
        columns
    }

    #[inline(always)]
    fn inputs(_: WithDot, values: [[[u8; 16]; 2]; PROMPT_ROWS], scales: [f32; PROMPT_ROWS]) -> TileInputs {
        let mut inputs = TileInputs::default();
        for row in 0..PROMPT_ROWS {
            let place = row % 2 * 8..row % 2 * 8 + 8;
            for step in 0..4 {
                inputs[row / 2 * 4 + step][place.clone()].copy_from_slice(&values[row].as_flattened()[8 * step..][..8]);
            }
            inputs[8 + row / 2][place].copy_from_slice([scales[row].to_ne_bytes(); 2].as_flattened());
        }
        inputs
    }

    #[inline(never)]
    #[target_feature(enable = "dotprod,i8mm")]
    unsafe fn multiply(_: WithDot, columns: &[Columns<4>], inputs: *const TileInputs, stride: usize, sums: &mut Sums) {
        let (mut totals, mut inputs) = (swizzled(*sums).map(|row| row.map(pinned)), inputs.cast::<u8>());
        let bases = BASES.as_ptr().cast();
        // SAFETY: the tier has `smmla`, and the caller vouches for the inputs.
        unsafe {
            for chunk in columns {
                let chunk = (&raw const *chunk).cast::<u8>();
                macro_rules! four {
                    ($from:expr, $first:expr) => {
                        [
                            load::<{ 16 * $first }>($from),
                            load::<{ 16 * $first + 16 }>($from),
                            load::<{ 16 * $first + 32 }>($from),
                            load::<{ 16 * $first + 48 }>($from),
                        ]
                    };
                }
                let pairs = [four!(inputs, 0), four!(inputs, 4)];
                let row_scales = [load::<128>(inputs), load::<144>(inputs)];
                inputs = opaque_add(inputs, stride);
                macro_rules! two_columns {
                    ($($index:literal)*) => {$(
                        let steps = four!(chunk, 4 * $index);
                        let column_scales = vreinterpretq_f32_s8(load::<{ 256 + 16 * $index }>(chunk));
                        for pair in 0..2 {
                            let mut acc = vreinterpretq_s32_s8(load::<0>(bases));
                            for step in 0..4 {
                                acc = multiply_pairs(acc, pairs[pair][step], steps[step]);
                            }
                            let scaled = vmulq_f32(above_base(acc), vreinterpretq_f32_s8(row_scales[pair]));
                            let total = &mut totals[2 * pair + $index % 2][$index / 2];
                            *total = pinned(vfmaq_f32(*total, scaled, column_scales));
                        }
                    )*};
                }
                two_columns!(0 1 2 3);
            }
        }
        *sums = swizzled(totals.map(|row| row.map(pinned)));
    }
}
