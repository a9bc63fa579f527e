//! Float arithmetic whose result goes into more arithmetic becomes one expression, and so passes over memory once.
//!
//! Every layer is lowered as the expression that ends in it. The operations of those before are then read by nothing,
//! and are removed as dead.

use std::collections::HashMap;

use smallvec::{SmallVec, smallvec};
use ulna_core::layers::{ActivationFunction, BinaryOperation, Clamp, ElementwiseBinary};
use ulna_core::{DataType, Graph, Layer, NodeView, ValueId};

use super::builder::Builder;
use super::elementwise::constant_power;
use super::fusion::Fusion;
use crate::ElementType;
use crate::kernels::elementwise::Function;
use crate::kernels::expression::{MOST_OPERANDS, Operator, Term};
use crate::lowered::{LayerKinds, Operand};
use crate::operations::broadcast::{Broadcast, SliceFunction};

/// Smaller results stay in the first-level cache, where a loop for each layer is faster.
const LEAST_ELEMENTS: usize = 4096;
const MOST_LAYERS: usize = 8;
/// How many layers may each compute a cheap operand for themselves.
const MOST_RECOMPUTING: u8 = 2;

/// A layer that can be part of an expression.
struct Arithmetic {
    operation: BinaryOperation,
    inputs: [ValueId; 2],
    clamp: Clamp,
}

impl Arithmetic {
    fn of(node: NodeView<'_>) -> Option<Self> {
        use BinaryOperation::{Add, Div, Maximum, Minimum, Mul, Power, SqDiff, Sub};
        let result = node.output_infos().next()?;
        if result.data_type() != DataType::F32 || result.elements() < LEAST_ELEMENTS {
            return None;
        }
        let is_square = match *node.layer() {
            Layer::ElementwiseBinary(ElementwiseBinary { operation: Power, .. }) => {
                constant_power(node) == Some(Function::WholePower(2))
            }
            Layer::ElementwiseBinary(ElementwiseBinary { operation, clamp, .. }) => {
                let inputs = [node.inputs[0], node.inputs[1]];
                let is_known = matches!(operation, Add | Sub | Mul | Div | Maximum | Minimum | SqDiff);
                // The value so far is in no operand, so it can meet itself only in a square.
                let fits = is_known && (inputs[0] != inputs[1] || operation == Mul);
                return fits.then_some(Self { operation, inputs, clamp });
            }
            Layer::Activation(ref layer) => layer.function == ActivationFunction::Square,
            _ => false,
        };
        if !is_square || node.input(0).shape() != result.shape() {
            return None;
        }
        Some(Self { operation: Mul, inputs: [node.inputs[0]; 2], clamp: Clamp::NONE })
    }
}

#[derive(Clone)]
struct Expression {
    /// The terms are applied to the first.
    operands: SmallVec<[ValueId; MOST_OPERANDS]>,
    terms: Vec<Term>,
    layers: LayerKinds,
}

impl Expression {
    /// Adds a layer, whose operand at `side` is the value so far.
    fn push(&mut self, layer: &Arithmetic, side: usize) {
        let (own, other) = (layer.inputs[side], layer.inputs[1 - side]);
        if other != own && !self.operands.contains(&other) {
            self.operands.push(other);
        }
        let operator = match (layer.operation, side) {
            _ if other == own => Operator::Square,
            (BinaryOperation::Add, _) => Operator::Add,
            (BinaryOperation::Mul, _) => Operator::Mul,
            (BinaryOperation::Div, 0) => Operator::Div,
            (BinaryOperation::Div, _) => Operator::DivInto,
            (BinaryOperation::Maximum, 0) => Operator::Max,
            (BinaryOperation::Maximum, _) => Operator::SwappedMax,
            (BinaryOperation::Minimum, 0) => Operator::Min,
            (BinaryOperation::Minimum, _) => Operator::SwappedMin,
            (_, 0) => Operator::Sub,
            _ => Operator::SubFrom,
        };
        let operand = self.operands.iter().position(|&known| known == other).unwrap_or(0);
        self.terms.push(Term { operator, operand });
        if layer.operation == BinaryOperation::SqDiff {
            self.terms.push(Term { operator: Operator::Square, operand });
        }
        if layer.clamp != Clamp::NONE {
            self.terms.push(Term { operator: Operator::Clamp(layer.clamp), operand });
        }
    }
}

/// The expressions that their readers may go on with.
#[derive(Default)]
pub struct Expressions {
    open: HashMap<ValueId, Expression>,
    /// For each value, how many layers read it; `u8::MAX` if any reader cannot go on with an expression.
    readers: Vec<u8>,
}

impl Expressions {
    pub fn is_open(&self, value: ValueId) -> bool {
        self.open.contains_key(&value)
    }

    fn count_readers(&mut self, graph: &Graph) {
        self.readers = vec![0; graph.value_count()];
        for node in graph.nodes() {
            let is_arithmetic = Arithmetic::of(node).is_some();
            for (position, &input) in node.inputs.iter().enumerate() {
                let readers = &mut self.readers[input.index()];
                if !is_arithmetic || node.input(position).shape() != node.output(0).shape() {
                    *readers = u8::MAX;
                } else if !node.inputs[..position].contains(&input) {
                    *readers = readers.saturating_add(1);
                }
            }
        }
        for output in graph.outputs() {
            self.readers[output.value.index()] = u8::MAX;
        }
    }

    /// The expression that ends in a layer.
    fn ending_in(&self, layer: &Arithmetic) -> Expression {
        for side in 0..2 {
            if let Some(before) = self.open.get(&layer.inputs[side]) {
                let mut expression = before.clone();
                expression.push(layer, side);
                if expression.operands.len() <= MOST_OPERANDS {
                    return expression;
                }
            }
        }
        let mut expression =
            Expression { operands: smallvec![layer.inputs[0]], terms: Vec::new(), layers: LayerKinds::new() };
        expression.push(layer, 0);
        expression
    }

    /// Whether a result's readers should compute it for themselves. Several may if that reads no more than the result.
    fn stays_open(&self, node: NodeView<'_>, graph: &Graph, expression: &Expression) -> bool {
        let elements = node.output(0).elements();
        let large = expression.operands.iter().filter(|&&operand| graph.info(operand).elements() == elements);
        let is_cheap = expression.layers.len() == 1 && large.count() <= 1;
        let most_readers = if is_cheap { MOST_RECOMPUTING } else { 1 };
        expression.layers.len() < MOST_LAYERS && self.readers[node.outputs[0].index()] <= most_readers
    }
}

impl Builder<'_> {
    /// Lowers a layer together with the arithmetic before it, if there is any. The fusion then names all those layers.
    pub fn expression(&mut self, node: NodeView<'_>, fusion: &mut Fusion) -> Option<Operand> {
        let (layer, graph) = (Arithmetic::of(node)?, self.graph);
        if self.expressions.readers.is_empty() {
            self.expressions.count_readers(graph);
        }
        let mut expression = self.expressions.ending_in(&layer);
        expression.layers.extend_from_slice(&fusion.layers);
        if self.expressions.stays_open(node, graph, &expression) {
            self.expressions.open.insert(node.outputs[0], expression.clone());
        }
        let Expression { operands, terms, layers } = expression;
        let shapes: Vec<_> = operands.iter().map(|&value| (graph.info(value).shape(), ElementType::F32)).collect();
        let function = SliceFunction::expression(self.kernels, terms, operands.len());
        let result = node.output(0).shape();
        let operation = Broadcast::new(self.kernels, &shapes, result, function);
        // One layer has a loop of its own, which is slower only if a value for each row has to be written out.
        if layers.len() == 1 && !operation.has_value_per_row() {
            return None;
        }
        fusion.layers = layers;
        let inputs: Vec<_> = operands.iter().map(|&value| self.stored(value)).collect();
        Some(self.emit::<f32>(operation, &inputs, result.elements()))
    }
}
