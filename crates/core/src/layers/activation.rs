use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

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
    pub fn apply(self, value: f32) -> f32 {
        if value < self.min {
            self.min
        } else if value > self.max {
            self.max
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
        use ActivationFunction::*;
        let (a, b) = (self.a, self.b);
        match self.function {
            Sigmoid => 1.0 / (1.0 + (-x).exp()),
            TanH => a * (b * x).tanh(),
            Linear => a * x + b,
            ReLu => Clamp::RELU.apply(x),
            BoundedReLu => Clamp { min: b, max: a }.apply(x),
            SoftReLu => x.max(0.0) + (-x.abs()).exp().ln_1p(),
            LeakyReLu | Elu if x > 0.0 => x,
            LeakyReLu => a * x,
            Elu => a * x.exp_m1(),
            Abs => x.abs(),
            Sqrt => x.sqrt(),
            Square => x * x,
            HardSwish => x * Clamp::RELU6.apply(x + 3.0) / 6.0,
            Gelu => 0.5 * x * libm::erfcf(-x * FRAC_1_SQRT_2),
            GeluTanH => 0.5 * x * (1.0 + (FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + 0.044715 * x * x * x)).tanh()),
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
        operands.computed(input.shape(), input)
    }
}
