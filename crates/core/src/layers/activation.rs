use super::float_math::FloatMath;
use super::operands::float_or_quantized;
use super::{Infer, Inferred, Operands};
use crate::{QuantParams, TensorInfo};

/// The range to which a layer limits its result, in dequantized values: a fused ReLU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Clamp {
    /// The least value.
    pub min: f32,
    /// The greatest value.
    pub max: f32,
}

impl Clamp {
    /// No limit.
    pub const NONE: Self = Self { min: f32::NEG_INFINITY, max: f32::INFINITY };
    /// ReLU.
    pub const RELU: Self = Self { min: 0.0, max: f32::INFINITY };
    /// ReLU6.
    pub const RELU6: Self = Self { min: 0.0, max: 6.0 };

    /// The nearest value within the range. NaN stays NaN.
    #[inline]
    pub fn apply(self, value: f32) -> f32 {
        self.at(value)
    }

    /// The same in `f64`.
    pub fn apply_f64(self, value: f64) -> f64 {
        self.at(value)
    }

    #[inline]
    fn at<T: FloatMath>(self, value: T) -> T {
        let (min, max) = (T::of(self.min), T::of(self.max));
        if value < min {
            min
        } else if value > max {
            max
        } else {
            value
        }
    }

    /// The clamp that has the effect of this one and then `next`.
    #[must_use]
    pub fn then(self, next: Self) -> Self {
        Self { min: next.apply(self.min), max: next.apply(self.max) }
    }

    /// The range in the stored integers of a tensor.
    pub fn stored(self, tensor: &TensorInfo) -> (i64, i64) {
        let params = if tensor.is_quantized() { tensor.quant_params() } else { QuantParams::UNIT };
        (params.quantize(self.min, tensor.data_type()), params.quantize(self.max, tensor.data_type()))
    }

    pub(crate) fn check(self) -> Result<(), String> {
        require!(self.min <= self.max, "the range from {} to {} is empty", self.min, self.max);
        Ok(())
    }
}

choice! {
    /// The function of an [`Activation`], which may use the descriptor's `a` and `b`.
    ActivationFunction {
        /// `1 / (1 + exp(-x))`
        1 => Sigmoid,
        /// `a tanh(b x)`
        2 => TanH,
        /// `a x + b`
        3 => Linear,
        /// `max(x, 0)`
        4 => ReLu,
        /// `min(max(x, b), a)`
        5 => BoundedReLu,
        /// `ln(1 + exp(x))`
        6 => SoftReLu,
        /// `x` if it is positive, else `a x`
        7 => LeakyReLu,
        /// `|x|`
        8 => Abs,
        /// `√x`
        9 => Sqrt,
        /// `x²`
        10 => Square,
        /// `x` if it is positive, else `a (exp(x) - 1)`
        11 => Elu,
        /// `x min(max(x + 3, 0), 6) / 6`
        12 => HardSwish,
        /// `x Φ(x)`, with the normal distribution's `Φ`
        13 => Gelu,
        /// The usual approximation of `Gelu` by `tanh`
        14 => GeluTanH,
    }
}

descriptor! {
    /// Applies a function to each element.
    Activation {
        /// The function.
        1 => function: ActivationFunction;
        /// Its first parameter.
        2 => a: f32 = 1.0,
        /// Its second parameter: 1 for `TanH`, else 0.
        3 => b: f32 = if function == ActivationFunction::TanH { 1.0 } else { 0.0 },
    }
}

impl Activation {
    /// `max(x, 0)`
    pub fn relu() -> Self {
        Self::new(ActivationFunction::ReLu)
    }

    /// `min(max(x, min), max)`
    pub fn bounded_relu(min: f32, max: f32) -> Self {
        Self::new(ActivationFunction::BoundedReLu).a(max).b(min)
    }

    /// The range, if all that the function does is to clamp.
    pub fn as_clamp(&self) -> Option<Clamp> {
        match self.function {
            ActivationFunction::ReLu => Some(Clamp::RELU),
            ActivationFunction::BoundedReLu => Some(Clamp { min: self.b, max: self.a }),
            _ => None,
        }
    }

    /// The function's value.
    pub fn evaluate(&self, x: f32) -> f32 {
        self.at(x)
    }

    /// The same in `f64`.
    pub fn evaluate_f64(&self, x: f64) -> f64 {
        self.at(x)
    }

    fn at<T: FloatMath>(&self, x: T) -> T {
        use ActivationFunction::*;
        let (a, b) = (T::of(self.a), T::of(self.b));
        match self.function {
            Sigmoid => (T::one() + (-x).exp()).recip(),
            TanH => a * (b * x).tanh(),
            Linear => a * x + b,
            ReLu => Clamp::RELU.at(x),
            BoundedReLu => Clamp { min: self.b, max: self.a }.at(x),
            SoftReLu => x.max(T::zero()) + (-x.abs()).exp().ln_1p(),
            LeakyReLu | Elu if x > T::zero() => x,
            LeakyReLu => a * x,
            Elu => a * x.exp_m1(),
            Abs => x.abs(),
            Sqrt => x.sqrt(),
            Square => x * x,
            HardSwish => x * Clamp::RELU6.at(x + T::of(3)) / T::of(6),
            Gelu => T::of(0.5) * x * (-x * T::FRAC_1_SQRT_2()).erfc(),
            GeluTanH => {
                let cubic = x + T::of(0.044715) * x * x * x;
                T::of(0.5) * x * (T::one() + (T::FRAC_2_SQRT_PI() * T::FRAC_1_SQRT_2() * cubic).tanh())
            }
        }
    }
}

impl Infer for Activation {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input] = operands.exactly()?;
        self.as_clamp().map_or(Ok(()), Clamp::check)?;
        if self.as_clamp().is_none() && !matches!(self.function, ActivationFunction::Abs | ActivationFunction::Square) {
            float_or_quantized(input)?;
        }
        operands.computed(input.dims(), input)
    }
}
