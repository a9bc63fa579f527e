use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::operands::{broadcast, info, numbers, of_type, one_grid, reals, same_type};
use super::{Infer, Inferred, Operands};
use crate::{DataType, TensorInfo};

/// The range of real numbers to which a layer limits its result: a fused ReLU.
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
        let grid = if tensor.is_quantized() { tensor.grid() } else { crate::Grid::UNIT };
        (grid.quantize(self.min, tensor.data_type()), grid.quantize(self.max, tensor.data_type()))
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
            reals(input)?;
        }
        operands.computed(input.shape(), input)
    }
}

choice! {
    /// The function of an [`ElementwiseUnary`].
    UnaryOperation {
        /// `|x|`; of a complex number, a float.
        1 => Abs,
        /// `eˣ`
        2 => Exp,
        /// `√x`
        3 => Sqrt,
        /// `1 / √x`
        4 => Rsqrt,
        /// `-x`
        5 => Neg,
        /// The opposite of a bool.
        6 => LogicalNot,
        /// `ln x`
        7 => Log,
        /// `sin x`
        8 => Sin,
        /// `cos x`
        9 => Cos,
        /// The next whole number upwards.
        10 => Ceil,
        /// The next whole number downwards.
        11 => Floor,
        /// The nearest whole number; of two, the even one.
        12 => Round,
        /// -1, 0 or 1.
        13 => Sign,
        /// The real part of a complex number.
        14 => Real,
        /// The imaginary part of a complex number.
        15 => Imaginary,
    }
}

impl UnaryOperation {
    /// The function's value at a real number.
    pub fn evaluate(self, x: f32) -> f32 {
        match self {
            Self::Abs => x.abs(),
            Self::Exp => x.exp(),
            Self::Sqrt => x.sqrt(),
            Self::Rsqrt => 1.0 / x.sqrt(),
            Self::Neg => -x,
            Self::LogicalNot => f32::from(x == 0.0),
            Self::Log => x.ln(),
            Self::Sin => x.sin(),
            Self::Cos => x.cos(),
            Self::Ceil => x.ceil(),
            Self::Floor => x.floor(),
            Self::Round => x.round_ties_even(),
            Self::Sign => f32::from(x > 0.0) - f32::from(x < 0.0),
            Self::Real => x,
            Self::Imaginary => 0.0,
        }
    }
}

descriptor! {
    /// Applies a function without parameters to each element.
    ElementwiseUnary {
        /// The function.
        1 => operation: UnaryOperation;
    }
}

impl Infer for ElementwiseUnary {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        use UnaryOperation::*;
        let [input] = operands.exactly()?;
        match (self.operation, input.data_type()) {
            (Abs | Real | Imaginary, DataType::Complex64) => Ok(vec![info(input.shape(), DataType::F32)?]),
            (LogicalNot, _) => of_type("input", input, DataType::Bool).map(|()| vec![input.clone()]),
            (Abs | Neg | Sign, _) => operands.computed(input.shape(), input),
            _ => operands.real(input.shape(), input),
        }
    }
}

choice! {
    /// The function of an [`ElementwiseBinary`].
    BinaryOperation {
        /// `a + b`
        1 => Add,
        /// `a - b`
        2 => Sub,
        /// `a b`
        3 => Mul,
        /// `a / b`; integers round towards zero.
        4 => Div,
        /// The greater.
        5 => Maximum,
        /// The lesser.
        6 => Minimum,
        /// `(a - b)²`
        7 => SqDiff,
        /// `aᵇ`
        8 => Power,
        /// `a / b`, rounded downwards.
        9 => FloorDiv,
        /// The remainder that has the sign of `b`.
        10 => FloorMod,
        /// The angle of the point `(b, a)`.
        11 => Atan2,
    }
}

impl BinaryOperation {
    /// The function's value at real numbers.
    pub fn evaluate(self, a: f32, b: f32) -> f32 {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div => a / b,
            Self::Maximum => {
                if a > b {
                    a
                } else {
                    b
                }
            }
            Self::Minimum => {
                if a < b {
                    a
                } else {
                    b
                }
            }
            Self::SqDiff => (a - b) * (a - b),
            Self::Power => a.powf(b),
            Self::FloorDiv => (f64::from(a) / f64::from(b)).floor() as f32,
            Self::FloorMod => match a % b {
                rest if rest != 0.0 && (rest < 0.0) != (b < 0.0) => rest + b,
                rest => rest,
            },
            Self::Atan2 => a.atan2(b),
        }
    }
}

descriptor! {
    /// Combines two operands of one type, which broadcast from the right. Plain integers wrap round, and dividing
    /// one by zero fails the run.
    ElementwiseBinary {
        /// The function.
        1 => operation: BinaryOperation;
        /// The range of the result.
        2 => clamp: Clamp = Clamp::NONE,
    }
}

impl Infer for ElementwiseBinary {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [a, b] = operands.exactly()?;
        same_type(a, b)?;
        numbers(b)?;
        self.clamp.check()?;
        require!(a.is_quantized() == b.is_quantized(), "only one of {a} and {b} is quantized");
        if self.operation == BinaryOperation::Atan2 {
            reals(a)?;
        }
        operands.computed(broadcast(&a.shape(), &b.shape())?, a)
    }
}

descriptor! {
    /// Operands: input, alpha. Multiplies the input's negative elements by alpha; the two broadcast.
    Prelu {;}
}

impl Infer for Prelu {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input, alpha] = operands.exactly()?;
        reals(alpha)?;
        require!(input.is_quantized() == alpha.is_quantized(), "only one of {input} and {alpha} is quantized");
        operands.real(broadcast(&input.shape(), &alpha.shape())?, input)
    }
}

choice! {
    /// The test of a [`Comparison`].
    ComparisonOperation {
        /// `a == b`
        1 => Equal,
        /// `a != b`
        2 => NotEqual,
        /// `a > b`
        3 => Greater,
        /// `a >= b`
        4 => GreaterOrEqual,
        /// `a < b`
        5 => Less,
        /// `a <= b`
        6 => LessOrEqual,
    }
}

impl ComparisonOperation {
    /// Whether the test holds.
    pub fn evaluate<T: PartialOrd>(self, a: T, b: T) -> bool {
        match self {
            Self::Equal => a == b,
            Self::NotEqual => a != b,
            Self::Greater => a > b,
            Self::GreaterOrEqual => a >= b,
            Self::Less => a < b,
            Self::LessOrEqual => a <= b,
        }
    }
}

descriptor! {
    /// Compares two operands of one type, which broadcast, and gives bools.
    Comparison {
        /// The test.
        1 => operation: ComparisonOperation;
    }
}

impl Infer for Comparison {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [a, b] = operands.exactly()?;
        same_type(a, b)?;
        if a.data_type() != DataType::Bool {
            numbers(a)?;
        }
        Ok(vec![info(broadcast(&a.shape(), &b.shape())?, DataType::Bool)?])
    }
}

choice! {
    /// The function of a [`LogicalBinary`].
    LogicalBinaryOperation {
        /// Both.
        1 => LogicalAnd,
        /// Either.
        2 => LogicalOr,
    }
}

descriptor! {
    /// Combines two bool operands, which broadcast.
    LogicalBinary {
        /// The function.
        1 => operation: LogicalBinaryOperation;
    }
}

impl Infer for LogicalBinary {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [a, b] = operands.exactly()?;
        of_type("input", a, DataType::Bool)?;
        same_type(a, b)?;
        operands.moved(broadcast(&a.shape(), &b.shape())?, a)
    }
}

descriptor! {
    /// Operands: condition, then, else. Takes each element from one of the last two; all three broadcast.
    Select {;}
}

impl Infer for Select {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [condition, then, otherwise] = operands.exactly()?;
        of_type("condition", condition, DataType::Bool)?;
        one_grid(then)?;
        same_type(then, otherwise)?;
        operands.moved(broadcast(&condition.shape(), &broadcast(&then.shape(), &otherwise.shape())?)?, then)
    }
}
