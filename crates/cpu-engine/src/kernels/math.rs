//! Transcendental functions of vectors, good to a few parts in ten million of the result's usual size.

use std::f32::consts::{FRAC_1_PI, FRAC_1_SQRT_2, FRAC_2_SQRT_PI, FRAC_PI_2, FRAC_PI_4, LN_2, LOG2_E, PI, SQRT_2};

use crate::{Floats, Simd};

/// Adding this leaves the nearest whole number in the lowest bits.
pub const ROUNDER: f32 = 12_582_912.0;

/// Evaluates a polynomial whose coefficients are given from the highest power down.
#[inline(always)]
fn polynomial<S: Simd, const N: usize>(s: S, x: S::Vector, coefficients: [f32; N]) -> S::Vector {
    let mut sum = s.splat(coefficients[0]);
    for power in 1..N {
        sum = s.mul_add(sum, x, s.splat(coefficients[power]));
    }
    sum
}

/// For `x` up to 88: the power of two nearest to `exp(x)`, and the relative distance from it to `exp(x)`.
/// Below about -87.7 the power is zero.
#[inline(always)]
fn exp_parts<S: Simd>(s: S, x: S::Vector) -> (S::Vector, S::Vector) {
    // This also adds the exponent's bias.
    const BIASED: f32 = ROUNDER + 127.0;
    // From the square on, the polynomial with the least relative error within ±ln(2) / 2: 1.1e-7.
    const TERMS: [f32; 4] = [0.499_992_28, 0.166_671_16, 0.041_890_55, 0.008_312_478];
    let x = s.max(s.splat(-88.0), x);
    let rounded = s.mul_add(x, s.splat(LOG2_E), s.splat(BIASED));
    let exponent = s.sub(rounded, s.splat(BIASED));
    let rest = if S::HAS_FMA {
        s.mul_add(exponent, s.splat(-LN_2), x)
    } else {
        // The first product is exact.
        const SHORT: f32 = 355.0 / 512.0;
        const REST: f32 = (SHORT as f64 - std::f64::consts::LN_2) as f32;
        s.mul_add(exponent, s.splat(REST), s.mul_add(exponent, s.splat(-SHORT), x))
    };
    // The terms go in pairs, since these loops wait for results more than for the multipliers.
    let square = s.mul(rest, rest);
    let low = s.mul_add(rest, s.splat(TERMS[1]), s.splat(TERMS[0]));
    let high = s.mul_add(rest, s.splat(TERMS[3]), s.splat(TERMS[2]));
    (s.shift_into_exponent(rounded), s.mul_add(s.mul_add(high, square, low), square, rest))
}

/// `exp(x)` for `x` up to 88.
#[inline(always)]
pub fn exp<S: Simd>(s: S, x: S::Vector) -> S::Vector {
    let (power, rest) = exp_parts(s, x);
    s.mul_add(power, rest, power)
}

/// The square of the root overflows and underflows where it should.
#[inline(always)]
pub fn exp_of_any<S: Simd>(s: S, x: S::Vector) -> S::Vector {
    let root = exp(s, s.min(s.splat(88.0), s.mul(x, s.splat(0.5))));
    s.mul(root, root)
}

/// `exp(x) - 1` for `x` up to 88, which keeps its precision near zero.
#[inline(always)]
fn exp_less_one<S: Simd>(s: S, x: S::Vector) -> S::Vector {
    let (power, rest) = exp_parts(s, x);
    s.mul_add(power, rest, s.sub(power, s.splat(1.0)))
}

/// The same for any `x`, from its value at `x / 2`.
#[inline(always)]
pub fn exp_less_one_of_any<S: Simd>(s: S, x: S::Vector) -> S::Vector {
    let of_half = exp_less_one(s, s.min(s.splat(88.0), s.mul(x, s.splat(0.5))));
    s.mul(of_half, s.add(of_half, s.splat(2.0)))
}

/// `numerator / (1 + exp(-x))`
#[inline(always)]
pub fn times_sigmoid<S: Simd>(s: S, numerator: S::Vector, x: S::Vector) -> S::Vector {
    let (power, rest) = exp_parts(s, s.min(s.splat(88.0), s.sub(s.splat(0.0), x)));
    s.div(numerator, s.mul_add(power, rest, s.add(power, s.splat(1.0))))
}

#[inline(always)]
pub fn tanh<S: Simd>(s: S, x: S::Vector) -> S::Vector {
    // In the square, the quotient with the least relative error from `tanh(x) / x` up to 9: 2.2e-8. Beyond, tanh is 1.
    const NUMERATOR: [f32; 5] = [1.341_982_8e-8, 2.066_126_8e-5, 3.498_996_4e-3, 0.133_839_8, 1.0];
    const DENOMINATOR: [f32; 5] = [7.804_732e-7, 3.291_038_7e-4, 2.589_020_7e-2, 0.467_173, 1.0];
    let square = s.min(s.splat(81.0), s.mul(x, x));
    let quotient = s.div(s.mul(x, polynomial(s, square, NUMERATOR)), polynomial(s, square, DENOMINATOR));
    s.clamp(quotient, -1.0, 1.0)
}

/// `1 / erfc(z)` for `z` from 0 to about 9. Abramowitz and Stegun 7.1.28 puts `erfc` within 3e-7.
#[inline(always)]
fn inverse_of_erfc<S: Simd>(s: S, z: S::Vector) -> S::Vector {
    const SERIES: [f32; 7] = [4.30638e-5, 2.765_672e-4, 1.520_143e-4, 9.270_527e-3, 4.228_201e-2, 7.052_308e-2, 1.0];
    let mut power = polynomial(s, z, SERIES);
    for _ in 0..4 {
        power = s.mul(power, power);
    }
    power
}

#[inline(always)]
pub fn erf<S: Simd>(s: S, x: S::Vector) -> S::Vector {
    let (one, rest) = (s.splat(1.0), inverse_of_erfc(s, s.min(s.splat(8.0), s.abs(x))));
    let rest = s.div(one, rest);
    s.if_negative(x, s.sub(rest, one), s.sub(one, rest))
}

#[inline(always)]
pub fn gelu<S: Simd>(s: S, x: S::Vector) -> S::Vector {
    let size = s.min(s.splat(12.0), s.abs(x));
    let power = inverse_of_erfc(s, s.mul(size, s.splat(FRAC_1_SQRT_2)));
    s.mul_add(s.div(size, power), s.splat(-0.5), s.max(s.splat(0.0), x))
}

#[inline(always)]
pub fn gelu_tanh<S: Simd>(s: S, x: S::Vector) -> S::Vector {
    const SLOPE: f32 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    times_sigmoid(s, x, s.mul(x, s.mul_add(s.mul(x, x), s.splat(0.044_715 * SLOPE), s.splat(SLOPE))))
}

#[inline(always)]
pub fn hard_swish<S: Floats>(s: S, x: S::Vector) -> S::Vector {
    s.mul(x, s.clamp(s.mul_add(x, s.splat(1.0 / 6.0), s.splat(0.5)), 0.0, 1.0))
}

#[inline(always)]
pub fn leaky<S: Floats>(s: S, x: S::Vector, slope: S::Vector) -> S::Vector {
    s.if_negative(x, s.mul(x, slope), x)
}

/// `a (exp(x) - 1)` where `x` is negative.
#[inline(always)]
pub fn elu<S: Simd>(s: S, x: S::Vector, a: S::Vector) -> S::Vector {
    s.if_negative(x, s.mul(a, exp_less_one(s, s.min(s.splat(0.0), x))), x)
}

// The functions from here on take one number. They have no branches, so the compiler vectorizes a loop over them.

/// `terms[0] x + terms[1] x³ + ...`
#[inline(always)]
fn odd_series<S: Simd, const N: usize>(s: S, x: f32, terms: [f32; N]) -> f32 {
    let mut sum = terms[N - 1];
    for power in (0..N - 1).rev() {
        sum = s.scalar_mul_add(sum, x * x, terms[power]);
    }
    sum * x
}

#[inline(always)]
pub fn ln<S: Simd>(s: S, x: f32) -> f32 {
    const FRACTION_BITS: u32 = f32::MANTISSA_DIGITS - 1;
    let denormal = x < f32::MIN_POSITIVE;
    let bits = if denormal { x * (1 << FRACTION_BITS) as f32 } else { x }.to_bits() as i32;
    // The power of two that leaves a factor between √½ and √2.
    let exponent = bits.wrapping_sub(FRAC_1_SQRT_2.to_bits() as i32) >> FRACTION_BITS;
    let factor = f32::from_bits(bits.wrapping_sub(exponent << FRACTION_BITS) as u32);
    let of_factor = odd_series(s, (factor - 1.0) / (factor + 1.0), [2.0, 2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0]);
    let log = s.scalar_mul_add((exponent - if denormal { FRACTION_BITS as i32 } else { 0 }) as f32, LN_2, of_factor);
    let log = if x == f32::INFINITY { x } else { log };
    let outside = if x == 0.0 { f32::NEG_INFINITY } else { f32::NAN };
    if x > 0.0 { log } else { outside }
}

/// `ln(1 + x)`, with a correction for what the sum loses.
#[inline(always)]
pub fn ln_1p<S: Simd>(s: S, x: f32) -> f32 {
    let sum = 1.0 + x;
    let correction = (x - (sum - 1.0)) / sum;
    ln(s, sum) + if correction.is_nan() { 0.0 } else { correction }
}

/// The angle of the point `(x, y)`.
#[inline(always)]
pub fn atan2<S: Simd>(s: S, y: f32, x: f32) -> f32 {
    const TERMS: [f32; 8] = [1.0, -1.0 / 3.0, 1.0 / 5.0, -1.0 / 7.0, 1.0 / 9.0, -1.0 / 11.0, 1.0 / 13.0, -1.0 / 15.0];
    const TAN_OF_EIGHTH_PI: f32 = SQRT_2 - 1.0;
    let is_steep = y.abs() > x.abs();
    let (short, long) = if is_steep { (x.abs(), y.abs()) } else { (y.abs(), x.abs()) };
    // Two zeros and two infinities have no quotient.
    let slope = if short == long { f32::from(long > 0.0) } else { short / long };
    // The series converges fast enough up to π/8. Greater angles are measured from π/4.
    let is_far = slope > TAN_OF_EIGHTH_PI;
    let near = if is_far { (slope - 1.0) / (slope + 1.0) } else { slope };
    let angle = odd_series(s, near, TERMS) + if is_far { FRAC_PI_4 } else { 0.0 };
    let angle = if is_steep { FRAC_PI_2 - angle } else { angle };
    if x.is_sign_negative() { PI - angle } else { angle }.copysign(y)
}

/// The greatest angle that [`sin`] takes.
pub const GREATEST_ANGLE: f32 = 1e5;

/// `sin(x + π half_turns)`, where `half_turns` is 0 or ½.
#[inline(always)]
pub fn sin<S: Simd>(s: S, x: f32, half_turns: f32) -> f32 {
    const REST_OF_PI: f32 = (std::f64::consts::PI - PI as f64) as f32;
    const TERMS: [f32; 6] = [1.0, -1.0 / 6.0, 1.0 / 120.0, -1.0 / 5040.0, 1.0 / 362_880.0, -1.0 / 39_916_800.0];
    let rounded = s.scalar_mul_add(x, FRAC_1_PI, half_turns) + ROUNDER;
    let turned = rounded - ROUNDER - half_turns;
    let rest = if S::HAS_FMA {
        turned.mul_add(-REST_OF_PI, turned.mul_add(-PI, x))
    } else {
        (f64::from(x) - f64::from(turned) * std::f64::consts::PI) as f32
    };
    // Each half turn changes the sign.
    f32::from_bits(odd_series(s, rest, TERMS).to_bits() ^ rounded.to_bits() << 31)
}
