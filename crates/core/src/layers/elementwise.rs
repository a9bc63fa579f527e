use super::float_math::FloatMath;
use super::operands::{float_or_quantized, info, numbers, of_type, per_tensor, same_type};
use super::{Clamp, Infer, Inferred, Operands};
use crate::DataType;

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
        /// -1, 0 or 1. NaN stays NaN.
        13 => Sign,
        /// The real part of a complex number.
        14 => Real,
        /// The imaginary part of a complex number.
        15 => Imaginary,
        /// The error function.
        16 => Erf,
        /// `tan x`
        17 => Tan,
        /// `arcsin x`
        18 => Asin,
        /// `arccos x`
        19 => Acos,
        /// `sinh x`
        20 => Sinh,
        /// `cosh x`
        21 => Cosh,
        /// `arsinh x`
        22 => Asinh,
        /// `arcosh x`
        23 => Acosh,
        /// `artanh x`
        24 => Atanh,
        /// `ln(1 + x)`, which is precise near zero.
        25 => Log1p,
        /// `eˣ - 1`, which is precise near zero.
        26 => Expm1,
    }
}

impl UnaryOperation {
    /// The function's value at a real number.
    pub fn evaluate(self, x: f32) -> f32 {
        self.at(x)
    }

    /// The same in `f64`.
    pub fn evaluate_f64(self, x: f64) -> f64 {
        self.at(x)
    }

    fn at<T: FloatMath>(self, x: T) -> T {
        match self {
            Self::Abs => x.abs(),
            Self::Exp => x.exp(),
            Self::Sqrt => x.sqrt(),
            Self::Rsqrt => x.sqrt().recip(),
            Self::Neg => -x,
            Self::LogicalNot => T::of(x.is_zero()),
            Self::Log => x.ln(),
            Self::Sin => x.sin(),
            Self::Cos => x.cos(),
            Self::Ceil => x.ceil(),
            Self::Floor => x.floor(),
            Self::Round => x.round_to_even(),
            Self::Sign if x.is_zero() => T::zero(),
            Self::Sign => x.signum(),
            Self::Real => x,
            Self::Imaginary => T::zero(),
            Self::Erf => x.erf(),
            Self::Tan => x.tan(),
            Self::Asin => x.asin(),
            Self::Acos => x.acos(),
            Self::Sinh => x.sinh(),
            Self::Cosh => x.cosh(),
            Self::Asinh => x.arsinh(),
            Self::Acosh => x.arcosh(),
            Self::Atanh => x.artanh(),
            Self::Log1p => x.ln_1p(),
            Self::Expm1 => x.exp_m1(),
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
            (Abs | Real | Imaginary, DataType::Complex64) => Ok(vec![info(input.dims(), DataType::F32)?]),
            (LogicalNot, _) => {
                of_type("input", input, DataType::Bool)?;
                Ok(vec![input.clone()])
            }
            (Abs | Neg | Sign, _) => operands.computed(input.dims(), input),
            _ => operands.float_or_quantized(input.dims(), input),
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
        /// `a & b`, of plain integers.
        12 => BitwiseAnd,
        /// `a ^ b`, of plain integers.
        13 => BitwiseXor,
        /// `a << b`, of plain integers. A negative `b` counts as 0, and bits that leave the type are lost.
        14 => LeftShift,
        /// `a >> b`, of plain integers, which keeps the sign. `b` is clamped to 0 up to the type's bits less one.
        15 => RightShift,
        /// `a | b`, of plain integers.
        16 => BitwiseOr,
        /// The remainder that has the sign of `a`.
        17 => TruncatedMod,
    }
}

impl BinaryOperation {
    /// The function's value at real numbers; NaN for those that take only integers.
    pub fn evaluate(self, a: f32, b: f32) -> f32 {
        self.at(a, b)
    }

    /// The same in `f64`.
    pub fn evaluate_f64(self, a: f64, b: f64) -> f64 {
        self.at(a, b)
    }

    fn at<T: FloatMath>(self, a: T, b: T) -> T {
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
            Self::FloorDiv => T::of((a.into() / b.into()).floor()),
            Self::FloorMod => match a % b {
                rest if !rest.is_zero() && (rest < T::zero()) != (b < T::zero()) => rest + b,
                rest => rest,
            },
            Self::Atan2 => a.atan2(b),
            Self::TruncatedMod => a % b,
            Self::BitwiseAnd | Self::BitwiseOr | Self::BitwiseXor | Self::LeftShift | Self::RightShift => T::nan(),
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
        use BinaryOperation::*;
        let [a, b] = operands.exactly()?;
        same_type(a, b)?;
        if a.data_type() == DataType::String && self.operation == Add && self.clamp == Clamp::NONE {
            return operands.moved(operands.broadcast(&a.dims(), &b.dims())?, a);
        }
        numbers(b)?;
        self.clamp.check()?;
        require!(a.is_quantized() == b.is_quantized(), "only one of {a} and {b} is quantized");
        match self.operation {
            Atan2 => float_or_quantized(a)?,
            BitwiseAnd | BitwiseOr | BitwiseXor | LeftShift | RightShift => {
                require!(a.data_type().is_integer() && !a.is_quantized(), "{a} does not hold plain integers");
            }
            _ => {}
        }
        operands.computed(operands.broadcast(&a.dims(), &b.dims())?, a)
    }
}

descriptor! {
    /// Operands: input, alpha. Multiplies the input's negative elements by alpha; the two broadcast.
    Prelu {;}
}

impl Infer for Prelu {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input, alpha] = operands.exactly()?;
        float_or_quantized(alpha)?;
        require!(input.is_quantized() == alpha.is_quantized(), "only one of {input} and {alpha} is quantized");
        operands.float_or_quantized(operands.broadcast(&input.dims(), &alpha.dims())?, input)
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
        if !matches!(a.data_type(), DataType::Bool | DataType::String) {
            numbers(a)?;
        }
        Ok(vec![info(operands.broadcast(&a.dims(), &b.dims())?, DataType::Bool)?])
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
        operands.moved(operands.broadcast(&a.dims(), &b.dims())?, a)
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
        per_tensor(then)?;
        same_type(then, otherwise)?;
        operands
            .moved(operands.broadcast(&condition.dims(), &operands.broadcast(&then.dims(), &otherwise.dims())?)?, then)
    }
}
