//! 8-bit arithmetic in ARMv8.0, for cores that reorder: bytes are multiplied as they are, eight at a time.
//!
//! That is twice the rate of [widened](super::widening) operands. The products have 16 bits, and another unit than the
//! multiplier adds them to the accumulators. The sum of two products fits those 16 bits too, unless both are -128 × -128.

use std::arch::aarch64::*;
use std::arch::asm;

use ulna_core::layers::Clamp;
use ulna_cpu_engine::{
    IntegerGemm, Microkernel, Prefetch, Requantization, Simd, TapFormat, TapWeights, Taps, opaque, opaque_add, unrolled,
};

use super::vectors::load_half;
use super::widening::{Widening, integer_accumulators};
use super::{Accumulators, Plain, Tier, Vectors};

/// One instruction on three vectors, in the order written. The compiler's own order would spill a tile.
macro_rules! ordered {
    ($instruction:literal, $direction:ident $result:expr, $($operand:expr),*) => {
        // SAFETY: this only computes in registers.
        unsafe {
            asm!($instruction, $direction(vreg) $result, $(in(vreg) $operand,)* options(nostack, preserves_flags))
        }
    };
}

/// Two neighbours along K, in every two bytes.
#[inline(always)]
fn broadcast<const PAIR: usize>(values: int8x16_t) -> int8x16_t {
    let pairs;
    // SAFETY: this only computes in registers.
    unsafe {
        asm!(
            "dup {0:v}.8h, {1:v}.h[{2}]",
            lateout(vreg) pairs, in(vreg) values, const PAIR,
            options(nostack, preserves_flags),
        );
    }
    pairs
}

/// Adds the products of one or two blocks to eight columns, or to four in a lone vector.
#[inline(always)]
fn add_columns(acc: &mut [int32x4_t], columns: &[int8x16_t], pairs: [int8x16_t; 2]) {
    let (mut low, mut high): (int16x8_t, int16x8_t);
    ordered!("smull {0:v}.8h, {1:v}.8b, {2:v}.8b", lateout low, columns[0], pairs[0]);
    high = low;
    if acc.len() > 1 {
        ordered!("smull2 {0:v}.8h, {1:v}.16b, {2:v}.16b", lateout high, columns[0], pairs[0]);
    }
    if columns.len() > 1 {
        ordered!("smlal {0:v}.8h, {1:v}.8b, {2:v}.8b", inout low, columns[1], pairs[1]);
        if acc.len() > 1 {
            ordered!("smlal2 {0:v}.8h, {1:v}.16b, {2:v}.16b", inout high, columns[1], pairs[1]);
        }
    }
    ordered!("sadalp {0:v}.4s, {1:v}.8h", inout acc[0], low);
    if acc.len() > 1 {
        ordered!("sadalp {0:v}.4s, {1:v}.8h", inout acc[1], high);
    }
}

/// Adds the products of one or two blocks, which begin `done` values into each row.
///
/// A block has two weights of each column side by side, so `sadalp` leaves each column in a lane of its own.
#[inline(always)]
#[allow(unconditional_panic, reason = "the rounds beyond the end are never compiled")]
unsafe fn add_blocks<const ROWS: usize, const VECTORS: usize, const BLOCKS: usize>(
    acc: &mut Accumulators<ROWS, VECTORS>,
    rows: [*const i8; ROWS],
    done: usize,
    weights: *const i8,
) {
    // SAFETY: the caller vouches for the blocks, and for their values in each row.
    unsafe {
        let mut columns = [[vdupq_n_s8(0); BLOCKS]; 2];
        for block in 0..BLOCKS {
            for half in 0..VECTORS.div_ceil(2) {
                let from = weights.add(8 * VECTORS * block + 16 * half);
                columns[half][block] = if VECTORS == 1 { load_half(from) } else { vld1q_s8(from) };
            }
        }
        unrolled!(row < ROWS => {
            let values;
            if BLOCKS == 2 {
                asm!("ldr {:s}, [{}, {}]", out(vreg) values, in(reg) rows[row], in(reg) done, options(readonly, nostack));
            } else {
                asm!("ldr {:h}, [{}, {}]", out(vreg) values, in(reg) rows[row], in(reg) done, options(readonly, nostack));
            }
            let first = broadcast::<0>(values);
            let pairs = [first, if BLOCKS == 2 { broadcast::<1>(values) } else { first }];
            for half in 0..VECTORS.div_ceil(2) {
                add_columns(&mut acc[row][2 * half..VECTORS.min(2 * half + 2)], &columns[half], pairs);
            }
        });
    }
}

/// As [`Tier::multiply`]. If `IS_PAIRED`, the products of two blocks are added in 16 bits.
#[inline(always)]
unsafe fn multiply<const ROWS: usize, const VECTORS: usize, const IS_PAIRED: bool>(
    acc: &mut Accumulators<ROWS, VECTORS>,
    rows: [*const i8; ROWS],
    mut weights: *const i8,
    k: usize,
) -> *const i8 {
    let mut done = 0;
    // SAFETY: the caller vouches for `k` values of each row, and for their weights.
    unsafe {
        while IS_PAIRED && done < k / 8 * 8 {
            add_blocks::<ROWS, VECTORS, 2>(acc, rows, done, weights);
            done = opaque(done + 4);
            add_blocks::<ROWS, VECTORS, 2>(acc, rows, done, weights.add(16 * VECTORS));
            (done, weights) = (opaque(done + 4), opaque_add(weights, 32 * VECTORS));
        }
        while done < k {
            add_blocks::<ROWS, VECTORS, 1>(acc, rows, done, weights);
            (done, weights) = (opaque(done + 2), opaque_add(weights, 8 * VECTORS));
        }
    }
    weights
}

/// Widens every product by itself, and so takes any weights.
#[derive(Clone, Copy)]
pub struct Bytes;

// SAFETY: it reads `k` values of each row, and their weights.
unsafe impl Tier for Bytes {
    /// A Cortex-A53 cannot add while it multiplies.
    type InOrder = Widening;
    const NAME: &'static str = "NEON";
    const K_BLOCK: usize = 2;
    const GAIN: f32 = 1.9;
    type Input = i8;

    const MICROKERNELS: &[Microkernel] = &[
        Microkernel::integer::<Plain, Plain, 6, 4>().with_paired::<Plain, Paired, 6, 4>(),
        Microkernel::integer::<Plain, Plain, 8, 2>().with_paired::<Plain, Paired, 8, 2>(),
        Microkernel::integer::<Plain, Plain, 8, 1>().with_paired::<Plain, Paired, 8, 1>(),
    ];

    #[inline(never)]
    unsafe fn vectorize<R>(code: impl FnOnce() -> R) -> R {
        code()
    }

    #[inline(always)]
    unsafe fn multiply<const ROWS: usize, const VECTORS: usize>(
        acc: &mut Accumulators<ROWS, VECTORS>,
        rows: [*const i8; ROWS],
        weights: *const i8,
        k: usize,
    ) -> *const i8 {
        // SAFETY: the caller vouches for the pointers.
        unsafe { multiply::<ROWS, VECTORS, false>(acc, rows, weights, k) }
    }
}

/// Widens the sum of two products, which leaves the multiplier as the only limit.
struct Paired;

// SAFETY: it reads `k` values of each row, and their weights.
unsafe impl IntegerGemm<Plain> for Paired {
    const K_BLOCK: usize = 2;
    type Input = i8;

    #[inline(always)]
    unsafe fn multiply<const ROWS: usize, const VECTORS: usize>(
        _: Plain,
        acc: &mut Accumulators<ROWS, VECTORS>,
        rows: [*const i8; ROWS],
        weights: *const i8,
        k: usize,
        _: &mut Prefetch,
    ) -> *const i8 {
        // SAFETY: the caller vouches for the pointers.
        unsafe { multiply::<ROWS, VECTORS, true>(acc, rows, weights, k) }
    }
}

/// Depthwise taps of two or three filter rows, for weights within ±127. The first two rows' products are added in 16 bits.
pub struct ByteTaps<const ROWS: usize>;

// SAFETY: it touches eight channels of `ROWS` rows, in plain NEON.
unsafe impl<const ROWS: usize> Taps<Plain> for ByteTaps<ROWS> {
    const FORMAT: TapFormat = TapFormat { channels: 8, rows: ROWS, weights: TapWeights::PlanarI8 };
    type Pixel = [int8x8_t; ROWS];
    type Weights = [int8x8_t; ROWS];

    integer_accumulators!(Bytes);

    #[inline(always)]
    unsafe fn pixel(_: Plain, rows: [*const i8; 4]) -> Self::Pixel {
        // SAFETY: the caller vouches for the pointers.
        std::array::from_fn(|row| unsafe { vld1_s8(rows[row]) })
    }

    #[inline(always)]
    unsafe fn weights(_: Plain, from: *const u8) -> Self::Weights {
        // SAFETY: the caller vouches for the pointer.
        std::array::from_fn(|row| unsafe { vld1_s8(from.add(8 * row).cast()) })
    }

    #[inline(always)]
    fn add(_: Plain, sum: Self::Accumulator, pixel: Self::Pixel, weights: Self::Weights) -> Self::Accumulator {
        let mut products;
        ordered!("smull {0:v}.8h, {1:v}.8b, {2:v}.8b", lateout products, pixel[0], weights[0]);
        ordered!("smlal {0:v}.8h, {1:v}.8b, {2:v}.8b", inout products, pixel[1], weights[1]);
        let mut sum = add_widened(sum, products);
        for row in 2..ROWS {
            ordered!("smull {0:v}.8h, {1:v}.8b, {2:v}.8b", lateout products, pixel[row], weights[row]);
            sum = add_widened(sum, products);
        }
        sum
    }
}

#[inline(always)]
fn add_widened([mut low, mut high]: [int32x4_t; 2], products: int16x8_t) -> [int32x4_t; 2] {
    ordered!("saddw {0:v}.4s, {0:v}.4s, {1:v}.4h", inout low, products);
    ordered!("saddw2 {0:v}.4s, {0:v}.4s, {1:v}.8h", inout high, products);
    [low, high]
}
