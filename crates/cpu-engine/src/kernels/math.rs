//! Transcendental functions of vectors, good to a few parts in ten million of the result's usual size.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E};

use crate::Simd;

/// Evaluates a polynomial whose coefficients are given from the highest power down.
#[inline(always)]
fn polynomial<S: Simd, const N: usize>(s: S, x: S::F32, coefficients: [f32; N]) -> S::F32 {
    let mut sum = s.splat(coefficients[0]);
    for power in 1..N {
        sum = s.mul_add(sum, x, s.splat(coefficients[power]));
    }
    sum
}

/// For `x` up to 88: the power of two nearest to `exp(x)`, and the relative distance from it to `exp(x)`.
/// Below about -87.7 the power is zero.
#[inline(always)]
fn exp_parts<S: Simd>(s: S, x: S::F32) -> (S::F32, S::F32) {
    // Adding this leaves a whole number in the lowest bits, with the exponent's bias already added.
    const ROUNDER: f32 = 12_582_912.0 + 127.0;
    // ln 2 in two parts, of which the first has so few bits that its multiples are exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    let x = s.max(s.splat(-88.0), x);
    let rounded = s.mul_add(x, s.splat(LOG2_E), s.splat(ROUNDER));
    let whole = s.sub(rounded, s.splat(ROUNDER));
    let rest = s.mul_add(whole, s.splat(-LN_2[1]), s.mul_add(whole, s.splat(-LN_2[0]), x));
    let series = polynomial(s, rest, [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0]);
    (s.shift_into_exponent(rounded), s.mul(series, rest))
}

/// `exp(x)` for `x` up to 88.
#[inline(always)]
pub fn exp<S: Simd>(s: S, x: S::F32) -> S::F32 {
    let (power, rest) = exp_parts(s, x);
    s.mul_add(power, rest, power)
}

/// `numerator / (1 + exp(-x))`
#[inline(always)]
pub fn times_sigmoid<S: Simd>(s: S, numerator: S::F32, x: S::F32) -> S::F32 {
    let (power, rest) = exp_parts(s, s.min(s.splat(88.0), s.sub(s.splat(0.0), x)));
    s.div(numerator, s.mul_add(power, rest, s.add(power, s.splat(1.0))))
}

#[inline(always)]
pub fn tanh<S: Simd>(s: S, x: S::F32) -> S::F32 {
    // By way of exp(2x) - 1, which keeps its precision near zero.
    let (power, rest) = exp_parts(s, s.min(s.splat(40.0), s.add(x, x)));
    let less_one = s.mul_add(power, rest, s.sub(power, s.splat(1.0)));
    s.div(less_one, s.add(less_one, s.splat(2.0)))
}

#[inline(always)]
pub fn gelu<S: Simd>(s: S, x: S::F32) -> S::F32 {
    // Abramowitz and Stegun 7.1.28: erfc(z) is the polynomial to the power of -16, within 3e-7.
    const SERIES: [f32; 7] = [4.30638e-5, 2.765_672e-4, 1.520_143e-4, 9.270_527e-3, 4.228_201e-2, 7.052_308e-2, 1.0];
    let size = s.min(s.splat(12.0), s.abs(x));
    let mut power = polynomial(s, s.mul(size, s.splat(FRAC_1_SQRT_2)), SERIES);
    for _ in 0..4 {
        power = s.mul(power, power);
    }
    s.mul_add(s.div(size, power), s.splat(-0.5), s.max(s.splat(0.0), x))
}

#[inline(always)]
pub fn gelu_tanh<S: Simd>(s: S, x: S::F32) -> S::F32 {
    const SLOPE: f32 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    times_sigmoid(s, x, s.mul(x, s.mul_add(s.mul(x, x), s.splat(0.044_715 * SLOPE), s.splat(SLOPE))))
}

#[inline(always)]
pub fn hard_swish<S: Simd>(s: S, x: S::F32) -> S::F32 {
    s.mul(x, s.clamp(s.mul_add(x, s.splat(1.0 / 6.0), s.splat(0.5)), 0.0, 1.0))
}

#[inline(always)]
pub fn leaky<S: Simd>(s: S, x: S::F32, slope: S::F32) -> S::F32 {
    s.if_negative(x, s.mul(x, slope), x)
}
