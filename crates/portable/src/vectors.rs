//! The engine's vector operations, in those that SSE2 has.

use bytemuck::cast;
use ulna_core::f16;
use ulna_cpu_engine::{Floats, Requantization, Simd};
use wide::{f32x4, i8x16, i16x8, i32x4, u8x16};

/// Elsewhere, the fast forms of `wide` treat NaN and ties otherwise than the engine needs.
const HAS_SSE: bool = cfg!(target_feature = "sse2");

/// Every processor has these.
#[derive(Clone, Copy)]
pub struct Vectors;

/// Writes methods whose bodies are safe.
macro_rules! operations {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $type),*) -> $result $body
    )*};
}
pub(crate) use operations;

// SAFETY: it needs no instructions, and each load and store is of whole, unaligned vectors.
unsafe impl Floats for Vectors {
    const LANES: usize = 4;
    const HAS_FMA: bool = false;
    type Element = f32;
    type Vector = f32x4;

    unsafe fn assume() -> Self {
        Self
    }

    #[inline(never)]
    fn vectorize<R>(self, code: impl FnOnce() -> R) -> R {
        code()
    }

    operations! {
        fn splat(value: f32) -> f32x4 { f32x4::splat(value) }
        fn add(a: f32x4, b: f32x4) -> f32x4 { a + b }
        fn sub(a: f32x4, b: f32x4) -> f32x4 { a - b }
        fn mul(a: f32x4, b: f32x4) -> f32x4 { a * b }
        fn div(a: f32x4, b: f32x4) -> f32x4 { a / b }
        fn mul_add(a: f32x4, b: f32x4, c: f32x4) -> f32x4 { a * b + c }
        fn min(a: f32x4, b: f32x4) -> f32x4 { if HAS_SSE { a.fast_min(b) } else { a.simd_lt(b).select(a, b) } }
        fn max(a: f32x4, b: f32x4) -> f32x4 { if HAS_SSE { a.fast_max(b) } else { a.simd_gt(b).select(a, b) } }
        fn if_negative(test: f32x4, negative: f32x4, otherwise: f32x4) -> f32x4 {
            test.simd_lt(f32x4::ZERO).select(negative, otherwise)
        }
    }

    ulna_cpu_engine::intrinsics! {
        unsafe fn load(from: *const f32) -> f32x4 { from.cast::<f32x4>().read_unaligned() }
        unsafe fn store(to: *mut f32, value: f32x4) { to.cast::<f32x4>().write_unaligned(value) }
    }
}

// SAFETY: likewise.
unsafe impl Simd for Vectors {
    type I32 = i32x4;

    /// Accumulators are rescaled in float.
    fn encode_scale(scale: f64) -> i32 {
        (scale as f32).to_bits() as i32
    }

    operations! {
        fn abs(a: f32x4) -> f32x4 { a.abs() }
        fn sqrt(a: f32x4) -> f32x4 { a.sqrt() }
        fn shift_into_exponent(a: f32x4) -> f32x4 { cast(cast::<_, i32x4>(a) << 23) }
        fn sum_lanes(a: f32x4) -> f32 { a.reduce_add() }
        fn max_lane(a: f32x4) -> f32 { a.to_array().into_iter().fold(f32::NAN, f32::max) }
        fn sub_i32(a: i32x4, b: i32x4) -> i32x4 { a - b }
        fn bit_fields(a: i32x4, shift: i32, mask: i32) -> i32x4 { (a >> shift) & i32x4::splat(mask) }
        fn to_f32(a: i32x4) -> f32x4 { f32x4::from_i32x4(a) }
        fn round(a: f32x4) -> i32x4 { if HAS_SSE { a.fast_round_int() } else { i32x4::from(a.to_array().map(|a| a.round_ties_even() as i32)) } }
        fn rescale(acc: i32x4, scales: i32x4) -> i32x4 { Simd::round(Self, f32x4::from_i32x4(acc) * cast::<_, f32x4>(scales)) }
        fn shuffle(bytes: [u8; 16], positions: [u8; 16]) -> [u8; 16] { positions.map(|at| bytes[usize::from(at % 16)]) }
    }

    ulna_cpu_engine::intrinsics! {
        unsafe fn load_i32(from: *const i32) -> i32x4 { from.cast::<i32x4>().read_unaligned() }
        unsafe fn store_i32(to: *mut i32, value: i32x4) { to.cast::<i32x4>().write_unaligned(value) }
        unsafe fn store_as_i8(to: *mut i8, value: i32x4) { to.cast::<[i8; 4]>().write(value.to_array().map(|lane| lane as i8)) }
        unsafe fn store_as_i16(to: *mut i16, value: i32x4) {
            to.cast::<[i16; 4]>().write_unaligned(value.to_array().map(|lane| lane as i16))
        }
        unsafe fn load_f16(from: *const f16) -> f32x4 {
            let four: i16x8 = cast([from.cast::<u64>().read_unaligned(), 0]);
            let high_halves: i32x4 = cast(i16x8::ZERO.interleave_low(four));
            // With its fields in the places of an `f32`, a number is too small by the difference of the exponents' biases.
            let fields: i32x4 = (high_halves >> 3) & i32x4::splat(0x8fff_e000u32 as i32);
            let finite: i32x4 = cast(cast::<_, f32x4>(fields) * f32x4::splat((1u128 << 112) as f32));
            let full_exponent = i32x4::splat(0x0f80_0000);
            let is_infinite_or_nan = (fields & full_exponent).simd_eq(full_exponent);
            cast(finite | (is_infinite_or_nan & i32x4::splat(0x7f80_0000)))
        }
        unsafe fn load_i8(from: *const i8) -> i32x4 {
            let four: u8x16 = cast([from.cast::<u32>().read_unaligned(), 0, 0, 0]);
            let twice: i16x8 = cast(four.interleave_low(four));
            cast::<_, i32x4>(twice.interleave_low(twice)) >> 24
        }
    }

    #[inline(always)]
    unsafe fn store_i8x4<const RUN: usize>(
        self,
        to: [*mut i8; 4],
        [a, b, c, d]: [i32x4; 4],
        requantization: Requantization,
    ) {
        let Requantization { zero_point, min, max } = requantization;
        let [zero_point, min, max] = [zero_point, min, max].map(|value| i16x8::splat(value.into()));
        let words =
            |pair: [i32x4; 2]| i16x8::from_i32x8_saturate(cast(pair)).saturating_add(zero_point).max(min).min(max);
        let bytes = i8x16::from_i16x16_saturate(cast([words([a, b]), words([c, d])])).to_array();
        for (run, to) in bytes.chunks_exact(4 * RUN).zip(to) {
            // SAFETY: the caller vouches for the pointers.
            unsafe { to.copy_from_nonoverlapping(run.as_ptr(), 4 * RUN) };
        }
    }

    #[inline(always)]
    fn zip<const SIZE: usize>(self, a: [u8; 16], b: [u8; 16]) -> [[u8; 16]; 2] {
        macro_rules! zip_as {
            ($vector:ty) => {{
                let [a, b]: [$vector; 2] = cast([a, b]);
                cast([a.interleave_low(b), a.interleave_high(b)])
            }};
        }
        match SIZE {
            1 => zip_as!(u8x16),
            2 => zip_as!(i16x8),
            _ => zip_as!(i32x4),
        }
    }

    #[inline(always)]
    fn look_up(self, table: &[u8; 256], input: &[u8], output: &mut [u8]) {
        output.iter_mut().zip(input).for_each(|(result, &byte)| *result = table[usize::from(byte)]);
    }
}
