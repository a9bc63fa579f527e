//! Reads `f32` layers as the formulas that they spell out.

use ulna_core::layers::{Activation, ActivationFunction, BinaryOperation, Clamp, UnaryOperation};
use ulna_core::{DataType, Dims, Layer, NodeView, ValueId};

use super::Rewriter;

/// The most factors of a product that is taken apart.
const MOST_FACTORS: usize = 5;

/// A value, seen as the result of its layers.
#[derive(Clone, Copy)]
pub(super) struct Term<'a> {
    pub graph: &'a Rewriter,
    pub value: ValueId,
}

impl PartialEq for Term<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

/// Whether a number in a file is a constant of mathematics, rounded as exporters do.
pub(super) fn is_near(number: f32, constant: f32) -> bool {
    (number - constant).abs() <= 2e-6 * constant.abs()
}

impl<'a> Term<'a> {
    pub fn rank(self) -> usize {
        self.graph.info(self.value).rank()
    }

    pub fn dims(self) -> Dims {
        self.graph.info(self.value).dims()
    }

    pub fn node(self) -> Option<NodeView<'a>> {
        self.graph.producer(self.value).filter(|node| node.output(0).data_type() == DataType::F32)
    }

    pub fn layer(self) -> Option<&'a Layer> {
        self.node().map(|node| node.layer())
    }

    /// An operand of its layer.
    pub fn operand(self, position: usize) -> Self {
        Self { value: self.graph.producer(self.value).expect("it has a layer").inputs[position], ..self }
    }

    pub fn without_reshapes(self) -> Self {
        if let Some(Layer::Reshape(_)) = self.layer() { self.operand(0) } else { self }
    }

    /// The number, if it is a constant of one.
    pub fn number(self) -> Option<f32> {
        self.graph.constant_value(self.value).filter(|tensor| tensor.elements() == 1).map(|one| one.to_f32()[0])
    }

    /// The operands and the clamp of a binary layer.
    pub fn clamped(self, operation: BinaryOperation) -> Option<([Self; 2], Clamp)> {
        let Layer::ElementwiseBinary(layer) = self.layer()? else { return None };
        (layer.operation == operation).then(|| ([self.operand(0), self.operand(1)], layer.clamp))
    }

    pub fn binary(self, operation: BinaryOperation) -> Option<[Self; 2]> {
        self.clamped(operation).filter(|(_, clamp)| *clamp == Clamp::NONE).map(|(operands, _)| operands)
    }

    /// The operands of a sum or a product in both orders.
    pub fn either_way(self, operation: BinaryOperation) -> impl Iterator<Item = [Self; 2]> {
        self.binary(operation).into_iter().flat_map(|[a, b]| [[a, b], [b, a]])
    }

    /// The other operand of a sum or a product with a number, and that number.
    pub fn with_number(self, operation: BinaryOperation) -> Option<(Self, f32)> {
        self.either_way(operation).find_map(|[other, number]| Some((other, number.number()?)))
    }

    /// What it is a multiple of, and the factor.
    pub fn multiple(self) -> Option<(Self, f32)> {
        let (rest, factor) = match self.binary(BinaryOperation::Div) {
            Some([dividend, divisor]) => (dividend, divisor.number()?.recip()),
            None => self.with_number(BinaryOperation::Mul)?,
        };
        factor.is_normal().then_some((rest, factor))
    }

    /// The base and the exponent of a power with a constant exponent.
    pub fn power(self) -> Option<(Self, f32)> {
        if let Some(base) = self.activation(ActivationFunction::Square) {
            return Some((base, 2.0));
        }
        let [base, exponent] = self.binary(BinaryOperation::Power)?;
        Some((base, exponent.number()?))
    }

    pub fn unary(self, operation: UnaryOperation) -> Option<Self> {
        matches!(self.layer()?, Layer::ElementwiseUnary(layer) if layer.operation == operation).then(|| self.operand(0))
    }

    pub fn activation(self, function: ActivationFunction) -> Option<Self> {
        (*self.layer()? == Activation::new(function).into()).then(|| self.operand(0))
    }

    /// The factors of a product that are no numbers, and the product of those that are. `whole` is not taken apart.
    pub fn factors(self, whole: Option<Self>) -> Option<(Vec<Self>, f32)> {
        let (mut pending, mut factors, mut number) = (vec![self], Vec::new(), 1.0);
        for _ in 0..2 * MOST_FACTORS {
            let Some(next) = pending.pop() else { return Some((factors, number)) };
            match (next.multiple(), next.binary(BinaryOperation::Mul), next.power()) {
                _ if Some(next) == whole => factors.push(next),
                (Some((rest, factor)), ..) => {
                    pending.push(rest);
                    number *= factor;
                }
                (_, Some(both), _) => pending.extend(both),
                (.., Some((base, power @ (2.0 | 3.0)))) => pending.extend(std::iter::repeat_n(base, power as usize)),
                _ => factors.push(next),
            }
        }
        None
    }

    /// What it is the square of.
    pub fn root(self) -> Option<Self> {
        if let Some([left, right]) = self.binary(BinaryOperation::Mul) {
            return (left == right).then_some(left);
        }
        let (base, exponent) = self.power()?;
        (exponent == 2.0).then_some(base)
    }
}
