//! The integer arithmetic of quantized inference. Where it rounds is part of the answer.
//!
//! All numbers are held in `i64`. `Qm` names a fixed-point format with `m` integer bits beside the sign.

/// `value / 2^shift`, with halves rounded away from zero.
#[inline]
pub fn shift_right(value: i64, shift: i32) -> i64 {
    let shift = shift.min(62);
    value.signum() * ((value.abs() + (1 << shift >> 1)) >> shift)
}

/// `value / divisor` for a positive divisor, with halves rounded away from zero.
#[inline]
pub fn divide(value: i64, divisor: i64) -> i64 {
    value.saturating_add(value.signum() * (divisor / 2)) / divisor
}

/// A real factor as a 31-bit fraction and a power of two.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Multiplier {
    /// The significand, with 31 bits after the point.
    pub fraction: i64,
    /// The power of two.
    pub exponent: i32,
}

impl Multiplier {
    /// The nearest one to a number.
    pub fn new(real: f64) -> Self {
        let real = real.clamp(-2f64.powi(62), 2f64.powi(62));
        let exponent = (real.to_bits() >> 52 & 0x7ff) as i32 - 1022;
        if exponent < -31 || real.is_nan() {
            return Self { fraction: 0, exponent: 0 };
        }
        let fraction = (real * 2f64.powi(31 - exponent)).round() as i64;
        if fraction == 1 << 31 {
            Self { fraction: 1 << 30, exponent: exponent + 1 }
        } else {
            Self { fraction, exponent }
        }
    }

    /// The factor times `2^shift`.
    #[inline]
    pub fn shifted(self, shift: i32) -> Self {
        Self { exponent: self.exponent + shift, ..self }
    }

    /// The product with a 32-bit value, rounded twice: after the fraction and after the power of two.
    #[inline]
    pub fn apply(self, value: i64) -> i64 {
        let raised = Word32::shift_left(value, self.exponent.max(0));
        shift_right(Word32::multiply(raised, self.fraction), (-self.exponent).max(0))
    }

    /// [`Self::apply`] for a value of any size. It is the same wherever that does not saturate.
    pub fn apply_unbounded(self, value: i64) -> i64 {
        let product = (i128::from(value) * i128::from(self.fraction)).saturating_mul(1 << self.exponent.max(0));
        let high = (product.saturating_add(1 << 30) >> 31).clamp(-1 << 62, 1 << 62);
        shift_right(high as i64, (-self.exponent).max(0))
    }

    /// The fraction in 15 bits.
    #[inline]
    pub fn short_fraction(self) -> i64 {
        ((self.fraction + (1 << 15)) >> 16).min(Word16::ONE)
    }

    /// The product with a 48-bit value, from the short fraction and rounded once.
    #[inline]
    pub fn apply_wide(self, value: i64) -> i64 {
        let product = value.saturating_mul(self.short_fraction());
        match 15 - self.exponent {
            shift @ 1.. => product.saturating_add(1 << (shift - 1)) >> shift,
            shift => product.saturating_mul(1 << -shift),
        }
    }

    /// `1 / √value`, by five Newton iterations in Q3.
    pub fn inverse_root(value: i64) -> Self {
        if value <= 1 {
            return Self { fraction: Word32::ONE, exponent: 0 };
        }
        // A power of four brings the value between 2^27 and 2^29.
        let pairs = (28 - value.ilog2() as i32).div_euclid(2);
        let normal = if pairs < 0 { value >> (-2 * pairs) } else { value << (2 * pairs) };
        let (half, multiply) = (shift_right(normal >> 1, 1), Word32::multiply);
        let root = (0..5).fold(1 << 28, |x, _| {
            let cube = Word32::shift_left(multiply(multiply(x, x), x), 6);
            Word32::shift_left(multiply(3 << 27, x) - multiply(half, cube), 3)
        });
        let fraction = multiply(root, Word32::constant(std::f64::consts::FRAC_1_SQRT_2));
        let exponent = pairs - 11;
        Self { fraction: fraction << exponent.max(0), exponent: exponent.min(0) }
    }

    /// `1 / value` for a positive value.
    pub fn reciprocal(value: i64) -> Self {
        let value = value.clamp(1, Word32::ONE);
        let magnitude = value.ilog2() as i32;
        Self { fraction: Word32::over_one_plus((value << (31 - magnitude)) - (1 << 31)), exponent: -magnitude }
    }
}

/// Saturating fixed-point arithmetic in a word of so many bits.
pub struct Word<const BITS: i32>;
/// Fixed-point arithmetic in 16 bits.
pub type Word16 = Word<16>;
/// The same in 32 bits.
pub type Word32 = Word<32>;

impl<const BITS: i32> Word<BITS> {
    /// The greatest word, which stands in for 1 in Q0.
    pub const ONE: i64 = (1 << (BITS - 1)) - 1;
    const ONE_IN_Q2: i64 = 1 << (BITS - 3);

    /// The nearest value that fits.
    pub fn saturate(value: i64) -> i64 {
        value.clamp(-Self::ONE - 1, Self::ONE)
    }

    /// A shift that saturates.
    pub fn shift_left(value: i64, shift: i32) -> i64 {
        Self::saturate(Self::saturate(value) << shift.min(BITS - 1))
    }

    /// The upper half of the doubled product, with halves rounded upwards. The formats' integer bits add up.
    pub fn multiply(a: i64, b: i64) -> i64 {
        Self::saturate((a * b + (1 << (BITS - 2))) >> (BITS - 1))
    }

    /// A real number in Q0.
    fn constant(real: f64) -> i64 {
        shift_right((real * 2f64.powi(31)).round() as i64, 32 - BITS)
    }

    /// `exp(x)` in Q0, for `x <= 0`.
    pub fn exp(x: i64, integer_bits: i32) -> i64 {
        /// `exp(-1/4)`, `exp(-1/2)` and so on to `exp(-16)`, in 31 bits.
        const FACTORS: [i64; 7] = [1672461947, 1302514674, 790015084, 290630308, 39332535, 720401, 242];
        let quarter = 1 << (BITS - 3 - integer_bits);
        if x == 0 || x < -128 * quarter {
            return if x == 0 { Self::ONE } else { 0 };
        }
        // Taylor's series round -1/8 covers the last quarter; each bit of the whole quarters brings a factor.
        let rest = (x & (quarter - 1)) - quarter;
        let t = Self::shift_left(rest, integer_bits) + (1 << (BITS - 4));
        let square = Self::multiply(t, t);
        let higher = shift_right(Self::multiply(square, square), 2) + Self::multiply(square, t);
        let series = t + shift_right(Self::multiply(higher, Self::constant(1.0 / 3.0)) + square, 1);
        let centre = Self::constant(0.882_496_902_584_595_5);
        let quarters = (rest - x) / quarter;
        let factors = FACTORS.iter().enumerate().filter(|(bit, _)| quarters >> bit & 1 == 1);
        factors.fold(Self::saturate(centre + Self::multiply(centre, series)), |product, (_, &factor)| {
            Self::multiply(product, shift_right(factor, 32 - BITS))
        })
    }

    /// `2 / (1 + x)` in Q2 for `x` in Q0, by three Newton iterations.
    fn twice_over_one_plus(x: i64) -> i64 {
        let half = shift_right(x + Self::ONE, 1);
        let guess = Self::constant(12.0 / 17.0) + Self::multiply(half, Self::constant(-8.0 / 17.0));
        (0..3).fold(guess, |y, _| y + Self::shift_left(Self::multiply(y, Self::ONE_IN_Q2 - Self::multiply(half, y)), 2))
    }

    /// `1 / (1 + x)`, both in Q0.
    fn over_one_plus(x: i64) -> i64 {
        Self::shift_left(Self::twice_over_one_plus(x), 1)
    }

    /// The logistic function, in Q0.
    pub fn sigmoid(x: i64, integer_bits: i32) -> i64 {
        let upper = Self::over_one_plus(Self::exp(-x.abs(), integer_bits));
        match x {
            0 => 1 << (BITS - 2),
            1.. => upper,
            _ => Self::ONE - upper,
        }
    }

    /// The hyperbolic tangent, in Q0.
    pub fn tanh(x: i64, integer_bits: i32) -> i64 {
        let twice = Self::twice_over_one_plus(Self::exp(-x.abs(), integer_bits + 1));
        x.signum() * Self::shift_left(twice - Self::ONE_IN_Q2, 2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn real(multiplier: Multiplier) -> f64 {
        multiplier.fraction as f64 * 2f64.powi(multiplier.exponent - 31)
    }

    #[test]
    fn a_multiplier_rounds_twice() {
        // 5 / 4 would round to 1, but 5 / 2 rounds to 3 and 3 / 2 to 2.
        assert_eq!([5, -5, -6].map(|value| Multiplier::new(0.25).apply(value)), [2, -1, -2]);
        assert_eq!(Multiplier::new(0.25).apply_wide(5), 1);
    }

    #[test]
    fn extreme_multipliers_saturate() {
        assert!(Multiplier::new(f64::INFINITY).apply(7) > 1 << 29);
        assert!(Multiplier::new(1e30).apply_wide(-7) < -(1 << 32));
        assert_eq!([1e-30, 0.0, f64::NAN].map(|real| Multiplier::new(real).apply(1 << 30)), [0; 3]);
    }

    #[test]
    fn roots_and_reciprocals_are_close() {
        for value in [2, 3, 100, 65_535, 1 << 28, (1 << 31) - 1] {
            assert!((real(Multiplier::inverse_root(value)) * (value as f64).sqrt() - 1.0).abs() < 1e-4, "{value}");
            assert!((real(Multiplier::reciprocal(value)) * value as f64 - 1.0).abs() < 1e-8, "{value}");
        }
    }

    #[test]
    fn squashing_functions_are_close_over_all_of_q3() {
        for x in -32768..32768 {
            let exact = x as f64 / 4096.0;
            assert!((Word16::tanh(x, 3) as f64 - 32768.0 * exact.tanh()).abs() < 16.0, "{x}");
            assert!((Word16::sigmoid(x, 3) as f64 - 32768.0 / (1.0 + (-exact).exp())).abs() < 8.0, "{x}");
        }
    }
}
