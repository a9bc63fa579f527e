//! Computing with values.

use ulna_core::layers::*;
use ulna_core::{DataType, Dim, Size};

use super::Value;
use crate::Result;

/// A value, or a number that takes the type of the value which it meets.
pub trait Operand<'b> {
    /// The operand as a value. A number gets the type of `other`.
    fn beside(self, other: Value<'b>) -> Result<Value<'b>>;
}

impl<'b> Operand<'b> for Value<'b> {
    fn beside(self, _: Self) -> Result<Self> {
        Ok(self)
    }
}

macro_rules! number_operands {
    ($make:ident: $($number:ty),*) => {$(
        impl<'b> Operand<'b> for $number {
            fn beside(self, other: Value<'b>) -> Result<Value<'b>> {
                other.builder.$make(self, other.data_type())
            }
        }
    )*};
}

number_operands!(scalar: f32, f64);
number_operands!(number: i32, i64, usize, Size, Dim, &Dim);

macro_rules! with_operand {
    ($general:ident: $($method:ident => $operation:expr),* $(,)?) => {$(
        #[doc = concat!("Applies [`", stringify!($operation), "`] element by element, with broadcasting.")]
        pub fn $method(self, other: impl Operand<'b>) -> Result<Self> {
            self.$general($operation, other)
        }
    )*};
}

macro_rules! unary {
    ($($method:ident => $operation:ident),*) => {$(
        #[doc = concat!("Applies [`UnaryOperation::", stringify!($operation), "`].")]
        pub fn $method(self) -> Result<Self> {
            self.unary(UnaryOperation::$operation)
        }
    )*};
}

// The operators of `std::ops` cannot return an error.
#[allow(clippy::should_implement_trait)]
impl<'b> Value<'b> {
    unary!(abs => Abs, exp => Exp, floor => Floor, log => Log, neg => Neg, not => LogicalNot, round => Round, sqrt => Sqrt);

    with_operand! { binary:
        add => BinaryOperation::Add,
        sub => BinaryOperation::Sub,
        mul => BinaryOperation::Mul,
        div => BinaryOperation::Div,
        min => BinaryOperation::Minimum,
        max => BinaryOperation::Maximum,
        modulo => BinaryOperation::FloorMod,
    }

    with_operand! { compare:
        equal => ComparisonOperation::Equal,
        differs_from => ComparisonOperation::NotEqual,
        less => ComparisonOperation::Less,
        at_most => ComparisonOperation::LessOrEqual,
        greater => ComparisonOperation::Greater,
        at_least => ComparisonOperation::GreaterOrEqual,
    }

    with_operand!(logical: and => LogicalBinaryOperation::LogicalAnd, or => LogicalBinaryOperation::LogicalOr);

    /// Applies a function to each element.
    pub fn unary(self, operation: UnaryOperation) -> Result<Self> {
        self.apply(ElementwiseUnary::new(operation))
    }

    /// Applies an activation function.
    pub fn activate(self, function: ActivationFunction) -> Result<Self> {
        self.apply(Activation::new(function))
    }

    /// Combines two operands element by element, with broadcasting.
    pub fn binary(self, operation: BinaryOperation, other: impl Operand<'b>) -> Result<Self> {
        self.builder.layer(ElementwiseBinary::new(operation), &[self, other.beside(self)?])
    }

    /// Compares two operands element by element, with broadcasting.
    pub fn compare(self, operation: ComparisonOperation, other: impl Operand<'b>) -> Result<Self> {
        self.builder.layer(Comparison::new(operation), &[self, other.beside(self)?])
    }

    fn logical(self, operation: LogicalBinaryOperation, other: impl Operand<'b>) -> Result<Self> {
        self.builder.layer(LogicalBinary::new(operation), &[self, other.beside(self)?])
    }

    /// `other - self`
    pub fn sub_from(self, other: impl Operand<'b>) -> Result<Self> {
        other.beside(self)?.sub(self)
    }

    /// `1 / self`
    pub fn recip(self) -> Result<Self> {
        self.builder.scalar(1.0, self.data_type())?.div(self)
    }

    /// `self * self`
    pub fn square(self) -> Result<Self> {
        self.mul(self)
    }

    /// A product with a number, which adds no layer if that is 1.
    pub fn scale(self, factor: f32) -> Result<Self> {
        if factor == 1.0 { Ok(self) } else { self.mul(factor) }
    }

    /// A sum with a term that may be absent.
    pub fn plus(self, term: Option<Self>) -> Result<Self> {
        term.map_or(Ok(self), |term| self.add(term))
    }

    /// Limits each element to a range.
    pub fn clamp(self, least: impl Operand<'b>, greatest: impl Operand<'b>) -> Result<Self> {
        self.max(least)?.min(greatest)
    }

    /// Whether it is at least 0 and less than a size.
    pub fn is_within(self, size: impl Operand<'b>) -> Result<Self> {
        self.at_least(0)?.and(self.less(size)?)
    }

    /// This where a condition holds, and elsewhere the other.
    pub fn keep_if(self, condition: Self, otherwise: impl Operand<'b>) -> Result<Self> {
        self.builder.layer(Select::new(), &[condition, self, otherwise.beside(self)?])
    }

    /// The other where a condition holds, and elsewhere this.
    pub fn replace_if(self, condition: Self, then: impl Operand<'b>) -> Result<Self> {
        then.beside(self)?.keep_if(condition, self)
    }

    /// Converts to a type, which adds no layer if it has that type.
    pub fn cast(self, data_type: DataType) -> Result<Self> {
        if self.data_type() == data_type { Ok(self) } else { self.apply_as(Cast::new(), data_type) }
    }

    /// Converts to `F32`.
    pub fn to_f32(self) -> Result<Self> {
        self.cast(DataType::F32)
    }

    /// The type in which formulas compute with it: `F64` if that is its own, and else `F32`.
    pub fn float_type(self) -> DataType {
        if self.data_type() == DataType::F64 { DataType::F64 } else { DataType::F32 }
    }

    /// Converts to its [float type](Self::float_type).
    pub fn to_float(self) -> Result<Self> {
        self.cast(self.float_type())
    }

    /// Computes a formula in its [float type](Self::float_type), and gives the result in the type of this.
    pub fn in_float(self, formula: impl FnOnce(Self) -> Result<Self>) -> Result<Self> {
        formula(self.to_float()?)?.cast(self.data_type())
    }

    /// Reduces along some axes, which adds no layer if there are none.
    pub fn reduce(
        self,
        operation: ReduceOperation,
        axes: impl IntoIterator<Item = usize>,
        keep_dims: bool,
    ) -> Result<Self> {
        let axes: Vec<_> = axes.into_iter().map(|axis| axis as i32).collect();
        if axes.is_empty() {
            Ok(self)
        } else {
            self.apply(Reduce::new(operation).axes(Some(axes)).keep_dims(keep_dims))
        }
    }

    /// The sum along an axis, which is removed.
    pub fn sum(self, axis: usize) -> Result<Self> {
        self.reduce(ReduceOperation::Sum, [axis], false)
    }

    /// The first position of the greatest element along an axis, which is removed.
    pub fn arg_max(self, axis: usize) -> Result<Self> {
        self.apply_as(ArgMinMax::new(ArgMinMaxFunction::Max).axis(axis as i32), DataType::I64)
    }

    /// The product with matrices of the same type, which are transposed first if that is asked for.
    pub fn matmul(self, right: Self, transposed: bool) -> Result<Self> {
        let is_dense = right.rank() == 2 && right.is_fixed() && !right.shape().has_empty_axis();
        if !self.data_type().is_float() {
            let right = if transposed { right } else { right.move_axis(right.axis(-1)?, right.axis(-2)?)? };
            let terms = self.unsqueeze(self.axis(-1)?)?.mul(right.unsqueeze(right.axis(-2)?)?)?;
            terms.sum(terms.axis(-1)?)
        } else if is_dense || self.rank() == 1 {
            self.dense(right, transposed, None)
        } else {
            self.builder.layer(BatchMatMul::new().transpose_y(transposed), &[self, right])
        }
    }

    /// The product with one matrix of weights, plus a bias.
    pub fn dense(self, weights: Self, transposed: bool, bias: Option<Self>) -> Result<Self> {
        // Exporters transpose an embedding table to make logits of it, which would copy it.
        if let Some((Layer::Transpose(transpose), sources)) = weights.source()
            && transpose.sources == [1, 0]
            && sources[0].constant().is_some()
        {
            return self.dense(sources[0], !transposed, bias);
        }
        // Backends pack constant weights only beside a constant bias.
        if let Some(bias) = bias
            && weights.is_foldable()
            && !bias.is_foldable()
        {
            return self.dense(weights, transposed, None)?.add(bias);
        }
        let layer = FullyConnected::new().inputs_first(!transposed).keep_dims(true);
        self.builder.layer(layer, &Vec::from_iter([self, weights].into_iter().chain(bias)))
    }
}
