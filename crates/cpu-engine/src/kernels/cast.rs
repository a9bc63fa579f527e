//! Casts between the types of 32 and 64 bits and bools. Others go through these.

use bytemuck::cast_slice_mut;

use super::elementwise::each;
use crate::element::{ElementType, Elements};

/// Rounds a float towards zero and saturates, as `as` does. On x86-64, the compiler does not vectorize that.
macro_rules! truncated {
    ($value:expr, $integer:ty) => {{
        let (value, limit): (f32, _) = ($value, -(<$integer>::MIN as f32));
        if cfg!(target_arch = "x86_64") {
            let within = if value.abs() < limit { value } else { 0.0 };
            // SAFETY: it is finite and fits.
            let whole: $integer = unsafe { within.to_int_unchecked() };
            let whole = if value >= limit { <$integer>::MAX } else { whole };
            if value <= -limit { <$integer>::MIN } else { whole }
        } else {
            value as $integer
        }
    }};
}

/// `U8` stands for bools.
#[inline(always)]
pub fn cast(input: Elements<'_>, to: ElementType, output: &mut [u8]) {
    use ElementType::{F32, I32, I64, U8};
    match (input.element_type(), to) {
        (F32, I32) => each(input.values(), cast_slice_mut(output), |value| truncated!(value, i32)),
        (F32, I64) => truncate_to_i64(input.values(), cast_slice_mut(output)),
        (F32, U8) => each(input.values(), output, |value: f32| u8::from(value != 0.0)),
        (I32, F32) => each(input.values(), cast_slice_mut(output), |value: i32| value as f32),
        (I32, I64) => each(input.values(), cast_slice_mut(output), |value: i32| i64::from(value)),
        (I64, F32) => each(input.values(), cast_slice_mut(output), |value: i64| value as f32),
        (I64, I32) => each(input.values(), cast_slice_mut(output), |value: i64| value as i32),
        (U8, F32) => each(input.values(), cast_slice_mut(output), |flag: u8| f32::from(flag.min(1))),
        (U8, I32) => each(input.values(), cast_slice_mut(output), |flag: u8| i32::from(flag.min(1))),
        (from, to) => unreachable!("there is no loop from {from} to {to}"),
    }
}

/// Before AVX-512, x86-64 converts vectors only to 32 bits. Those hold most numbers that are cast, such as indices.
#[inline(always)]
fn truncate_to_i64(input: &[f32], output: &mut [i64]) {
    const PIECE: usize = 256;
    for (input, output) in input.chunks(PIECE).zip(output.chunks_mut(PIECE)) {
        let mut all_fit = cfg!(target_arch = "x86_64");
        for value in input {
            all_fit &= value.abs() < -(i32::MIN as f32);
        }
        if all_fit {
            // SAFETY: each is finite and fits.
            each(input, output, |value: f32| i64::from(unsafe { value.to_int_unchecked::<i32>() }));
        } else {
            each(input, output, |value| truncated!(value, i64));
        }
    }
}
